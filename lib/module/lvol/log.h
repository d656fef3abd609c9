/* Appending to the store's log, and waiting for it. On the home reactor. */
#pragma once

#include "module/lvol/engine.h"

/*
 * Makes sure that records of so many bytes can be appended before the reactor returns to its loop. Fails with
 * -ENOMEM, or with -EAGAIN until a checkpoint has made room. A change in memory and its records go together.
 */
int lvol_log_reserve(struct lvol_engine *engine, size_t bytes);

/* The same from the part of the ring that is kept for the checkpoint and the load. */
int lvol_log_reserve_spare(struct lvol_engine *engine, size_t bytes);

void lvol_log_append(struct lvol_engine *engine, const struct lvol_record *record);

/* `physical` is 0 but for LVOL_RECORD_SET_DATA. */
struct lvol_range_record lvol_range_record(enum lvol_record_type type, const struct lvol_layer *layer,
					   uint32_t index, uint32_t physical, uint32_t first, uint32_t count);
void lvol_log_append_range(struct lvol_engine *engine, enum lvol_record_type type,
			   const struct lvol_layer *layer, uint32_t index, uint32_t first, uint32_t count);

/* All that the layer has for this cluster, in at most twice `bitmap_bytes`. */
void lvol_log_append_cluster(struct lvol_engine *engine, const struct lvol_layer *layer, uint32_t index);

/* A load takes all records between these two calls, or none. */
void lvol_log_begin_transaction(struct lvol_engine *engine, size_t bytes, size_t layers);
void lvol_log_end_transaction(struct lvol_engine *engine);

/* The next record starts a page. */
void lvol_log_close_page(struct lvol_engine *engine);

/* Asks that all records so far reach this level soon. Otherwise that takes about a second. */
void lvol_log_hurry(struct lvol_engine *engine, enum lvol_level level);

/* Has the superblock in memory written, and returns its generation. */
uint64_t lvol_log_save_superblock(struct lvol_engine *engine);

void lvol_log_wait(struct lvol_engine *engine, enum lvol_level level, uint64_t sequence,
		   struct lvol_waiter *waiter, void (*resume)(struct lvol_waiter *waiter, int result));

/* Hurries, and waits for all records so far. */
void lvol_log_sync(struct lvol_engine *engine, enum lvol_level level, struct lvol_waiter *waiter,
		   void (*resume)(struct lvol_waiter *waiter, int result));

/* For writer.c. */

struct lvol_log_page {
	struct list link;
	struct lvol_page *page;
	size_t length;
};

/* Returns 0, -EAGAIN or -ENOMEM. */
int lvol_log_append_empty_page(struct lvol_engine *engine);
void lvol_log_recycle_page(struct lvol_log *log, struct lvol_log_page *page);
void lvol_log_free_pages(struct lvol_log *log);
