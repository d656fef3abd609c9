/* An application's queue, and its I/Os. */
#pragma once

#include "host/io_qpair.h"
#include "host/namespace.h"

/* What an I/O carries once it could not simply be sent and completed. */
struct host_retry_state {
	uint64_t since; /* 0 if there has been none. */
	uint64_t not_before;
	struct host_fence fence; /* Of its earlier attempts. */
	uint32_t avoid_path_id;	 /* A path that reported an error of its own. */
	uint32_t retries;
};

/* An I/O becomes one or more commands, all on one qpair. If any must be retried, all start again. */
struct host_io {
	struct list link; /* Free, waiting, held or done; on no list once all of its commands are sent. */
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
	bool may_retry; /* With a status: every error so far may pass. */
	uint64_t result;
	struct host_retry_state retry;
};

struct heddle_queue {
	/* The queue's thread's. */
	struct heddle_controller *controller;
	struct list free, waiting, requeued, done;
	uint32_t done_count;
	uint32_t active_count;
	struct host_io_qpair
		*active[HOST_MAX_PATHS]; /* The qpairs that it holds, in the order of their paths. */
	uint32_t last_index;		 /* For round robin. */
	bool expects_path;		 /* Some qpair is there, or is worth waiting for. */
	uint64_t path_timeout;		 /* How long an I/O waits for a path. */
	uint64_t requeue_at;		 /* When held I/O needs another look. */
	uint64_t now;
	struct heddle_queue_counters counters;
	int epoll_fd;

	/* Either side has something to tell the other. */
	atomic_bool needs_sync;
	int wake_fd;

	/* Under the context's lock. */
	struct list link;
	struct host_io_qpair *qpairs[HOST_MAX_PATHS]; /* By the path's slot. */
	unsigned int references;		      /* The application's, and one for each qpair. */
	bool destroyed;

	uint32_t commands;
	uint32_t depth;
	struct host_io ios[];
};

/* queue.c. Both need the lock. */
void host_queue_notify(struct heddle_queue *queue);
void host_queue_put(struct heddle_queue *queue);

/* borrow.c. Exchanges qpairs and news with the service thread. The first does nothing if the lock is taken.
 */
void host_queue_sync(struct heddle_queue *queue);
void host_queue_sync_locked(struct heddle_queue *queue);

/* Stops using a qpair, because of its `failure` or because it is revoked. */
void host_queue_deactivate_qpair(struct heddle_queue *queue, struct host_io_qpair *qpair);

/* Lower is better; 0 means that the qpair cannot serve the I/O. One to avoid is worse than any ANA state. */
static inline unsigned int host_io_rank(const struct host_io *io, const struct host_io_qpair *qpair)
{
	unsigned int ana_state = host_relaxed(io->spec.ns->ana_state[qpair->slot]);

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

static inline void host_io_finish(struct heddle_queue *queue, struct host_io *io, int error)
{
	list_remove_if_linked(&io->link);
	io->error = error;
	io->qpair = NULL;
	io->outstanding = false;
	list_append(&queue->done, &io->link);
	queue->done_count++;
}

/* retry.c: all that happens to an I/O in trouble. */

/* Finishes it with an error. If an earlier attempt may still land, the namespace's next writes wait. */
void host_io_fail(struct heddle_queue *queue, struct host_io *io, int error);

/* Each takes a waiting I/O. The first returns true if it may be sent now, or else holds or finishes it. */
bool host_io_may_start(struct heddle_queue *queue, struct host_io *io);
void host_io_await_path(struct heddle_queue *queue, struct host_io *io);

/* The qpair on which no fence stops it: `chosen`, or else the best other one. With none, it is held. */
struct host_io_qpair *host_io_select_unfenced(struct heddle_queue *queue, struct host_io *io,
					      struct host_io_qpair *chosen);

/* One of its commands has an error status; and later, the last of them has come back. */
void host_io_record_error(struct heddle_queue *queue, struct host_io *io, const struct host_request *request);
void host_io_retry_or_fail(struct heddle_queue *queue, struct host_io *io);

/* Takes back the I/O that was on a qpair which has closed. */
void host_ios_recover(struct heddle_queue *queue, const struct host_io_qpair *qpair);
void host_ios_kick_requeued(struct heddle_queue *queue);

/* Its oldest command is overdue. This may drop the qpair. */
void host_queue_handle_timeout(struct heddle_queue *queue, struct host_io_qpair *qpair);
