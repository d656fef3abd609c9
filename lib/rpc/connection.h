/* One client of the server: its buffers, and the envelopes of its requests. Private to this folder. */
#pragma once

#include "rpc/server.h"

struct rpc_clients {
	struct reactor *reactor;
	rpc_dispatch_fn *dispatch;
	struct list connections;
	unsigned int count; /* Of those whose socket is open. */
};

/* Takes over `fd`. Past the limit, the client is told so and dropped. */
void rpc_connection_open(struct rpc_clients *clients, int fd);
void rpc_connections_close(struct rpc_clients *clients);
