/* A context's service loop, as the layers below the API see it: its lock, its clock and its wake-ups. */
#pragma once

#include <pthread.h>
#include <stdint.h>

#include "util/assert.h"
#include "util/list.h"

/* A function that the service thread runs with the lock released, after the current pass. */
struct host_work {
	struct list link;
	void (*run)(struct host_work *work);
};

struct host_loop {
	/* Guards controllers, paths, the lists of namespaces and qpairs. The I/O path never waits for it. */
	pthread_mutex_t lock;
	struct list deferred; /* struct host_work, in the order in which they run. */
	uint64_t now;	      /* When the current pass began. */
	int epoll_fd;	      /* An event's pointer is a struct host_poller, or NULL for wake_fd. */
	int wake_fd;
	bool in_pass; /* From host_loop_begin_pass() until the deferred work. */
	pthread_t pass_thread;
};

/* Something that the loop services when its time has come, or when one of its descriptors is ready. */
struct host_poller {
	struct host_loop *loop;
	uint64_t due;
};

/* Returns 0 or a negative errno. Destroy the loop after a failure too. */
int host_loop_init(struct host_loop *loop);
void host_loop_destroy(struct host_loop *loop);
void host_loop_wake(struct host_loop *loop);

/* Sleeps for up to `timeout_ms`, takes the lock, and marks the pollers with ready descriptors as due. */
void host_loop_begin_pass(struct host_loop *loop, int timeout_ms);

/* Runs the deferred work, and releases the lock during each. */
void host_loop_run_deferred(struct host_loop *loop);

/* For assertions. The first cannot tell which thread has the lock. */
bool host_loop_is_locked(struct host_loop *loop);
bool host_loop_is_in_pass(const struct host_loop *loop); /* On this thread. */

/* These two need the lock. Work that is queued already moves to the end. */
void host_loop_defer(struct host_loop *loop, struct host_work *work);
void host_poller_wake(struct host_poller *poller);

/* Makes an epoll set with an eventfd, whose event has a NULL pointer. Close them after a failure too. */
int host_open_epoll(int *epoll_fd, int *wake_fd);
void host_close_epoll(int epoll_fd, int wake_fd);
