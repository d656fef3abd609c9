/* A bounded pool of threads for whatever can block. Nobody waits for it in line. */
#pragma once

#include "reactor/reactor.h"

/* Embedded in the object that it is about, and untouched until `done`. */
struct work {
	struct message message;
	struct reactor *origin;
	void (*run)(struct work *work);
	void (*done)(struct work *work);
};

/*
 * Calls `run` on a worker, then `done` on `origin`. Any thread; it cannot fail and does not block. The pool
 * is shared, so keep only a few items of one kind in it: a stuck disk must not occupy every worker.
 */
void work_submit(struct reactor *origin, struct work *work, void (*run)(struct work *work),
		 void (*done)(struct work *work));

unsigned int worker_count(void);

/* For the runtime. The workers inherit the caller's affinity. Stop them when all work is done. */
int workers_start(unsigned int count, struct error *error);
void workers_stop(void);
