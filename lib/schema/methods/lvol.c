/* Descriptors of the methods for volume stores and their volumes. */
#include "schema/methods/methods.h"

#define CLEAR_METHODS "none unmap write_zeroes"

#define PARAMS_STORE(uuid) \
	PARAM_STRING(uuid, "-u", "The store's UUID."), PARAM_STRING("lvs_name", "-l", "Or the store's name.")
#define PARAM_VOLUME(name, what) \
	PARAM_STRING(name, NULL, what ", as STORE/NAME or by its UUID.", .traits = REQUIRED)
#define PARAM_NEW_NAME(name, whose) \
	PARAM_STRING(name, NULL, whose " name, of 1 to 63 bytes.", .traits = REQUIRED)
#define PARAMS_VOLUME_SIZE                                                               \
	PARAM_INTEGER("size_in_mib", NULL, "The size, which is rounded up to clusters.", \
		      .maximum = INT64_MAX / MIB),                                       \
		PARAM_SIZE("size", NULL, "Or the size in bytes.")
#define PARAM_DESTINATION                                                                  \
	PARAM_STRING("dst_bdev_name", NULL,                                                \
		     "An unused bdev with the volume's block size and at least its size.", \
		     .traits = REQUIRED)
#define PARAM_OVERWRITE              \
	PARAM_BOOLEAN("force", NULL, \
		      "Overwrite the bdev even if it holds a store or is a member of an array.")

static const struct param one_store[] = { PARAMS_STORE("uuid"), { 0 } };
static const struct param one_volume[] = { PARAM_VOLUME("name", "The volume"), { 0 } };

static const struct param create_store[] = {
	PARAM_STRING("bdev_name", NULL, "The base.", .traits = REQUIRED),
	PARAM_NEW_NAME("lvs_name", "The store's"),
	PARAM_U32("cluster_sz", "-c", "The unit of allocation in bytes: a multiple of 4 KiB, up to 1 GiB.",
		  DEFAULT_ALSO_FOR_ZERO(4 * MIB), .traits = CLI_SIZE),
	PARAM_STRING("clear_method", NULL,
		     "How to clear the base bdev now, and clusters when they are freed.",
		     .choices = CLEAR_METHODS, DEFAULT_STRING("unmap")),
	PARAM_BOOLEAN("force", NULL, "Format the base even if it holds a store or is a member of an array."),
	PARAM_BOOLEAN("only_if_blank", NULL, "Without force, also refuse a base with data in its first MiB."),
	HINT_NUMBER("num_md_pages_per_cluster_ratio", "-m --md-pages-per-cluster-ratio"),
	HINT_NUMBER("md_page_size", "-s"),
	{ 0 },
};

static const struct param create[] = {
	PARAMS_STORE("uuid"),
	PARAM_NEW_NAME("lvol_name", "The volume's"),
	PARAMS_VOLUME_SIZE,
	PARAM_BOOLEAN("thin_provision", "-t", "Allocate space only as the volume is written.",
		      .traits = CLI_SWITCH),
	PARAM_STRING("clear_method", "-c",
		     "How to clear the volume's clusters when they are freed. Default: the store's.",
		     .choices = CLEAR_METHODS),
	{ 0 },
};

static const struct param get_changes[] = {
	PARAM_VOLUME("name", "The later snapshot"),
	PARAM_STRING("base_name", NULL,
		     "The earlier snapshot. Without it, all ranges that hold data are listed."),
	PARAM_SIZE("offset", NULL, "Where to begin, in bytes."),
	PARAM_INTEGER("max_ranges", NULL, "How many to list at most.", .minimum = 1, .maximum = 65536,
		      DEFAULT_VALUE(1024)),
	{ 0 },
};

const char schema_lvol_title[] = "Volumes";

