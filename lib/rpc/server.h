/* A JSON-RPC 2.0 server on a Unix socket. It knows no method, lives on one reactor, and never blocks. */
#pragma once

#include "reactor/reactor.h"
#include "rpc/reply.h"

#define RPC_MAX_CONNECTIONS 256

struct rpc_server;

/*
 * Takes PATH.lock, replaces a stale socket, and listens with mode 0600. Clients wait until
 * rpc_server_serve(). It needs no reactor, so it can come first and stop a second daemon early.
 */
int rpc_server_open(const char *path, struct rpc_server **opened, struct error *error);
int rpc_server_serve(struct rpc_server *server, struct reactor *reactor, rpc_dispatch_fn *dispatch,
		     struct error *error);

/*
 * For an upgrade. A paused server takes no request. The second adds its socket, its lock and its clients to
 * `handover_outgoing`. A server that opens with those is paused. After the third, closing leaves the socket's
 * path.
 */
void rpc_server_pause(struct rpc_server *server, bool is_paused);
void rpc_server_hand_over(const struct rpc_server *server);
void rpc_server_disown(struct rpc_server *server);

/* Sends what it can, and removes the socket. Outside the reactor's loop, once every request is answered. */
void rpc_server_close(struct rpc_server *server);
