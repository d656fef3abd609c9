/* The control thread's copy of a store's layers, with their names and relations. */
#pragma once

#include "module/lvol/metadata.h"

struct lvol_node {
	struct lvol_description description;
	struct lvol_layer *layer;	/* It holds a reference, for the count of clusters. */
	struct lvol_external *external; /* With LVOL_EXTERNAL. */
	struct lvol_node *parent;
	struct lvol_node *origin;
	size_t children;
	struct list clones; /* The nodes whose origin it is, hidden ones too. */
	size_t change;	    /* While a plan is made: its place among the changes, counted from 1. */

	struct list link;
	struct list clone_link;
	struct list unsettled_link;
	struct hash_node by_id;
	struct hash_node by_name;
	struct hash_node by_uuid;
};

struct lvol_catalog {
	struct list nodes;
	struct list unsettled; /* Those whose parent is not their origin. */
	struct hash_table by_id;
	struct hash_table by_name; /* These two have only the volumes. */
	struct hash_table by_uuid;
	uint64_t last_id;
};

void lvol_catalog_init(struct lvol_catalog *catalog);

/* A node is added, and linked once its parent has been added. It is unlinked before its parent is removed. */
void lvol_catalog_add(struct lvol_catalog *catalog, struct lvol_node *node);
void lvol_catalog_link(struct lvol_catalog *catalog, struct lvol_node *node);
void lvol_catalog_unlink(struct lvol_node *node);
void lvol_catalog_remove(struct lvol_catalog *catalog, struct lvol_node *node);

struct lvol_node *lvol_catalog_find_name(const struct lvol_catalog *catalog, const char *name);
struct lvol_node *lvol_catalog_find_uuid(const struct lvol_catalog *catalog, const struct uuid *uuid);

/* The volumes in the order of their creation, and then NULL. The caller frees it. NULL if there is no memory.
 */
struct lvol_node **lvol_catalog_volumes(const struct lvol_catalog *catalog);

static inline bool lvol_node_has(const struct lvol_node *node, uint32_t flags)
{
	return node && (node->description.flags & flags);
}

/* Whether users see it. A snapshot is a volume too. */
static inline bool lvol_node_is_volume(const struct lvol_node *node)
{
	return node && !lvol_node_has(node, LVOL_HIDDEN | LVOL_EXTERNAL);
}

/* The node itself or the nearest ancestor that has one of the flags, or NULL. */
struct lvol_node *lvol_node_find_flag(struct lvol_node *node, uint32_t flags);

/* Whether `ancestor` lies below the node and above its origin. */
bool lvol_node_skips(const struct lvol_node *node, const struct lvol_node *ancestor);

size_t lvol_node_clone_count(const struct lvol_node *node);
bool lvol_node_is_snapshot(const struct lvol_node *node);

/* Whether its parent is deleted and serves nothing else, so that its clusters can move into the node. */
bool lvol_node_can_merge(const struct lvol_node *node);

/* Whether the background has work for it. */
bool lvol_node_is_copying(const struct lvol_node *node);

/* As SPDK counts them: a thick volume has all of its clusters. */
uint64_t lvol_node_clusters(const struct lvol_node *node);
