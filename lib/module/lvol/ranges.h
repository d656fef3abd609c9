/* The ranges in which two read-only layers may differ. For the control thread. */
#pragma once

#include "module/lvol/command.h"

struct lvol_range {
	uint64_t offset;
	uint64_t length;
	bool is_zero;
};

struct lvol_range_search {
	struct lvol_command command;
	const struct lvol_layer *layer; /* The caller keeps both from being deleted. */
	const struct lvol_layer *other; /* NULL for one that holds only zeros. */
	bool is_shallow;		/* Whole clusters, against the layer's origin in place of `other`. */
	struct lvol_range *ranges;	/* If it is NULL, they are only counted. */
	size_t capacity;
	uint64_t offset; /* A multiple of LVOL_SUBCLUSTER. Afterwards where to go on; the size at the end. */

	size_t count;
	uint64_t bytes;
	uint64_t clusters;
	uint64_t next_cluster;
};

void lvol_find_ranges(struct lvol_engine *engine, struct lvol_range_search *search);
