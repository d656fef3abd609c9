/* The first write of subclusters that a layer lacks, and its opposite. On the home reactor. */
#pragma once

#include "module/lvol/engine.h"

/* The subclusters of a cluster that are being filled, or whose records are not sealed yet. */
struct lvol_pending {
	uint32_t count;
	bitmap_word bits[];
};

/* Whether the first is pending. *count is cut down to those that are alike. */
static inline bool lvol_pending_run(const struct lvol_cluster *cluster, uint32_t first, uint32_t *count)
{
	return cluster && cluster->pending && bitmap_run(cluster->pending->bits, first, count);
}

struct lvol_fill_request {
	struct lvol_layer *layer;
	uint32_t index;
	uint32_t first;
	uint32_t count;
	/*
	 * The new bytes. If they are fewer than the subclusters hold, the rest is what the layer shows now,
	 * which must be one extent.
	 */
	struct iov_cursor data;
	uint32_t data_offset;
	uint32_t data_length;
	/* When the record is appended, or after a failure. Never inside lvol_fill(). */
	void (*done)(void *context, enum nvme_status status);
	void *context;
};

/* None of the subclusters has data or is pending. Fails with -EAGAIN, -ENOSPC, or as an I/O's submission
 * does. */
int lvol_fill(struct lvol_engine *engine, const struct lvol_fill_request *request);

/*
 * Makes subclusters that are not pending read as zeros. *had_data is set if one had data. Fails with -EAGAIN,
 * -ENOSPC or -ENOMEM.
 */
int lvol_discard(struct lvol_engine *engine, struct lvol_layer *layer, uint32_t index, uint32_t first,
		 uint32_t count, bool *had_data);

/* Ends what is pending for the records that are sealed. */
void lvol_fills_expire(struct lvol_engine *engine);
void lvol_fills_destroy(struct lvol_engine *engine);
