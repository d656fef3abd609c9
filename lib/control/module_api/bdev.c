/* The functions of <heddle/module.h> that describe, register and change a bdev. */
#include "control/module_api/bdev.h"

#include <stdlib.h>

#include "bdev/examine.h"
#include "bdev/origin.h"
#include "bdev/stack.h"
#include "schema/json_memory.h"
#include "util/sized.h"
#include "util/text.h"

#define KNOWN_FLAGS (2 * HEDDLE_BDEV_SHARED - 1)
#define LEAST_INFO SIZED_UP_TO(heddle_bdev_info, reserved)
#define LEAST_OPS SIZED_UP_TO(heddle_bdev_ops, destroy)
#define LEAST_OPTIONS SIZED_UP_TO(heddle_bdev_options, driver_specific)
#define MAX_STATE_SIZE GIB

/* With copies of what its options point to. */
struct module_bdev {
	struct bdev bdev;
	struct bdev_module module;
	char product_name[64];
	char driver_specific[];
};

static json_t *describe(const struct bdev *bdev)
{
	const char *text = container_of(bdev, struct module_bdev, bdev)->driver_specific;
	json_t *value;

	json_memory_parse(text, strlen(text), 0, &value, NULL);
	return json_pack("{s:o*}", bdev_module_name(bdev), value);
}

static int identify(struct bdev *bdev, const char *module_name, const struct heddle_bdev_options *options,
		    struct error *error)
{
	struct uuid parts[1 + HEDDLE_BDEV_MAX_BASES] = { uuid_derive(module_name, strlen(module_name)) };
	size_t count = 1;
	bool is_random = false;

	if (options->identity)
		bdev_set_storage_id(bdev, options->identity, strlen(options->identity));
	for (const char *const *name = options->bases; name && *name; name++) {
		struct bdev *base;

		if (count == ARRAY_SIZE(parts))
			return error_set(error, -E2BIG, "bdev '%s': more than %d bases", options->name,
					 HEDDLE_BDEV_MAX_BASES);
		if (bdev_lookup(*name, &base, error) < 0)
			return error->code;
		parts[count++] = base->uuid;
		is_random |= base->uuid_is_random;
		bdev_inherit_origin(bdev, base);
	}
	if (options->uuid && !uuid_from_text(&bdev->uuid, options->uuid))
		return error_set(error, -EINVAL, "bdev '%s': '%s' is not a UUID", options->name,
				 options->uuid);
	if (!uuid_is_zero(&bdev->uuid))
		return 0;
	if (options->identity) {
		parts[1] = uuid_derive(options->identity, strlen(options->identity));
		bdev->uuid = uuid_derive(parts, 2 * sizeof(parts[0]));
	} else if (count > 1) {
		bdev->uuid = uuid_derive(parts, count * sizeof(parts[0]));
		bdev->uuid_is_random = is_random;
	}
	return 0;
}

static void take_info(struct bdev *bdev, const struct heddle_bdev_info *info)
{
	*bdev = (struct bdev){
		.block_size = info->block_size,
		.physical_block_size = info->physical_block_size,
		.block_count = info->block_count,
		.numa_node = -1,
		.io_types = (info->ops >> MODULE_FIRST_OP) & MODULE_IO_TYPES,
		.read_only = (info->flags & HEDDLE_BDEV_READ_ONLY) ||
			     !(info->ops & HEDDLE_BDEV_OP(HEDDLE_BDEV_WRITE)),
		.write_cache = info->flags & HEDDLE_BDEV_WRITE_CACHE,
		.native_fua = info->flags & HEDDLE_BDEV_DOES_FUA,
		.unmapped_reads_zeros = info->flags & HEDDLE_BDEV_UNMAPPED_READS_ZEROS,
		.shared = info->flags & HEDDLE_BDEV_SHARED,
		.limits.max_segments = (uint16_t)MIN(info->max_segments, UINT16_MAX),
		.limits.max_blocks = { [BDEV_IO_READ] = info->max_transfer_blocks,
				       [BDEV_IO_WRITE] = info->max_transfer_blocks,
				       [BDEV_IO_WRITE_ZEROES] = info->max_range_blocks,
				       [BDEV_IO_UNMAP] = info->max_range_blocks,
				       [BDEV_IO_COPY] = info->max_range_blocks,
				       [BDEV_IO_COMPARE_AND_WRITE] = info->max_compare_blocks },
	};
}

static int take_info_and_ops(struct module_bdev *own, const struct heddle_bdev_options *options,
			     struct module_bdev_terms terms, struct error *error)
{
	struct heddle_bdev_ops *ops = &own->module.ops;
	struct heddle_bdev_info info;
	const char *fault = NULL;

