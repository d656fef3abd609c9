/*
 * Where a layer's bytes are. Any reactor may look without a lock, while the maps change. What it finds holds
 * for I/O that it submits before it returns to its loop.
 */
#pragma once

#include "module/lvol/metadata.h"

enum lvol_source {
	LVOL_SOURCE_ZEROS,
	LVOL_SOURCE_BASE,
	LVOL_SOURCE_EXTERNAL,
};

struct lvol_extent {
	enum lvol_source source;
	uint32_t length;		/* In bytes, like the offset. */
	uint64_t offset;		/* In the source. */
	const struct lvol_layer *layer; /* Where the search ended. */
	const struct lvol_cluster *cluster;
};

#define LVOL_SHORTCUTS 8192U

/* It remembers which ancestor of a layer is the nearest to have a cluster, as long as the generation lasts.
 */
struct lvol_shortcut {
	const struct lvol_layer *from;
	const struct lvol_layer *to;
	uint64_t generation;
	uint32_t index;
};

/* The longest extent that starts at `offset`, within one cluster and `length`. `layer` may be NULL. */
void lvol_lookup(const struct lvol_metadata *metadata, const struct lvol_layer *layer, uint64_t offset,
		 uint64_t length, struct lvol_extent *extent);

/* The same, with one thread's LVOL_SHORTCUTS, which start zeroed. Ancestors without the cluster cost nothing.
 */
void lvol_lookup_cached(const struct lvol_metadata *metadata, struct lvol_shortcut *shortcuts,
			const struct lvol_layer *layer, uint64_t offset, uint64_t length,
			struct lvol_extent *extent);

/*
 * The first cluster from `index` on that `layer` or an ancestor above `stop` has something for, or
 * LVOL_MAP_END. Either layer may be NULL.
 */
uint32_t lvol_next_cluster(const struct lvol_metadata *metadata, const struct lvol_layer *layer,
			   const struct lvol_layer *stop, uint32_t index);

/*
 * Whether `layer` and `other` get the bytes at `offset` from different places. *extent is that of `layer`,
 * cut down to where the answer stays the same.
 */
bool lvol_differs(const struct lvol_metadata *metadata, const struct lvol_layer *layer,
		  const struct lvol_layer *other, uint64_t offset, uint64_t length,
		  struct lvol_extent *extent);

/* The first cluster from `index` on in which the two may differ, or LVOL_MAP_END. */
uint32_t lvol_next_difference(const struct lvol_metadata *metadata, const struct lvol_layer *layer,
			      const struct lvol_layer *other, uint32_t index);
