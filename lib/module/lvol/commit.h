/* Changes layers, all at once or not at all. For the control thread. */
#pragma once

#include "module/lvol/command.h"

struct lvol_change {
	struct lvol_layer *layer; /* A new one is in no store yet. */
	struct lvol_description description;
	bool is_deletion;
};

struct lvol_commit {
	struct lvol_command command;
	struct lvol_change *changes; /* At most one for each layer, and new layers by rising ID. */
	size_t count;
	uint64_t lacking_clusters; /* After -ENOSPC. 0 if it is the metadata that has no room. */
};

/* It ends when the changes are on stable storage. */
void lvol_commit(struct lvol_engine *engine, struct lvol_commit *commit);
