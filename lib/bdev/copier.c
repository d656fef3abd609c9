/* A copier on the control thread, which chooses the ranges and the pace. */
#include "bdev/copier.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

#include "bdev/copier_step.h"
#include "bdev/module.h"
#include "bdev/stats.h"

#define YIELD_FACTOR 7
#define MAX_YIELD SECOND
#define HOSTS_IDLE (20 * MILLISECOND)
#define MAX_PAUSE (100 * MILLISECOND) /* So that a shutdown or a new bandwidth is noticed. */
#define FLUSH_INTERVAL (2 * SECOND)

static void put_users(struct bdev_copier *copier)
{
	if (copier->options.locked)
		bdev_put(copier->options.locked);
	if (copier->options.yields_to)
		bdev_put(copier->options.yields_to);
}

static void put(struct bdev_copier *copier)
{
	if (--copier->references > 0)
		return;
	if (!copier->is_abandoned)
		put_users(copier);
	for (enum side side = 0; side < SIDES; side++)
		bdev_put(copier->sides[side]);
	env_chunk_destroy(copier->memory);
	free(copier);
}

static void lock_given_up(struct message *message)
{
	struct bdev_copier *copier = container_of(message, struct bdev_copier, abandon);

	put_users(copier);
	put(copier);
}

static void finish(struct bdev_copier *copier)
{
	const struct step *step = &copier->step;
	enum nvme_status status = nvme_status_code(step->status ?: copier->source_failure);
	struct error error = { 0 };

	if (status)
		error_format(&error, status == NVME_STATUS_CAPACITY_EXCEEDED ? -ENOSPC : -EIO,
			     "bdev '%s' failed near block %" PRIu64 ": %s", step->progress.failed->name,
			     step->block, nvme_status_name(status));
	else if (copier->is_stopping)
		error_format(&error, -ECANCELED, "the copy of bdev '%s' was stopped",
			     copier->sides[SOURCE]->name);
	copier->options.done(copier->options.context, &copier->progress, error.code ? &error : NULL);
	put(copier);
}

static bool find_range(struct bdev_copier *copier)
{
	const struct bdev_copier_options *options = &copier->options;
	struct step *step = &copier->step;
	uint64_t count = options->end - step->block;

	if (step->block < step->range_end)
		return true;
	if (count > 0 && options->next_range)
		count = options->next_range(options->context, &step->block);
	if (count == 0 || step->block >= options->end) {
		step->block = step->range_end = options->end;
		return false;
	}
	step->range_end = step->block + MIN(count, options->end - step->block);
	return true;
}

static uint64_t pause_needed(const struct bdev_copier *copier)
{
	const struct step *step = &copier->step;
	uint64_t rate = copier->options.bytes_per_second;
	uint64_t share = rate ? step->read_blocks * copier->block_size * SECOND / rate : 0;
	uint64_t pause = share > step->duration ? share - step->duration : 0;

	if (copier->last_host_io && copier->last_step_end - copier->last_host_io < HOSTS_IDLE)
		pause = MAX(pause, MIN(step->duration * YIELD_FACTOR, MAX_YIELD));
	return pause;
}

static void start_step(struct timer *timer)
{
	struct bdev_copier *copier = container_of(timer, struct bdev_copier, pause);
	uint64_t now = clock_now();
	uint64_t due = copier->last_step_end + pause_needed(copier);

	copier->is_stopping |= bdev_is_shutting_down();
	if (!copier->is_stopping && now < due) {
		reactor_start_timer(runtime_control(), timer, MIN(due - now, MAX_PAUSE), start_step);
		return;
	}
	copier->is_last_step = copier->is_stopping || !find_range(copier);
	copier->step.is_flush = copier->is_last_step || (copier->sides[DESTINATION]->write_cache &&
							 now - copier->last_flush > FLUSH_INTERVAL);
	reactor_send(copier->reactor, &copier->message, bdev_copier_run_step);
}

static void note_host_io(struct bdev_copier *copier)
{
	struct io_totals totals = { 0 };

	if (!copier->options.yields_to)
		return;
	bdev_add_totals(copier->options.yields_to, &totals);

	uint64_t count =
		totals.operations[IO_KIND_READ] + totals.operations[IO_KIND_WRITE] - copier->step.own_ios;

	if (count != copier->host_ios)
		copier->last_host_io = copier->last_step_end;
	copier->host_ios = count;
}

