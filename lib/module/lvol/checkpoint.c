/*
 * The walk goes through the layers by their IDs, a few pages at a time. Each page says how far it has come,
 * so a crash or a close loses none of the work. At the end the superblock moves the log's start to where it
 * began.
 */
#include "module/lvol/checkpoint.h"

#include "module/lvol/log.h"
#include "module/lvol/writer.h"

#define PAGES_PER_STEP 16U
#define MIN_INTERVAL 2048U /* Pages. */

static struct lvol_engine *engine_of(struct lvol_waiter *waiter)
{
	return container_of(waiter, struct lvol_engine, checkpoint.waiter);
}

static void append_mark(struct lvol_engine *engine)
{
	const struct lvol_checkpoint_mark *mark = &engine->checkpoint.mark;
	struct lvol_checkpoint_record record = { .head = { .type = LVOL_RECORD_CHECKPOINT,
							   .length = to_le16(sizeof(record)),
							   .layer = to_le64(mark->layer) },
						 .start_sequence = to_le64(mark->start_sequence),
						 .index = to_le32(mark->index) };

	lvol_log_append(engine, &record.head);
}

static void append_layer(struct lvol_engine *engine, const struct lvol_layer *layer, uint8_t flags)
{
	struct lvol_layer_record record;

	lvol_layer_encode(&layer->description, &record);
	record.head.flags = flags;
	lvol_log_append(engine, &record.head);
}

/* After a failure, lvol_checkpoint_run() comes back to the same place. */
static void start_moved(struct lvol_waiter *waiter, int result)
{
	struct lvol_engine *engine = engine_of(waiter);
	struct lvol_checkpoint *checkpoint = &engine->checkpoint;

	if (result < 0)
		return;
	engine->log.start = checkpoint->mark.start_sequence;
	checkpoint->last_pages = engine->log.next_sequence - engine->log.start;
	checkpoint->mark = (struct lvol_checkpoint_mark){ 0 };
	checkpoint->is_wanted = false;
	lvol_engine_progress(engine);
}

/* The walk has also written the bits of unsealed writes, whose checksums may lie before the new start. */
static void walk_sealed(struct lvol_waiter *waiter, int result)
{
	struct lvol_engine *engine = engine_of(waiter);
	struct lvol_superblock *superblock = &engine->metadata.superblock;
	uint64_t start = engine->checkpoint.mark.start_sequence;

	if (result < 0 || engine->closer)
		return;
	superblock->start_position =
		lvol_ring_position(superblock, engine->metadata.geometry.ring_pages, start);
	superblock->start_sequence = start;
	superblock->durable_sequence = waiter->sequence;
	lvol_log_wait(engine, LVOL_SUPERBLOCK, lvol_log_save_superblock(engine), waiter, start_moved);
}

static void step_written(struct lvol_waiter *waiter, int result)
{
	lvol_engine_kick(engine_of(waiter));
}

static struct lvol_layer *layer_from(const struct lvol_metadata *metadata, uint64_t id)
{
	struct lvol_layer *found = lvol_layer_find(metadata, id);

	if (found)
		return found;
	list_for_each(struct lvol_layer, layer, &metadata->layers, link) {
		if (layer->description.id > id)
			return layer;
	}
	return NULL;
}

/* Appends one cluster, and before the first the layer's own record. Returns the layer to go on with. */
static struct lvol_layer *append_next(struct lvol_engine *engine, struct lvol_layer *layer)
{
	struct lvol_checkpoint_mark *mark = &engine->checkpoint.mark;

	if (mark->layer != layer->description.id)
		mark->index = 0;
	/* The load may have found the layer damaged, by a page that this checkpoint drops from the log. */
	if (mark->index == 0 || engine->checkpoint.is_resumed)
		append_layer(engine, layer, 0);
	engine->checkpoint.is_resumed = false;

	uint32_t index = lvol_map_next(&layer->map, mark->index);

	mark->layer = layer->description.id + (index == LVOL_MAP_END);
	mark->index = index == LVOL_MAP_END ? 0 : index + 1;
	if (index == LVOL_MAP_END)
		return list_next(&engine->metadata.layers, layer, struct lvol_layer, link);
	lvol_log_append_cluster(engine, layer, index);
	return layer;
}

/* It can lack only memory. What is in the queue is written meanwhile, which frees some. */
static bool reserve(struct lvol_engine *engine, size_t bytes)
{
	if (lvol_log_reserve_spare(engine, bytes) == 0)
		return true;
	lvol_writer_run(engine);
	lvol_writer_pause(engine);
	return false;
}

static void step(struct lvol_engine *engine)
{
	struct lvol_checkpoint *checkpoint = &engine->checkpoint;
	struct lvol_log *log = &engine->log;
	struct lvol_layer *layer = layer_from(&engine->metadata, checkpoint->mark.layer);
	size_t bytes = 2 * (size_t)engine->metadata.geometry.bitmap_bytes + sizeof(struct lvol_layer_record) +
		       sizeof(struct lvol_checkpoint_record);
	uint64_t first = log->next_sequence;

	while (layer && log->next_sequence - first < PAGES_PER_STEP) {
		uint64_t before = log->next_sequence;

		if (!reserve(engine, bytes))
			return;
		layer = append_next(engine, layer);
		if (!layer)
			checkpoint->mark.layer = UINT64_MAX;
		if (!layer || log->next_sequence != before)
			append_mark(engine);
	}
	if (layer)
		lvol_log_wait(engine, LVOL_WRITTEN, log->last_record, &checkpoint->waiter, step_written);
	else
		lvol_log_sync(engine, LVOL_SEALED, &checkpoint->waiter, walk_sealed);
}

/* The layers are listed first too, so a layer keeps its name even if the page with its clusters is lost. */
static bool begin(struct lvol_engine *engine)
{
	size_t layers = engine->metadata.by_id.count;

	if (!reserve(engine, (layers + 1) * sizeof(struct lvol_layer_record)))
		return false;
	lvol_log_close_page(engine);
	engine->checkpoint.mark =
		(struct lvol_checkpoint_mark){ .start_sequence = engine->log.next_sequence };
	append_mark(engine);
	list_for_each(struct lvol_layer, layer, &engine->metadata.layers, link)
		append_layer(engine, layer, LVOL_RECORD_IS_SPARE);
	lvol_log_close_page(engine);
	return true;
}

/* So the time of a load follows the metadata in use, and checkpoints take at most half of the log's writes.
 */
static bool is_due(const struct lvol_engine *engine)
{
	const struct lvol_metadata *metadata = &engine->metadata;
	uint64_t bytes = metadata->metadata_bytes + metadata->allocated * metadata->geometry.bitmap_bytes;
	uint64_t expected = MIN(engine->checkpoint.last_pages, bytes / LVOL_PAGE_CAPACITY);

	return engine->checkpoint.is_wanted ||
	       engine->log.next_sequence - engine->log.start >=
		       MIN(metadata->geometry.ring_pages / 2, 2 * expected + MIN_INTERVAL);
}

void lvol_checkpoint_run(struct lvol_engine *engine)
{
	if (list_is_linked(&engine->checkpoint.waiter.link) || engine->closer || engine->log.recovery_end ||
	    timer_is_running(&engine->log.retry_timer))
		return;
	if (engine->checkpoint.mark.start_sequence || (is_due(engine) && begin(engine)))
		step(engine);
}
