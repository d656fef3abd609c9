/*
 * One step of a copier. It skips a hole that both sides have, or else locks one window and works on it. A
 * reactor does all of it, so that no lock is held while the control thread is busy.
 */
#include "bdev/copier_step.h"

#include <inttypes.h>
#include <string.h>

#include "util/log.h"

#define MAX_SEEK_BLOCKS (1U << 30)
#define MAX_ZEROES_SIZE GIB
#define MAX_UNREADABLE_RUN 1024	       /* With more in a row, it is the device that has failed. */
#define QUICK_ZEROES (5 * MILLISECOND) /* A Write Zeroes that is quicker than this is doubled. */

static void unlock(struct bdev_copier *copier);

static void end_step(struct bdev_copier *copier)
{
	copier->next = NULL;
	if (copier->lock_state != UNLOCKED) {
		unlock(copier);
		return;
	}
	for (enum side side = 0; side < SIDES; side++) {
		if (copier->channels[side])
			bdev_channel_close(copier->channels[side]);
		copier->channels[side] = NULL;
	}
	copier->step.duration = clock_now() - copier->step.duration;
	reactor_send(runtime_control(), &copier->message, copier->step_ended);
}

static void unlocked(struct bdev_lock *lock)
{
	struct bdev_copier *copier = container_of(lock, struct bdev_copier, lock);

	copier->lock_state = UNLOCKED;
	if (copier->must_report_unlock)
		reactor_send(runtime_control(), &copier->abandon, copier->lock_given_up);
	if (!copier->next)
		end_step(copier);
}

static void unlock(struct bdev_copier *copier)
{
	if (copier->lock_state != LOCKED)
		return;
	copier->lock_state = UNLOCKING;
	bdev_unlock(&copier->lock, unlocked);
}

static void lock_granted(struct bdev_lock *lock)
{
	struct bdev_copier *copier = container_of(lock, struct bdev_copier, lock);

	copier->lock_state = LOCKED;
	if (copier->is_given_up)
		end_step(copier);
	else
		copier->locked(copier);
}

static void lock_window(struct bdev_copier *copier, void (*locked)(struct bdev_copier *copier))
{
	if (!copier->options.locked) {
		locked(copier);
		return;
	}
	copier->next = NULL;
	copier->locked = locked;
	copier->lock_state = LOCKING;
	bdev_lock_range(copier->options.locked, &copier->lock, copier->step.block, copier->step.count,
			copier->reactor, lock_granted);
}

static void io_done(struct bdev_io *io)
{
	struct bdev_copier *copier = container_of(io, struct bdev_copier, io);

	copier->waits_since[copier->io_side] = 0;
	if (copier->is_given_up)
		end_step(copier);
	else
		copier->next(copier);
}

static char *buffer_of(const struct bdev_copier *copier, enum side side)
{
	return (char *)copier->memory->address + (size_t)side * copier->window_blocks * copier->block_size;
}

/* The I/O has as many blocks as the step. Its data, if it has any, is in the buffer of `data`. */
static void submit_at(struct bdev_copier *copier, enum side side, uint64_t block, enum bdev_io_type type,
		      enum side data, void (*next)(struct bdev_copier *copier))
{
	bool has_data = type == BDEV_IO_READ || type == BDEV_IO_WRITE;
	bool deallocates = type == BDEV_IO_WRITE_ZEROES && copier->options.mode != BDEV_COPIER_ALLOCATE;
	struct bdev_io *io = &copier->io;

	copier->iov =
		(struct iovec){ buffer_of(copier, data), (size_t)copier->step.count * copier->block_size };
	*io = (struct bdev_io){ .type = type,
				.flags = deallocates ? BDEV_IO_MAY_DEALLOCATE : 0,
				.iov_count = has_data,
				.block_count = copier->step.count,
				.block = block,
				.iov = has_data ? &copier->iov : NULL,
				.done = io_done };
	/* Only the destination is flushed. */
	if (side == SOURCE && type == BDEV_IO_WRITE)
		io->flags |= BDEV_IO_FUA;
	copier->io_side = side;
	copier->next = next;
	copier->waits_locked = copier->lock_state == LOCKED;
	copier->waits_since[side] = copier->reactor->now;
	copier->step.own_ios += has_data && copier->sides[side] == copier->options.yields_to;

	int result = copier->lock_state == LOCKED && copier->sides[side] == copier->options.locked
			     ? bdev_submit_locked(copier->channels[side], io)
		     : copier->options.is_past_limits ? bdev_submit_past_limits(copier->channels[side], io)
						      : bdev_submit(copier->channels[side], io);

	if (result < 0) {
		io->status = bdev_status_from_errno(result, type);
		io_done(io);
	}
}

static void submit(struct bdev_copier *copier, enum side side, enum bdev_io_type type, enum side data,
		   void (*next)(struct bdev_copier *copier))
{
	submit_at(copier, side, copier->offsets[side] + copier->step.block, type, data, next);
}

