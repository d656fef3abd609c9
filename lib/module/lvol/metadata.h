/*
 * A store's layers and their clusters in memory, with the accounts of its space. One thread changes them.
 * Others may read the atomic members, as lookup.h does.
 */
#pragma once

#include "module/lvol/bitmap.h"
#include "module/lvol/format.h"
#include "module/lvol/map.h"
#include "util/hash.h"

/* What a layer counts against the limit of the metadata: a checkpoint has its record twice. */
#define LVOL_LAYER_COST (2 * sizeof(struct lvol_layer_record))

/* The value of `zeros` if every bit is set. It is not to be read. */
extern bitmap_word lvol_all_zeros[1];

/*
 * A subcluster is read from `physical` if its bit in `data` is set. Otherwise it is zeros if its bit in
 * `zeros` is set, and otherwise the parent's. A bit in `zeros` is never cleared.
 */
struct lvol_cluster {
	_Atomic uint32_t physical; /* 0 for none. */
	uint32_t data_count;
	bitmap_word *_Atomic zeros;	      /* May be NULL. */
	struct lvol_pending *_Atomic pending; /* If set, some subclusters may not be overwritten yet. */
	struct lvol_cluster *next_retired;
	bitmap_word data[];
};

struct lvol_layer {
	struct lvol_map map;
	struct lvol_layer *_Atomic parent;
	_Atomic uint32_t overlap;
	_Atomic uint32_t allocated; /* Physical clusters. */
	struct lvol_disk *external; /* It is set before the first read, and stays. */
	atomic_uint references;	    /* They keep only this struct. */

	struct lvol_description description;
	uint64_t zero_bytes;   /* Of records. */
	uint64_t absorbed;     /* The subclusters before this one need nothing from the layers below... */
	uint64_t absorb_until; /* ...down to the layer with this ID. */
	struct hash_node by_id;
	struct list link;
};

struct lvol_metadata {
	/* It changes when something moves to a layer above, a cluster is given up, or layers change. */
	_Atomic uint64_t generation;
	uint32_t cluster_size;

	_Alignas(CACHE_LINE) _Atomic uint64_t committed; /* Clusters that are allocated or reserved. */
	uint64_t metadata_bytes;
	uint64_t allocated;
	struct lvol_geometry geometry;
	struct hash_table by_id;
	struct list layers; /* By rising ID. */
	bitmap_word *used;  /* A bit for each cluster of the store. */
	struct lvol_superblock superblock;
};

void lvol_metadata_init(struct lvol_metadata *metadata);
void lvol_metadata_destroy(struct lvol_metadata *metadata);

/* Readers that have seen part of the state before this call look again, if they see a later change. */
static inline void lvol_metadata_invalidate(struct lvol_metadata *metadata)
{
	atomic_fetch_add(&metadata->generation, 1);
}

/* With one reference. NULL if there is no memory. */
struct lvol_layer *lvol_layer_new(uint64_t id);
void lvol_layer_put(struct lvol_layer *layer);

struct lvol_layer *lvol_layer_find(const struct lvol_metadata *metadata, uint64_t id);

/* The first takes a reference, which the second gives to its caller. Neither touches the clusters. */
void lvol_layer_add(struct lvol_metadata *metadata, struct lvol_layer *layer);
void lvol_layer_remove(struct lvol_metadata *metadata, struct lvol_layer *layer);

/* Frees a removed layer's clusters, and drops that reference. */
void lvol_layer_destroy(struct lvol_layer *layer);

/* The caller sets `parent`, and removes the clusters beyond the size. */
void lvol_layer_describe(struct lvol_metadata *metadata, struct lvol_layer *layer,
			 const struct lvol_description *description);

static inline uint64_t lvol_committed_by(const struct lvol_description *description, uint32_t allocated)
{
	return description->flags & LVOL_THICK ? MAX(description->size, allocated) : allocated;
}

/* Finds the cluster, or adds an empty one. NULL if there is no memory. */
struct lvol_cluster *lvol_cluster_add(struct lvol_metadata *metadata, struct lvol_layer *layer,
				      uint32_t index);

/* Takes it out of the layer and of the accounts. Its members stay as they are. */
struct lvol_cluster *lvol_cluster_remove(struct lvol_metadata *metadata, struct lvol_layer *layer,
					 uint32_t index);
void lvol_cluster_free(struct lvol_cluster *cluster);

void lvol_cluster_set_physical(struct lvol_metadata *metadata, struct lvol_layer *layer,
			       struct lvol_cluster *cluster, uint32_t physical);

/* Gives it a bitmap of zeros, unless it has one or `is_whole` lets it do without. Returns 0 or -ENOMEM. */
int lvol_cluster_prepare_zeros(struct lvol_metadata *metadata, struct lvol_layer *layer,
			       struct lvol_cluster *cluster, bool is_whole);

/* Returns 0 or -ENOMEM. */
int lvol_cluster_set_zeros(struct lvol_metadata *metadata, struct lvol_layer *layer,
			   struct lvol_cluster *cluster, uint32_t first, uint32_t count);

static inline uint64_t lvol_zeros_word(const bitmap_word *zeros, size_t word)
{
	return zeros == lvol_all_zeros ? UINT64_MAX : zeros ? bitmap_load(zeros, word) : 0;
}

/* As bitmap_run(). */
static inline bool lvol_zeros_run(const struct lvol_cluster *cluster, uint32_t first, uint32_t *count)
{
	const bitmap_word *zeros = atomic_load_explicit(&cluster->zeros, memory_order_acquire);

	return zeros && (zeros == lvol_all_zeros || bitmap_run(zeros, first, count));
}
