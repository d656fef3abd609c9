/*
 * A search goes from a layer down through its ancestors. What moves to a layer above is put there before it
 * is taken away below, and the generation changes in between. So a search that may have missed both is
 * repeated.
 */
#include "module/lvol/lookup.h"

#include <assert.h>

static ALWAYS_INLINE uint64_t generation_of(const struct lvol_metadata *metadata)
{
	return atomic_load_explicit(&metadata->generation, memory_order_acquire);
}

static ALWAYS_INLINE const struct lvol_layer *parent_at(const struct lvol_layer *layer, uint32_t index)
{
	const struct lvol_layer *parent = atomic_load_explicit(&layer->parent, memory_order_acquire);

	return index < atomic_load_explicit(&layer->overlap, memory_order_acquire) ? parent : NULL;
}

struct search {
	const struct lvol_metadata *metadata;
	struct lvol_shortcut *shortcuts; /* May be NULL. */
	uint64_t generation;
	uint32_t index;
	uint32_t first; /* In subclusters, like the count. */
	uint32_t count;
};

static OUT_OF_LINE const struct lvol_layer *nearest_with_cluster(const struct lvol_layer *layer,
								 uint32_t index)
{
	do
		layer = parent_at(layer, index);
	while (layer && !layer->external && !lvol_map_get(&layer->map, index));
	return layer;
}

/* An ancestor gains a cluster only as a copy of what lies below it, which stays until the next generation. */
static ALWAYS_INLINE const struct lvol_layer *take_shortcut(const struct search *search,
							    const struct lvol_layer *layer)
{
	uint64_t hash = (uint64_t)(uintptr_t)layer * UINT64_C(0x9e3779b97f4a7c15) >> 32;
	struct lvol_shortcut *shortcut = &search->shortcuts[(hash + search->index) % LVOL_SHORTCUTS];

	if (shortcut->from != layer || shortcut->index != search->index ||
	    shortcut->generation != search->generation)
		*shortcut = (struct lvol_shortcut){ layer, nearest_with_cluster(layer, search->index),
						    search->generation, search->index };
	return shortcut->to;
}

/* Cuts the count down, and sets all of the extent but its length. The offset is that of the cluster. */
static ALWAYS_INLINE void search_layers(struct search *search, const struct lvol_layer *top,
					struct lvol_extent *extent)
{
	uint32_t cluster_size = search->metadata->cluster_size;

	*extent = (struct lvol_extent){ .source = LVOL_SOURCE_ZEROS };
	for (const struct lvol_layer *layer = top; layer;) {
		const struct lvol_cluster *cluster = lvol_map_get(&layer->map, search->index);

		if (!cluster && likely(!layer->external)) {
			layer = search->shortcuts && layer != top ? take_shortcut(search, layer)
								  : parent_at(layer, search->index);
			continue;
		}
		extent->layer = layer;
		extent->cluster = cluster;
		if (!cluster) {
			extent->source = LVOL_SOURCE_EXTERNAL;
			extent->offset = (uint64_t)search->index * cluster_size;
			return;
		}
		if (bitmap_run(cluster->data, search->first, &search->count)) {
			extent->source = LVOL_SOURCE_BASE;
			extent->offset =
				(uint64_t)atomic_load_explicit(&cluster->physical, memory_order_acquire) *
				cluster_size;
			return;
		}
		if (lvol_zeros_run(cluster, search->first, &search->count))
			return;
		layer = parent_at(layer, search->index);
	}
}

void lvol_lookup_cached(const struct lvol_metadata *metadata, struct lvol_shortcut *shortcuts,
			const struct lvol_layer *layer, uint64_t offset, uint64_t length,
			struct lvol_extent *extent)
{
	uint32_t start = (uint32_t)(offset % metadata->cluster_size);
	uint32_t end = start + (uint32_t)MIN(length, metadata->cluster_size - start);
	struct search search = { .metadata = metadata,
				 .shortcuts = shortcuts,
				 .index = (uint32_t)(offset / metadata->cluster_size),
				 .first = start / LVOL_SUBCLUSTER,
				 .count = DIV_ROUND_UP(end, LVOL_SUBCLUSTER) - start / LVOL_SUBCLUSTER };

