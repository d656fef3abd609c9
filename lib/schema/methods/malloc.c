/* Descriptors of the methods for RAM disks. */
#include "schema/methods/methods.h"

static const struct param malloc_create[] = {
	PARAM_STRING("name", "-b", "Default: Malloc0, Malloc1 and so on."),
	PARAM_BLOCK_COUNT,
	PARAM_BLOCK_SIZE,
	PARAM_PHYSICAL_BLOCK_SIZE,
	PARAM_STRING("uuid", "-u", "Default: a new one at every start, since the data is new."),
	PARAM_U32("optimal_io_boundary", "-o", "I/O is split at multiples of this many blocks."),
	PARAM_I32("numa_id", "-n", "The NUMA node of its memory, or -1 for any.", DEFAULT_VALUE(-1)),
	PARAM_BOOLEAN("renew_identifiers", NULL,
		      "Give hosts new identifiers even if some are specified, because this RAM disk replaces "
		      "an earlier one. A restore, -c and load_config imply this."),
	PARAMS_METADATA,
	HINT_SWITCH("md_interleave", "-i"),
	{ 0 },
};

const char schema_malloc_title[] = "RAM disks";

const struct method schema_malloc_methods[] = {
	{
		.name = "bdev_malloc_create",
		.old_name = "construct_malloc_bdev",
		.help = "Make a RAM disk.",
		.result = "The name.",
		.positionals = "num_blocks block_size",
		.params = malloc_create,
	},
	{
		.name = "bdev_malloc_delete",
		.old_name = "delete_malloc_bdev",
		.help = "Delete a RAM disk, its data and its namespace.",
		.positionals = "name",
		.params = schema_name_params,
	},
	{ 0 },
};
