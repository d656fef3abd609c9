/*
 * What is given up counts as free at once, but comes back in rounds. A round waits until its records are
 * sealed, so no crash can bring the old owner back. Then it drains the base, frees the memory, and clears the
 * clusters.
 */
#include "module/lvol/space.h"

#include <errno.h>
#include <stdlib.h>

#include "module/lvol/log.h"

#define CLUSTERS_PER_TURN 1024
#define MAX_CLEAR (64 * MIB) /* A file system may hold up writes while it punches a hole. */

static int extend(bitmap_word **bitmap, uint32_t old_count, uint32_t count)
{
	size_t old_size = *bitmap ? bitmap_size(old_count) : 0;
	bitmap_word *grown = realloc(*bitmap, bitmap_size(count));

	if (!grown)
		return -ENOMEM;
	memset((char *)grown + old_size, 0, bitmap_size(count) - old_size);
	*bitmap = grown;
	return 0;
}

int lvol_space_resize(struct lvol_engine *engine, uint32_t old_count, uint32_t count)
{
	return extend(&engine->metadata.used, old_count, count)
		       ?: extend(&engine->reclaim.next.physical, old_count, count)
				  ?: extend(&engine->reclaim.current.physical, old_count, count);
}

static void destroy_garbage(struct lvol_garbage *garbage)
{
	for (struct lvol_cluster *cluster; (cluster = garbage->clusters); lvol_cluster_free(cluster))
		garbage->clusters = cluster->next_retired;
	for (struct lvol_layer *layer; (layer = list_pop(&garbage->layers, struct lvol_layer, link));)
		lvol_layer_destroy(layer);
	free(garbage->physical);
}

void lvol_space_destroy(struct lvol_engine *engine)
{
	destroy_garbage(&engine->reclaim.next);
	destroy_garbage(&engine->reclaim.current);
}

static bool is_empty(const struct lvol_garbage *garbage)
{
	return garbage->first >= garbage->end && !garbage->clusters && list_is_empty(&garbage->layers);
}

int lvol_space_allocate(struct lvol_engine *engine, struct lvol_layer *layer, struct lvol_cluster *cluster)
{
	struct lvol_metadata *metadata = &engine->metadata;
	struct lvol_reclaim *reclaim = &engine->reclaim;
	uint32_t count = metadata->superblock.cluster_count;

	if (cluster->physical)
		return 0;
	if (!(layer->description.flags & LVOL_THICK) &&
	    metadata->committed >= metadata->geometry.data_clusters)
		return -ENOSPC;
	reclaim->lowest_free +=
		bitmap_span(metadata->used, reclaim->lowest_free, count - reclaim->lowest_free, true);
	if (reclaim->lowest_free == count) {
		lvol_log_hurry(engine, LVOL_SEALED);
		return reclaim->is_running || !is_empty(&reclaim->next) ? -EAGAIN : -ENOSPC;
	}
	bitmap_fill(metadata->used, reclaim->lowest_free, 1, true);
	lvol_cluster_set_physical(metadata, layer, cluster, reclaim->lowest_free);
	return 0;
}

/* Giving up */

/* A round clears all its clusters alike, in the most thorough way that one of them needs. */
static void add_physical(struct lvol_garbage *garbage, uint32_t physical, uint8_t clear_method)
{
	bool is_first = garbage->first >= garbage->end;

	bitmap_fill(garbage->physical, physical, 1, true);
	garbage->first = is_first ? physical : MIN(garbage->first, physical);
	garbage->end = is_first ? physical + 1 : MAX(garbage->end, physical + 1);
	if (is_first || garbage->clear_method == LVOL_CLEAR_NONE || clear_method == LVOL_CLEAR_WRITE_ZEROES)
		garbage->clear_method = clear_method;
}

