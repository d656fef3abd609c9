/* The bdevs of a store's volumes. For the control thread. */
#pragma once

#include "module/lvol/store.h"

struct lvol_volume {
	struct bdev bdev;
	struct lvol_engine *engine;
	struct lvol_layer *_Atomic layer; /* It changes only while the bdev is quiesced. */

	struct lvol_store *store;
	struct list link;
	unsigned int copies; /* That read it. */
};

void lvol_volumes_init(void);

/* NULL if it is another module's. */
struct lvol_volume *lvol_volume_of(const struct bdev *bdev);
struct lvol_node *lvol_volume_node(const struct bdev *bdev);

/* NULL if the node has no bdev. */
struct lvol_volume *lvol_node_volume(const struct lvol_store *store, const struct lvol_node *node);

/* The store's registered bdevs. `previous` is NULL for the first. */
struct bdev *lvol_volume_next(const struct lvol_store *store, const struct bdev *previous);

/* Fails if a layer that it reads is damaged, or its outside parent is not open. */
int lvol_node_check_usable(struct lvol_node *node, struct error *error);

void lvol_alias(const struct lvol_store *store, const char *name, char alias[LVOL_ALIAS_SIZE]);

/* Creates, changes or deletes the node's bdev to match it. */
int lvol_volume_update(struct lvol_store *store, struct lvol_node *node, struct error *error);
void lvol_volumes_refresh(struct lvol_store *store);
void lvol_volumes_delete(struct lvol_store *store);
