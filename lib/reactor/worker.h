/*
 * Pools of threads for whatever can block. Before a pool's last idle worker begins a piece of work, it starts
 * another, so work does not wait behind work that hangs. Spare workers end after a while.
 */
#pragma once

#include <sched.h>

#include "reactor/reactor.h"

/* Embedded in the object that it is about, and untouched until `done`. */
struct work {
	struct message message;
	struct reactor *origin;
	void (*run)(struct work *work);
	void (*done)(struct work *work);
};

/*
 * Calls `run` on a worker, then `done` on `origin`. Any thread; it cannot fail and does not block. Each piece
 * takes a thread, so bound how many of one kind there are. Files that may hang do not belong here.
 */
void work_submit(struct reactor *origin, struct work *work, void (*run)(struct work *work),
		 void (*done)(struct work *work));

/* The same for work that opens a path which may hang. It has none of the caller's descriptors. */
void work_submit_isolated(struct reactor *origin, struct work *work, void (*run)(struct work *work),
			  void (*done)(struct work *work));

/*
 * Workers for one disk, with a descriptor table of their own: see descriptor.h. `extra_fd`, unless it is -1,
 * moves into that table. On a worker. Returns NULL on failure.
 */
struct worker_pool *worker_pool_create(int extra_fd, struct error *error);

/*
 * For a pool that only submits and waits. From their next work on, its threads run on the reactors' cores,
 * where a wake-up needs no interrupt and the I/O is in the cache. On one of its workers.
 */
void worker_pool_join_reactors(struct worker_pool *pool);

/* Any thread, after the last submission. The pool ends once its work is done; nobody waits for that. */
void worker_pool_release(struct worker_pool *pool);

/* As work_submit(). If `done` is NULL, the work is its owner's again as soon as `run` has begun. */
void worker_pool_submit(struct worker_pool *pool, struct reactor *origin, struct work *work,
			void (*run)(struct work *work), void (*done)(struct work *work));

/*
 * For the runtime. Disks' workers run on `disk_cores`. The others inherit the caller's affinity, and all its
 * signal mask. Stop them when all pools are released. Work that still hangs then is left behind, and its
 * `done` is never called.
 */
int workers_start(const cpu_set_t *disk_cores, const cpu_set_t *reactor_cores, struct error *error);
void workers_stop(void);
