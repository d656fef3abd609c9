/*
 * Keeps a write from a dead connection from landing after the host's retry. There is one fence for each host
 * and subsystem. A closing queue raises it while it has writes in a backend, and the host's other queues
 * start no write while it is up.
 */
#pragma once

#include <stdatomic.h>

#include "target/subsystem.h"

struct queue;

struct fence {
	atomic_uint raised; /* By so many queues. Written only when one closes, so reading it is cheap. */

	/* The control thread's. */
	struct list link;
	unsigned int controllers;
	char hostnqn[NVME_NQN_SIZE];
};

/* On the control thread. NULL if there is no memory. */
struct fence *fence_get(struct subsystem *subsystem, const char *hostnqn);
void fence_put(struct fence *fence);

/* Both are idempotent. The control thread may raise too, before it sends `close`. */
void fence_raise(struct queue *queue);
void fence_lower(struct queue *queue);

static inline bool fence_is_raised(const struct fence *fence)
{
	return atomic_load_explicit(&fence->raised, memory_order_acquire) != 0;
}
