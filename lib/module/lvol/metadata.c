/* Every change of a layer or a cluster that an account depends on. */
#include "module/lvol/metadata.h"

#include <errno.h>
#include <stdlib.h>

bitmap_word lvol_all_zeros[1];

void lvol_metadata_init(struct lvol_metadata *metadata)
{
	memset(metadata, 0, sizeof(*metadata));
	list_init(&metadata->layers);
}

void lvol_metadata_destroy(struct lvol_metadata *metadata)
{
	for (struct lvol_layer *layer; (layer = list_first(&metadata->layers, struct lvol_layer, link));) {
		lvol_layer_remove(metadata, layer);
		lvol_layer_destroy(layer);
	}
	free(metadata->used);
	metadata->used = NULL;
}

/* Layers */

struct lvol_layer *lvol_layer_new(uint64_t id)
{
	struct lvol_layer *layer = calloc(1, sizeof(*layer));

	if (layer) {
		layer->description.id = id;
		layer->references = 1;
	}
	return layer;
}

void lvol_layer_put(struct lvol_layer *layer)
{
	if (atomic_fetch_sub(&layer->references, 1) == 1)
		free(layer);
}

struct lvol_layer *lvol_layer_find(const struct lvol_metadata *metadata, uint64_t id)
{
	return hash_entry(hash_find(&metadata->by_id, &id, sizeof(id)), struct lvol_layer, by_id);
}

static uint64_t committed_by(const struct lvol_layer *layer)
{
	return lvol_committed_by(&layer->description, layer->allocated);
}

void lvol_layer_add(struct lvol_metadata *metadata, struct lvol_layer *layer)
{
	layer->references++;
	hash_add(&metadata->by_id, &layer->by_id, &layer->description.id, sizeof(layer->description.id));
	list_append(&metadata->layers, &layer->link);
	metadata->metadata_bytes += LVOL_LAYER_COST;
}

void lvol_layer_remove(struct lvol_metadata *metadata, struct lvol_layer *layer)
{
	hash_remove(&metadata->by_id, &layer->by_id);
	list_remove(&layer->link);
	metadata->committed -= committed_by(layer);
	metadata->allocated -= layer->allocated;
	metadata->metadata_bytes -= LVOL_LAYER_COST + layer->zero_bytes;
}

void lvol_layer_destroy(struct lvol_layer *layer)
{
	lvol_map_for_each(index, &layer->map, 0) lvol_cluster_free(lvol_map_get(&layer->map, index));
	lvol_map_destroy(&layer->map);
	lvol_layer_put(layer);
}

void lvol_layer_describe(struct lvol_metadata *metadata, struct lvol_layer *layer,
			 const struct lvol_description *description)
{
	uint64_t before = committed_by(layer);

	layer->description = *description;
	layer->overlap = description->overlap;
	metadata->committed += committed_by(layer) - before;
}

/* Clusters */

static void count_allocated(struct lvol_metadata *metadata, struct lvol_layer *layer, int change)
{
	uint64_t before = committed_by(layer);

	layer->allocated += (uint32_t)change;
	metadata->allocated += (uint64_t)change;
	metadata->committed += committed_by(layer) - before;
}

static uint64_t zero_bytes(const struct lvol_metadata *metadata, const bitmap_word *zeros)
{
	return zeros == lvol_all_zeros ? LVOL_RANGE_RECORD_SIZE : zeros ? metadata->geometry.bitmap_bytes : 0;
}

struct lvol_cluster *lvol_cluster_add(struct lvol_metadata *metadata, struct lvol_layer *layer,
				      uint32_t index)
{
	struct lvol_cluster *cluster = lvol_map_get(&layer->map, index);

	if (cluster)
		return cluster;
	cluster = calloc(1, sizeof(*cluster) + bitmap_size(metadata->geometry.subclusters));
	if (cluster && lvol_map_set(&layer->map, index, cluster) == 0)
		return cluster;
	free(cluster);
	return NULL;
}

struct lvol_cluster *lvol_cluster_remove(struct lvol_metadata *metadata, struct lvol_layer *layer,
					 uint32_t index)
{
	struct lvol_cluster *cluster = lvol_map_get(&layer->map, index);

	lvol_map_set(&layer->map, index, NULL);
	if (cluster->physical)
		count_allocated(metadata, layer, -1);
	layer->zero_bytes -= zero_bytes(metadata, cluster->zeros);
	metadata->metadata_bytes -= zero_bytes(metadata, cluster->zeros);
	return cluster;
}

void lvol_cluster_free(struct lvol_cluster *cluster)
{
	if (cluster->zeros != lvol_all_zeros)
		free(cluster->zeros);
	free(cluster->pending);
	free(cluster);
}

void lvol_cluster_set_physical(struct lvol_metadata *metadata, struct lvol_layer *layer,
			       struct lvol_cluster *cluster, uint32_t physical)
{
	if (!physical != !cluster->physical)
		count_allocated(metadata, layer, physical ? 1 : -1);
	atomic_store_explicit(&cluster->physical, physical, memory_order_release);
}

int lvol_cluster_prepare_zeros(struct lvol_metadata *metadata, struct lvol_layer *layer,
			       struct lvol_cluster *cluster, bool is_whole)
{
	if (cluster->zeros)
		return 0;
	cluster->zeros = is_whole ? lvol_all_zeros : calloc(1, bitmap_size(metadata->geometry.subclusters));
	layer->zero_bytes += zero_bytes(metadata, cluster->zeros);
	metadata->metadata_bytes += zero_bytes(metadata, cluster->zeros);
	return cluster->zeros ? 0 : -ENOMEM;
}

int lvol_cluster_set_zeros(struct lvol_metadata *metadata, struct lvol_layer *layer,
			   struct lvol_cluster *cluster, uint32_t first, uint32_t count)
{
	int result =
		lvol_cluster_prepare_zeros(metadata, layer, cluster, count == metadata->geometry.subclusters);

	if (result == 0 && cluster->zeros != lvol_all_zeros)
		bitmap_fill(cluster->zeros, first, count, true);
	return result;
}
