/* An application's queue, and its I/Os. */
#pragma once

#include "host/lane.h"
#include "host/namespace.h"

/* What an I/O carries once it could not simply be sent and completed. */
struct host_trouble {
	uint64_t since; /* 0 if there has been none. */
	uint64_t not_before;
	struct host_fence fence; /* Of its earlier attempts. */
	uint32_t avoid_order;	 /* A path that reported an error of its own. */
	uint32_t retries;
};

/* An I/O becomes one or more commands, all on one lane. If any must be retried, all start again. */
struct host_io {
	struct list link; /* Free, waiting, held or done; on no list once all of its commands are sent. */
	struct heddle_io spec;
	struct iovec buffer;
	struct iov_cursor cursor; /* The data from `issued` on. */
	uint64_t issued;
	struct host_lane *lane; /* From its first command on. */
	uint32_t commands;	/* In flight. */
	int error;
	uint16_t status;
	bool outstanding; /* Submitted, and not yet done. */
	bool cancelled;
	bool may_retry; /* With a status: every error so far may pass. */
	uint64_t result;
	struct host_trouble trouble;
};

struct heddle_queue {
	/* The queue's thread's. */
	struct heddle_controller *controller;
	struct list free, waiting, held, done;
	uint32_t done_count;
	uint32_t lane_count;
	struct host_lane *usable[HOST_MAX_PATHS]; /* The lanes that it holds, in the order of their paths. */
	uint32_t turn;				  /* For round robin. */
	bool hopeful;				  /* Some lane is there, or is worth waiting for. */
	uint64_t patience;			  /* How long an I/O waits for a path. */
	uint64_t review_at;			  /* When held I/O needs another look. */
	uint64_t now;
	struct heddle_queue_counters counters;
	int epoll_fd;

	/* Either side has something to tell the other. */
	atomic_bool attention;
	int wake_fd;

	/* Under the context's lock. */
	struct list link;
	struct host_lane *lanes[HOST_MAX_PATHS]; /* By the path's slot. */
	unsigned int references;		 /* The application's, and one for each lane. */
	bool destroyed;

	uint32_t commands;
	uint32_t depth;
	struct host_io ios[];
};

/* queue.c. Both need the lock. */
void host_queue_notify(struct heddle_queue *queue);
void host_queue_put(struct heddle_queue *queue);

/* borrow.c. Exchanges lanes and news with the service thread. The first does nothing if the lock is taken. */
void host_queue_sync(struct heddle_queue *queue);
void host_queue_sync_locked(struct heddle_queue *queue);

/* Stops using a lane, because of its `failure` or because it is revoked. */
void host_queue_drop_lane(struct heddle_queue *queue, struct host_lane *lane);

/* Lower is better; 0 means that the lane cannot serve the I/O. One to avoid is worse than any ANA state. */
static inline unsigned int host_io_rank(const struct host_io *io, const struct host_lane *lane)
{
	unsigned int access = host_relaxed(io->spec.ns->access[lane->slot]);

	if (access == HEDDLE_ANA_ABSENT || access > HEDDLE_ANA_NON_OPTIMIZED || lane->draining)
		return 0;
	return unlikely(io->trouble.since) && io->trouble.avoid_order == lane->order ? access + 2 : access;
}

static inline void host_io_rewind(struct host_io *io)
{
	io->cursor = (struct iov_cursor){ io->spec.iov_count ? io->spec.iov : &io->buffer, 0 };
	io->issued = 0;
	io->lane = NULL;
	io->commands = 0;
	io->error = 0;
	io->status = 0;
}

static inline void host_io_finish(struct heddle_queue *queue, struct host_io *io, int error)
{
	list_remove_if_linked(&io->link);
	io->error = error;
	io->lane = NULL;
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

/* The lane on which no fence stops it: `chosen`, or else the best other one. With none, it is held. */
struct host_lane *host_io_pass_fences(struct heddle_queue *queue, struct host_io *io,
				      struct host_lane *chosen);

/* One of its commands has an error status; and later, the last of them has come back. */
void host_io_note_status(struct heddle_queue *queue, struct host_io *io, const struct host_request *request);
void host_io_retry_or_fail(struct heddle_queue *queue, struct host_io *io);

/* Takes back the I/O that was on a lane which has closed. */
void host_ios_recover(struct heddle_queue *queue, const struct host_lane *lane);
void host_ios_review_held(struct heddle_queue *queue);

/* Its oldest command is overdue. This may drop the lane. */
void host_lane_time_out(struct heddle_queue *queue, struct host_lane *lane);
