/* Descriptors of the methods for the daemon itself: its phases, configuration, threads and log. */
#include "schema/methods/methods.h"

static const struct param get_methods[] = {
	PARAM_BOOLEAN("current", "-c", "Only those that may be called now.", .traits = CLI_SWITCH),
	PARAM_BOOLEAN("include_aliases", "-i", "Their older names too.", .traits = CLI_SWITCH),
	{ 0 },
};

static const struct param get_descriptor[] = {
	PARAM_STRING("name", NULL, "The method.", .traits = REQUIRED),
	{ 0 },
};

static const struct param kill_instance[] = {
	PARAM_STRING("sig_name", NULL, "The signal.", .traits = REQUIRED, .choices = SIGNAL_NAMES),
	{ 0 },
};

static const struct param get_config[] = {
	PARAM_STRING("name", NULL, "A name from framework_get_subsystems.", .traits = REQUIRED),
	HINT_SWITCH("with_batches", "--with-batches !--no-with-batches"),
	{ 0 },
};

static const struct param set_for_next_start[] = {
	PARAM_STRING("method", NULL, "nvmf_create_transport, or a setting of the start-up phase.",
		     .traits = REQUIRED),
	PARAM_OBJECT("params", NULL,
		     "The method's parameters. Those that are left out keep their saved values.",
		     .traits = REQUIRED),
	{ 0 },
};

static const struct param scheduler[] = {
	PARAM_STRING("name", NULL,
		     "With static, queues stay on their reactors. The others move them by load.",
		     .traits = REQUIRED, .choices = "static dynamic gscheduler", DEFAULT_STRING("dynamic")),
	PARAM_INTEGER("period", "-p",
		      "Microseconds between load checks; values below 10000 count as 10000. With 0, no queue "
		      "moves.",
		      DEFAULT_VALUE(250000), .minimum = -1, .maximum = INT64_MAX),
	HINT_NUMBER("load_limit", NULL),
	PARAM_INTEGER("core_limit", NULL,
		      "Queues may leave a reactor that is busy for this percentage of its time.",
		      DEFAULT_VALUE(80), .minimum = -1, .maximum = INT64_MAX),
	HINT_NUMBER("core_busy", NULL),
	HINT_STRING("mappings", NULL),
	{ 0 },
};

static const struct param move_queue[] = {
	PARAM_STRING("nqn", NULL, "The subsystem.", .traits = REQUIRED),
	PARAM_U16("cntlid", NULL, "The controller's ID.", .traits = REQUIRED),
	PARAM_U16("qid", NULL, "The I/O queue's ID.", .traits = REQUIRED),
	PARAM_U16("core", NULL, "The core of its new reactor.", .traits = REQUIRED),
	{ 0 },
};

static const struct param entry[] = {
	PARAM_STRING("method", NULL, "A method.", .traits = REQUIRED),
	PARAM_OBJECT("params", NULL, "Its parameters. For a setting, the required ones are enough."),
	{ 0 },
};

static const struct param get_objects[] = {
	PARAM_OBJECTS("config", NULL,
		      "The calls to describe. They are not run. Default: the objects that exist.",
		      .members = entry),
	{ 0 },
};

static const struct param upgrade[] = {
	PARAM_STRING(
		"program", NULL,
		"The absolute path of the new nvmf_tgt. Default: the path that the target was started from."),
	PARAM_INTEGER("timeout_ms", NULL, "How long calls and backends may take to finish.",
		      DEFAULT_VALUE(2000), .minimum = 1, .maximum = 600000),
	{ 0 },
};

static const struct param level[] = {
	PARAM_STRING("level", NULL, "The least severe level that is logged. It is NOTICE at first.",
		     .traits = REQUIRED, .choices = LOG_LEVELS),
	{ 0 },
};

