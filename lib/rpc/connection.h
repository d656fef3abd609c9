/* One client of the server: its socket and its buffers. Private to this folder. */
#pragma once

#include "rpc/frame.h"
#include "rpc/request.h"

struct rpc_clients {
	struct reactor *reactor;
	rpc_dispatch_fn *dispatch;
	struct list connections;
	unsigned int count; /* Of those whose socket is open. */
	bool are_paused;
};

struct rpc_connection {
	struct list link;
	struct rpc_clients *clients;
	struct watch watch; /* Its fd is -1 once closed. */
	uint32_t events;
	struct rpc_session session;
	struct frame frame;
	struct rpc_buffer input;
	bool input_ended;
};

/* Takes over `fd`, unless there is no memory. */
bool rpc_connection_open(struct rpc_clients *clients, int fd);

/* These two are for an upgrade. A client goes with what it has sent, unless it has yet to read an answer. */
void rpc_connections_hand_over(const struct rpc_clients *clients);
void rpc_connections_take_over(struct rpc_clients *clients);

void rpc_connections_close(struct rpc_clients *clients);
