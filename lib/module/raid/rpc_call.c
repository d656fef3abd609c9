/* Finding a call's array, and waiting until that has settled. */
#include "module/raid/rpc_call.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "control/bdev_kind.h"
#include "control/owner.h"

struct raid *raid_of_call(const struct call *call)
{
	return raid_find(call->key + strlen(BDEV_KEY));
}

int raid_lookup(const char *name, struct raid **array, struct error *error)
{
	const struct bdev *bdev = bdev_find(name);

	*array = raid_find(bdev ? bdev->name : name);
	return *array ? 0
		      : error_set(error, -ENODEV, "raid bdev %s not found; bdev_raid_get_bdevs lists them",
				  name);
}

static void call_settled(struct raid_waiter *waiter, struct raid *array)
{
	struct raid_call *waiting = container_of(waiter, struct raid_call, waiter);

	waiting->settled(waiting->call, array);
	free(waiting);
}

struct raid_call *raid_prepare_wait(struct call *call, void (*settled)(struct call *call, struct raid *array))
{
	struct raid_call *waiting = call->context = malloc(sizeof(*waiting));

	if (waiting)
		*waiting = (struct raid_call){ .waiter.settled = call_settled,
					       .call = call,
					       .settled = settled };
	else
		error_format_errno(&call->error, -ENOMEM, "%s", call->method->name);
	return waiting;
}

int raid_start_wait(struct raid_call *waiting, struct raid *array)
{
	array->disk_deadline = runtime_control()->now + RAID_DISK_TIMEOUT;
	raid_wait(array, &waiting->waiter);
	return CALL_ASYNC;
}
