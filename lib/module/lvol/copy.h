/* Copies what a read-only volume holds, or what has changed in it, to another bdev. For the control thread.
 */
#pragma once

#include "module/lvol/volume.h"

struct lvol_copy_status {
	uint32_t id;
	bool has_ended;
	uint64_t copied_clusters;
	uint64_t total_clusters;
	struct error error; /* Its code is 0 unless the copy has failed. */
};

struct lvol_copy_options {
	struct lvol_volume *source;
	struct lvol_volume *base; /* What the destination holds already. NULL if that is unknown. */
	bool is_shallow;	  /* In place of that: the clusters that the source itself holds. */
	bool only_compares;	  /* Everything that a copy would leave as it is. */
	bool force;		  /* Even if the destination holds a store, or is a member of an array. */
	struct bdev *destination;
	/* When its size is known, or with a refusal. Never inside lvol_copy_start(). */
	void (*started)(void *context, uint32_t id, const struct error *error);
	void *context;
};

int lvol_copy_start(const struct lvol_copy_options *options, struct error *error);

/* Returns false if there is none. A copy that has ended is forgotten by this call. */
bool lvol_copy_check(uint32_t id, struct lvol_copy_status *status);

/* At the stop: no result is kept any more. */
void lvol_copies_forget(void);