static bool has_failed(struct bdev_copier *copier)
{
	if (copier->io.status == NVME_STATUS_SUCCESS)
		return false;
	copier->step.status = copier->io.status;
	copier->step.progress.failed = copier->sides[copier->io_side];
	end_step(copier);
	return true;
}

static void advance(struct bdev_copier *copier)
{
	struct step *step = &copier->step;

	if (has_failed(copier))
		return;
	step->block += step->count;
	step->progress.passed_blocks += step->count;
	if (copier->io.type == BDEV_IO_WRITE)
		step->progress.copied_blocks += step->count;
	end_step(copier);
}

static void write_window(struct bdev_copier *copier)
{
	const char *data = buffer_of(copier, SOURCE);

	if (has_failed(copier))
		return;
	copier->step.readable_block = copier->offsets[SOURCE] + copier->step.block;
	copier->step.most_blocks = MIN(2 * copier->step.most_blocks, copier->window_blocks);

	/* A source that cannot seek has holes too. */
	bool is_hole = copier->options.mode == BDEV_COPIER_COPY && data[0] == 0 &&
		       memcmp(data, data + 1, copier->iov.iov_len - 1) == 0;

	submit(copier, DESTINATION, is_hole ? BDEV_IO_WRITE_ZEROES : BDEV_IO_WRITE, SOURCE, advance);
}

/* Blocks that cannot be read */

static bool is_unreadable(const struct bdev_copier *copier)
{
	return nvme_status_code(copier->io.status) == NVME_STATUS_UNRECOVERED_READ_ERROR;
}

static void block_read_again(struct bdev_copier *copier)
{
	if (is_unreadable(copier) &&
	    copier->options.give_up_block(copier->options.context, copier->step.block)) {
		copier->io.status = NVME_STATUS_SUCCESS;
		advance(copier);
	} else {
		write_window(copier);
	}
}

static void other_block_read(struct bdev_copier *copier)
{
	if (!has_failed(copier))
		submit(copier, SOURCE, BDEV_IO_READ, SOURCE, block_read_again);
}

/* A device that has lost its link gives the same status for every block, and none of them is bad. */
static void window_read(struct bdev_copier *copier)
{
	const struct bdev_copier_options *options = &copier->options;
	struct step *step = &copier->step;

	if (is_unreadable(copier) && step->count > 1) {
		step->most_blocks = step->count / 2;
		end_step(copier);
	} else if (is_unreadable(copier) && options->give_up_block && step->block >= options->give_up_start &&
		   step->block < options->give_up_end) {
		submit_at(copier, SOURCE, step->readable_block, BDEV_IO_READ, SOURCE, other_block_read);
	} else {
		write_window(copier);
	}
}

/* Comparing */

static uint32_t count_differences(const struct bdev_copier *copier)
{
	uint32_t count = 0;

	for (size_t offset = 0; offset < copier->iov.iov_len; offset += copier->block_size)
		count += memcmp(buffer_of(copier, SOURCE) + offset, buffer_of(copier, DESTINATION) + offset,
				copier->block_size) != 0;
	return count;
}

/* The step has one block, and at least one side has failed to read it. */
static void mend_block(struct bdev_copier *copier)
{
	struct step *step = &copier->step;
	enum side bad = step->source_status ? SOURCE : DESTINATION;

	if (++step->unreadable_run > MAX_UNREADABLE_RUN) {
		step->status = step->source_status ?: copier->io.status;
		step->progress.failed = copier->sides[bad];
		end_step(copier);
		return;
	}
	step->progress.unreadable_blocks++;
	if (!step->source_status || !copier->io.status) {
		submit(copier, bad, BDEV_IO_WRITE, bad == SOURCE ? DESTINATION : SOURCE, advance);
		return;
	}
	log_limited(LOG_LEVEL_ERROR,
		    "neither bdev '%s' nor bdev '%s' can read block %" PRIu64 " of their data",
		    copier->sides[SOURCE]->name, copier->sides[DESTINATION]->name, step->block);
	copier->io.status = NVME_STATUS_SUCCESS;
	advance(copier);
}

static void compare_window(struct bdev_copier *copier)
{
	struct step *step = &copier->step;

	if (step->source_status || copier->io.status) {
		step->most_blocks = MAX(step->count / 2, 1);
		if (step->count > 1)
			end_step(copier);
		else
			mend_block(copier);
		return;
	}
	step->unreadable_run = 0;
	step->most_blocks = MIN(2 * step->most_blocks, copier->window_blocks);

	uint32_t differences = count_differences(copier);

	step->progress.different_blocks += differences;
	if (differences && copier->options.mode == BDEV_COPIER_REPAIR)
		submit(copier, DESTINATION, BDEV_IO_WRITE, SOURCE, advance);
	else
		advance(copier);
}

static void read_destination(struct bdev_copier *copier)
{
	copier->step.source_status = copier->io.status;
	submit(copier, DESTINATION, BDEV_IO_READ, DESTINATION, compare_window);
}

static bool compares(const struct bdev_copier *copier)
{
	return copier->options.mode == BDEV_COPIER_CHECK || copier->options.mode == BDEV_COPIER_REPAIR;
}

