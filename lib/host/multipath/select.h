/* The choice of a path for an I/O: by ANA state, and then by the multipath policy. For the queue's thread. */
#pragma once

#include "host/multipath/retry.h"

/* Returns NULL if no active qpair can serve the I/O. */
struct host_io_qpair *host_select_by_policy(struct heddle_queue *queue, const struct host_io *io);

/* The qpair for an I/O's first command. With none, the I/O has left the waiting list. */
static inline struct host_io_qpair *host_select_qpair(struct heddle_queue *queue, struct host_io *io)
{
	struct host_io_qpair *qpair = queue->active[0];

	if (unlikely(io->retry.since) && !host_io_may_start(queue, io))
		return NULL;
	if (queue->active_count != 1)
		qpair = host_select_by_policy(queue, io);
	else if (unlikely(host_io_rank(io, qpair) == 0))
		qpair = NULL;
	if (unlikely(!qpair)) {
		host_io_await_path(queue, io);
		return NULL;
	}
	if (likely(!io->retry.since && queue->now >= host_load_relaxed(io->spec.ns->fenced_until)))
		return qpair;
	return host_io_select_unfenced(queue, io, qpair);
}
