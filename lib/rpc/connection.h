/* One client of the server: its socket and its buffers. Private to this folder. */
#pragma once

#include "rpc/buffer.h"
#include "rpc/frame.h"
#include "rpc/server.h"

struct rpc_clients {
	struct reactor *reactor;
	rpc_dispatch_fn *dispatch;
	struct list connections;
	unsigned int count; /* Of those whose socket is open. */
};

struct rpc_connection {
	struct list link;
	struct rpc_clients *clients;
	struct watch watch; /* Its fd is -1 once closed. */
	uint32_t events;
	struct task task;
	struct frame frame;
	struct rpc_buffer input;
	struct rpc_buffer output;
	struct list requests;
	unsigned int unanswered;
	bool input_ended;
	bool is_broken;
	bool lacks_memory;
};

/* A client that misses a response would wait for ever, so it is dropped. */
static inline void rpc_out_of_memory(struct rpc_connection *connection)
{
	connection->is_broken = connection->lacks_memory = true;
}

/* Takes over `fd`, unless there is no memory. */
bool rpc_connection_open(struct rpc_clients *clients, int fd);
void rpc_connections_close(struct rpc_clients *clients);