	if (sized_import(&info, sizeof(info), LEAST_INFO, options->info) < 0 || (info.flags & ~KNOWN_FLAGS) ||
	    info.reserved || sized_import(ops, sizeof(*ops), LEAST_OPS, options->ops) < 0 ||
	    ops->state_size > MAX_STATE_SIZE)
		fault = "its info or ops are missing, have a bad size, or are from a newer version";
	else if (!ops->submit || !(info.ops & HEDDLE_BDEV_OP(HEDDLE_BDEV_READ)))
		fault = "it has no submit operation, or does not read";
	else if ((info.flags & HEDDLE_BDEV_WRITE_CACHE) && !(info.ops & HEDDLE_BDEV_OP(HEDDLE_BDEV_FLUSH)))
		fault = "it has a write cache but no flush";
	else if (ops->base_removed && terms.needs_all_bases)
		fault = "it has base_removed, but its method requires base_bdev_name";
	if (fault)
		return error_set(error, -EINVAL, "bdev '%s': a fault in module %s: %s", options->name,
				 own->module.name, fault);
	take_info(&own->bdev, &info);
	own->bdev.user = options->user;
	own->bdev.allows_write_cache = terms.allows_write_cache;
	return 0;
}

int module_bdev_import_options(const char *module_name, const struct heddle_bdev_options *given,
			       struct heddle_bdev_options *options, struct error *error)
{
	if (sized_import(options, sizeof(*options), LEAST_OPTIONS, given) == 0)
		return 0;
	return error_set(error, -EINVAL, "a fault in module %s: its options have a bad size", module_name);
}

int module_bdev_create(const char *module_name, const struct heddle_bdev_options *options,
		       struct module_bdev_terms terms, struct heddle_bdev **created, struct error *error)
{
	const char *text = options->driver_specific ? options->driver_specific : "";
	struct module_bdev *own = calloc(1, sizeof(*own) + strlen(text) + 1);

	if (!own)
		return error_set_errno(error, -ENOMEM, "bdev '%s'", options->name);
	text_escape(own->product_name, sizeof(own->product_name),
		    options->product_name ? options->product_name : module_name);
	memcpy(own->driver_specific, text, strlen(text) + 1);
	own->module = (struct bdev_module){ module_name, own->product_name, .describe = describe };
	if (take_info_and_ops(own, options, terms, error) < 0 ||
	    identify(&own->bdev, module_name, options, error) < 0 ||
	    bdev_register(&own->bdev, &own->module, options->name, options->bases, error) < 0) {
		free(own);
		return error->code;
	}
	if (created)
		*created = (struct heddle_bdev *)&own->bdev;
	return 0;
}

int heddle_bdev_get_info(const char *name, struct heddle_bdev_info *info)
{
	const struct bdev *bdev = bdev_find(name);

	if (!bdev)
		return -ENODEV;

	/*
	 * As its users see it: the core adds FUA, flush and write zeroes, and splits. A layer declares this
	 * as its own, so a new operation or flag must grow the structure, and be shown only at the new size.
	 */
	struct heddle_bdev_info own = {
		.flags = HEDDLE_BDEV_DOES_FUA | (bdev->read_only ? HEDDLE_BDEV_READ_ONLY : 0) |
			 (bdev->write_cache ? HEDDLE_BDEV_WRITE_CACHE : 0) |
			 (bdev->unmapped_reads_zeros ? HEDDLE_BDEV_UNMAPPED_READS_ZEROS : 0) |
			 (bdev->shared ? HEDDLE_BDEV_SHARED : 0),
		.ops = (bdev->io_types & MODULE_IO_TYPES) << MODULE_FIRST_OP |
		       HEDDLE_BDEV_OP(HEDDLE_BDEV_FLUSH) | HEDDLE_BDEV_OP(HEDDLE_BDEV_WRITE_ZEROES),
		.block_size = bdev->block_size,
		.block_count = bdev->block_count,
		.physical_block_size = bdev->physical_block_size,
		.max_compare_blocks = bdev->limits.max_blocks[BDEV_IO_COMPARE_AND_WRITE],
	};

	return sized_export(info, &own, sizeof(own), LEAST_INFO);
}

int heddle_bdev_resize(struct heddle_bdev *bdev, uint64_t block_count)
{
	if (block_count == 0 || block_count > INT64_MAX / ((struct bdev *)bdev)->block_size)
		return -EINVAL;
	bdev_resize((struct bdev *)bdev, block_count);
	return 0;
}

void heddle_bdev_reconfigure(struct heddle_bdev *bdev)
{
	bdev_reconfigure((struct bdev *)bdev);
}

void heddle_bdev_examine_done(struct heddle_bdev *bdev)
{
	bdev_examine_done((struct bdev *)bdev);
}

void heddle_bdev_closed(struct heddle_bdev *bdev)
{
	bdev_closed((struct bdev *)bdev);
}

const char *heddle_bdev_name(const struct heddle_bdev *bdev)
{
	return ((const struct bdev *)bdev)->name;
}

void heddle_bdev_uuid(const struct heddle_bdev *bdev, char text[HEDDLE_BDEV_UUID_SIZE])
{
	uuid_to_text(&((const struct bdev *)bdev)->uuid, text);
}

struct heddle_bdev *heddle_bdev_base(const struct heddle_bdev *bdev, unsigned int base)
{
	const struct bdev *own = (const struct bdev *)bdev;

	return base < bdev_base_count(own) ? (struct heddle_bdev *)bdev_base(own, base) : NULL;
}
