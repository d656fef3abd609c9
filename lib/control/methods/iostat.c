/* Counters of bdevs, in SPDK's shapes. A tick is a nanosecond. */
#include "control/methods/iostat.h"

#include <stdio.h>

#include "bdev/bdev.h"
#include "bdev/stats.h"
#include "control/call.h"
#include "control/counters.h"
#include "control/methods/stats.h"
#include "control/result.h"
#include "nvmf/in_flight.h"
#include "nvmf/namespace.h"
#include "reactor/runtime.h"
#include "schema/methods/methods.h"
#include "schema/words.h"

static const struct {
	enum bdev_io_type type;
	const char *name;
	const char *bytes;
} counted[] = {
	{ BDEV_IO_READ, "read", "bytes_read" },
	{ BDEV_IO_WRITE, "write", "bytes_written" },
	{ BDEV_IO_UNMAP, "unmap", "bytes_unmapped" },
	{ BDEV_IO_COPY, "copy", "bytes_copied" },
};

static enum bdev_stats_reset read_reset(const char *mode)
{
	static const enum bdev_stats_reset resets[] = { BDEV_RESET_NONE, BDEV_RESET_EXTREMES,
							BDEV_RESET_ERRORS, BDEV_RESET_ALL };

	return resets[words_find(STATS_RESET_MODES, mode)];
}

static void put_counter(json_t *object, const char *format, const char *type, uint64_t value)
{
	char name[WORD_SIZE];

	snprintf(name, sizeof(name), format, type);
	put_number(object, name, value);
}

/* Returns `object`. */
static json_t *put_stats(json_t *object, const struct bdev_stats *stats)
{
	json_t *errors = json_object();
	uint64_t failed = 0;

	for (size_t i = 0; i < ARRAY_SIZE(counted); i++) {
		const struct bdev_type_stats *type = &stats->types[counted[i].type];

		put_number(object, counted[i].bytes, type->bytes);
		put_counter(object, "num_%s_ops", counted[i].name, type->operations);
		put_counter(object, "%s_latency_ticks", counted[i].name, type->total_latency);
		put_counter(object, "max_%s_latency_ticks", counted[i].name, type->max_latency);
		put_counter(object, "min_%s_latency_ticks", counted[i].name, type->min_latency);
	}
	for (enum bdev_io_type type = 0; type < BDEV_IO_TYPES; type++)
		failed += stats->types[type].errors;
	if (failed)
		put_number(errors, "failed", failed);
	json_object_set_new(object, "io_error", errors);
	return object;
}

static json_t *describe_channels(struct bdev *bdev, enum bdev_stats_reset reset)
{
	json_t *channels = json_array();
	struct bdev_stats stats;

	for (unsigned int i = 0; i < runtime_reactor_count(); i++) {
		if (bdev_get_channel_stats(bdev, i, reset, &stats))
			json_array_append_new(channels,
					      put_stats(json_pack("{s:I}", "thread_id",
								  stats_thread_id(runtime_reactor(i))),
							&stats));
	}
	return channels;
}

/* All of them are looked up before any is reset. Returns a new array of names, or NULL. */
static json_t *choose_bdevs(struct call *call)
{
	json_t *names = json_array();
	struct bdev *bdev;

	json_array_extend(names, json_object_get(call->params, "names"));
	json_array_append(names, json_object_get(call->params, "name"));
	for (size_t i = 0; i < json_array_size(names); i++) {
		if (bdev_lookup(json_string_value(json_array_get(names, i)), &bdev, &call->error) < 0) {
			json_decref(names);
			return NULL;
		}
	}
	if (!names)
		error_format_errno(&call->error, -ENOMEM, "cannot list the bdevs");
	for (bdev = json_array_size(names) ? NULL : bdev_first(); bdev; bdev = bdev_next(bdev))
		json_array_append_new(names, json_string(bdev->name));
	return names;
}

static struct bdev *chosen(const json_t *names, size_t index)
{
	return bdev_find(json_string_value(json_array_get(names, index)));
}

/* A namespace's commands may wait for a limit, for buffers or for their host before the bdev sees them. */
static json_t *put_in_flight(json_t *object, const struct bdev *bdev)
{
	const struct namespace *ns = namespace_of_bdev(bdev);
	struct io_totals totals = { 0 };

	if (ns)
		namespace_add_io_totals(ns, &totals);
	else
		bdev_add_totals(bdev, &totals);
	counters_put_waits(object, &totals.waits);
	json_object_set_new(object, "hung", json_boolean(bdev_is_hung(bdev)));
	return object;
}

static json_t *describe_bdevs(const json_t *names, enum bdev_stats_reset reset)
{
	json_t *bdevs = json_array();
	struct bdev_stats stats;

	for (size_t i = 0; i < json_array_size(names); i++) {
		struct bdev *bdev = chosen(names, i);

		bdev_get_stats(bdev, reset, &stats);
		json_array_append_new(
			bdevs,
			put_in_flight(put_stats(json_pack("{s:s}", "name", bdev->name), &stats), bdev));
	}
	return bdevs;
}

static int get_iostat(struct call *call)
{
	enum bdev_stats_reset reset = read_reset(call_string(call, "reset_mode"));
	bool per_channel = call_boolean(call, "per_channel");
	size_t named =
		json_array_size(json_object_get(call->params, "names")) + (call_string(call, "name") != NULL);

	if (per_channel && named != 1)
		return error_set(&call->error, -EINVAL, "'per_channel' needs exactly one bdev in 'names'");

	json_t *names = choose_bdevs(call);

	if (!names)
		return call->error.code;
	if (in_flight_count(json_array_size(names) == 1 ? chosen(names, 0) : NULL) < 0) {
		json_decref(names);
		return error_set_errno(&call->error, -ENOMEM, "cannot count the commands in flight");
	}

	json_t *result = stats_new_result(call);

	put_number(result, "ticks", clock_now());
	if (per_channel && json_array_size(names) == 1) {
		put_string(result, "name", chosen(names, 0)->name);
		put_in_flight(result, chosen(names, 0));
		json_object_set_new(result, "channels", describe_channels(chosen(names, 0), reset));
	} else {
		json_object_set_new(result, "bdevs", describe_bdevs(names, reset));
	}
	json_decref(names);
	return 0;
}

static int reset_iostat(struct call *call)
{
	json_t *names = choose_bdevs(call);
	struct bdev_stats unused;

	if (!names)
		return call->error.code;
	for (size_t i = 0; i < json_array_size(names); i++)
		bdev_get_stats(chosen(names, i), read_reset(call_string(call, "mode")), &unused);
	json_decref(names);
	return 0;
}

const struct handler iostat_handlers[] = {
	{ "bdev_get_iostat", .run = get_iostat },
	{ "bdev_reset_iostat", .run = reset_iostat },
	{ 0 },
};