static void read_window(struct bdev_copier *copier)
{
	copier->step.read_blocks = copier->step.count;
	submit(copier, SOURCE, BDEV_IO_READ, SOURCE, compares(copier) ? read_destination : window_read);
}

static void start_window(struct bdev_copier *copier, uint64_t available)
{
	copier->step.count = (uint32_t)MIN(available, copier->step.most_blocks);
	lock_window(copier, read_window);
}

/* Some devices zero a gigabyte at once, and others write it out while the lock holds hosts back. */
static void zeroes_written(struct bdev_copier *copier)
{
	struct step *step = &copier->step;

	if (copier->reactor->now - copier->io.started > 2 * QUICK_ZEROES)
		step->zeroes_blocks = MAX(step->zeroes_blocks / 2, copier->window_blocks);
	else if (copier->reactor->now - copier->io.started < QUICK_ZEROES &&
		 step->count == step->zeroes_blocks)
		step->zeroes_blocks =
			MIN(step->zeroes_blocks * 2, (uint32_t)(MAX_ZEROES_SIZE / copier->block_size));
	advance(copier);
}

static void write_zeroes(struct bdev_copier *copier)
{
	if (has_failed(copier))
		return;
	copier->step.count = copier->io.skipped_blocks;
	if (copier->step.count == 0)
		end_step(copier);
	else
		submit(copier, DESTINATION, BDEV_IO_WRITE_ZEROES, SOURCE, zeroes_written);
}

/* A host may have written there before the lock came. */
static void confirm_hole(struct bdev_copier *copier)
{
	submit(copier, SOURCE, BDEV_IO_SEEK_DATA, SOURCE, write_zeroes);
}

static void start_zeroes(struct bdev_copier *copier)
{
	copier->step.count = MIN(copier->step.count, copier->step.zeroes_blocks);
	lock_window(copier, confirm_hole);
}

static void found_destination_data(struct bdev_copier *copier)
{
	if (has_failed(copier))
		return;
	if (copier->io.skipped_blocks > 0) {
		copier->step.count = copier->io.skipped_blocks;
		advance(copier);
	} else if (compares(copier)) {
		start_window(copier, copier->step.count);
	} else {
		start_zeroes(copier);
	}
}

static void found_source_hole(struct bdev_copier *copier)
{
	if (has_failed(copier))
		return;

	/* A host may have deallocated the block since the last seek. */
	uint32_t least = MAX(copier->options.min_copy_size / copier->block_size, 1);
	uint32_t count = MIN(MAX(copier->io.skipped_blocks, least), copier->step.count);

	copier->step.data_end = copier->step.block + count;
	start_window(copier, count);
}

static void found_source_data(struct bdev_copier *copier)
{
	if (has_failed(copier))
		return;
	if (copier->io.skipped_blocks == 0) {
		submit(copier, SOURCE, BDEV_IO_SEEK_HOLE, SOURCE, found_source_hole);
		return;
	}
	copier->step.count = copier->io.skipped_blocks;
	if (copier->options.mode == BDEV_COPIER_SKIP_HOLES)
		advance(copier);
	else
		submit(copier, DESTINATION, BDEV_IO_SEEK_DATA, SOURCE, found_destination_data);
}

static void flushed(struct bdev_copier *copier)
{
	if (!has_failed(copier))
		end_step(copier);
}

void bdev_copier_run_step(struct message *message)
{
	struct bdev_copier *copier = container_of(message, struct bdev_copier, message);
	struct step *step = &copier->step;

	step->duration = clock_now();
	step->read_blocks = 0;
	for (enum side side = 0; side < SIDES; side++) {
		int result = bdev_channel_open(copier->sides[side], copier->reactor, &copier->channels[side]);

		copier->io_side = side;
		copier->io.status = bdev_status_from_errno(result, BDEV_IO_READ);
		if (has_failed(copier))
			return;
	}
	step->count = (uint32_t)MIN(step->range_end - step->block, MAX_SEEK_BLOCKS);
	if (step->is_flush)
		submit(copier, DESTINATION, BDEV_IO_FLUSH, SOURCE, flushed);
	else if (copier->options.mode == BDEV_COPIER_ALLOCATE)
		start_window(copier, step->count);
	else if (step->block < step->data_end)
		start_window(copier, MIN(step->count, step->data_end - step->block));
	else
		submit(copier, SOURCE, BDEV_IO_SEEK_DATA, SOURCE, found_source_data);
}

/* Only a write to the other side must still end under the lock. */
void bdev_copier_give_up(struct message *message)
{
	struct bdev_copier *copier = container_of(message, struct bdev_copier, abandon);

	copier->is_given_up = true;
	if (copier->lock_state == UNLOCKED) {
		reactor_send(runtime_control(), message, copier->lock_given_up);
		return;
	}
	copier->must_report_unlock = true;
	if (copier->sides[copier->io_side] == copier->abandoned_side ||
	    !(BDEV_IO_BIT(copier->io.type) & BDEV_WRITING_TYPES))
		unlock(copier);
}
