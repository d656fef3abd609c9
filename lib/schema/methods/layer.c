/* Descriptors of the methods for the bdevs that lie on another: delay, error and split. */
#include "schema/methods/methods.h"

#define PARAM_BASE(name, flags)                                                                      \
	PARAM_STRING(name, flags, "The base. If there is none of that name yet, this waits for it.", \
		     .traits = REQUIRED)
#define PARAM_LATENCY(name, flags, help) PARAM_U64(name, flags, help, .traits = REQUIRED)
#define PARAM_DERIVED_UUID(flags) PARAM_STRING("uuid", flags, "Default: derived from the base's.")

static const struct param name_only[] = { PARAM_BDEV_NAME, { 0 } };

static const struct param delay_create[] = {
	PARAM_STRING("name", "-d", "The new bdev's name.", .traits = REQUIRED),
	PARAM_BASE("base_bdev_name", "-b"),
	PARAM_LATENCY("avg_read_latency", "-r", "Microseconds added to 99 reads in 100."),
	PARAM_LATENCY("p99_read_latency", "-t --nine-nine-read-latency", "Microseconds added to the other."),
	PARAM_LATENCY("avg_write_latency", "-w", "Microseconds added to 99 writes in 100."),
	PARAM_LATENCY("p99_write_latency", "-n --nine-nine-write-latency",
		      "Microseconds added to the other."),
	PARAM_DERIVED_UUID("-u"),
	{ 0 },
};

static const struct param delay_update_latency[] = {
	PARAM_STRING("delay_bdev_name", NULL, "The delay bdev.", .traits = REQUIRED),
	PARAM_STRING("latency_type", NULL, "Which latency.", .traits = REQUIRED,
		     .choices = "avg_read p99_read avg_write p99_write"),
	PARAM_LATENCY("latency_us", NULL, "In microseconds."),
	{ 0 },
};

static const struct param error_create[] = { PARAM_BASE("base_name", NULL), PARAM_DERIVED_UUID(NULL), { 0 } };

static const struct param error_inject_error[] = {
	PARAM_BDEV_NAME,
	PARAM_STRING("io_type", NULL, "What to strike; clear takes back every fault.", .traits = REQUIRED,
		     .choices = "clear read write unmap flush all"),
	PARAM_STRING("error_type", NULL,
		     "Internal Error, a given status, no answer, a changed byte, or a short wait.",
		     .traits = REQUIRED, .choices = "failure nvme_failure pending corrupt_data nomem"),
	PARAM_INTEGER("nvme_sct", NULL, "The status code type, for nvme_failure.", .maximum = 7),
	PARAM_U8("nvme_sc", NULL, "The status code, for nvme_failure."),
	PARAM_U32("num", "-n", "How many commands. Default: 1."),
	PARAM_U64("queue_depth", "-q", "Only while a reactor has at least this many at the base."),
	PARAM_U64("corrupt_offset", "-o", "Which byte of a command's data, for corrupt_data."),
	PARAM_U8("corrupt_value", "-v", "What that byte is XORed with."),
	{ 0 },
};

static const struct param split_create[] = {
	PARAM_BASE("base_bdev", NULL),
	PARAM_U32("split_count", NULL, "How many parts, if so many fit.", .traits = REQUIRED),
	PARAM_INTEGER("split_size_mb", "-s", "MiB in each. Default: an equal share, which is saved.",
		      .maximum = INT64_MAX / MIB),
	PARAM_U64("split_size_blocks", NULL, "The same in blocks, for a share that is not whole MiB."),
	{ 0 },
};

static const struct param split_delete[] = {
	PARAM_STRING("base_bdev", NULL, "The bdev that was split.", .traits = REQUIRED),
	{ 0 },
};

const struct method schema_layer_methods[] = {
	{
		.name = "bdev_delay_create",
		.help = "Make a bdev that adds latency to another.",
		.result = "The name.",
		.params = delay_create,
	},
	{
		.name = "bdev_delay_update_latency",
		.help = "Change a latency, also for the commands that are waiting.",
		.positionals = "delay_bdev_name latency_type latency_us",
		.params = delay_update_latency,
	},
	{
		.name = "bdev_delay_delete",
		.help = "Delete a delay bdev and its namespace. The base stays.",
		.positionals = "name",
		.params = name_only,
	},
	{
		.name = "bdev_error_create",
		.old_name = "construct_error_bdev",
		.help = "Make a bdev, named EE_ and the base's name, that fails on request.",
		.positionals = "base_name",
		.params = error_create,
	},
	{
		.name = "bdev_error_inject_error",
		.old_name = "bdev_inject_error",
		.help = "Make the next commands fail. This is not saved.",
		.positionals = "name io_type error_type",
		.params = error_inject_error,
	},
	{
		.name = "bdev_error_resume_pending",
		.help = "Let the commands go on that a pending fault holds.",
		.positionals = "name",
		.params = name_only,
	},
	{
		.name = "bdev_error_delete",
		.old_name = "delete_error_bdev",
		.help = "Delete an error bdev and its namespace. The base stays.",
		.positionals = "name",
		.params = name_only,
	},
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
