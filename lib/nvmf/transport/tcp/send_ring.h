/* Sends the answers of many shallow connections with one system call, through io_uring. */
#pragma once

#include "nvmf/transport/tcp/connection.h"
#include "util/built.h"

#if BUILT_WITH_URING

/* On the control thread. There is one ring for each reactor. NULL if io_uring is forbidden. */
struct send_ring *send_rings_create(void);
void send_rings_destroy(struct send_ring *rings);

/*
 * On the reactor, in place of a send. If it returns true, the ring sends soon and calls
 * connection_send_rest(), unless `send_link` is taken out of its list first.
 */
bool send_ring_take(struct send_ring *rings, struct connection *connection);

#else

static inline struct send_ring *send_rings_create(void)
{
	return NULL;
}

static inline void send_rings_destroy(struct send_ring *rings)
{
}

static inline bool send_ring_take(struct send_ring *rings, struct connection *connection)
{
	return false;
}

#endif
