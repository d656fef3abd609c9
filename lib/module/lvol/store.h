/* A volume store on the control thread. */
#pragma once

#include "module/lvol/catalog.h"
#include "module/lvol/command.h"

#define LVOL_ALIAS_SIZE (2 * LVOL_NAME_SIZE)
#define LVOL_DEFAULT_WARNING_PERCENT 80

struct lvol_store {
	struct list link;
	struct lvol_engine *engine;
	struct bdev *base;
	char owner[LVOL_NAME_SIZE + 16];
	struct uuid uuid;
	char name[LVOL_NAME_SIZE];
	char next_name[LVOL_NAME_SIZE]; /* It is taken too, while a rename is being saved. */
	uint32_t cluster_size;
	uint32_t block_size;
	uint32_t data_clusters;
	uint8_t clear_method;
	uint8_t warning_percent;
	struct lvol_catalog catalog;

	bool is_loading;
	bool has_started; /* Its engine. A read-only base needs none. */
	bool is_closing;
	bool is_stopping;    /* Nothing uses it any more. */
	bool needs_refresh;  /* Some volumes may have to get or lose their bdevs. */
	struct list volumes; /* struct lvol_volume */
	size_t dying_volumes;

	struct task task;
	struct list queue; /* struct lvol_operation */
	struct list parked;
	struct lvol_operation *current;
	struct lvol_background *background;
	struct timer background_retry;

	/* These may be NULL. The first comes when the volumes have their bdevs, or the store is closing. */
	void (*opened)(void *context, struct lvol_store *store);
	void *opened_context;
	done_fn *closed;
	void *closed_context;
	bool erases;
	struct lvol_command stop;
	struct bdev_control_io erasure;
	struct iovec zeros;
};

/* Also those that are loading or closing. */
const struct list *lvol_stores(void);

static inline bool lvol_store_is_open(const struct lvol_store *store)
{
	return !store->is_loading && !store->is_closing;
}

#define lvol_store_for_each(store)                                   \
	list_for_each(struct lvol_store, store, lvol_stores(), link) \
		if (lvol_store_is_open(store))

struct lvol_store *lvol_store_find_name(const char *name);
struct lvol_store *lvol_store_find_uuid(const struct uuid *uuid);

/* By its UUID or by STORE/NAME, also if it has no bdev. Fails with -ENODEV. */
int lvol_find(const char *name, struct lvol_store **found, struct lvol_node **node, struct error *error);

/* -EINVAL, or -EEXIST if a store but `self` has it. */
int lvol_store_check_name(const struct lvol_store *self, const char *name, struct error *error);
void lvol_store_set_name(struct lvol_store *store, const char *name);

uint64_t lvol_store_free_clusters(const struct lvol_store *store);

/* It claims `base`, and is loading. NULL after an error. */
struct lvol_store *lvol_store_new(struct bdev *base, struct error *error);

/* Makes the catalog from the engine's metadata, before that starts. */
int lvol_store_adopt(struct lvol_store *store, uint64_t last_id, struct error *error);

/* The bdevs of its volumes go at once. It is freed later, just before `closed`. */
void lvol_store_close(struct lvol_store *store);

/* Has it look soon for what it can do next. */
void lvol_store_kick(struct lvol_store *store);

void lvol_node_free(struct lvol_node *node);
