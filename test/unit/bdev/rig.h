/* Uses bdevs as the target does, on real reactors, from a test that runs on the control thread. */
#pragma once

#include "unit.h"

#include "bdev/bdev.h"
#include "reactor/runtime.h"

#define RIG_REACTORS 2
#define RIG_SEGMENTS 40

/* Holds a claim, and a channel on each reactor. It lets go only when the test says so. */
struct user {
	struct bdev_claim claim;
	struct bdev_channel *channels[RIG_REACTORS];
	struct reactor_iter iter;
	bool is_done;
	bool removed;
	unsigned int resizes;
};

struct request {
	struct bdev_io io;
	struct iovec iov[RIG_SEGMENTS];
	bool holds_lock; /* It is submitted with bdev_submit_locked(). */
	int result;	 /* Of bdev_submit(). */
	bool ended;

	struct message message;
	struct bdev_channel *channel;
	bool submitting;
	unsigned int completions;
};

/* A group's setup and teardown, and a test's teardown. */
int rig_start(void **state);
int rig_stop(void **state);
int rig_delete_all(void **state);

#define rig_test(function) cmocka_unit_test_teardown(function, rig_delete_all)

/* Runs the control thread for a moment, and fails the test once `deadline` has passed. */
void rig_turn(uint64_t deadline);

#define rig_until(condition)                                   \
	do {                                                   \
		uint64_t deadline = clock_now() + 60 * SECOND; \
                                                               \
		while (!(condition))                           \
			rig_turn(deadline);                    \
	} while (0)

/* Returns when the reactors have seen all that was sent to them before. */
void rig_settle(void);

/* A done_fn whose context is an int: 1 on success, or else the code. */
void rig_note_done(void *context, const struct error *error);
void rig_delete(struct bdev *bdev);
struct bdev *rig_ram_disk(const char *name, uint64_t block_count);

void user_open(struct user *user, struct bdev *bdev);
void user_close(struct user *user);

/* Fills in a request with one segment. Submitting takes the reactor's number modulo their count. */
void request_init(struct request *request, const struct user *user, enum bdev_io_type type, uint64_t block,
		  uint32_t block_count, void *data);
void request_submit(struct request *request, struct user *user, unsigned int reactor);

/* These return a negative errno from bdev_submit(), or else the status without its flags. */
int request_wait(struct request *request);
int user_do(struct user *user, enum bdev_io_type type, uint64_t block, uint32_t block_count, void *data);

/* Returns the block that a seek finds, or the end of its range. */
uint64_t user_seek(struct user *user, enum bdev_io_type type, uint64_t block, uint32_t block_count);

/* Seeded random I/O of every type and shape, several at a time, against a copy in memory. The bdev is zeroed.
 */
void check_against_model(struct bdev *bdev, uint64_t seed, unsigned int steps);
