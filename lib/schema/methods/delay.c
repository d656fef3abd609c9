/* Descriptors of the methods for delay bdevs. */
#include "schema/methods/methods.h"

#define PARAM_LATENCY(name, flags, help) PARAM_U64(name, flags, help, .traits = REQUIRED)

static const struct param delay_create[] = {
	PARAM_STRING("name", "-d", "The new bdev's name.", .traits = REQUIRED),
	PARAM_BASE("base_bdev_name", "-b"),
	PARAM_LATENCY("avg_read_latency", "-r", "Microseconds added to 99 reads in 100."),
	PARAM_LATENCY("p99_read_latency", "-t --nine-nine-read-latency",
		      "Microseconds added to the remaining 1 in 100."),
	PARAM_LATENCY("avg_write_latency", "-w", "Microseconds added to 99 writes in 100."),
	PARAM_LATENCY("p99_write_latency", "-n --nine-nine-write-latency",
		      "Microseconds added to the remaining 1 in 100."),
	PARAM_DERIVED_UUID("-u"),
	{ 0 },
};

static const struct param delay_update_latency[] = {
	PARAM_STRING("delay_bdev_name", NULL, "The delay bdev.", .traits = REQUIRED),
	PARAM_STRING("latency_type", NULL, "Which latency.", .traits = REQUIRED,
		     .choices = "avg_read p99_read avg_write p99_write"),
	PARAM_LATENCY("latency_us", NULL, "In microseconds."),
	{ 0 },
};

const char schema_delay_title[] = "Adding latency";

const struct method schema_delay_methods[] = {
	{
		.name = "bdev_delay_create",
		.help = "Make a bdev that adds latency to another.",
		.result = "The name.",
		.params = delay_create,
	},
	{
		.name = "bdev_delay_update_latency",
		.help = "Change a latency, also for the commands that are waiting.",
		.positionals = "delay_bdev_name latency_type latency_us",
		.params = delay_update_latency,
	},
	{
		.name = "bdev_delay_delete",
		.help = "Delete a delay bdev and its namespace. The base stays.",
		.positionals = "name",
		.params = schema_name_params,
	},
	{ 0 },
};