void lvol_space_retire_cluster(struct lvol_engine *engine, struct lvol_layer *layer, uint32_t index)
{
	struct lvol_garbage *garbage = &engine->reclaim.next;
	struct lvol_cluster *cluster = lvol_cluster_remove(&engine->metadata, layer, index);

	if (cluster->physical)
		add_physical(garbage, cluster->physical, layer->description.clear_method);
	cluster->next_retired = garbage->clusters;
	garbage->clusters = cluster;
	lvol_engine_kick(engine);
}

void lvol_space_trim(struct lvol_engine *engine, struct lvol_layer *layer, uint32_t index)
{
	struct lvol_cluster *cluster = lvol_map_get(&layer->map, index);

	if (!cluster || cluster->data_count > 0 || cluster->pending)
		return;
	if (!cluster->zeros) {
		lvol_space_retire_cluster(engine, layer, index);
	} else if (cluster->physical) {
		add_physical(&engine->reclaim.next, cluster->physical, layer->description.clear_method);
		lvol_metadata_invalidate(&engine->metadata);
		lvol_cluster_set_physical(&engine->metadata, layer, cluster, 0);
		lvol_engine_kick(engine);
	}
}

void lvol_space_retire_layer(struct lvol_engine *engine, struct lvol_layer *layer)
{
	lvol_layer_remove(&engine->metadata, layer);
	list_append(&engine->reclaim.next.layers, &layer->link);
	lvol_engine_kick(engine);
}

/* Draining. A drain may wait for later I/O too, so several at once could keep each other from ending. */

static void drained(struct bdev_drain *drain)
{
	struct lvol_engine *engine = container_of(drain, struct lvol_engine, reclaim.drain);

	engine->reclaim.is_draining = false;
	lvol_engine_kick(engine);
	lvol_waiters_resume(&engine->reclaim.draining, 0);
}

void lvol_space_drain(struct lvol_engine *engine, struct lvol_waiter *waiter,
		      void (*resume)(struct lvol_waiter *waiter, int result))
{
	waiter->resume = resume;
	list_append(&engine->reclaim.to_drain, &waiter->link);
	lvol_engine_kick(engine);
}

/* A round. It may end at any step if the store closes, since a load finds the same clusters free. */

static void clear_next(struct lvol_engine *engine);

static void free_cleared(struct lvol_engine *engine)
{
	struct lvol_reclaim *reclaim = &engine->reclaim;
	struct lvol_garbage *garbage = &reclaim->current;

	bitmap_fill(garbage->physical, garbage->first, reclaim->clearing, false);
	bitmap_fill(engine->metadata.used, garbage->first, reclaim->clearing, false);
	reclaim->lowest_free = MIN(reclaim->lowest_free, garbage->first);
	garbage->first += reclaim->clearing;
	lvol_engine_progress(engine);
}

/* Nothing depends on the result: a cluster's old bytes are never shown. */
static void cleared(void *context, enum nvme_status status)
{
	struct lvol_engine *engine = context;

	engine->reclaim.is_busy = false;
	free_cleared(engine);
	clear_next(engine);
}

static void clear_next(struct lvol_engine *engine)
{
	struct lvol_reclaim *reclaim = &engine->reclaim;
	struct lvol_garbage *garbage = &reclaim->current;
	uint64_t size = engine->metadata.cluster_size;
	struct lvol_io io = { .type = garbage->clear_method == LVOL_CLEAR_UNMAP ? BDEV_IO_UNMAP
										: BDEV_IO_WRITE_ZEROES,
			      .done = cleared,
			      .context = engine };

	while (!engine->closer && garbage->first < garbage->end) {
		garbage->first +=
			bitmap_span(garbage->physical, garbage->first, garbage->end - garbage->first, false);
		reclaim->clearing = bitmap_span(
			garbage->physical, garbage->first,
			(uint32_t)MIN(garbage->end - garbage->first, DIV_ROUND_UP(MAX_CLEAR, size)), true);
		io.offset = garbage->first * size;
		io.length = reclaim->clearing * size;
		reclaim->is_busy = garbage->clear_method != LVOL_CLEAR_NONE &&
				   lvol_disk_submit(&engine->base, engine->home, &io) == 0;
		if (reclaim->is_busy)
			return;
		free_cleared(engine);
	}
	reclaim->is_running = false;
	lvol_engine_progress(engine);
}

