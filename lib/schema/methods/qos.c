/* Descriptors of the methods for rate limits. */
#include "schema/methods/methods.h"

#define MAX_BURST_MS 86400000

#define PARAM_RATE(name, help) PARAM_INTEGER(name, NULL, help, .maximum = INT64_MAX / MIB)
#define PARAMS_LIMIT                                                                                 \
	PARAM_RATE("rw_ios_per_sec", "Reads and writes a second."),                                  \
		PARAM_RATE("rw_mbytes_per_sec", "MiB a second, read and written."),                  \
		PARAM_RATE("r_mbytes_per_sec", "MiB read a second."),                                \
		PARAM_RATE("w_mbytes_per_sec", "MiB written a second."),                             \
		PARAM_INTEGER("burst_ms", NULL,                                                      \
			      "What is not used of these rates is kept for this many milliseconds, " \
			      "and may be used at any speed.",                                       \
			      .maximum = MAX_BURST_MS)
#define PARAM_GROUP_NAME PARAM_STRING("name", NULL, "The group's name.", .traits = REQUIRED, .maximum = 255)
#define PARAM_LIMITED_HOST PARAM_STRING("host", NULL, "The host's NQN.", .traits = REQUIRED)

static const struct param set_qos_limit[] = {
	PARAM_BDEV_NAME,
	PARAMS_LIMIT,
	PARAM_STRING("group", NULL, "A group whose limits it shares too. An empty name is no group.",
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
		.help = "Limit a bdev's rate. 0 lifts a limit, and one that is left out stays.",
		.positionals = "name",
		.params = set_qos_limit,
	},
	{
		.name = "heddle_qos_set_group",
		.help = "Make a group of bdevs that share limits, or change those. A limit that is left out "
			"stays.",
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
		.help = "Limit a host's rate, over all subsystems. 0 lifts a limit, and one that is left out "
			"stays.",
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
