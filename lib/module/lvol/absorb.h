/* Makes a layer independent of the ancestors above another, while hosts use it. For the control thread. */
#pragma once

#include "module/lvol/command.h"

struct lvol_absorb {
	struct lvol_command command;
	struct lvol_layer *layer;
	struct lvol_layer *until; /* An ancestor, or NULL. */
	bool may_take; /* Its parent is `until`'s child, and has no other use. So clusters can move. */
	atomic_bool should_stop; /* Any thread may set it. */

	unsigned int copies; /* In flight. */
	uint64_t position;   /* In subclusters. */
	bool has_started;
};

/*
 * After 0, `until` may become the layer's parent. After -EINTR the next call goes on from the same place.
 * After a crash it looks at all clusters again, but copies nothing twice.
 */
void lvol_absorb(struct lvol_engine *engine, struct lvol_absorb *absorb);
