/* Null devices and RAM disks. */
#include "control/methods/memory_bdev.h"

#include <inttypes.h>
#include <stdio.h>

#include "bdev/bdev.h"
#include "bdev/module/malloc.h"
#include "bdev/module/null.h"
#include "control/call.h"
#include "control/methods/bdev_common.h"
#include "control/methods/params.h"
#include "control/object.h"
#include "control/result.h"

static uint32_t number32(const struct call *call, const char *name)
{
	return (uint32_t)param_number(call->params, name, 0);
}

static int create_null(struct call *call)
{
	struct bdev_null_options options = {
		.name = param_string(call->params, "name"),
		.block_count = (uint64_t)param_number(call->params, "num_blocks", 0),
		.block_size = number32(call, "block_size"),
		.physical_block_size = number32(call, "physical_block_size"),
		.hints.preferred_write_granularity = number32(call, "preferred_write_granularity"),
		.hints.preferred_write_alignment = number32(call, "preferred_write_alignment"),
		.hints.optimal_write_size = number32(call, "optimal_write_size"),
		.hints.preferred_unmap_granularity = number32(call, "preferred_unmap_granularity"),
		.hints.preferred_unmap_alignment = number32(call, "preferred_unmap_alignment"),
	};
	char uuid[UUID_TEXT_SIZE];
	struct bdev *bdev;

	if (param_uuid(call->params, "uuid", &options.uuid, &call->error) < 0 ||
	    bdev_null_create(&options, &bdev, &call->error) < 0)
		return call->error.code;

	/* Unlike a RAM disk, it comes back with the same contents, so it keeps its identity. */
	uuid_to_text(&bdev->uuid, uuid);
	put_string(call->saved, "uuid", uuid);
	return call_return(call, json_string(bdev->name));
}

static int check_resize(struct call *call)
{
	int64_t mebibytes = param_number(call->params, "new_size", 0);
	int64_t blocks = mebibytes * (int64_t)MIB / MAX(param_number(call->saved, "block_size", 0), 1);

	if (blocks < param_number(call->saved, "num_blocks", 0))
		return error_set(&call->error, -EINVAL,
				 "bdev %s is larger than %" PRId64 " MiB already, and can only grow",
				 param_string(call->saved, "name"), mebibytes);
	put_number(call->saved, "num_blocks", (uint64_t)blocks);
	return 0;
}

static int resize_null(struct call *call)
{
	struct bdev *bdev;

	if (bdev_lookup(param_string(call->saved, "name"), &bdev, &call->error) < 0)
		return call->error.code;
	return bdev_null_resize(bdev, (uint64_t)param_number(call->params, "new_size", 0), &call->error);
}

/* The name is chosen here, since the name of a pending bdev must be skipped too. */
static int identify_malloc(struct call *call)
{
	static unsigned int next_number;
	char name[32];

	if (json_object_get(call->params, "name"))
		return bdevs_identify(call);
	do {
		snprintf(name, sizeof(name), "Malloc%u", next_number++);
		call_set_key(call, "bdev\t%s", name);
	} while (object_saved_params(call->key) || bdev_find(name));
	put_string(call->params, "name", name);
	return 0;
}

/* A generated UUID is not saved: a host must not take the next, empty disk for this one. */
static int create_malloc(struct call *call)
{
	struct bdev_malloc_options options = {
		.name = param_string(call->params, "name"),
		.block_count = (uint64_t)param_number(call->params, "num_blocks", 0),
		.block_size = number32(call, "block_size"),
		.physical_block_size = number32(call, "physical_block_size"),
		.optimal_io_boundary = number32(call, "optimal_io_boundary"),
		.numa_node = (int)param_number(call->params, "numa_id", -1),
	};
	struct bdev *bdev;

	if (param_uuid(call->params, "uuid", &options.uuid, &call->error) < 0 ||
	    bdev_malloc_create(&options, &bdev, &call->error) < 0)
		return call->error.code;
	return call_return(call, json_string(bdev->name));
}

static const struct kind null_kind = { "bdev", STAGE_BDEV, .identify = bdevs_identify,
				       .destroy = bdevs_destroy };
static const struct kind malloc_kind = { "bdev", STAGE_BDEV, .identify = identify_malloc,
					 .destroy = bdevs_destroy };

const struct handler memory_bdev_handlers[] = {
	{ "bdev_null_create", EFFECT_CREATE, &null_kind, .run = create_null, .dry_run = create_null },
	{ "bdev_null_resize", EFFECT_CHANGE, &null_kind, .check = check_resize, .run = resize_null },
	{ "bdev_null_delete", EFFECT_DELETE, .kind = &null_kind },
	{ "bdev_malloc_create", EFFECT_CREATE, &malloc_kind, .run = create_malloc, .dry_run = create_malloc },
	{ "bdev_malloc_delete", EFFECT_DELETE, .kind = &malloc_kind },
	{ 0 },
};
