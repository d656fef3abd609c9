/* Fills the log's pages in memory, and keeps the ring from overflowing. writer.c takes them to the base. */
#include "module/lvol/log.h"

#include <errno.h>
#include <stdlib.h>

#define SEAL_DELAY (1 * SECOND)
#define MAX_FREE_PAGES (2 * LVOL_MAX_BATCH)

static void free_page(struct lvol_log_page *page)
{
	free(page->page);
	free(page);
}

void lvol_log_recycle_page(struct lvol_log *log, struct lvol_log_page *page)
{
	if (log->free_count >= MAX_FREE_PAGES) {
		free_page(page);
		return;
	}
	list_prepend(&log->free_pages, &page->link);
	log->free_count++;
}

void lvol_log_free_pages(struct lvol_log *log)
{
	list_append_all(&log->free_pages, &log->queue);
	for (struct lvol_log_page *page; (page = list_pop(&log->free_pages, struct lvol_log_page, link));)
		free_page(page);
}

static int allocate_pages(struct lvol_log *log, size_t count)
{
	for (; log->free_count < count; log->free_count++) {
		struct lvol_log_page *page = malloc(sizeof(*page));

		if (!page)
			return -ENOMEM;
		page->page = aligned_alloc(LVOL_PAGE_SIZE, LVOL_PAGE_SIZE);
		if (!page->page) {
			free(page);
			return -ENOMEM;
		}
		list_append(&log->free_pages, &page->link);
	}
	return 0;
}

static size_t pages_for(size_t bytes)
{
	return 1 + bytes / (LVOL_PAGE_CAPACITY - sizeof(struct lvol_range_record));
}

int lvol_log_reserve_spare(struct lvol_engine *engine, size_t bytes)
{
	struct lvol_log *log = &engine->log;

	if (log->next_sequence + pages_for(bytes) - log->start > engine->metadata.geometry.ring_pages)
		return -EAGAIN;
	return allocate_pages(log, pages_for(bytes));
}

/*
 * A checkpoint needs at most a third of the ring. So changes leave a third free, and take at most a third
 * while a checkpoint runs, which leaves a third free after it too.
 */
int lvol_log_reserve(struct lvol_engine *engine, size_t bytes)
{
	uint64_t third = engine->metadata.geometry.ring_pages / 3;
	uint64_t end = engine->log.next_sequence + pages_for(bytes);
	uint64_t checkpoint = engine->checkpoint.mark.start_sequence;

	if (end - engine->log.start <= 2 * third && (!checkpoint || end - checkpoint <= third))
		return allocate_pages(&engine->log, pages_for(bytes));
	engine->checkpoint.is_wanted = true;
	lvol_engine_kick(engine);
	return -EAGAIN;
}

void lvol_log_close_page(struct lvol_engine *engine)
{
	engine->log.open_page = NULL;
}

static void open_page(struct lvol_engine *engine)
{
	struct lvol_log *log = &engine->log;
	struct lvol_log_page *page = list_pop(&log->free_pages, struct lvol_log_page, link);

	assert(page);
	log->free_count--;
	if (log->is_in_transaction && log->open_page)
		log->open_page->page->header.flags |= LVOL_PAGE_CONTINUES;
	page->length = 0;
	*page->page = (struct lvol_page){ .header = { .previous_count = (uint8_t)log->last_layers.count,
						      .store = engine->metadata.superblock.uuid,
						      .sequence = to_le64(log->next_sequence++),
						      .epoch = to_le64(engine->metadata.superblock.epoch) } };
	for (unsigned int i = 0; i < log->last_layers.count; i++)
		page->page->header.previous_layers[i] = to_le64(log->last_layers.ids[i]);
	log->last_layers.count = 0;
	list_append(&log->queue, &page->link);
	log->open_page = page;
	lvol_engine_kick(engine);
}

int lvol_log_append_empty_page(struct lvol_engine *engine)
{
	int result = lvol_log_reserve_spare(engine, 0);

	if (result == 0)
		open_page(engine);
	return result;
}

/* Without a later page, damage to the last one would look like a crash. */
static void seal_late(struct timer *timer)
{
	struct lvol_engine *engine = container_of(timer, struct lvol_engine, log.seal_timer);

	lvol_log_hurry(engine, LVOL_SEALED);
	lvol_log_hurry(engine, LVOL_ANNOUNCED);
}

void lvol_log_append(struct lvol_engine *engine, const struct lvol_record *record)
{
	struct lvol_log *log = &engine->log;
	size_t length = from_le16(record->length);

	if (!log->open_page || log->open_page->length + length > LVOL_PAGE_CAPACITY ||
	    !lvol_layer_set_add(&log->last_layers, record)) {
		open_page(engine);
		lvol_layer_set_add(&log->last_layers, record);
	}
	memcpy(log->open_page->page->records + log->open_page->length, record, length);
	log->open_page->length += length;
	log->last_record = log->next_sequence - 1;
	if (!timer_is_running(&log->seal_timer))
		reactor_start_timer(engine->home, &log->seal_timer, SEAL_DELAY, seal_late);
}

