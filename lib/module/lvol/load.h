/* Making a store on a bdev, and finding one there. For the control thread. */
#pragma once

#include "bdev/examine.h"
#include "module/lvol/store.h"

struct lvol_store_options {
	const char *name;
	uint32_t cluster_size;
	enum lvol_clear_method clear_method;
	bool force; /* Even if the bdev holds a store, or is a member of an array. */
	bool only_if_blank;
};

/* With the store, or with an error that is valid during the call. */
typedef void lvol_created_fn(void *context, struct lvol_store *store, const struct error *error);

/* After 0, `done` follows, never inside the call. */
int lvol_store_create(struct bdev *base, const struct lvol_store_options *options, lvol_created_fn *done,
		      void *context, struct error *error);

/* The target is stopping: no creation goes on clearing its base. */
void lvol_store_cancel_creations(void);

void lvol_examine(const struct bdev_examiner *examiner, struct bdev *bdev);

/* A store that was found but is not loaded. It is listed until its bdev is deleted, formatted or examined
 * again. */
struct lvol_unloaded {
	struct list link;
	const struct bdev *base;
	char cause[ERROR_MESSAGE_SIZE];
};

const struct list *lvol_unloaded_stores(void);

/* It leaves out the bdevs that have been put to another use, such as a host's disk. */
#define lvol_unloaded_for_each(entry)                                            \
	list_for_each(struct lvol_unloaded, entry, lvol_unloaded_stores(), link) \
		if (!(entry)->base->claim)
