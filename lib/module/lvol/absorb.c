/*
 * A copy is a fill, so it is ordered against the hosts' writes as they are among themselves, and needs no
 * lock. Copies go in batches. Between two, the hosts have the base to themselves for at least one write of
 * the log.
 */
#include "module/lvol/absorb.h"

#include <errno.h>

#include "module/lvol/fill.h"
#include "module/lvol/log.h"
#include "module/lvol/lookup.h"
#include "module/lvol/space.h"

#define MAX_COPY (512 * KIB)
#define BATCH_BYTES (2 * MIB)
#define BATCH_COPIES 16
#define BATCH_STEPS 512

static void run_batch(struct lvol_waiter *waiter, int result);

static struct lvol_absorb *absorb_of(struct lvol_waiter *waiter)
{
	return container_of(waiter, struct lvol_absorb, command.waiter);
}

static void copy_done(void *context, enum nvme_status status)
{
	struct lvol_absorb *absorb = context;
	struct lvol_engine *engine = absorb->command.engine;

	if (status != NVME_STATUS_SUCCESS)
		absorb->command.result = -EIO;
	if (--absorb->copies == 0)
		lvol_log_wait(engine, LVOL_WRITTEN, engine->log.last_record, &absorb->command.waiter,
			      run_batch);
}

static bool would_add_data(const struct lvol_geometry *geometry, const struct lvol_cluster *own,
			   const struct lvol_cluster *theirs)
{
	for (size_t word = 0; word < DIV_ROUND_UP(geometry->subclusters, 64); word++) {
		if (bitmap_load(theirs->data, word) & ~lvol_zeros_word(own ? own->zeros : NULL, word))
			return true;
	}
	return false;
}

/* The parent's physical cluster becomes the layer's, which has none. */
static int take_cluster(struct lvol_engine *engine, struct lvol_layer *layer, uint32_t index)
{
	struct lvol_metadata *metadata = &engine->metadata;
	size_t words = DIV_ROUND_UP(metadata->geometry.subclusters, 64);
	size_t bytes = 2 * (size_t)metadata->geometry.bitmap_bytes + LVOL_RANGE_RECORD_SIZE;
	struct lvol_cluster *theirs = lvol_map_get(&layer->parent->map, index);
	int result = lvol_log_reserve(engine, bytes);
	struct lvol_cluster *own = result == 0 ? lvol_cluster_add(metadata, layer, index) : NULL;

	if (!own || (theirs->zeros && lvol_cluster_prepare_zeros(metadata, layer, own, false) < 0))
		return result ?: -ENOMEM;
	lvol_cluster_set_physical(metadata, layer, own, theirs->physical);
	for (size_t word = 0; word < words; word++)
		own->data_count += bitmap_fill_word(
			own->data, word, bitmap_load(theirs->data, word) & ~lvol_zeros_word(own->zeros, word),
			true);
	lvol_metadata_invalidate(metadata);
	for (size_t word = 0; theirs->zeros && own->zeros != lvol_all_zeros && word < words; word++)
		bitmap_fill_word(own->zeros, word, lvol_zeros_word(theirs->zeros, word), true);
	lvol_metadata_invalidate(metadata);
	lvol_cluster_set_physical(metadata, layer->parent, theirs, 0);
	lvol_log_begin_transaction(engine, bytes, 2);
	lvol_log_append_range(engine, LVOL_RECORD_DELETE_CLUSTER, layer->parent, index, 0, 1);
	lvol_log_append_cluster(engine, layer, index);
	lvol_log_end_transaction(engine);
	lvol_space_retire_cluster(engine, layer->parent, index);
	return 0;
}

static bool can_take(const struct lvol_absorb *absorb, uint32_t index)
{
	const struct lvol_cluster *own = lvol_map_get(&absorb->layer->map, index);
	const struct lvol_cluster *theirs = lvol_map_get(&absorb->layer->parent->map, index);

	return absorb->may_take && theirs && !(own && own->physical) &&
	       would_add_data(&absorb->command.engine->metadata.geometry, own, theirs);
}

