/* What the two halves of the copier share. */
#pragma once

#include "bdev/copier.h"
#include "bdev/lock.h"
#include "env/env.h"

enum side {
	SOURCE,
	DESTINATION,
	SIDES
};
enum lock_state {
	UNLOCKED,
	LOCKING,
	LOCKED,
	UNLOCKING
};

/* The reactor's while a step runs, and the control thread's in between. */
struct step {
	uint64_t block;
	uint64_t range_end;
	uint64_t data_end; /* The source had no hole before this block. */
	uint32_t count;
	uint32_t zeroes_blocks;
	uint32_t most_blocks;	 /* Less than a window, to close in on a block that cannot be read. */
	uint64_t readable_block; /* Of the source, without its offset. */
	uint32_t unreadable_run; /* Blocks in a row that a comparison could not read. */
	bool is_flush;
	uint64_t duration;
	uint64_t read_blocks;
	uint64_t own_ios; /* Reads and writes of `yields_to`. */
	enum nvme_status source_status;
	enum nvme_status status;
	struct bdev_copier_progress progress;
};

struct bdev_copier {
	struct bdev_copier_options options;
	struct bdev *sides[SIDES];
	uint64_t offsets[SIDES];
	uint32_t block_size;
	uint32_t window_blocks;
	struct env_chunk *memory;
	struct reactor *reactor;
	struct step step;
	struct message message;
	_Atomic uint64_t waits_since[SIDES]; /* 0 while that side has no I/O. */
	atomic_bool waits_locked;	     /* That I/O holds hosts back. */

	/* The control thread's. */
	struct bdev_copier_progress progress;
	struct timer pause;
	uint64_t last_step_end;
	uint64_t last_flush;
	uint64_t host_ios;
	uint64_t last_host_io;
	enum nvme_status source_failure; /* It is reported after a last flush. */
	bool is_stopping;
	bool is_last_step;
	bool is_abandoned;
	unsigned int references;

	/* What the reactor sends to the control thread, in `message` and in `abandon`. */
	void (*step_ended)(struct message *message);
	void (*lock_given_up)(struct message *message);

	/* The reactor's. */
	struct bdev_channel *channels[SIDES];
	struct bdev_io io;
	struct iovec iov;
	enum side io_side;
	void (*next)(struct bdev_copier *copier);
	struct bdev_lock lock;
	enum lock_state lock_state;
	void (*locked)(struct bdev_copier *copier);
	bool is_given_up;
	const struct bdev *abandoned_side;
	struct message abandon;
	bool must_report_unlock;
};

/* For the copier's reactor, in `message` and in `abandon`. */
void bdev_copier_run_step(struct message *message);
void bdev_copier_give_up(struct message *message);
