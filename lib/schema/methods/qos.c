/* Descriptors of the methods for rate limits. */
#include "schema/methods/methods.h"

#define MAX_BURST_MS 86400000

#define PARAM_RATE(name, help) PARAM_INTEGER(name, NULL, help, .maximum = INT64_MAX / MIB)
#define PARAMS_LIMIT                                                                                     \
	PARAM_RATE("rw_ios_per_sec", "Read and write IOPS."),                                            \
		PARAM_RATE("rw_mbytes_per_sec", "Combined read and write throughput, in MiB/s."),        \
		PARAM_RATE("r_mbytes_per_sec", "Read throughput, in MiB/s."),                            \
		PARAM_RATE("w_mbytes_per_sec", "Write throughput, in MiB/s."),                           \
		PARAM_INTEGER("burst_ms", NULL,                                                          \
			      "How many milliseconds of unused rate may be saved up. A burst may spend " \
			      "that credit at any speed.",                                               \
			      .maximum = MAX_BURST_MS)
#define PARAM_GROUP_NAME PARAM_STRING("name", NULL, "The group's name.", .traits = REQUIRED, .maximum = 255)
#define PARAM_LIMITED_HOST PARAM_STRING("host", NULL, "The host's NQN.", .traits = REQUIRED)

static const struct param set_qos_limit[] = {
	PARAM_BDEV_NAME,
	PARAMS_LIMIT,
	PARAM_STRING("group", NULL,
		     "A group whose limits also apply to the bdev. An empty name means no group.",
		     .maximum = 255),
	{ 0 },
};

static const struct param set_group[] = { PARAM_GROUP_NAME, PARAMS_LIMIT, { 0 } };
static const struct param delete_group[] = { PARAM_GROUP_NAME, { 0 } };
static const struct param set_host[] = { PARAM_LIMITED_HOST, PARAMS_LIMIT, { 0 } };
static const struct param delete_host[] = { PARAM_LIMITED_HOST, { 0 } };

const struct method schema_qos_methods[] = {
	{
		.name = "bdev_set_qos_limit",
		.old_name = "set_bdev_qos_limit",
		.help = "Limit a bdev's rate. 0 removes a limit. An omitted limit is unchanged.",
		.positionals = "name",
		.params = set_qos_limit,
	},
	{
		.name = "heddle_qos_set_group",
		.help = "Make a group of bdevs that share limits, or change its limits. An omitted limit is "
			"unchanged.",
		.positionals = "name",
		.params = set_group,
	},
	{
		.name = "heddle_qos_delete_group",
		.help = "Delete a group that has no bdevs.",
		.positionals = "name",
		.params = delete_group,
	},
	{
		.name = "heddle_qos_set_host",
		.help = "Limit a host's rate, over all subsystems. 0 removes a limit. An omitted limit is "
			"unchanged.",
		.positionals = "host",
		.params = set_host,
	},
	{
		.name = "heddle_qos_delete_host",
		.help = "Lift all of a host's limits.",
		.positionals = "host",
		.params = delete_host,
	},
	{
		.name = "heddle_qos_get_limits",
		.help = "List the rate limits.",
		.result = "{bdevs: [{name, group}], groups: [{name}], hosts: [{host}]}. Each entry also has "
			  "the "
			  "four rates and burst_ms.",
	},
	{ 0 },
};
