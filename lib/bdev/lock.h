/*
 * Ordering I/O across reactors: drains, range locks and quiescing. The caller has a claim or a reference
 * until the last callback, which comes on `origin` and never inside the call. Any thread may call.
 *
 * The holder of a lock must not wait for a second lock or a drain of that bdev, nor for I/O that its lock
 * holds back. That includes Compare and Write of any block, unless it is sent with bdev_submit_locked().
 */
#pragma once

#include "bdev/bdev.h"
#include "reactor/runtime.h"

/* The caller embeds these two. Their members are the block layer's. */
struct bdev_drain {
	struct reactor_iter iter;
	struct list link;
	struct bdev *bdev;
	const struct bdev_lock *lock; /* If set, it waits only for what conflicts with that. */
	void (*drained)(struct bdev_drain *drain);
	struct bdev *lower; /* These two are for bdev_drain_stack(). */
	void (*stack_drained)(struct bdev_drain *drain);
};

struct bdev_lock {
	struct bdev_drain drain;
	struct message message;
	uint64_t block;
	uint64_t block_count;
	bool holds_all_io;
	unsigned int index; /* Among the bdev's locks. */
	struct reactor *origin;
	void (*done)(struct bdev_lock *lock);
};

/* Waits for every I/O that was submitted before, and maybe for some later ones. It holds no I/O back. */
void bdev_drain(struct bdev *bdev, struct bdev_drain *drain, struct reactor *origin,
		void (*drained)(struct bdev_drain *drain));

/* On the control thread: drains `upper`, which may be NULL, and then `lower`. It holds references itself. */
void bdev_drain_stack(struct bdev *upper, struct bdev *lower, struct bdev_drain *drain,
		      void (*drained)(struct bdev_drain *drain));

/*
 * Holds back new writes to these blocks, and waits for earlier ones, also if another lock holds them. Locks
 * are granted in order. Those that do not overlap can be held at the same time.
 */
void bdev_lock_range(struct bdev *bdev, struct bdev_lock *lock, uint64_t block, uint64_t block_count,
		     struct reactor *origin, void (*locked)(struct bdev_lock *lock));

/* A lock on the whole bdev that holds back every type of I/O. Once it is granted, the module has none. */
void bdev_quiesce(struct bdev *bdev, struct bdev_lock *lock, struct reactor *origin,
		  void (*quiesced)(struct bdev_lock *lock));

/* Ends either. The I/O that it held back goes before the next lock. */
void bdev_unlock(struct bdev_lock *lock, void (*unlocked)(struct bdev_lock *lock));

/* bdev_submit() for the holder of a lock, whose own I/O to those blocks must pass. */
int bdev_submit_locked(struct bdev_channel *channel, struct bdev_io *io);

/*
 * On its reactor: takes back an I/O in flight if it waits for a lock's end, or for an I/O that overlaps it.
 * After true, `done` is not called.
 */
bool bdev_cancel_locked_out(struct bdev_io *io);
