/* The daemon's threads: the control thread, a pinned reactor per core, and the workers. */
#pragma once

#include <sched.h>

#include "reactor/reactor.h"

struct runtime_options {
	cpu_set_t cores;
	uint64_t idle_spin; /* As for reactor_init(). */
};

/*
 * The caller becomes the control thread, and goes on to reactor_run(runtime_control()). It and the workers
 * move off the reactors' cores if there are others. The new threads have all signals blocked.
 */
int runtime_start(const struct runtime_options *options, struct error *error);

/* On the control thread, outside its loop, once everything that used the reactors has stopped. */
void runtime_stop(void);

/* Any thread. */
struct reactor *runtime_control(void);
struct reactor *runtime_reactor(unsigned int index);
unsigned int runtime_reactor_count(void);

/* A message that visits every pinned reactor in order, and then goes to its last stop. */
struct tour {
	struct message message;
	unsigned int next;
	struct reactor *last_stop;
	void (*visit)(struct tour *tour, struct reactor *reactor);
	void (*finish)(struct tour *tour);
};

/*
 * Any thread. `visit` runs on each reactor and calls tour_continue() there, at once or later. Then `finish`
 * runs on `last_stop`. Tours that one thread starts, and that never linger, keep their order.
 */
void tour_start(struct tour *tour, void (*visit)(struct tour *tour, struct reactor *reactor),
		struct reactor *last_stop, void (*finish)(struct tour *tour));
void tour_continue(struct tour *tour);