/* Deals with one run of subclusters, and gives the bytes that it has begun to copy. */
static int absorb_run(struct lvol_absorb *absorb, uint32_t index, uint32_t first, uint64_t *bytes)
{
	struct lvol_engine *engine = absorb->command.engine;
	struct lvol_layer *layer = absorb->layer;
	struct lvol_extent extent;
	bool differs =
		lvol_differs(&engine->metadata, layer, absorb->until, absorb->position * LVOL_SUBCLUSTER,
			     engine->metadata.cluster_size, &extent);
	bool is_own = extent.layer == layer && extent.source == LVOL_SOURCE_BASE;
	uint32_t count = extent.length / LVOL_SUBCLUSTER;
	bool had_data = false;
	int result = 0;

	if (differs && !is_own) {
		/* A host's write that is in flight may yet fail. */
		if (lvol_pending_run(lvol_map_get(&layer->map, index), first, &count))
			return -EAGAIN;
		if (extent.source == LVOL_SOURCE_ZEROS) {
			result = lvol_discard(engine, layer, index, first, count, &had_data);
		} else {
			count = MIN(count, (uint32_t)(MAX_COPY / LVOL_SUBCLUSTER));
			result = lvol_fill(engine, &(struct lvol_fill_request){ .layer = layer,
										.index = index,
										.first = first,
										.count = count,
										.done = copy_done,
										.context = absorb });
			absorb->copies += result == 0;
			*bytes += (uint64_t)count * LVOL_SUBCLUSTER;
		}
	}
	if (result == 0)
		absorb->position += count;
	return result;
}

/* Returns 1 at the end. */
static int step(struct lvol_absorb *absorb, uint64_t *bytes)
{
	const struct lvol_metadata *metadata = &absorb->command.engine->metadata;
	uint32_t subclusters = metadata->geometry.subclusters;
	uint32_t index = (uint32_t)(absorb->position / subclusters);
	uint32_t first = (uint32_t)(absorb->position % subclusters);

	if (first == 0) {
		index = lvol_next_cluster(metadata, absorb->layer->parent, absorb->until, index);
		absorb->position = (uint64_t)index * subclusters;
	}
	if (index >= absorb->layer->overlap)
		return 1;
	if (can_take(absorb, index))
		return take_cluster(absorb->command.engine, absorb->layer, index);
	return absorb_run(absorb, index, first, bytes);
}

static void yield(struct message *message)
{
	run_batch(&container_of(message, struct lvol_command, message)->waiter, 0);
}

static void batch_ended(struct lvol_waiter *waiter, int result)
{
	struct lvol_command *command = container_of(waiter, struct lvol_command, waiter);

	command->result = result;
	reactor_send(command->engine->home, &command->message, yield);
}

static void run_batch(struct lvol_waiter *waiter, int result)
{
	struct lvol_absorb *absorb = absorb_of(waiter);
	struct lvol_engine *engine = absorb->command.engine;
	uint64_t bytes = 0;

	result = result ?: absorb->command.result;
	if (result == 0)
		absorb->layer->absorbed = absorb->position;
	if (result == 0 && absorb->has_started && absorb->should_stop)
		result = -EINTR;
	absorb->has_started = true;
	for (unsigned int i = 0;
	     result == 0 && i < BATCH_STEPS && absorb->copies < BATCH_COPIES && bytes < BATCH_BYTES; i++)
		result = step(absorb, &bytes);
	if (absorb->copies > 0) /* The next batch comes to the same result, if that still holds. */
		return;
	if (result == 0)
		lvol_log_wait(engine, LVOL_WRITTEN, engine->log.last_record, waiter, batch_ended);
	else if (result == -EAGAIN)
		lvol_engine_block(engine, waiter, run_batch);
	else if (result < 0)
		lvol_command_finish(waiter, result);
	else /* Until then a load could undo a write, and need the ancestors again. */
		lvol_log_sync(engine, LVOL_FLUSHED, waiter, lvol_command_finish);
}

/* A parent's cluster may move only when its last writes are sealed, since the layer may overwrite them. */
static void absorb_at_home(struct message *message)
{
	struct lvol_absorb *absorb = container_of(message, struct lvol_absorb, command.message);
	struct lvol_layer *layer = absorb->layer;
	uint64_t until = absorb->until ? absorb->until->description.id : 0;

	if (layer->absorb_until != until)
		layer->absorbed = 0;
	layer->absorb_until = until;
	absorb->position = layer->absorbed;
	absorb->has_started = false;
	lvol_log_sync(absorb->command.engine, absorb->may_take ? LVOL_SEALED : LVOL_WRITTEN,
		      &absorb->command.waiter, run_batch);
}

void lvol_absorb(struct lvol_engine *engine, struct lvol_absorb *absorb)
{
	lvol_command_send(&absorb->command, engine, absorb_at_home);
}
