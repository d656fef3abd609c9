/* Descriptors of the methods for null, malloc, aio and uring bdevs, and for bdevs of any kind. */
#include "schema/methods/methods.h"

#define PARAM_BLOCK_COUNT                                                               \
	PARAM_U64("num_blocks", NULL, "The size in blocks. heddlectl takes it in MiB.", \
		  .traits = REQUIRED | CLI_MEBIBYTES)
#define PARAM_BLOCK_SIZE PARAM_U32("block_size", NULL, "Bytes in a block.", .traits = REQUIRED)
#define PARAM_PHYSICAL_BLOCK_SIZE \
	PARAM_U32("physical_block_size", "-p", "Bytes in a physical block. Default: block_size.")
#define PARAMS_METADATA                                                   \
	PARAM_U32("md_size", "-m", NULL, .refusal = NO_METADATA),         \
		PARAM_U8("dif_type", "-t", NULL, .refusal = NO_METADATA), \
		HINT_SWITCH("dif_is_head_of_md", "-d"), HINT_NUMBER("dif_pi_format", "-f")

static const struct param name_only[] = { PARAM_BDEV_NAME, { 0 } };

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

static const struct param malloc_create[] = {
	PARAM_STRING("name", "-b", "Default: Malloc0, Malloc1 and so on."),
	PARAM_BLOCK_COUNT,
	PARAM_BLOCK_SIZE,
	PARAM_PHYSICAL_BLOCK_SIZE,
	PARAM_STRING("uuid", "-u", "Default: a new one at every start, since the data is new."),
	PARAM_U32("optimal_io_boundary", "-o", "I/O is split at multiples of this many blocks."),
	PARAM_I32("numa_id", "-n", "The NUMA node of its memory. Default: -1, any."),
	PARAMS_METADATA,
	HINT_SWITCH("md_interleave", "-i"),
	{ 0 },
};

#define PARAMS_FILE                                                                                     \
	PARAM_BDEV_NAME, PARAM_STRING("filename", NULL, "A file or block device.", .traits = REQUIRED), \
		PARAM_U32("block_size", NULL, "Default: a block device's own, or 512 for a file."),     \
		PARAM_STRING("uuid", "-u",                                                              \
			     "Default: derived from the file's identity, the same at every start.")

static const struct param uring_create[] = { PARAMS_FILE, { 0 } };

static const struct param aio_create[] = {
	PARAMS_FILE,
	PARAM_BOOLEAN("readonly", "-r", "Refuse writes.", .traits = CLI_SWITCH),
	PARAM_BOOLEAN("fallocate", NULL, "Let hosts deallocate blocks. On if the parameter is left out.",
		      .traits = CLI_SWITCH),
	HINT_SWITCH("nowait", "--no-wait"),
	{ 0 },
};

static const struct param get_bdevs[] = {
	PARAM_STRING("name", "-b", "Only this one, by name or UUID."),
	PARAM_U32("timeout", "-t --timeout-ms", "Milliseconds to wait for it to appear."),
	{ 0 },
};

static const struct param get_iostat[] = {
	PARAM_STRINGS("names", NULL, "Only these bdevs."),
	PARAM_STRING("name", "-b", "Only this bdev; the older form."),
	PARAM_BOOLEAN("per_channel", "-c", "Count each reactor by itself. It needs exactly one name.",
		      .traits = CLI_SWITCH),
	PARAM_STRING("reset_mode", NULL, "What to reset in the same step. Default: none.",
		     .choices = STATS_RESET_MODES),
	{ 0 },
};

static const struct param reset_iostat[] = {
	PARAM_STRING("name", "-b", "Only this bdev."),
	PARAM_STRING("mode", "-m", "What to reset. Default: all.", .choices = STATS_RESET_MODES),
	{ 0 },
};

#define PARAM_RATE(name, help) PARAM_INTEGER(name, NULL, help, .maximum = INT64_MAX / MIB)

static const struct param set_qos_limit[] = {
	PARAM_BDEV_NAME,
	PARAM_RATE("rw_ios_per_sec", "Reads and writes a second, rounded up to a multiple of 1000."),
	PARAM_RATE("rw_mbytes_per_sec", "MiB a second, read and written."),
	PARAM_RATE("r_mbytes_per_sec", "MiB read a second."),
	PARAM_RATE("w_mbytes_per_sec", "MiB written a second."),
	{ 0 },
};

const struct method schema_bdev_methods[] = {
	{
		.name = "bdev_aio_create",
		.old_name = "construct_aio_bdev",
		.help = "Make a bdev of a file or a block device.",
		.result = "The name.",
		.positionals = "filename name block_size",
		.params = aio_create,
	},
	{
		.name = "bdev_aio_rescan",
		.help = "Take over a new size of the file or device.",
		.positionals = "name",
		.params = name_only,
	},
	{
		.name = "bdev_aio_delete",
		.old_name = "delete_aio_bdev",
		.help = "Delete an aio bdev and its namespace. The file stays.",
		.positionals = "name",
		.params = name_only,
	},
	{
		.name = "bdev_uring_create",
		.help = "Make a bdev of a file or a block device, through io_uring.",
		.result = "The name.",
		.positionals = "filename name block_size",
		.params = uring_create,
	},
	{
		.name = "bdev_uring_rescan",
		.help = "Take over a new size of the file or device.",
		.positionals = "name",
		.params = name_only,
	},
	{
		.name = "bdev_uring_delete",
		.help = "Delete a uring bdev and its namespace. The file stays.",
		.positionals = "name",
		.params = name_only,
	},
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
		.params = name_only,
	},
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
		.params = name_only,
	},
	{
		.name = "bdev_get_bdevs",
		.old_name = "get_bdevs",
		.help = "List bdevs.",
		.result = "An array of {name, aliases, product_name, block_size, num_blocks, uuid, "
			  "assigned_rate_limits, claimed, supported_io_types, driver_specific, ...}.",
		.params = get_bdevs,
	},
	{
		.name = "bdev_get_iostat",
		.old_name = "get_bdevs_iostat",
		.help = "Show I/O statistics.",
		.result = "{tick_rate, ticks, bdevs: [{name, bytes_read, num_read_ops, read_latency_ticks, "
			  "...}]}; with per_channel, name and channels in place of bdevs.",
		.params = get_iostat,
	},
	{
		.name = "bdev_reset_iostat",
		.help = "Reset I/O statistics.",
		.params = reset_iostat,
	},
	{
		.name = "bdev_set_qos_limit",
		.old_name = "set_bdev_qos_limit",
		.help = "Limit a bdev's rate. 0 lifts a limit, and one that is left out stays.",
		.positionals = "name",
		.params = set_qos_limit,
	},
	{ 0 },
};