/* Returns false if nothing is left. */
static bool free_one(struct lvol_reclaim *reclaim)
{
	struct lvol_garbage *garbage = &reclaim->current;
	struct lvol_layer *layer = list_first(&garbage->layers, struct lvol_layer, link);
	struct lvol_cluster *cluster = garbage->clusters;

	if (cluster) {
		garbage->clusters = cluster->next_retired;
		lvol_cluster_free(cluster);
		return true;
	}
	if (!layer)
		return false;
	reclaim->index = lvol_map_next(&layer->map, reclaim->index);
	if (reclaim->index == LVOL_MAP_END) {
		reclaim->index = 0;
		list_remove(&layer->link);
		lvol_map_destroy(&layer->map);
		lvol_layer_put(layer);
		return true;
	}
	cluster = lvol_map_get(&layer->map, reclaim->index);
	lvol_map_set(&layer->map, reclaim->index, NULL);
	if (cluster->physical)
		add_physical(garbage, cluster->physical, layer->description.clear_method);
	lvol_cluster_free(cluster);
	return true;
}

static void free_some(struct message *message)
{
	struct lvol_engine *engine = container_of(message, struct lvol_engine, reclaim.message);
	unsigned int count = 0;

	while (count < CLUSTERS_PER_TURN && !engine->closer && free_one(&engine->reclaim))
		count++;
	engine->reclaim.is_busy = count == CLUSTERS_PER_TURN;
	if (engine->reclaim.is_busy)
		reactor_send(engine->home, message, free_some);
	else
		clear_next(engine);
}

static void round_drained(struct lvol_waiter *waiter, int result)
{
	free_some(&container_of(waiter, struct lvol_reclaim, waiter)->message);
}

static void round_sealed(struct lvol_waiter *waiter, int result)
{
	struct lvol_engine *engine = container_of(waiter, struct lvol_engine, reclaim.waiter);

	if (engine->closer)
		return;
	if (result < 0)
		lvol_log_wait(engine, LVOL_SEALED, waiter->sequence, waiter, round_sealed);
	else
		lvol_space_drain(engine, waiter, round_drained);
}

static void start_round(struct lvol_engine *engine)
{
	struct lvol_reclaim *reclaim = &engine->reclaim;
	struct lvol_garbage *next = &reclaim->next;
	bitmap_word *empty = reclaim->current.physical;

	reclaim->current.physical = next->physical;
	reclaim->current.first = next->first;
	reclaim->current.end = next->end;
	reclaim->current.clear_method = next->clear_method;
	reclaim->current.clusters = next->clusters;
	list_append_all(&reclaim->current.layers, &next->layers);
	next->physical = empty;
	next->first = next->end = 0;
	next->clusters = NULL;
	reclaim->is_running = true;
	lvol_log_wait(engine, LVOL_SEALED, engine->log.last_record, &reclaim->waiter, round_sealed);
}

void lvol_space_run(struct lvol_engine *engine)
{
	struct lvol_reclaim *reclaim = &engine->reclaim;

	if (!reclaim->is_running && !engine->closer && !is_empty(&reclaim->next))
		start_round(engine);
	if (reclaim->is_draining || list_is_empty(&reclaim->to_drain))
		return;
	reclaim->is_draining = true;
	list_append_all(&reclaim->draining, &reclaim->to_drain);
	bdev_drain(engine->base.claim.bdev, &reclaim->drain, engine->home, drained);
}

bool lvol_space_is_busy(const struct lvol_engine *engine)
{
	return engine->reclaim.is_busy || engine->reclaim.is_draining;
}