struct lvol_range_record lvol_range_record(enum lvol_record_type type, const struct lvol_layer *layer,
					   uint32_t index, uint32_t physical, uint32_t first, uint32_t count)
{
	return (struct lvol_range_record){ .head = { .type = (uint8_t)type,
						     .length = to_le16(LVOL_RANGE_RECORD_SIZE),
						     .layer = to_le64(layer->description.id) },
					   .index = to_le32(index),
					   .physical = to_le32(physical),
					   .first = to_le32(first),
					   .count = to_le32(count) };
}

void lvol_log_append_range(struct lvol_engine *engine, enum lvol_record_type type,
			   const struct lvol_layer *layer, uint32_t index, uint32_t first, uint32_t count)
{
	struct lvol_range_record record = lvol_range_record(type, layer, index, 0, first, count);

	lvol_log_append(engine, &record.head);
}

/* `record` is for the whole cluster. */
static void append_bitmap(struct lvol_engine *engine, struct lvol_range_record record,
			  const bitmap_word *bitmap)
{
	uint32_t bits = from_le32(record.count);

	if (bitmap == lvol_all_zeros || bitmap_span(bitmap, 0, bits, true) == bits) {
		lvol_log_append(engine, &record.head);
		return;
	}
	record.head.flags = LVOL_RECORD_HAS_BITMAP;
	for (uint32_t first = 0; first < bits; first += LVOL_BITMAP_BITS) {
		uint32_t count = MIN(bits - first, LVOL_BITMAP_BITS);

		if (bitmap_span(bitmap, first, count, false) == count)
			continue;
		record.head.length = to_le16((uint16_t)(LVOL_RANGE_RECORD_SIZE + bitmap_size(count)));
		record.first = to_le32(first);
		record.count = to_le32(count);
		for (uint32_t word = 0; word < DIV_ROUND_UP(count, 64); word++)
			record.bitmap[word] = to_le64(bitmap_load(bitmap, first / 64 + word));
		lvol_log_append(engine, &record.head);
	}
}

void lvol_log_append_cluster(struct lvol_engine *engine, const struct lvol_layer *layer, uint32_t index)
{
	const struct lvol_cluster *cluster = lvol_map_get(&layer->map, index);
	uint32_t bits = engine->metadata.geometry.subclusters;

	if (cluster->data_count > 0)
		append_bitmap(
			engine,
			lvol_range_record(LVOL_RECORD_SET_DATA, layer, index, cluster->physical, 0, bits),
			cluster->data);
	if (cluster->zeros)
		append_bitmap(engine, lvol_range_record(LVOL_RECORD_SET_ZEROS, layer, index, 0, 0, bits),
			      cluster->zeros);
}

/* A load drops whole pages, so a transaction of several shares its first with nothing. */
void lvol_log_begin_transaction(struct lvol_engine *engine, size_t bytes, size_t layers)
{
	struct lvol_log *log = &engine->log;

	if (log->open_page && (log->open_page->length + bytes > LVOL_PAGE_CAPACITY ||
			       log->last_layers.count + layers > LVOL_PAGE_LAYERS))
		lvol_log_close_page(engine);
	log->is_in_transaction = true;
}

void lvol_log_end_transaction(struct lvol_engine *engine)
{
	engine->log.is_in_transaction = false;
}

/* Waiting */

void lvol_log_hurry(struct lvol_engine *engine, enum lvol_level level)
{
	if (engine->log.wanted[level] >= engine->log.last_record)
		return;
	engine->log.wanted[level] = engine->log.last_record;
	lvol_engine_kick(engine);
}

uint64_t lvol_log_save_superblock(struct lvol_engine *engine)
{
	lvol_engine_kick(engine);
	return ++engine->metadata.superblock.generation;
}

void lvol_log_wait(struct lvol_engine *engine, enum lvol_level level, uint64_t sequence,
		   struct lvol_waiter *waiter, void (*resume)(struct lvol_waiter *waiter, int result))
{
	waiter->sequence = sequence;
	waiter->resume = resume;
	list_append(&engine->log.waiters[level], &waiter->link);
	lvol_engine_kick(engine);
}

void lvol_log_sync(struct lvol_engine *engine, enum lvol_level level, struct lvol_waiter *waiter,
		   void (*resume)(struct lvol_waiter *waiter, int result))
{
	lvol_log_hurry(engine, level);
	lvol_log_wait(engine, level, engine->log.last_record, waiter, resume);
}