static void step_ended(struct message *message)
{
	struct bdev_copier *copier = container_of(message, struct bdev_copier, message);
	struct step *step = &copier->step;

	if (copier->is_abandoned) {
		put(copier);
		return;
	}
	copier->last_step_end = clock_now();
	step->progress.position = step->block;
	step->progress.window_time = step->read_blocks ? step->duration : 0;
	if (!step->status && (step->is_flush || !copier->sides[DESTINATION]->write_cache)) {
		step->progress.durable_position = step->block;
		copier->last_flush = copier->last_step_end;
	}
	copier->progress = step->progress;
	/* So that a copier with another source can start at this very block. */
	if (step->status && step->progress.failed == copier->sides[SOURCE] && !copier->is_last_step &&
	    copier->sides[DESTINATION]->write_cache) {
		copier->source_failure = step->status;
		step->status = NVME_STATUS_SUCCESS;
		copier->is_stopping = true;
	}
	if (step->status || copier->is_last_step) {
		finish(copier);
		return;
	}
	note_host_io(copier);
	reactor_start_timer(runtime_control(), &copier->pause, 0, start_step);
	if (copier->options.progressed)
		copier->options.progressed(copier->options.context, &copier->progress);
}

static int check_options(const struct bdev_copier_options *options, struct error *error)
{
	const struct bdev *source = options->source;
	const struct bdev *destination = options->destination;

	assert(options->start <= options->end);
	if (source->block_size != destination->block_size)
		return error_set(error, -EINVAL, "bdev '%s' has blocks of %u bytes, but bdev '%s' of %u",
				 source->name, source->block_size, destination->name,
				 destination->block_size);
	if (destination->read_only)
		return error_set(error, -EROFS, "bdev '%s' is read-only", destination->name);
	if (!bdev_has_blocks(source, options->source_offset, options->end))
		return error_set(error, -ERANGE, "bdev '%s' is smaller than what is to be copied",
				 source->name);
	if (!bdev_has_blocks(destination, options->destination_offset, options->end))
		return error_set(error, -ENOSPC, "bdev '%s' is too small for a copy of bdev '%s'",
				 destination->name, source->name);
	return 0;
}

int bdev_copier_start(const struct bdev_copier_options *options, struct bdev_copier **started,
		      struct error *error)
{
	static unsigned int copiers;

	if (check_options(options, error) < 0)
		return error->code;

	uint32_t block_size = options->source->block_size;
	size_t window = options->window_size ? options->window_size : BDEV_COPIER_WINDOW;
	uint32_t window_blocks = (uint32_t)DIV_ROUND_UP(MIN(window, BDEV_COPIER_MAX_WINDOW), block_size);
	struct bdev_copier *copier = malloc(sizeof(*copier));
	struct env_chunk *memory =
		copier ? env_chunk_create((size_t)SIDES * window_blocks * block_size, ENV_ANY_NODE) : NULL;

	if (!memory) {
		free(copier);
		return error_set_errno(error, -ENOMEM, "cannot copy bdev '%s'", options->source->name);
	}
	*copier = (struct bdev_copier){
		.options = *options,
		.sides = { options->source, options->destination },
		.offsets = { options->source_offset, options->destination_offset },
		.block_size = block_size,
		.window_blocks = window_blocks,
		.memory = memory,
		.reactor = runtime_reactor(copiers++ % runtime_reactor_count()),
		.step = { .block = options->start,
			  .range_end = options->start,
			  .zeroes_blocks = window_blocks,
			  .most_blocks = window_blocks },
		.progress = { .position = options->start, .durable_position = options->start },
		.last_flush = clock_now(),
		.references = 1,
		.step_ended = step_ended,
		.lock_given_up = lock_given_up,
	};
	copier->step.progress = copier->progress;
	bdev_get(options->source);
	bdev_get(options->destination);
	if (options->locked)
		bdev_get(options->locked);
	if (options->yields_to)
		bdev_get(options->yields_to);
	note_host_io(copier);
	reactor_start_timer(runtime_control(), &copier->pause, 0, start_step);
	*started = copier;
	return 0;
}

const struct bdev_copier_progress *bdev_copier_progress(const struct bdev_copier *copier)
{
	return &copier->progress;
}

void bdev_copier_set_bandwidth(struct bdev_copier *copier, uint64_t bytes_per_second)
{
	copier->options.bytes_per_second = bytes_per_second;
}

struct bdev *bdev_copier_waits_for(const struct bdev_copier *copier, uint64_t time, bool only_locked)
{
	for (enum side side = 0; side < SIDES; side++) {
		uint64_t since = copier->waits_since[side];

		if (since && clock_now() - since >= time && (!only_locked || copier->waits_locked))
			return copier->sides[side];
	}
	return NULL;
}

void bdev_copier_stop(struct bdev_copier *copier)
{
	copier->is_stopping = true;
	if (timer_is_running(&copier->pause))
		reactor_start_timer(runtime_control(), &copier->pause, 0, start_step);
}

void bdev_copier_abandon(struct bdev_copier *copier, const struct bdev *side)
{
	copier->is_abandoned = true;
	copier->abandoned_side = side;
	/* A step that runs keeps a reference of its own. */
	copier->references += !timer_is_running(&copier->pause);
	timer_stop(&copier->pause);
	reactor_send(copier->reactor, &copier->abandon, bdev_copier_give_up);
}
