/* Descriptors of the methods for aio and uring bdevs. */
#include "schema/methods/methods.h"

#define PARAMS_FILE                                                                                         \
	PARAM_BDEV_NAME, PARAM_STRING("filename", NULL, "A file or block device.", .traits = REQUIRED),     \
		PARAM_U32("block_size", NULL, FILE_BLOCK_SIZE_HELP),                                        \
		PARAM_STRING("uuid", "-u", "Default: derived from the storage, and saved."),                \
		PARAM_STRING("identity", NULL,                                                              \
			     "The storage's identity, as save_config shows it. Different storage at the "   \
			     "same path is refused.",                                                       \
			     .maximum = 511),                                                               \
		PARAM_BOOLEAN("force", NULL,                                                                \
			      "Allow a block size above both 4096 and the storage's physical block size."), \
		PARAM_BOOLEAN("write_cache", NULL,                                                          \
			      "Acknowledge writes before they are durable. A power failure on the target "  \
			      "may lose them.")

static const struct param accept_params[] = {
	PARAM_BDEV_NAME,
	PARAM_STRING("filename", NULL, "Where the disk is now. Default: the saved path."),
	PARAM_BOOLEAN("new_uuid", NULL, "Give the disk a new UUID. Use this if it holds different data.",
		      .traits = CLI_SWITCH),
	{ 0 },
};

static const struct param rescan_params[] = {
	PARAM_BDEV_NAME,
	PARAM_BOOLEAN("shrink", NULL, "Accept a smaller size even while the bdev is in use."),
	{ 0 },
};

static const struct param uring_create[] = { PARAMS_FILE, { 0 } };

static const struct param aio_create[] = {
	PARAMS_FILE,
	PARAM_BOOLEAN("readonly", "-r", "Refuse writes.", .traits = CLI_SWITCH),
	PARAM_BOOLEAN("fallocate", NULL, "Let hosts deallocate blocks.", DEFAULT_VALUE(true)),
	PARAM_BOOLEAN("examine", NULL,
		      "Look for a volume store or an array on the bdev. Turn this off if the bdev holds a "
		      "host's data.",
		      DEFAULT_VALUE(true)),
	HINT_SWITCH("nowait", "--no-wait"),
	{ 0 },
};

const char schema_file_title[] = "Files and kernel block devices";

const struct method schema_file_methods[] = {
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
		.help = "Update the bdev to the current size of its file or device.",
		.positionals = "name",
		.params = rescan_params,
	},
	{
		.name = "bdev_aio_delete",
		.old_name = "delete_aio_bdev",
		.help = "Delete an aio bdev and its namespace. The file stays.",
		.positionals = "name",
		.params = schema_name_params,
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
		.help = "Update the bdev to the current size of its file or device.",
		.positionals = "name",
		.params = rescan_params,
	},
	{
		.name = "bdev_uring_delete",
		.help = "Delete a uring bdev and its namespace. The file stays.",
		.positionals = "name",
		.params = schema_name_params,
	},
	{
		.name = "heddle_accept_disk",
		.help = "Accept and serve a disk that has replaced the original disk of an aio, uring or rbd "
			"bdev.",
		.positionals = "name",
		.params = accept_params,
	},
	{ 0 },
};