const struct method schema_framework_methods[] = {
	{
		.name = "rpc_get_methods",
		.old_name = "get_rpc_methods",
		.help = "List the methods.",
		.result = "An array of names.",
		.params = get_methods,
		.phases = PHASE_ANY,
	},
	{
		.name = "heddle_get_descriptor",
		.help = "Describe a method, also one of a loaded module.",
		.result = "{name, help, params: [{name, type, help, required}]}. Other members are for "
			  "heddlectl, and may change.",
		.positionals = "name",
		.params = get_descriptor,
		.phases = PHASE_ANY,
	},
	{
		.name = "spdk_get_version",
		.old_name = "get_spdk_version",
		.help = "Show Heddle's version, and the SPDK version whose RPC methods Heddle follows.",
		.result = "{version, fields: {major, minor, patch, suffix}}. The fields are SPDK's.",
		.phases = PHASE_ANY,
	},
	{
		.name = "spdk_kill_instance",
		.old_name = "kill_instance",
		.help = "Send the daemon a signal.",
		.positionals = "sig_name",
		.params = kill_instance,
		.phases = PHASE_ANY,
	},
	{
		.name = "framework_start_init",
		.old_name = "start_subsystem_init",
		.help = "End the start-up phase of --wait-for-rpc.",
		.phases = PHASE_STARTUP,
	},
	{
		.name = "framework_wait_init",
		.old_name = "wait_subsystem_init",
		.help = "Wait until the configuration is loaded and the ports are open.",
		.phases = PHASE_ANY,
	},
	{
		.name = "framework_get_subsystems",
		.old_name = "get_subsystems",
		.help = "List the sections of the configuration.",
		.result = "An array of {subsystem, depends_on}.",
		.phases = PHASE_ANY,
	},
	{
		.name = "framework_get_config",
		.old_name = "get_subsystem_config",
		.help = "Show the calls that make one section of the configuration, pending objects "
			"included.",
		.result = "An array of {method, params}.",
		.positionals = "name",
		.params = get_config,
		.phases = PHASE_ANY,
	},
	{
		.name = "heddle_get_pending",
		.help = "List the saved objects that could not be restored yet.",
		.result = "An array of {object, cause, method, params}. The first two are text for people.",
	},
	{
		.name = "heddle_set_for_next_start",
		.help = "Check and save new transport options or a start-up setting. The change applies from "
			"the next start. Needs --state-dir.",
		.positionals = "method params",
		.params = set_for_next_start,
	},
	{
		.name = "heddle_delete_setting",
		.help = "Remove a setting, or rate limits that are all 0, from the configuration. Removing a "
			"start-up setting needs --state-dir and takes effect at the next start.",
		.positionals = "method params",
		.params = entry,
	},
	{
		.name = "heddle_get_objects",
		.help = "Show which object each call configures, and what that object depends on.",
		.result =
			"{objects: [{object, method, params} or {error}]}. Other members are for heddlectl, "
			"and may change.",
		.params = get_objects,
	},
	{
		.name = "heddle_get_state",
		.help = "Show where the configuration is saved, and which file -c named.",
		.result = "{state_directory, config}. Each is left out if there is none.",
	},
	{
		.name = "heddle_upgrade",
		.help = "Replace the daemon by a new process, which takes over its hosts' connections.",
		.result = "{pid, connections_kept, connections_closed, pause_ms}.",
		.positionals = "program",
		.params = upgrade,
	},
	{
		.name = "heddle_get_upgrade_effects",
		.help = "Show which hosts would have to reconnect after heddle_upgrade.",
		.result = "{controllers_kept, reconnecting: [{subnqn, hostnqn, peer_address, reason}]}.",
	},
	{
		.name = "framework_get_reactors",
		.help = "Show each reactor's core and load.",
		.result = "{tick_rate, pid, reactors: [{lcore, numa_id, tid, busy, idle, in_interrupt, "
			  "lw_threads}]}.",
	},
	{
		.name = "framework_set_scheduler",
		.help = "Choose whether TCP queues move from a busy reactor to a less loaded one.",
		.positionals = "name",
		.params = scheduler,
		.phases = PHASE_ANY,
	},
	{
		.name = "framework_get_scheduler",
		.help = "Show the scheduler's settings.",
		.result = "{scheduler_name, scheduler_period, isolated_core_mask, scheduling_core, "
			  "core_limit}.",
	},
	{
		.name = "heddle_move_queue",
		.help = "Move a TCP queue to another reactor. Any scheduler but static may move the queue "
			"again.",
		.positionals = "nqn cntlid qid core",
		.params = move_queue,
	},
	{
		.name = "thread_get_stats",
		.help = "Show the load of the control thread and of each reactor.",
		.result = "{tick_rate, threads: [{name, id, cpumask, busy, idle}]}.",
	},
	{
		.name = "log_set_level",
		.old_name = "set_log_level",
		.help = "Set what is logged, until the daemon ends.",
		.positionals = "level",
		.params = level,
		.phases = PHASE_ANY,
	},
	{
		.name = "log_get_level",
		.old_name = "get_log_level",
		.help = "Show what is logged.",
		.result = "The level.",
		.phases = PHASE_ANY,
	},
	{
		.name = "log_set_print_level",
		.old_name = "set_log_print_level",
		.help = "The same as log_set_level.",
		.positionals = "level",
		.params = level,
		.phases = PHASE_ANY,
	},
	{
		.name = "log_get_print_level",
		.old_name = "get_log_print_level",
		.help = "The same as log_get_level.",
		.result = "The level.",
		.phases = PHASE_ANY,
	},
	{ 0 },
};
