/* One I/O of the application, from its submission to its completion. */
#pragma once

#include "host/multipath/namespace.h"

/* The state of an I/O that has had to wait for a path, or to be retried. */
struct host_retry_state {
	uint64_t since; /* When that first happened. 0 means never, and the rest is then invalid. */
	uint64_t not_before;
	struct host_fence fence; /* Of its earlier attempts. */
	uint32_t avoid_path_id;	 /* A path that reported an error of its own. */
	uint32_t retries;
};

/* An I/O becomes one or more commands, all on one qpair. If any must be retried, all start again. */
struct host_io {
	struct list link; /* Free, waiting, requeued or done; on no list once all of its commands are sent. */
	struct heddle_io spec;
	struct iovec buffer;
	struct iov_cursor cursor; /* The data from `issued` on. */
	uint64_t issued;
	struct host_io_qpair *qpair; /* From its first command on. */
	uint32_t commands;	     /* In flight. */
	int error;
	uint16_t status;
	bool outstanding; /* Submitted, and not yet done. */
	bool cancelled;
	bool may_retry; /* With a status: every error so far is retryable. */
	uint64_t result;
	struct host_retry_state retry;
};

/* Lower is better; 0 means that the qpair cannot serve the I/O. The path to avoid ranks last. */
static inline unsigned int host_io_rank(const struct host_io *io, const struct host_io_qpair *qpair)
{
	unsigned int ana_state = host_load_relaxed(io->spec.ns->ana_state[qpair->slot]);

	if (ana_state == HEDDLE_ANA_ABSENT || ana_state > HEDDLE_ANA_NON_OPTIMIZED || qpair->draining)
		return 0;
	return unlikely(io->retry.since) && io->retry.avoid_path_id == qpair->path_id ? ana_state + 2
										      : ana_state;
}

static inline void host_io_rewind(struct host_io *io)
{
	io->cursor = (struct iov_cursor){ io->spec.iov_count ? io->spec.iov : &io->buffer, 0 };
	io->issued = 0;
	io->qpair = NULL;
	io->commands = 0;
	io->error = 0;
	io->status = 0;
}
