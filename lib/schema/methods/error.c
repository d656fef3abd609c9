/* Descriptors of the methods for error bdevs. */
#include "schema/methods/methods.h"

static const struct param error_create[] = { PARAM_BASE("base_name", NULL), PARAM_DERIVED_UUID(NULL), { 0 } };

static const struct param error_inject_error[] = {
	PARAM_BDEV_NAME,
	PARAM_STRING("io_type", NULL, "The type of I/O to fail. clear removes all injected errors.",
		     .traits = REQUIRED, .choices = "clear read write unmap flush all"),
	PARAM_STRING("error_type", NULL,
		     "Internal Error, a given status, no answer, a changed byte, or a short wait.",
		     .traits = REQUIRED, .choices = "failure nvme_failure pending corrupt_data nomem"),
	PARAM_INTEGER("nvme_sct", NULL, "The status code type, for nvme_failure.", .maximum = 7),
	PARAM_U8("nvme_sc", NULL, "The status code, for nvme_failure."),
	PARAM_U32("num", "-n", "How many commands.", DEFAULT_VALUE(1)),
	PARAM_U64("queue_depth", "-q",
		  "Inject only while a reactor has at least this many I/Os in flight on the base bdev."),
	PARAM_U64("corrupt_offset", "-o", "Which byte of a command's data, for corrupt_data."),
	PARAM_U8("corrupt_value", "-v", "What that byte is XORed with."),
	{ 0 },
};

const char schema_error_title[] = "Injecting errors";

const struct method schema_error_methods[] = {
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
		.help = "Resume the commands that an injected error of type pending holds.",
		.positionals = "name",
		.params = schema_name_params,
	},
	{
		.name = "bdev_error_delete",
		.old_name = "delete_error_bdev",
		.help = "Delete an error bdev and its namespace. The base stays.",
		.positionals = "name",
		.params = schema_name_params,
	},
	{ 0 },
};
