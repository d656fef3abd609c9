/*
 * A bdev outside a store that is the parent of clones, in any number of stores. It is known by its UUID, and
 * is claimed whenever it exists, so that nothing writes it. For the control thread.
 */
#pragma once

#include "module/lvol/disk.h"

struct lvol_external {
	struct lvol_disk disk;
	struct uuid uuid;
	uint32_t max_block_size;
	unsigned int references;
	enum {
		LVOL_EXTERNAL_ABSENT,
		LVOL_EXTERNAL_OPENING,
		LVOL_EXTERNAL_OPEN,
		LVOL_EXTERNAL_CLOSING
	} state;
	bool has_failed; /* Its last opening. */
	struct task task;
	struct list link;
};

/* NULL if there is no memory. It is opened soon, if its bdev exists and has no larger blocks than these. */
struct lvol_external *lvol_external_get(const struct uuid *uuid, uint32_t block_size);
void lvol_external_put(struct lvol_external *external);

/* Claims it now, unless it is claimed. Returns 0 once it is open, -EAGAIN until then, or another error. */
int lvol_external_open(struct lvol_external *external, struct error *error);

bool lvol_externals_are_opening(void);