const struct method schema_lvol_methods[] = {
	{
		.name = "bdev_lvol_create_lvstore",
		.old_name = "construct_lvol_store",
		.help = "Format a bdev as a volume store. It is found again whenever that bdev appears.",
		.result = "The store's UUID.",
		.positionals = "bdev_name lvs_name",
		.params = create_store,
	},
	{
		.name = "bdev_lvol_delete_lvstore",
		.old_name = "destroy_lvol_store",
		.help = "Destroy a store with all of its volumes and their namespaces.",
		.params = one_store,
	},
	{
		.name = "bdev_lvol_rename_lvstore",
		.old_name = "rename_lvol_store",
		.help = "Rename a store. The aliases of its volumes change too.",
		.positionals = "old_name new_name",
		.params = PARAMS(PARAM_STRING("old_name", NULL, "The store's name.", .traits = REQUIRED),
				 PARAM_NEW_NAME("new_name", "Its new")),
	},
	{
		.name = "bdev_lvol_grow_lvstore",
		.help = "Grow a store to fill its base bdev.",
		.params = one_store,
	},
	{
		.name = "bdev_lvol_get_lvstores",
		.old_name = "get_lvol_stores",
		.help = "List the stores, or one, with their space.",
		.result = "An array of objects.",
		.params = one_store,
	},
	{
		.name = "heddle_lvol_set_warning_level",
		.help = "Set how full a store may get before it is reported. A new store has 80 percent.",
		.positionals = "percent",
		.params = PARAMS(PARAMS_STORE("uuid"),
				 PARAM_INTEGER("percent", NULL,
					       "The warning level, as a percentage of the store's clusters.",
					       .traits = REQUIRED, .minimum = 1, .maximum = 100)),
	},
	{
		.name = "heddle_lvol_get_unloaded",
		.help = "List the stores that were found but could not be loaded.",
		.result = "An array of objects with `base_bdev` and `cause`.",
	},
	{
		.name = "bdev_lvol_create",
		.old_name = "construct_lvol_bdev",
		.help = "Create a volume. Its bdev is named by its UUID, and has the alias STORE/NAME.",
		.result = "The volume's UUID.",
		.positionals = "lvol_name size_in_mib",
		.params = create,
	},
	{
		.name = "bdev_lvol_resize",
		.old_name = "resize_lvol_bdev",
		.help = "Grow or shrink a volume. What lies beyond the new size is lost.",
		.positionals = "name size_in_mib",
		.params = PARAMS(PARAM_VOLUME("name", "The volume"), PARAMS_VOLUME_SIZE),
	},
	{
		.name = "bdev_lvol_snapshot",
		.old_name = "snapshot_lvol_bdev",
		.help = "Take a read-only snapshot. The volume becomes its thin clone.",
		.result = "The snapshot's UUID.",
		.positionals = "lvol_name snapshot_name",
		.params = PARAMS(PARAM_VOLUME("lvol_name", "The volume"),
				 PARAM_NEW_NAME("snapshot_name", "The snapshot's")),
	},
	{
		.name = "heddle_lvol_snapshot_group",
		.help = "Take snapshots of several volumes of one store at one instant: all of them, or "
			"none.",
		.result = "An array of the snapshots' UUIDs.",
		.positionals = "lvol_names snapshot_names",
		.params = PARAMS(PARAM_STRINGS("lvol_names", NULL, "Up to 1024 volumes.", .traits = REQUIRED),
				 PARAM_STRINGS("snapshot_names", NULL, "A name for the snapshot of each.",
					       .traits = REQUIRED)),
	},
	{
		.name = "bdev_lvol_clone",
		.old_name = "clone_lvol_bdev",
		.help = "Create a thin volume that starts with a snapshot's contents.",
		.result = "The clone's UUID.",
		.positionals = "snapshot_name clone_name",
		.params = PARAMS(PARAM_VOLUME("snapshot_name", "A read-only volume"),
				 PARAM_NEW_NAME("clone_name", "The clone's")),
	},
	{
		.name = "bdev_lvol_clone_bdev",
		.help = "Create a thin volume that starts with the contents of a bdev outside the store.",
		.result = "The clone's UUID.",
		.positionals = "bdev lvs_name clone_name",
		.params = PARAMS(PARAM_STRING("bdev", NULL,
					      "The parent bdev. The store finds it by UUID, and its data "
					      "must never change.",
					      .traits = REQUIRED),
				 PARAM_STRING("lvs_name", NULL, "The store's name.", .traits = REQUIRED),
				 PARAM_NEW_NAME("clone_name", "The clone's")),
	},
	{
		.name = "heddle_lvol_revert",
		.help = "Give a volume the contents and the size of a snapshot. It keeps its UUID and its "
			"namespace.",
		.positionals = "lvol_name snapshot_name",
		.params = PARAMS(PARAM_VOLUME("lvol_name", "The volume"),
				 PARAM_VOLUME("snapshot_name", "A snapshot in its store"),
				 PARAM_BOOLEAN("force", NULL,
					       "Revert even while hosts are connected. They must have "
					       "unmounted the volume.")),
	},
	{
		.name = "bdev_lvol_rename",
		.old_name = "rename_lvol_bdev",
		.help = "Rename a volume.",
		.positionals = "old_name new_name",
		.params =
			PARAMS(PARAM_VOLUME("old_name", "The volume"), PARAM_NEW_NAME("new_name", "Its new")),
	},
	{
		.name = "bdev_lvol_set_read_only",
		.old_name = "set_read_only_lvol_bdev",
		.help = "Make a volume read-only for good, so that it can be cloned.",
		.positionals = "name",
		.params = one_volume,
	},
	{
		.name = "bdev_lvol_inflate",
		.old_name = "inflate_lvol_bdev",
		.help = "Make a volume thick and independent of its snapshots. The data is copied in the "
			"background.",
		.positionals = "name",
		.params = one_volume,
	},
	{
		.name = "bdev_lvol_decouple_parent",
		.old_name = "decouple_parent_lvol_bdev",
		.help = "Make a clone independent of its parent, but not of older snapshots. It stays thin.",
		.positionals = "name",
		.params = one_volume,
	},
	{
		.name = "bdev_lvol_set_parent",
		.help = "Set a thin volume's parent snapshot. Unallocated clusters are read from the parent.",
		.positionals = "lvol_name parent_name",
		.params = PARAMS(PARAM_VOLUME("lvol_name", "The volume"),
				 PARAM_VOLUME("parent_name", "A snapshot of the same size")),
	},
	{
		.name = "bdev_lvol_set_parent_bdev",
		.help = "Set a bdev outside the store as a thin volume's parent.",
		.positionals = "lvol_name parent_name",
		.params = PARAMS(PARAM_VOLUME("lvol_name", "The volume"),
				 PARAM_STRING("parent_name", NULL, "The bdev.", .traits = REQUIRED)),
	},
	{
		.name = "bdev_lvol_delete",
		.old_name = "destroy_lvol_bdev",
		.help = "Destroy a volume or a snapshot, and remove its namespace. Its clones keep their "
			"contents.",
		.positionals = "name",
		.params = PARAMS(PARAM_VOLUME("name", "The volume"),
				 PARAM_BOOLEAN("force", NULL,
					       "Delete a snapshot even if it has several clones. Its space "
					       "is freed when the clones are deleted.")),
	},
	{
		.name = "bdev_lvol_get_lvols",
		.help = "List the volumes of all stores or of one, also those that are offline.",
		.result = "An array of objects.",
		.params = PARAMS(PARAMS_STORE("lvs_uuid")),
	},
	{
		.name = "heddle_lvol_get_changes",
		.help = "List the ranges in which two snapshots of a store may differ.",
		.result = "`ranges`, each with `offset`, `length` and `is_zero`; and `next_offset` if there "
			  "may be more.",
		.positionals = "name base_name",
		.params = get_changes,
	},
	{
		.name = "heddle_lvol_start_copy_changes",
		.help = "Start copying the changes between two snapshots to a bdev that holds the earlier "
			"snapshot's contents.",
		.result = "An object with the `operation_id` for bdev_lvol_check_shallow_copy.",
		.positionals = "src_lvol_name dst_bdev_name",
		.params =
			PARAMS(PARAM_VOLUME("src_lvol_name", "The later snapshot"), PARAM_DESTINATION,
			       PARAM_STRING("base_lvol_name", NULL,
					    "The earlier snapshot. Without it, the whole volume is copied."),
			       PARAM_BOOLEAN("compare_only", NULL,
					     "Copy nothing, and compare the unchanged ranges instead. The "
					     "operation fails if the bdev differs there."),
			       PARAM_OVERWRITE),
	},
	{
		.name = "bdev_lvol_start_shallow_copy",
		.help = "Start copying a read-only volume's own clusters, without its parent's, to the same "
			"offsets of a bdev.",
		.result = "An object with the `operation_id`.",
		.positionals = "src_lvol_name dst_bdev_name",
		.params = PARAMS(PARAM_VOLUME("src_lvol_name", "The volume"), PARAM_DESTINATION,
				 PARAM_OVERWRITE),
	},
	{
		.name = "bdev_lvol_check_shallow_copy",
		.help = "Show the progress of a copy. The final state is reported only once.",
		.result = "`state` (`in progress`, `complete` or `error`), `copied_clusters`, "
			  "`total_clusters` and any `error`.",
		.positionals = "operation_id",
		.params = PARAMS(PARAM_U32("operation_id", NULL,
					   "The ID returned by the call that started the copy.",
					   .traits = REQUIRED)),
	},
	{ 0 },
};
