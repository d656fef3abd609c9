/*
 * Keeps a write from a dead connection from landing after the host's retry, or after the read by which the
 * host finds out what became of it. There is one fence for each host and subsystem. While a closing queue has
 * writes in a namespace's backend, the host's other queues start nothing there. Other namespaces go on, since
 * a backend that hangs is just what makes a host reconnect.
 *
 * A host may also give up a controller that still looks alive here. So while it has several, its writes are
 * kept in an overlap table.
 */
#pragma once

#include <stdatomic.h>

#include "nvmf/request.h"
#include "nvmf/subsystem.h"

struct fence {
	/* The control thread's. */
	struct list link;
	unsigned int controllers;
	char hostnqn[NVME_NQN_SIZE];

	/* These change only when a controller comes or a queue closes, so they are cheap to read. */
	struct overlap_table *writes; /* Made for the second controller, before `orders_writes` is set. */
	atomic_bool orders_writes;
	atomic_uint raised; /* The sum of the rest. */
	/* Queues whose reactors have yet to hear of a close, or to order writes. They fence all namespaces.
	 */
	atomic_uint everywhere;
	atomic_uint in_flight[]; /* Writes of closing queues, at NSID - 1. */
};

/* On the control thread, for a controller that is not yet in the subsystem. NULL if there is no memory. */
struct fence *fence_get(struct subsystem *subsystem, const char *hostnqn);
void fence_put(struct fence *fence);

/*
 * For all namespaces, since an I/O queue may start writes until its reactor has heard that it is closing. The
 * control thread raises it before it sends `close`, and the reactor then lowers it.
 */
void fence_raise(struct queue *queue);
void fence_lower(struct queue *queue);

/* On the reactor: the first when a queue begins to close, the second as each such write ends. */
void fence_count_writes(struct queue *queue);
void fence_release_write(struct request *request);

/* On the reactor, at each attempt to admit a command. Returns whether it must wait for an earlier write. */
bool fence_order_write(struct request *request);

/* When a command ends, whether or not it was admitted. */
static inline void fence_forget_write(struct request *request)
{
	if (likely(!request->is_ordered_write))
		return;
	request->is_ordered_write = false;
	overlap_remove(&request->overlap);
}

static inline bool fence_is_raised(const struct fence *fence, uint32_t nsid)
{
	/* In this order, because a queue counts its writes in flight before it lowers `everywhere`. */
	return unlikely(fence->raised != 0) && (fence->everywhere != 0 || fence->in_flight[nsid - 1] != 0);
}
