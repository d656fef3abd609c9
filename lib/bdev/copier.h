/*
 * The background copier: copies or compares ranges of two bdevs of one block size, one window at a time. It
 * reads no holes, yields to hosts, and keeps to a bandwidth. Call it on the control thread, where its
 * callbacks come too, never inside one of these calls.
 */
#pragma once

#include "bdev/bdev.h"

#define BDEV_COPIER_WINDOW MIB
#define BDEV_COPIER_MAX_WINDOW (64 * MIB)

enum bdev_copier_mode {
	BDEV_COPIER_COPY,	/* Holes and zeros are deallocated in the destination. */
	BDEV_COPIER_SKIP_HOLES, /* The destination is left as it is where the source has a hole. */
	BDEV_COPIER_ALLOCATE,	/* Holes and zeros are written like data. */
	BDEV_COPIER_CHECK,  /* Counts differences. What one side cannot read is rewritten from the other. */
	BDEV_COPIER_REPAIR, /* The same, and the source overwrites what differs. */
};

/* Blocks are counted from each side's offset. */
struct bdev_copier_progress {
	uint64_t position;	   /* All ranges before this block are done. */
	uint64_t durable_position; /* The same, and flushed. A later copier may start here. */
	uint64_t passed_blocks;	   /* Of the ranges, with their holes. */
	uint64_t copied_blocks;	   /* Written as data. */
	uint64_t different_blocks;
	uint64_t unreadable_blocks; /* On one side, where they were rewritten, or on both. */
	uint64_t window_time;	    /* Of the last step, if that has read data. Otherwise 0. */
	struct bdev *failed;	    /* The side whose I/O has failed, or NULL. */
};

struct bdev_copier_options {
	struct bdev *source;
	struct bdev *destination;
	uint64_t source_offset;
	uint64_t destination_offset;
	uint64_t start; /* The first block. */
	uint64_t end;	/* The block after the last. */
	enum bdev_copier_mode mode;

	/*
	 * NULL, or the bdev through which hosts write these blocks meanwhile, counted from 0. Their writes
	 * must reach both sides. Each window is locked there, and the copier's own I/O passes that lock. So
	 * it may be the source or the destination itself.
	 */
	struct bdev *locked;
	/* NULL, or a bdev that hosts use. While it has I/O but the copier's, that takes an eighth of the
	 * time. */
	struct bdev *yields_to;
	uint64_t bytes_per_second; /* Of data that is read. 0 is no limit. */
	bool is_past_limits;	   /* The rate limits of the two sides are meant for hosts alone. */
	uint32_t min_copy_size; /* In bytes. Less data is copied with the hole after it, which saves steps. */
	uint32_t window_size;	/* In bytes. 0 for BDEV_COPIER_WINDOW. */

	/*
	 * NULL for all blocks. Otherwise it moves *block forward to the next one that is wanted, and returns
	 * how many are wanted from there; 0 if there are no more.
	 */
	uint64_t (*next_range)(void *context, uint64_t *block);
	/*
	 * NULL, or what decides on a block in this range that the source cannot read although it reads
	 * others. It runs on a reactor, under the lock. After `true` the copy goes on without that block.
	 */
	bool (*give_up_block)(void *context, uint64_t block);
	uint64_t give_up_start;
	uint64_t give_up_end;
	/* After each window. May be NULL, and may stop or abandon the copier. */
	void (*progressed)(void *context, const struct bdev_copier_progress *progress);
	/* Once, after a flush of the destination. -ECANCELED after a stop. The copier is freed after it. */
	void (*done)(void *context, const struct bdev_copier_progress *progress, const struct error *error);
	void *context;
};

struct bdev_copier;

/* It holds a reference to each of its bdevs, and stops by itself when the target shuts down. */
int bdev_copier_start(const struct bdev_copier_options *options, struct bdev_copier **started,
		      struct error *error);

const struct bdev_copier_progress *bdev_copier_progress(const struct bdev_copier *copier);
void bdev_copier_set_bandwidth(struct bdev_copier *copier, uint64_t bytes_per_second);

/*
 * The side that has had one of its I/Os for at least `time` nanoseconds, or NULL. `only_locked` leaves out
 * the flushes and seeks for which no host waits.
 */
struct bdev *bdev_copier_waits_for(const struct bdev_copier *copier, uint64_t time, bool only_locked);

/* Ends it after the window that it is in. */
void bdev_copier_stop(struct bdev_copier *copier);

/*
 * Ends it without a further callback, and without holding its lock while it waits for `side`. A write to that
 * side may still land, until a drain of it has ended.
 */
void bdev_copier_abandon(struct bdev_copier *copier, const struct bdev *side);
