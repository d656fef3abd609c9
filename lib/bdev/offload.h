/* One disk's queue for workers. Only a few of its I/Os go at a time, so a stuck disk holds few threads. */
#pragma once

#include "bdev/module.h"
#include "reactor/worker.h"

#define BDEV_OFFLOAD_MAX_WIDTH 8U

struct bdev_offload_job {
	struct work work;
	struct bdev_offload *offload;
	struct bdev_io *io; /* NULL while the job is free. */
	int result;
};

struct bdev_offload {
	int (*run)(struct bdev_io *io);
	void (*done)(struct bdev_io *io, int result);
	unsigned int width;
	struct worker_pool *pool; /* NULL for the common one. Set it after the initialization. */

	/* Only reactors take it, for a few instructions, and only on the way to or from a worker. */
	pthread_mutex_t lock;
	struct list waiting;
	struct bdev_offload_job jobs[BDEV_OFFLOAD_MAX_WIDTH];
};

/* `run` is called on a worker, and `done` with its result on the I/O's reactor. It needs no undoing. */
void bdev_offload_init(struct bdev_offload *offload, unsigned int width, int (*run)(struct bdev_io *io),
		       void (*done)(struct bdev_io *io, int result));

/* On the I/O's reactor. Uses its link. I/Os start in order. */
void bdev_offload(struct bdev_offload *offload, struct bdev_io *io);

/* A `done` for a `run` that returns 0 or a negative errno. */
void bdev_io_complete_errno(struct bdev_io *io, int code);
