/* Descriptors of the methods that show what the target is doing. */
#include "schema/methods/methods.h"

static const struct param group[] = {
	PARAM_STRING("name", NULL, "nvmf_tcp, nvmf_rdma, bdev, nvme_pcie or all.", .traits = REQUIRED),
	{ 0 },
};

static const struct param enable_histogram[] = {
	PARAM_BDEV_NAME,
	PARAM_BOOLEAN("enable", "--histogram -e !-d !--disable", "Start an empty histogram, or end it.",
		      .traits = REQUIRED),
	PARAM_STRING("opc", "-o", "Count only this type of I/O.", .choices = BDEV_IO_TYPE_NAMES),
	PARAM_INTEGER("granularity", NULL, "Each power-of-two range of latencies has 2^granularity buckets.",
		      DEFAULT_VALUE(7), .maximum = 10),
	PARAM_U64("min_nsec", NULL, "Shorter latencies may share the first bucket.", DEFAULT_VALUE(1000)),
	PARAM_U64("max_nsec", NULL, "Longer latencies may share the last bucket.",
		  DEFAULT_VALUE(INT64_C(120000000000))),
	{ 0 },
};

static const struct param get_notifications[] = {
	PARAM_U64("id", "-i", "The first event to show."),
	PARAM_U64("max", "-n", "The most events to show.", DEFAULT_VALUE(1024)),
	{ 0 },
};

const struct method schema_observation_methods[] = {
	{
		.name = "bdev_enable_histogram",
		.old_name = "enable_bdev_histogram",
		.help = "Count a bdev's latencies in a histogram.",
		.positionals = "name",
		.params = enable_histogram,
	},
	{
		.name = "bdev_get_histogram",
		.old_name = "get_bdev_histogram",
		.help = "Show a bdev's histogram, as SPDK's histogram.py reads it.",
		.result = "{histogram, granularity, min_range, max_range, tsc_rate}. The first is base64 of "
			  "64-bit "
			  "little-endian counts.",
		.positionals = "name",
		.params = schema_name_params,
	},
	{
		.name = "notify_get_types",
		.old_name = "get_notification_types",
		.help = "List the types of event.",
		.result = "An array of names.",
	},
	{
		.name = "notify_get_notifications",
		.old_name = "get_notifications",
		.help = "Show which bdevs have come, gone or been resized. The last 1024 events are kept.",
		.result = "An array of {type, ctx, id}, where ctx is the bdev's name.",
		.params = get_notifications,
	},
	{
		.name = "heddle_get_counters",
		.help = "Show the I/O of each reactor, host, connection, namespace and bdev.",
		.result = "{time_ns, reactors: [{core, numa_id}], hosts: [{hostnqn}], connections: [{subnqn, "
			  "hostnqn, cntlid, qid, core, moves, peer_address}], namespaces: [{subnqn, nsid, "
			  "bdev}], "
			  "bdevs: [{bdev}]}. The time is of a monotonic clock. Each entry also has the "
			  "counters of observability.md.",
	},
	{
		.name = "heddle_get_incidents",
		.help = "List the latest refusals and disconnects, the oldest first.",
		.result =
			"An array of {time, count, event, peer_address, hostnqn, subnqn, reason}. The time "
			"is of the last repeat, in seconds since 1970; the event is refused or disconnected; "
			"the reason is text for people.",
	},
	{
		.name = "heddle_get_space",
		.help = "Show the room that each bdev's file takes, and what its file system has left.",
		.result = "An array of {bdev, filename, is_stale, size_bytes, allocated_bytes, file_system, "
			  "file_system_bytes, file_system_free_bytes}. The last four are absent for a block "
			  "device, and for a file that cannot be measured, which has error instead. A file "
			  "system gets 1 s to answer; after that its last figures are given, with is_stale.",
	},
	{
		.name = "trace_enable_tpoint_group",
		.old_name = "enable_tpoint_group",
		.help = "Start tracing a group.",
		.positionals = "name",
		.params = group,
		.phases = PHASE_ANY,
	},
	{
		.name = "trace_disable_tpoint_group",
		.old_name = "disable_tpoint_group",
		.help = "Stop tracing a group. What was recorded can still be read.",
		.positionals = "name",
		.params = group,
		.phases = PHASE_ANY,
	},
	{
		.name = "trace_get_tpoint_group_mask",
		.old_name = "get_tpoint_group_mask",
		.help = "Show which groups are traced.",
		.result = "{tpoint_group_mask, and for each group: {enabled, mask}}.",
		.phases = PHASE_ANY,
	},
	{
		.name = "trace_get_info",
		.help = "Show where the trace is, and which groups are traced.",
		.result = "The result of trace_get_tpoint_group_mask, plus tpoint_shm_path, which is empty "
			  "until tracing is first enabled.",
		.phases = PHASE_ANY,
	},
	{ 0 },
};
