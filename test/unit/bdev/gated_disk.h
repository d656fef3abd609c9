/* A RAM disk that only reads, writes and flushes, and holds I/O for as long as a test wants. */
#pragma once

#include "rig.h"

#include "bdev/lock.h"
#include "bdev/module.h"

#define GATED_BLOCKS 1024UL

struct gated_disk {
	struct bdev bdev;
	_Atomic uint32_t held_types;   /* BDEV_IO_BIT() of what it holds. */
	_Atomic uint32_t failed_types; /* Of what it fails. */
	uint64_t shuffle_seed; /* If set before a channel opens, gated_hold() lets a random half go. */
	void (*before_write)(const char *old, const char *new); /* For each block. */

	atomic_uint held;
	atomic_uint channels;
	atomic_uint flushes;
	char data[GATED_BLOCKS][512];
};

/* `description` may add a write cache, or a Compare and Write that always matches. */
struct gated_disk *gated_disk_like(const char *name, struct bdev description);
struct gated_disk *gated_disk(const char *name);

/* Holds these types from now on, and lets the others go. */
void gated_hold(struct gated_disk *disk, uint32_t types);

/* Gives a drain or a lock that nothing holds up all the messages that it needs to end. */
void let_it_run(void);

/* A lock or a drain whose callbacks come on the control thread. */
struct test_lock {
	struct bdev_lock lock;
	bool is_held;
};

struct test_drain {
	struct bdev_drain drain;
	bool has_ended;
};

void start_locking(struct test_lock *lock, struct bdev *bdev, uint64_t block, uint64_t block_count);
void start_quiescing(struct test_lock *lock, struct bdev *bdev);
void unlock(struct test_lock *lock);
void start_draining(struct test_drain *drain, struct bdev *bdev);

/* Submits a request with one segment. A copy's source is block 512. */
void start_io(struct request *request, struct user *user, unsigned int reactor, enum bdev_io_type type,
	      uint64_t block, uint32_t block_count, void *data);
