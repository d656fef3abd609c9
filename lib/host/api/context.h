/* The context: its controllers, its service thread, and the waiting of the calls that block. */
#pragma once

#include "host/multipath/controller.h"

struct heddle_context {
	struct host_loop loop;
	struct host_memory memory;
	bool threaded;
	pthread_t thread;

	/* Under the loop's lock. */
	pthread_cond_t progress; /* For host_context_wait(). */
	struct list controllers;
	struct host_fence_table fences;
	bool stopping;
};

static inline struct heddle_context *host_context_of(const struct heddle_controller *controller)
{
	return container_of(controller->subsystem.loop, struct heddle_context, loop);
}

/* With the lock held: returns, holding it again, when the service thread may have changed something. */
void host_context_wait(struct heddle_context *context);

/* Turns a _start function into one that blocks: pass host_wait_done() and this. */
struct host_wait {
	struct heddle_context *context;
	bool done;
	struct heddle_error error;
};

void host_wait_done(void *user, const struct heddle_error *error);
int host_wait_for(struct host_wait *wait, struct heddle_error *error);
