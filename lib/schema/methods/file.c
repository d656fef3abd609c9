/* Descriptors of the methods for aio and uring bdevs. */
#include "schema/methods/methods.h"

#define PARAMS_FILE                                                                                     \
	PARAM_BDEV_NAME, PARAM_STRING("filename", NULL, "A file or block device.", .traits = REQUIRED), \
		PARAM_U32("block_size", NULL, FILE_BLOCK_SIZE_HELP),                                    \
		PARAM_STRING("uuid", "-u", "Default: one that follows from the storage. It is saved."), \
		PARAM_STRING("identity", NULL,                                                          \
			     "As save_config shows it. Other storage at the path is refused.",          \
			     .maximum = 511),                                                           \
		PARAM_BOOLEAN("force", NULL,                                                            \
			      "Allow a block size above both 4096 and the storage's physical one."),    \
		PARAM_BOOLEAN(                                                                          \
			"write_cache", NULL,                                                            \
			"Acknowledge writes before they are durable. A loss of power here loses them.")

static const struct param accept_params[] = {
	PARAM_BDEV_NAME,
	PARAM_STRING("filename", NULL, "Where the disk is now. Default: the saved path."),
	PARAM_BOOLEAN("new_uuid", NULL, "It holds other data, so hosts must see a new disk.",
		      .traits = CLI_SWITCH),
	{ 0 },
};

static const struct param rescan_params[] = {
	PARAM_BDEV_NAME,
	PARAM_BOOLEAN("shrink", NULL, "Take over a smaller size too, though the bdev is in use."),
	{ 0 },
};

static const struct param uring_create[] = { PARAMS_FILE, { 0 } };

static const struct param aio_create[] = {
	PARAMS_FILE,
	PARAM_BOOLEAN("readonly", "-r", "Refuse writes.", .traits = CLI_SWITCH),
	PARAM_BOOLEAN("fallocate", NULL, "Let hosts deallocate blocks.", DEFAULT_VALUE(true)),
	PARAM_BOOLEAN("examine", NULL,
		      "Look in it for a volume store or an array. Turn it off for a host's data.",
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
		.help = "Take over a new size of the file or device.",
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
		.help = "Take over a new size of the file or device.",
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
		.help = "Serve the disk that has taken the place of an aio, uring or rbd bdev's own.",
		.positionals = "name",
		.params = accept_params,
	},
	{ 0 },
};
