/* What the methods for arrays share: finding a call's array, and waiting until that has settled. */
#pragma once

#include "control/call.h"
#include "module/raid/array.h"

struct raid_call {
	struct raid_waiter waiter;
	struct call *call;
	void (*settled)(struct call *call, struct raid *array);
	char earlier_name[BDEV_NAME_SIZE];
};

struct raid *raid_of_call(const struct call *call);
int raid_lookup(const char *name, struct raid **array, struct error *error);

/* NULL if there is no memory. */
struct raid_call *raid_prepare_wait(struct call *call,
				    void (*settled)(struct call *call, struct raid *array));
int raid_start_wait(struct raid_call *waiting, struct raid *array);
