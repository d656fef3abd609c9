/* One of the application's queues. It has an I/O qpair on each path. */
#pragma once

#include "host/multipath/io.h"

struct heddle_queue {
	/* These belong to the queue's thread. */
	struct host_subsystem *subsystem;
	struct list free;
	struct list waiting;  /* To be sent as soon as there is room. */
	struct list requeued; /* To be tried again at `requeue_at`, or after a sync. */
	struct list done;     /* To be returned by a poll. */
	uint32_t done_count;
	uint32_t active_count;
	struct host_io_qpair *active[HOST_MAX_PATHS]; /* The qpairs that it sends on, by path ID. */
	uint32_t last_index;			      /* In `active`, for round robin. */
	bool expects_path;			      /* Some qpair is active, or may be soon. */
	uint64_t path_timeout;			      /* How long an I/O waits for a path. */
	uint64_t requeue_at;
	uint64_t now;
	struct heddle_queue_counters counters;
	int epoll_fd;

	struct host_qpair_owner shared; /* With the service thread. */

	/* Under the lock. */
	struct list link;
	struct host_io_qpair *qpairs[HOST_MAX_PATHS]; /* By the path's slot. */
	unsigned int references;		      /* The application's, and one for each qpair. */

	uint32_t depth;
	struct host_io ios[];
};

/* `depth` and `commands` are as in heddle_queue_options. The caller gets the first reference. */
int host_queue_create(struct host_subsystem *subsystem, uint32_t depth, uint32_t commands,
		      struct heddle_queue **queue, struct error *error);

/* These three need the lock. The second returns 0 or -ENOMEM. */
void host_queue_put(struct heddle_queue *queue);
int host_queue_add_qpair(struct heddle_queue *queue, struct host_path *path);

/* Whether a qpair of a live path has yet to connect or to fail. */
bool host_queue_is_connecting(const struct heddle_queue *queue);

static inline void host_io_finish(struct heddle_queue *queue, struct host_io *io, int error)
{
	debug_assert(io->outstanding);
	list_remove_if_linked(&io->link);
	io->error = error;
	io->qpair = NULL;
	io->outstanding = false;
	list_append(&queue->done, &io->link);
	queue->done_count++;
}
