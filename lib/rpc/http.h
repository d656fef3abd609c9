/* JSON-RPC over HTTP and HTTPS, as the clients of SPDK's rpc_http_proxy.py speak it. */
#pragma once

#include "nvme/socket_address.h"
#include "rpc/server.h"

/* Paths. The last two are both NULL for plain HTTP. */
struct rpc_http_files {
	const char *credentials; /* One line, USER:PASSWORD. */
	const char *certificate;
	const char *private_key;
};

struct rpc_http;

/* Reads the files, and so it blocks. `name` is for messages, and is not copied. */
int rpc_http_create(const char *name, const struct rpc_http_files *files, struct rpc_http **created,
		    struct error *error);

/* Clients wait until rpc_http_serve(). Returns 0 or a negative errno. */
int rpc_http_listen(struct rpc_http *http, union socket_address *address);
int rpc_http_serve(struct rpc_http *http, struct reactor *reactor, rpc_dispatch_fn *dispatch,
		   struct error *error);

/* Whether it could serve with its certificate and key. */
int rpc_http_check(struct rpc_http *http, struct error *error);

/* A paused port lets newcomers wait, and closes each connection after its response. Returns whether any is
 * left. */
bool rpc_http_pause(struct rpc_http *http, bool is_paused);

/* How many requests came with a wrong user or password. */
uint64_t rpc_http_failed_logins(const struct rpc_http *http);

/* Sends what it can. Outside the reactor's loop, once every request that was dispatched is answered. */
void rpc_http_close(struct rpc_http *http);
