/* Descriptors of the methods that show what the target is doing. */
#include "schema/methods/methods.h"

static const struct param group[] = {
	PARAM_STRING("name", NULL, "nvmf_tcp, nvmf_rdma, bdev, nvme_pcie or all.", .traits = REQUIRED),
	{ 0 },
};

const struct method schema_observation_methods[] = {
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
		.result = "The same, and tpoint_shm_path: empty until tracing has been on.",
		.phases = PHASE_ANY,
	},
	{ 0 },
};
