/* The context: its lock, its service loop, and the callbacks that the loop makes outside the lock. */
#pragma once

#include <heddle/heddle.h>
#include <stdbool.h>

#include "host/boundary.h"
#include "host/memory.h"

/* Work for the service thread that needs the lock released. Notices run in the order of posting. */
struct host_work {
	struct list link;
	void (*run)(struct host_work *work);
};

struct heddle_context {
	/* Guards controllers, paths, namespaces' lists and qpairs. The I/O path never waits for it. */
	pthread_mutex_t lock;
	pthread_cond_t progress; /* For host_context_wait(). */
	struct list controllers;
	struct list deferred;
	struct list saved_fences;  /* The fences of controllers that have gone. */
	uint64_t all_fenced_until; /* For those that there was no memory to keep apart. */
	uint64_t now;		   /* When the current pass began. */
	bool stopping;

	int epoll_fd; /* An event's pointer is a path, or NULL for wake_fd. */
	int wake_fd;
	bool threaded;
	pthread_t thread;
	struct host_memory memory;
};

/* The end of a _start function. */
struct host_operation {
	struct host_work work;
	heddle_done_fn *done;
	void *user;
	struct heddle_error error;
};

/* Turns a _start function into one that blocks: pass host_wait_done() and this. */
struct host_wait {
	struct heddle_context *context;
	bool done;
	struct heddle_error error;
};

/* With the lock held. A notice that is waiting already moves to the end. */
void host_context_post(struct heddle_context *context, struct host_work *work);
void host_context_wake(struct heddle_context *context);

/* With the lock held: returns, holding it again, when the service thread may have changed something. */
void host_context_wait(struct heddle_context *context);

/* NULL without memory. Ending one needs the lock; it is freed after its callback. */
struct host_operation *host_operation_create(heddle_done_fn *done, void *user);
void host_operation_end(struct heddle_context *context, struct host_operation *operation,
			const struct error *error);

void host_wait_done(void *user, const struct heddle_error *error);
int host_wait_for(struct host_wait *wait, struct heddle_error *error);
