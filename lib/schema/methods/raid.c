/* Descriptors of the methods for arrays. */
#include "schema/methods/methods.h"

#define PARAM_ARRAY(name) PARAM_STRING(name, NULL, "The array's name.", .traits = REQUIRED)

static const struct param create[] = {
	PARAM_STRING("name", "-n", "The array's name, and its bdev's.", .traits = REQUIRED),
	PARAM_STRING("raid_level", "-r", "A mirror, a stripe or a concatenation. raid5f is refused.",
		     .traits = REQUIRED, .choices = "raid1 1 raid0 0 concat raid5f 5f"),
	PARAM_STRINGS(
		"base_bdevs", "-b",
		"The members. A new mirror copies the first over the others. The array waits for those that "
		"do not exist yet.",
		.traits = REQUIRED | CLI_SPACED_LIST),
	PARAM_U32("strip_size_kb", "-z", "KiB in a strip of a raid0 or concat: a power of two."),
	PARAM_STRING("uuid", NULL, "Default: the superblock's, or one that is derived from the members'."),
	PARAM_BOOLEAN("superblock", "-s", "Keep the array's state at the start of each member.",
		      .traits = CLI_SWITCH),
	PARAM_U32("io_timeout_ms", NULL,
		  "A mirror drops a member whose I/O takes longer than this. With 0, the mirror waits "
		  "forever and needs no buffers of its own.",
		  DEFAULT_VALUE(10000)),
	PARAM_BOOLEAN("force", NULL,
		      "Overwrite members that hold data. Members of another array are still refused."),
	{ 0 },
};

static const struct param delete[] = {
	PARAM_ARRAY("name"),
	PARAM_BOOLEAN("clear_sb", "-c",
		      "Also erase the superblocks. Otherwise the array is found again at the next start.",
		      .traits = CLI_SWITCH),
	{ 0 },
};

static const struct param get_bdevs[] = {
	PARAM_STRING("category", NULL, "Which arrays.", .choices = "all online configuring offline",
		     DEFAULT_STRING("all")),
	{ 0 },
};

static const struct param add_base_bdev[] = {
	PARAM_ARRAY("raid_bdev"),
	PARAM_STRING("base_bdev", NULL, "The new member. What it holds is overwritten.", .traits = REQUIRED),
	PARAM_BOOLEAN("force", NULL,
		      "Overwrite the bdev even if it holds a volume store that the mirror does not hold. "
		      "Members of another array are still refused."),
	{ 0 },
};

static const struct param remove_base_bdev[] = {
	PARAM_STRING("name", NULL, "The member, which may be missing.", .traits = REQUIRED),
	{ 0 },
};

static const struct param set_options[] = {
	PARAM_INTEGER("process_window_size_kb", "-w",
		      "KiB that are locked and copied at a time; at most 65536 are used.", .minimum = -1,
		      .maximum = INT64_MAX, DEFAULT_VALUE(1024)),
	PARAM_INTEGER("process_max_bandwidth_mb_sec", "-b",
		      "MiB/s for each array. With 0, or left out, there is no limit.", .minimum = -1,
		      .maximum = INT64_MAX),
	{ 0 },
};

static const struct param start[] = {
	PARAM_ARRAY("name"),
	PARAM_STRING("base_bdev", NULL, "The member whose data is kept.", .traits = REQUIRED),
	{ 0 },
};

static const struct param start_scrub[] = {
	PARAM_ARRAY("name"),
	PARAM_BOOLEAN("repair", NULL, "Overwrite blocks that differ with the first member's data."),
	{ 0 },
};

static const struct param stop_scrub[] = { PARAM_ARRAY("name"), { 0 } };

#define PARAM_MOVED PARAM_STRING("name", NULL, "The bdev of a namespace.", .traits = REQUIRED)

static const struct param start_move[] = {
	PARAM_MOVED,
	PARAM_STRING("destination", NULL, "A bdev with the same block size, and at least as large.",
		     .traits = REQUIRED),
	PARAM_BOOLEAN("force", NULL,
		      "Proceed even if the destination holds data or lacks Compare and Write, or the source "
		      "is remote."),
	PARAM_U32("max_bandwidth_mb_sec", NULL,
		  "MiB/s for the copy. Default: as bdev_raid_set_options says."),
	PARAM_U32("io_timeout_ms", NULL,
		  "The move fails if an I/O to the destination takes longer than this. With 0, hosts wait "
		  "for the destination forever.",
		  DEFAULT_VALUE(5000)),
	{ 0 },
};

static const struct param cancel_move[] = { PARAM_MOVED, { 0 } };

const char schema_raid_title[] = "Arrays and moves";

const struct method schema_raid_methods[] = {
	{
		.name = "bdev_raid_create",
		.old_name = "construct_raid_bdev",
		.help = "Make a mirror, a stripe or a concatenation of bdevs, or assemble an existing array "
			"from its members.",
		.params = create,
	},
	{
		.name = "bdev_raid_delete",
		.old_name = "destroy_raid_bdev",
		.help = "Delete an array and its namespace. The members and their data stay.",
		.positionals = "name",
		.params = delete,
	},
	{
		.name = "bdev_raid_get_bdevs",
		.old_name = "get_raid_bdevs",
		.help = "List the arrays, with their members and the progress of a rebuild.",
		.result = "An array of objects, as [Arrays](arrays.md#state-and-progress) describes them.",
		.positionals = "category",
		.params = get_bdevs,
	},
	{
		.name = "bdev_raid_add_base_bdev",
		.help = "Put a bdev into a slot that is empty, or whose member is lost, and rebuild it.",
		.positionals = "raid_bdev base_bdev",
		.params = add_base_bdev,
	},
	{
		.name = "bdev_raid_remove_base_bdev",
		.help = "Take a member out of a mirror, and erase its superblock. A raid0 or a concat goes "
			"offline.",
		.positionals = "name",
		.params = remove_base_bdev,
	},
	{
		.name = "bdev_raid_set_options",
		.help = "Set the speed of resyncs, rebuilds, scrubs and moves. A bandwidth limit applies at "
			"once.",
		.params = set_options,
		.phases = PHASE_ANY,
	},
	{
		.name = "heddle_raid_start",
		.help = "Force a mirror to start from the named member. Data that only the other members "
			"hold is lost.",
		.positionals = "name base_bdev",
		.params = start,
	},
	{
		.name = "heddle_raid_start_scrub",
		.help = "Compare a mirror's members in the background, and rewrite what one of them cannot "
			"read.",
		.positionals = "name",
		.params = start_scrub,
	},
	{
		.name = "heddle_raid_stop_scrub",
		.help = "Stop a scrub.",
		.positionals = "name",
		.params = stop_scrub,
	},
	{
		.name = "heddle_start_move",
		.help = "Start to move a namespace to another bdev under I/O. `heddlectl move` does this and "
			"more.",
		.positionals = "name destination",
		.params = start_move,
	},
	{
		.name = "heddle_cancel_move",
		.help = "Ask a move to stop. The namespace stays on the source bdev.",
		.positionals = "name",
		.params = cancel_move,
	},
	{
		.name = "heddle_get_moves",
		.help = "List the moves that run, and the last that have ended.",
		.result = "An array of objects with `name`, `destination`, `nqn`, `nsid`, `copied_bytes` and "
			  "`state`: preparing, copying, switching, done, cancelled or failed. Some have "
			  "`progress` or `cause`.",
	},
	{ 0 },
};
