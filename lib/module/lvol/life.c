/* The engine's one task, which runs whatever has become due, and the commands that start and stop it. */
#include "module/lvol/life.h"

#include <errno.h>
#include <stdlib.h>

#include "module/lvol/checkpoint.h"
#include "module/lvol/fill.h"
#include "module/lvol/log.h"
#include "module/lvol/lookup.h"
#include "module/lvol/space.h"
#include "module/lvol/writer.h"

static void run(struct task *task)
{
	struct lvol_engine *engine = container_of(task, struct lvol_engine, task);

	lvol_fills_expire(engine);
	lvol_writer_wake(engine);
	if (engine->has_progressed) {
		engine->has_progressed = false;
		lvol_waiters_resume(&engine->blocked, 0);
	}
	lvol_checkpoint_run(engine);
	lvol_space_run(engine);
	lvol_writer_run(engine);
}

struct lvol_engine *lvol_engine_new(void)
{
	static unsigned int turn;
	struct lvol_engine *engine = aligned_alloc(CACHE_LINE, sizeof(*engine));

	if (!engine)
		return NULL;
	memset(engine, 0, sizeof(*engine));
	lvol_metadata_init(&engine->metadata);
	engine->home = runtime_reactor(turn++ % runtime_reactor_count());
	engine->task.run = run;
	list_init(&engine->blocked);
	list_init(&engine->unsealed);
	list_init(&engine->log.queue);
	list_init(&engine->log.free_pages);
	for (enum lvol_level level = 0; level < LVOL_LEVELS; level++)
		list_init(&engine->log.waiters[level]);
	list_init(&engine->reclaim.next.layers);
	list_init(&engine->reclaim.current.layers);
	list_init(&engine->reclaim.draining);
	list_init(&engine->reclaim.to_drain);
	engine->log.superblock_buffer = aligned_alloc(LVOL_PAGE_SIZE, LVOL_PAGE_SIZE);
	engine->shortcuts = calloc(runtime_reactor_count(), LVOL_SHORTCUTS * sizeof(*engine->shortcuts));
	if (engine->log.superblock_buffer && engine->shortcuts && lvol_disk_init(&engine->base) == 0)
		return engine;
	lvol_engine_free(engine);
	return NULL;
}

void lvol_engine_free(struct lvol_engine *engine)
{
	lvol_fills_destroy(engine);
	lvol_space_destroy(engine);
	lvol_log_free_pages(&engine->log);
	lvol_metadata_destroy(&engine->metadata);
	lvol_disk_destroy(&engine->base);
	free(engine->log.superblock_buffer);
	free(engine->shortcuts);
	free(engine);
}

/* Starting */

static void take_over(struct lvol_engine *engine, const struct lvol_reader *reader)
{
	const struct lvol_superblock *superblock = &engine->metadata.superblock;
	struct lvol_log *log = &engine->log;
	uint64_t last = reader->next_sequence - 1;

	log->start = superblock->start_sequence;
	log->next_sequence = reader->next_sequence;
	log->last_record = last;
	log->last_layers = reader->replay.last_layers;
	log->reached[LVOL_WRITTEN] = log->reached[LVOL_FLUSHED] = last;
	log->reached[LVOL_SEALED] = log->reached[LVOL_ANNOUNCED] =
		reader->has_unsealed ? MIN(reader->durable_sequence, last) : last;
	log->reached[LVOL_SUPERBLOCK] = superblock->generation;
	engine->checkpoint.last_pages = last + 1 - log->start;
	log->weaker_superblock = reader->weaker_superblock;
	engine->checkpoint.is_resumed = reader->replay.checkpoint.start_sequence > log->start;
	if (engine->checkpoint.is_resumed)
		engine->checkpoint.mark = reader->replay.checkpoint;
}

static int undo_writes(struct lvol_engine *engine, const struct lvol_replay *replay)
{
	int result = replay->unsealed_count
			     ? lvol_log_reserve_spare(engine, replay->unsealed_count * LVOL_RANGE_RECORD_SIZE)
			     : 0;

	for (size_t i = 0; result == 0 && i < replay->unsealed_count; i++) {
		const struct lvol_unsealed *write = &replay->unsealed[i];

		/* A page also ends with its last layer. */
		result = lvol_log_reserve_spare(engine, LVOL_RANGE_RECORD_SIZE);
		if (result == 0)
			lvol_log_append_range(engine, LVOL_RECORD_CLEAR_DATA,
					      lvol_layer_find(&engine->metadata, write->layer), write->index,
					      write->first, write->count);
	}
	return result;
}

static void epoch_saved(struct lvol_waiter *waiter, int result)
{
	if (result < 0)
		lvol_command_finish(waiter, result);
	else
		lvol_log_sync(container_of(waiter, struct lvol_command, waiter)->engine, LVOL_SEALED, waiter,
			      lvol_command_finish);
}

static void start_at_home(struct message *message)
{
	struct lvol_start *start = container_of(message, struct lvol_start, command.message);
	struct lvol_engine *engine = start->command.engine;
	struct lvol_log *log = &engine->log;
	uint32_t count = engine->metadata.superblock.cluster_count;

	take_over(engine, start->reader);
	engine->metadata.superblock.epoch++;
	engine->metadata.superblock.epoch_sequence = log->next_sequence;
	log->hold_until = UINT64_MAX;

	int result = lvol_space_resize(engine, count, count) ?: undo_writes(engine, &start->reader->replay);

	if (start->reader->has_unsealed || result < 0)
		log->recovery_end = MAX(log->last_record, 1);
	if (result < 0) {
		lvol_command_finish(&start->command.waiter, result);
		return;
	}
	log->hold_until = lvol_log_save_superblock(engine);
	lvol_log_wait(engine, LVOL_SUPERBLOCK, log->hold_until, &start->command.waiter, epoch_saved);
}

