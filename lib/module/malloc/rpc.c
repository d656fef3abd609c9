/* The RAM disk's methods. */
#include "module/malloc/disk.h"

#include <stdio.h>

#include "control/bdev_kind.h"
#include "control/methods/params.h"
#include "control/object.h"
#include "control/result.h"

/* The name is chosen here, since the name of a pending bdev must be skipped too. */
static int make_malloc_key(struct call *call)
{
	static unsigned int next_number;
	char name[32];

	if (json_object_get(call->params, "name"))
		return bdev_kind_make_key(call);
	do {
		snprintf(name, sizeof(name), "Malloc%u", next_number++);
		call_set_key(call, BDEV_KEY "%s", name);
	} while (object_saved_params(call->key) || bdev_find(name));
	put_string(call->params, "name", name);
	return 0;
}

/* A generated UUID is not saved: a host must not take the next, empty disk for this one. */
static int create_malloc(struct call *call)
{
	struct bdev_malloc_options options = {
		.name = call_string(call, "name"),
		.block_count = (uint64_t)call_number(call, "num_blocks"),
		.block_size = (uint32_t)call_number(call, "block_size"),
		.physical_block_size = (uint32_t)call_number(call, "physical_block_size"),
		.optimal_io_boundary = (uint32_t)call_number(call, "optimal_io_boundary"),
		.numa_node = (int)call_number(call, "numa_id"),
		.is_recreated_empty =
			call->is_restoring || call->is_from_file || call_boolean(call, "renew_identifiers"),
	};
	struct bdev *bdev;

	json_object_del(call->saved, "renew_identifiers");
	if (param_uuid(call->params, "uuid", &options.uuid, &call->error) < 0 ||
	    bdev_malloc_create(&options, &bdev, &call->error) < 0)
		return call->error.code;
	return call_return(call, json_string(options.name));
}

static const struct object_kind malloc_kind = { BDEV_KIND(&malloc_module), .make_key = make_malloc_key,
						.holds_data = true };

static const struct handler handlers[] = {
	{ "bdev_malloc_create", EFFECT_CREATE, &malloc_kind, .run = create_malloc, .dry_run = create_malloc },
	{ "bdev_malloc_delete", EFFECT_DELETE, .kind = &malloc_kind },
	{ 0 },
};

/* table.c finds it by the name in lib/meson.build. */
struct module module_malloc = { .handlers = handlers,
				.prepare_upgrade = malloc_prepare_upgrade,
				.upgrade_ended = malloc_upgrade_ended };