	do {
		search.generation = generation_of(metadata);
		search_layers(&search, layer, extent);
	} while (unlikely(search.generation != generation_of(metadata)));
	extent->offset += start;
	extent->length = MIN(end, (search.first + search.count) * LVOL_SUBCLUSTER) - start;
}

void lvol_lookup(const struct lvol_metadata *metadata, const struct lvol_layer *layer, uint64_t offset,
		 uint64_t length, struct lvol_extent *extent)
{
	lvol_lookup_cached(metadata, NULL, layer, offset, length, extent);
}

/* Also gives the cluster from which on `stop` does not show through. */
static uint32_t next_above(const struct lvol_layer *layer, const struct lvol_layer *stop, uint32_t index,
			   uint32_t *overlap)
{
	uint32_t next = LVOL_MAP_END;

	for (*overlap = LVOL_MAP_END; layer && layer != stop; layer = layer->parent) {
		uint32_t own = layer->external ? index : lvol_map_next(&layer->map, index);

		if (own < *overlap)
			next = MIN(next, own);
		*overlap = MIN(*overlap, layer->overlap);
	}
	return next;
}

uint32_t lvol_next_cluster(const struct lvol_metadata *metadata, const struct lvol_layer *layer,
			   const struct lvol_layer *stop, uint32_t index)
{
	uint64_t generation;
	uint32_t overlap;
	uint32_t next;

	do {
		generation = generation_of(metadata);
		next = next_above(layer, stop, index, &overlap);
	} while (generation != generation_of(metadata));
	return next;
}

bool lvol_differs(const struct lvol_metadata *metadata, const struct lvol_layer *layer,
		  const struct lvol_layer *other, uint64_t offset, uint64_t length,
		  struct lvol_extent *extent)
{
	struct lvol_extent theirs;

	lvol_lookup(metadata, layer, offset, length, extent);
	lvol_lookup(metadata, other, offset, extent->length, &theirs);
	extent->length = theirs.length;
	if (extent->source != theirs.source)
		return true;
	if (extent->source == LVOL_SOURCE_EXTERNAL) {
		assert(extent->layer && theirs.layer);
		return extent->layer->external != theirs.layer->external;
	}
	return extent->source == LVOL_SOURCE_BASE && extent->offset != theirs.offset;
}

static size_t depth_of(const struct lvol_layer *layer)
{
	size_t depth = 0;

	for (; layer; layer = layer->parent)
		depth++;
	return depth;
}

static const struct lvol_layer *common_ancestor(const struct lvol_layer *a, const struct lvol_layer *b)
{
	size_t a_depth = depth_of(a);
	size_t b_depth = depth_of(b);

	while (a && b && a != b) {
		if (a_depth >= b_depth) {
			a = a->parent;
			a_depth--;
		} else {
			b = b->parent;
			b_depth--;
		}
	}
	return a == b ? a : NULL;
}

/* It runs on the thread that changes the maps. */
uint32_t lvol_next_difference(const struct lvol_metadata *metadata, const struct lvol_layer *layer,
			      const struct lvol_layer *other, uint32_t index)
{
	const struct lvol_layer *common = common_ancestor(layer, other);
	uint32_t overlaps[2];
	uint32_t ours = next_above(layer, common, index, &overlaps[0]);
	uint32_t theirs = next_above(other, common, index, &overlaps[1]);
	/* What they have in common may show through in only one of them. */
	uint32_t shared =
		lvol_next_cluster(metadata, common, NULL, MAX(index, MIN(overlaps[0], overlaps[1])));

	return MIN(MIN(ours, theirs), shared < MAX(overlaps[0], overlaps[1]) ? shared : LVOL_MAP_END);
}
