/* Descriptors of the methods for split bdevs. */
#include "schema/methods/methods.h"

static const struct param split_create[] = {
	PARAM_BASE("base_bdev", NULL),
	PARAM_U32("split_count", NULL, "The number of parts. Fewer are made if not all fit.",
		  .traits = REQUIRED),
	PARAM_INTEGER("split_size_mb", "-s",
		      "The size of each part in MiB. Default: an equal share, which is saved.",
		      .maximum = INT64_MAX / MIB),
	PARAM_U64("split_size_blocks", NULL,
		  "The size of each part in blocks, for a size that is not a whole number of MiB."),
	{ 0 },
};

static const struct param split_delete[] = {
	PARAM_STRING("base_bdev", NULL, "The bdev that was split.", .traits = REQUIRED),
	{ 0 },
};

const char schema_split_title[] = "Splitting a block device";

const struct method schema_split_methods[] = {
	{
		.name = "bdev_split_create",
		.old_name = "construct_split_vbdev",
		.help = "Cut a bdev into equal parts, named after it with p0, p1 and so on.",
		.result = "An array of the names.",
		.positionals = "base_bdev split_count",
		.params = split_create,
	},
	{
		.name = "bdev_split_delete",
		.old_name = "destruct_split_vbdev",
		.help = "Delete the parts of a bdev and their namespaces. The data stays.",
		.positionals = "base_bdev",
		.params = split_delete,
	},
	{ 0 },
};
