/* The methods for bdevs of every kind: listing and waiting. */
#include "control/methods/bdev.h"

#include "bdev/examine.h"
#include "bdev/module.h"
#include "bdev/throttle.h"
#include "control/call.h"
#include "control/methods/qos.h"
#include "control/result.h"
#include "reactor/runtime.h"

#define APPEARANCE_POLL (20 * MILLISECOND)

static json_t *describe_io_types(const struct bdev *bdev)
{
	static const char *const absent[] = { "reset",		 "nvme_admin",	"nvme_io",
					      "nvme_io_md",	 "zcopy",	"get_zone_info",
					      "zone_management", "zone_append", "compare",
					      "abort",		 "seek_hole",	"seek_data",
					      "nvme_iov_md",	 "nvme_nssr",	"write_uncorrectable" };
	static const char *const names[] = {
		[BDEV_IO_READ] = "read",
		[BDEV_IO_WRITE] = "write",
		[BDEV_IO_FLUSH] = "flush",
		[BDEV_IO_WRITE_ZEROES] = "write_zeroes",
		[BDEV_IO_UNMAP] = "unmap",
		[BDEV_IO_COPY] = "copy",
		[BDEV_IO_COMPARE_AND_WRITE] = "compare_and_write",
	};
	json_t *types = json_object();

	for (enum bdev_io_type type = 0; type < ARRAY_SIZE(names); type++) {
		bool is_allowed = !bdev->read_only || type == BDEV_IO_READ || type == BDEV_IO_FLUSH;
		bool is_shown = type <= BDEV_IO_WRITE_ZEROES || bdev_is_native(bdev, type);

		json_object_set_new(types, names[type], json_boolean(is_allowed && is_shown));
	}
	for (size_t i = 0; i < ARRAY_SIZE(absent); i++)
		json_object_set_new(types, absent[i], json_false());
	return types;
}

static json_t *describe_driver(const struct bdev *bdev)
{
	json_t *driver = bdev->module->describe ? bdev->module->describe(bdev) : NULL;

	return driver ? driver : json_object();
}

static json_t *describe(const struct bdev *bdev)
{
	char uuid[UUID_TEXT_SIZE];

	uuid_to_text(&bdev->uuid, uuid);

	json_t *object = json_pack("{s:s, s:[s], s:s}", "name", bdev->name, "aliases", bdev->alias ?: uuid,
				   "product_name", bdev_product_name(bdev));

	put_number(object, "block_size", bdev->block_size);
	put_number(object, "num_blocks", bdev->block_count);
	put_string(object, "uuid", uuid);
	if (bdev->numa_node >= 0)
		put_number(object, "numa_id", (uint64_t)bdev->numa_node);
	put_number(object, "preferred_write_alignment", bdev->hints.preferred_write_alignment);
	put_number(object, "preferred_write_granularity", bdev->hints.preferred_write_granularity);
	put_number(object, "optimal_write_size", bdev->hints.optimal_write_size);
	put_number(object, "preferred_unmap_alignment", bdev->hints.preferred_unmap_alignment);
	put_number(object, "preferred_unmap_granularity", bdev->hints.preferred_unmap_granularity);
	json_object_set_new(object, "assigned_rate_limits", qos_describe_rates(bdev_qos(bdev)));
	put_boolean(object, "claimed", bdev->claim);
	if (bdev->claim)
		put_string(object, "claim_type", "exclusive_write");
	put_boolean(object, "zoned", false);
	json_object_set_new(object, "supported_io_types", describe_io_types(bdev));
	json_object_set_new(object, "driver_specific", describe_driver(bdev));
	return object;
}

static int describe_one(struct call *call)
{
	struct bdev *bdev;

	if (bdev_lookup(call_string(call, "name"), &bdev, &call->error) < 0)
		return call->error.code;
	return call_return(call, json_pack("[o]", describe(bdev)));
}

static void stop_waiting(struct call *call)
{
	call_done(call, describe_one(call) < 0 ? &call->error : NULL);
}

static void look_again(struct timer *timer)
{
	struct call *call = container_of(timer, struct call, timer);

	if (bdev_find(call_string(call, "name")) || runtime_control()->now >= call->deadline)
		stop_waiting(call);
	else
		reactor_start_timer(runtime_control(), timer, APPEARANCE_POLL, look_again);
}

static int get_bdevs(struct call *call)
{
	const char *name = call_string(call, "name");
	uint64_t timeout = (uint64_t)call_number(call, "timeout") * MILLISECOND;

	if (name && timeout && !bdev_find(name)) {
		call->deadline = runtime_control()->now + timeout;
		call->cancel = stop_waiting;
		reactor_start_timer(runtime_control(), &call->timer, APPEARANCE_POLL, look_again);
		return CALL_ASYNC;
	}
	if (name)
		return describe_one(call);
	call_return(call, json_array());
	for (const struct bdev *bdev = bdev_first(); bdev; bdev = bdev_next(bdev))
		json_array_append_new(call->result, describe(bdev));
	return 0;
}

static void stop_waiting_for_examine(struct call *call)
{
	call_done(call, NULL);
}

static void check_examine(struct timer *timer)
{
	if (bdev_is_examining())
		reactor_start_timer(runtime_control(), timer, APPEARANCE_POLL, check_examine);
	else
		stop_waiting_for_examine(container_of(timer, struct call, timer));
}

static int wait_for_examine(struct call *call)
{
	if (!bdev_is_examining())
		return 0;
	call->cancel = stop_waiting_for_examine;
	check_examine(&call->timer);
	return CALL_ASYNC;
}

const struct handler bdev_handlers[] = {
	{ "bdev_get_bdevs", .run = get_bdevs },
	{ "bdev_wait_for_examine", .run = wait_for_examine },
	{ 0 },
};
