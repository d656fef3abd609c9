/* A JSON-RPC 2.0 server on a Unix socket. It knows no method, lives on one reactor, and never blocks. */
#pragma once

#include <sys/socket.h>

#include <jansson.h>

#include "nvme/address.h"
#include "reactor/reactor.h"

#define RPC_MAX_CONNECTIONS 256

enum rpc_code {
	RPC_PARSE_ERROR = -32700,
	RPC_INVALID_REQUEST = -32600,
	RPC_METHOD_NOT_FOUND = -32601,
	RPC_INVALID_PARAMS = -32602,
	RPC_INTERNAL_ERROR = -32603,
	RPC_INVALID_STATE = -1,
};

struct rpc_server;
struct rpc_request;

struct rpc_caller {
	const char *http_user;	     /* NULL for a client of the socket. */
	struct nvme_address address; /* Of a client over HTTP. */
	struct ucred process;	     /* Of a client of the socket. */
};

/*
 * Every request gets exactly one reply, in this call or later, also if its client has gone. `method` and
 * `params`, which may be NULL, are valid until then. The requests of a batch come one after the other.
 */
typedef void rpc_dispatch_fn(struct rpc_request *request, const char *method, const json_t *params);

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

/* Valid until the reply. */
const struct rpc_caller *rpc_request_caller(const struct rpc_request *request);

/* Takes over `result`. NULL stands for a failed allocation. */
void rpc_reply(struct rpc_request *request, json_t *result);

/* `code` is an rpc_code or a negative errno. `message` may hold any bytes. */
void rpc_reply_error(struct rpc_request *request, int code, const char *message);