void lvol_engine_start(struct lvol_engine *engine, struct lvol_start *start)
{
	lvol_command_send(&start->command, engine, start_at_home);
}

/* Stopping */

/* It takes the place of the engine's task, so nothing new starts. */
static void stop_when_idle(struct task *task)
{
	struct lvol_engine *engine = container_of(task, struct lvol_engine, task);

	if (lvol_writer_is_busy(engine) || lvol_space_is_busy(engine))
		return;
	timer_stop(&engine->log.seal_timer);
	timer_stop(&engine->log.retry_timer);
	lvol_command_finish(engine->closer,
			    container_of(engine->closer, struct lvol_command, waiter)->result);
}

static void end_saved(struct lvol_waiter *waiter, int result)
{
	struct lvol_command *command = container_of(waiter, struct lvol_command, waiter);

	command->result = result;
	command->engine->task.run = stop_when_idle;
	lvol_engine_kick(command->engine);
}

static void end_flushed(struct lvol_waiter *waiter, int result)
{
	struct lvol_engine *engine = container_of(waiter, struct lvol_command, waiter)->engine;

	if (result < 0 || waiter->sequence < engine->metadata.superblock.epoch_sequence) {
		end_saved(waiter, result);
		return;
	}
	engine->metadata.superblock.durable_sequence = waiter->sequence;
	lvol_log_wait(engine, LVOL_SUPERBLOCK, lvol_log_save_superblock(engine), waiter, end_saved);
}

static void end_announced(struct lvol_waiter *waiter, int result)
{
	struct lvol_engine *engine = container_of(waiter, struct lvol_command, waiter)->engine;

	if (result < 0)
		end_saved(waiter, result);
	else
		lvol_log_sync(engine, LVOL_SEALED, waiter, end_flushed);
}

static void stop_at_home(struct message *message)
{
	struct lvol_command *command = container_of(message, struct lvol_command, message);
	struct lvol_engine *engine = command->engine;

	engine->closer = &command->waiter;
	if (engine->log.recovery_end) {
		end_saved(&command->waiter, 0);
		return;
	}
	lvol_log_hurry(engine, LVOL_SEALED);
	lvol_log_sync(engine, LVOL_ANNOUNCED, &command->waiter, end_announced);
}

void lvol_engine_stop(struct lvol_engine *engine, struct lvol_command *command)
{
	lvol_command_send(command, engine, stop_at_home);
}

/* Settings and growth */

/* The ring grows at its end, which moves no page as long as the log does not wrap around there. */
static int grow(struct lvol_engine *engine, uint64_t base_bytes)
{
	struct lvol_metadata *metadata = &engine->metadata;
	struct lvol_superblock grown = metadata->superblock;
	uint64_t ring_pages = metadata->geometry.ring_pages;
	struct lvol_log *log = &engine->log;

	if (!lvol_superblock_grow(&grown, base_bytes))
		return 0;

	bool has_new_extent = grown.extent_count > metadata->superblock.extent_count;

	if (has_new_extent &&
	    lvol_ring_position(&grown, ring_pages, log->start) + log->next_sequence - log->start >
		    ring_pages) {
		engine->checkpoint.is_wanted = true;
		lvol_engine_kick(engine);
		return -EAGAIN;
	}
	if (lvol_space_resize(engine, metadata->superblock.cluster_count, grown.cluster_count) < 0)
		return -ENOMEM;
	if (has_new_extent)
		bitmap_fill(metadata->used, grown.extents[grown.extent_count - 1].first,
			    grown.extents[grown.extent_count - 1].count, true);
	metadata->superblock = grown;
	metadata->geometry = lvol_geometry_of(&grown);
	log->hold_until = grown.generation + 1;
	lvol_engine_progress(engine);
	return 0;
}

static void configure(struct lvol_waiter *waiter, int result)
{
	struct lvol_settings *settings = container_of(waiter, struct lvol_settings, command.waiter);
	struct lvol_engine *engine = settings->command.engine;
	struct lvol_superblock *superblock = &engine->metadata.superblock;

	if (result == 0 && settings->base_bytes)
		result = grow(engine, settings->base_bytes);
	if (result == -EAGAIN) {
		lvol_engine_block(engine, waiter, configure);
	} else if (result < 0) {
		lvol_command_finish(waiter, result);
	} else {
		memcpy(superblock->name, settings->name, sizeof(superblock->name));
		superblock->warning_percent = settings->warning_percent;
		settings->data_clusters = engine->metadata.geometry.data_clusters;
		settings->command.has_applied = true;
		lvol_log_wait(engine, LVOL_SUPERBLOCK, lvol_log_save_superblock(engine), waiter,
			      lvol_command_finish);
	}
}

static void configure_at_home(struct message *message)
{
	configure(&container_of(message, struct lvol_command, message)->waiter, 0);
}

void lvol_engine_configure(struct lvol_engine *engine, struct lvol_settings *settings)
{
	lvol_command_send(&settings->command, engine, configure_at_home);
}
