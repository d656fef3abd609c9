/* Descriptors of the methods for null bdevs. */
#include "schema/methods/methods.h"

static const struct param null_create[] = {
	PARAM_BDEV_NAME,
	PARAM_BLOCK_COUNT,
	PARAM_BLOCK_SIZE,
	PARAM_PHYSICAL_BLOCK_SIZE,
	PARAM_STRING("uuid", "-u", "Default: a random one, which is saved."),
	PARAM_U32("preferred_write_granularity", "-g", "A hint to hosts, in blocks."),
	PARAM_U32("preferred_write_alignment", "-a", "A hint to hosts, in blocks."),
	PARAM_U32("optimal_write_size", "-s", "A hint to hosts, in blocks."),
	PARAM_U32("preferred_unmap_granularity", "-r", "A hint to hosts, in blocks."),
	PARAM_U32("preferred_unmap_alignment", "-c", "A hint to hosts, in blocks."),
	PARAMS_METADATA,
	{ 0 },
};

static const struct param null_resize[] = {
	PARAM_BDEV_NAME,
	PARAM_INTEGER("new_size", NULL, "In MiB.", .traits = REQUIRED, .maximum = INT64_MAX / MIB),
	{ 0 },
};

const char schema_null_title[] = "Null devices";

const struct method schema_null_methods[] = {
	{
		.name = "bdev_null_create",
		.old_name = "construct_null_bdev",
		.help = "Make a bdev that drops writes and reads as zeros.",
		.result = "The name.",
		.positionals = "name num_blocks block_size",
		.params = null_create,
	},
	{
		.name = "bdev_null_resize",
		.help = "Make a null bdev larger.",
		.positionals = "name new_size",
		.params = null_resize,
	},
	{
		.name = "bdev_null_delete",
		.old_name = "delete_null_bdev",
		.help = "Delete a null bdev and its namespace.",
		.positionals = "name",
		.params = schema_name_params,
	},
	{ 0 },
};
