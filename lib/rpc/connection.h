/* One client of the server: its buffers, and the envelopes of its requests. Private to this folder. */
#pragma once

#include "rpc/server.h"

struct rpc_clients {
	struct reactor *reactor;
	rpc_dispatch_fn *dispatch;
	struct list connections;
	unsigned int count; /* Of those whose socket is open. */
};

/* Takes over `fd`, unless there is no memory. */
bool rpc_connection_open(struct rpc_clients *clients, int fd);
void rpc_connections_close(struct rpc_clients *clients);
