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

/* For assertions. */
static inline bool on_control_thread(void)
{
	return on_reactor(runtime_control());
}

/* The state of one for_each_reactor(), embedded by its caller. */
struct reactor_iter {
	struct message message;
	unsigned int next;
	struct reactor *finish_on;
	void (*run)(struct reactor_iter *iter, struct reactor *reactor);
	void (*finish)(struct reactor_iter *iter);
};

/*
 * Any thread. `run` runs on each pinned reactor in order, and calls for_each_reactor_continue() there, at
 * once or later. Then `finish` runs on `finish_on`. Iterations that one thread starts, and that continue at
 * once, keep their order.
 */
void for_each_reactor(struct reactor_iter *iter,
		      void (*run)(struct reactor_iter *iter, struct reactor *reactor),
		      struct reactor *finish_on, void (*finish)(struct reactor_iter *iter));
void for_each_reactor_continue(struct reactor_iter *iter);
