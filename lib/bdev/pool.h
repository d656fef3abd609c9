/* Each reactor's buffer pools. Their memory is known to every device. */
#pragma once

#include "bdev/buffer.h"

#define BDEV_SMALL_BUFFER (4 * KIB)
#define BDEV_LARGE_BUFFER (128 * KIB)
#define BDEV_SCRATCH_BUFFERS 64
#define BDEV_SCRATCH_CONTEXT 512 /* The bytes in a scratch buffer's `context`. */

enum bdev_pool_kind {
	BDEV_POOL_SMALL,
	BDEV_POOL_LARGE,
	/*
	 * Large buffers for the emulation of Copy and Compare, whose users hold buffers of the other two. Its
	 * holders never wait for those, so taking it second cannot deadlock. They may wait for a lock, or for
	 * a Copy in a base, whose channel then holds none and so gets one.
	 */
	BDEV_POOL_SCRATCH,
	BDEV_POOLS,
};

/* Commands use the small and the large pool. */
#define BDEV_DATA_POOLS (BDEV_POOL_LARGE + 1)

/* What the commands for one bdev hold on one reactor. A peer that reads slowly makes it outlive the bdev. */
struct bdev_accounts {
	struct buffer_account of_kind[BDEV_DATA_POOLS];
	struct list link;
};

/* The most that one reactor's pools grow to for I/O. A front end raises their limits to fit its largest. */
struct bdev_pool_options {
	uint64_t small_bytes;
	uint64_t large_bytes;
};

#define BDEV_POOL_DEFAULTS ((struct bdev_pool_options){ 16 * MIB, 64 * MIB })

/* On the control thread, before any channel is opened. They start empty. */
int bdev_pools_start(const struct bdev_pool_options *options, struct error *error);

/* Those that they were started with. */
const struct bdev_pool_options *bdev_pool_options(void);

/* Once no buffer is in use. `done` may come at once. */
void bdev_pools_stop(done_fn *done, void *context);

/* Any thread. Only that reactor may use the pool, but any may read its counters. */
struct buffer_pool *bdev_pool(unsigned int reactor_index, enum bdev_pool_kind kind);

/* On that reactor. NULL if there is no memory. The second frees them once they hold nothing; none may wait.
 */
struct bdev_accounts *bdev_accounts_create(unsigned int reactor_index);
void bdev_accounts_retire(struct bdev_accounts *accounts);

/* On the control thread: whether something waits for a pool that has just failed to grow. */
bool bdev_pools_lack_memory(void);
