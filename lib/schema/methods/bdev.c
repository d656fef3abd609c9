/* Descriptors of the methods for bdevs of any kind. */
#include "schema/methods/methods.h"

const struct param schema_name_params[] = { PARAM_BDEV_NAME, { 0 } };

static const struct param get_bdevs[] = {
	PARAM_STRING("name", "-b", "Only this one, by name or UUID."),
	PARAM_U32("timeout", "-t --timeout-ms", "Milliseconds to wait for it to appear."),
	{ 0 },
};

static const struct param get_iostat[] = {
	PARAM_STRINGS("names", NULL, "Only these bdevs."),
	PARAM_STRING("name", "-b", "Only this bdev; the older form."),
	PARAM_BOOLEAN("per_channel", "-c",
		      "Report each reactor separately. This needs exactly one bdev name.",
		      .traits = CLI_SWITCH),
	PARAM_STRING("reset_mode", NULL, "Which counters to reset after reading them.",
		     DEFAULT_STRING("none"), .choices = STATS_RESET_MODES),
	{ 0 },
};

static const struct param reset_iostat[] = {
	PARAM_STRING("name", "-b", "Only this bdev."),
	PARAM_STRING("mode", "-m", "What to reset.", DEFAULT_STRING("all"), .choices = STATS_RESET_MODES),
	{ 0 },
};

const struct method schema_bdev_methods[] = {
	{
		.name = "bdev_get_bdevs",
		.old_name = "get_bdevs",
		.help = "List bdevs.",
		.result = "An array of {name, aliases, product_name, block_size, num_blocks, uuid, "
			  "assigned_rate_limits, claimed, supported_io_types, driver_specific, ...}.",
		.params = get_bdevs,
	},
	{
		.name = "bdev_examine",
		.help = "Look for a volume store or an array on a bdev, now and at each start, unless the "
			"bdev is in use.",
		.params = PARAMS(PARAM_STRING(
			"name", "-b", "The bdev. If it does not exist yet, it is examined when it appears.",
			.traits = REQUIRED)),
	},
	{
		.name = "bdev_wait_for_examine",
		.help = "Wait until the modules have examined every new bdev for their formats.",
	},
	{
		.name = "bdev_get_iostat",
		.old_name = "get_bdevs_iostat",
		.help = "Show I/O statistics.",
		.result = "{tick_rate, ticks, bdevs: [{name, bytes_read, num_read_ops, read_latency_ticks, "
			  "in_flight_backend, oldest_backend_ns, hung, ...}]}; with per_channel, name and "
			  "channels in place of bdevs.",
		.params = get_iostat,
	},
	{
		.name = "bdev_reset_iostat",
		.help = "Reset I/O statistics.",
		.params = reset_iostat,
	},
	{ 0 },
};
