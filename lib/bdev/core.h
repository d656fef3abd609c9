/* What the files of the bdev core share, and nobody else sees. */
#pragma once

#include "bdev/module.h"
#include "bdev/stats.h"
#include "reactor/runtime.h"
#include "util/hash.h"

#define BDEV_CHILDREN 32
#define BDEV_CHILD_SEGMENTS 16

/* In bdev_io.route: what happens when the module completes the I/O. 0 hands it back to its caller. */
enum {
	ROUTE_SAVED_TYPE = 0x0f,
	ROUTE_FUA_FLUSH = 0x10, /* It poses as the flush that follows it; its own type is saved. */
	ROUTE_CHILD = 0x20,
};

struct bdev_core {
	struct bdev *bdev;
	struct list link;
	struct hash_node by_name;
	struct hash_node by_uuid;
	bool deleted;
	done_fn *done;
	void *context;

	struct reactor_iter iter;
	bool is_iterating;
	bool needs_reconfigure;
	atomic_bool expedited;

	_Atomic uint64_t rate_limits[BDEV_RATES];
	_Atomic uint64_t rate_spent_until[BDEV_RATES]; /* The time up to which the allowance is given out. */

	/* By reactor. Each is made by its reactor, and stays as long as the bdev, with its counters. */
	struct bdev_channel *_Atomic channels[];
};

struct type_counters {
	struct counter operations;
	struct counter blocks;
	struct counter total_latency;
	struct counter max_latency;
	struct counter inverse_min_latency; /* Its complement, so that 0 means none yet. */
	struct counter errors;
};

/* Reads and writes wait apart, so that a limit on one does not hold up the other. */
struct rate_queue {
	struct list waiting;
	struct timer timer; /* Runs while the first in line has been charged, and waits for its start time. */
	uint64_t credit[BDEV_RATES];
	struct bdev_channel *channel;
};

struct bdev_child {
	struct bdev_io io;
	struct bdev_io *parent;
	struct iovec iov[BDEV_CHILD_SEGMENTS];
};

struct bdev_channel_core {
	struct type_counters counters[BDEV_IO_TYPES];
	struct counter latencies[LATENCY_BUCKETS];
	unsigned int users;
	struct rate_queue rate_queues[2];

	struct list splitting; /* I/Os with blocks that no child covers yet. */
	struct list free_children;
	struct bdev_child *children; /* NULL if the bdev never needs any. */

	struct bdev_stats at_reset; /* The control thread's. */
};

/* channel.c */
void bdev_update_direct_blocks(struct bdev *bdev);
void bdev_dispatch(struct bdev_io *io);
void bdev_channel_reconfigure(struct bdev_channel *channel);
void bdev_channel_free(struct bdev_channel *channel);

/* child.c */
int bdev_children_init(struct bdev_channel *channel);
bool bdev_io_needs_split(const struct bdev_io *io);
void bdev_io_split(struct bdev_io *io);
void bdev_child_completed(struct bdev_io *io);

/* rate.c */
void bdev_rate_init(struct bdev_channel *channel);
bool bdev_rate_applies(const struct bdev *bdev, enum bdev_io_type type);
void bdev_rate_admit(struct bdev_io *io);
void bdev_rate_reconfigure(struct bdev_channel *channel);

static inline bool bdev_io_type_has_data(enum bdev_io_type type)
{
	return type == BDEV_IO_READ || type == BDEV_IO_WRITE;
}
