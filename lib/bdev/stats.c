/* Reading the channels' counters. Totals are reset by remembering them, so only their reactor writes them. */
#include "bdev/core.h"

static void take_type_stats(struct type_counters *counters, struct bdev_type_stats *at_reset, uint32_t unit,
			    enum bdev_stats_reset reset, struct bdev_type_stats *stats)
{
	uint64_t inverse_min = counter_get(&counters->inverse_min_latency);

	*stats = (struct bdev_type_stats){
		.operations = counter_get(&counters->operations) - at_reset->operations,
		.bytes = counter_get(&counters->blocks) * unit - at_reset->bytes,
		.errors = counter_get(&counters->errors) - at_reset->errors,
		.total_latency = counter_get(&counters->total_latency) - at_reset->total_latency,
		.min_latency = ~inverse_min,
		.max_latency = counter_get(&counters->max_latency),
	};
	if (reset & BDEV_RESET_TOTALS) {
		at_reset->operations += stats->operations;
		at_reset->bytes += stats->bytes;
		at_reset->total_latency += stats->total_latency;
	}
	if (reset & BDEV_RESET_ERRORS)
		at_reset->errors += stats->errors;
	/* If the reactor's store overtakes these, it is that of an I/O that has only just ended. */
	if (reset & BDEV_RESET_EXTREMES) {
		counter_set(&counters->inverse_min_latency, 0);
		counter_set(&counters->max_latency, 0);
	}
}

/* Adds up the reactors from `first` to before `end`. Returns whether any has a channel. */
static bool sum_channels(struct bdev *bdev, unsigned int first, unsigned int end, enum bdev_stats_reset reset,
			 struct bdev_stats *stats)
{
	bool found = false;

	for (enum bdev_io_type type = 0; type < BDEV_IO_TYPES; type++) {
		struct bdev_type_stats sum = { .min_latency = UINT64_MAX };

		for (unsigned int i = first; i < end; i++) {
			struct bdev_channel *channel = bdev->core->reactors[i].channel;
			struct bdev_type_stats part;

			if (!channel)
				continue;
			found = true;
			take_type_stats(&channel->core->counters[type], &channel->core->at_reset.types[type],
					type == BDEV_IO_FLUSH ? 0 : bdev->block_size, reset, &part);
			sum.operations += part.operations;
			sum.bytes += part.bytes;
			sum.errors += part.errors;
			sum.total_latency += part.total_latency;
			sum.min_latency = MIN(sum.min_latency, part.min_latency);
			sum.max_latency = MAX(sum.max_latency, part.max_latency);
		}
		if (sum.min_latency == UINT64_MAX)
			sum.min_latency = 0;
		stats->types[type] = sum;
	}
	return found;
}

void bdev_get_stats(struct bdev *bdev, enum bdev_stats_reset reset, struct bdev_stats *stats)
{
	sum_channels(bdev, 0, runtime_reactor_count(), reset, stats);
}

bool bdev_get_channel_stats(struct bdev *bdev, unsigned int reactor_index, enum bdev_stats_reset reset,
			    struct bdev_stats *stats)
{
	return sum_channels(bdev, reactor_index, reactor_index + 1, reset, stats);
}

static void add_channel_totals(const struct bdev_channel *channel, struct io_totals *totals)
{
	for (enum bdev_io_type type = 0; type < BDEV_IO_TYPES; type++) {
		const struct type_counters *counters = &channel->core->counters[type];
		enum io_kind kind = type == BDEV_IO_WRITE ? IO_KIND_WRITE : IO_KIND_OTHER;

		if (type == BDEV_IO_READ)
			kind = IO_KIND_READ;
		totals->operations[kind] += counter_get(&counters->operations);
		if (kind != IO_KIND_OTHER)
			totals->bytes[kind] += counter_get(&counters->blocks) * channel->bdev->block_size;
		totals->errors += counter_get(&counters->errors);
		totals->latency_total += counter_get(&counters->total_latency);
	}
	for (int bucket = 0; bucket < LATENCY_BUCKETS; bucket++)
		totals->latencies[bucket] += counter_get(&channel->core->latencies[bucket]);
	io_waits_add(&totals->waits, &channel->core->waits);
}

void bdev_add_totals(const struct bdev *bdev, struct io_totals *totals)
{
	for (unsigned int i = 0; i < runtime_reactor_count(); i++) {
		const struct bdev_channel *channel = bdev->core->reactors[i].channel;

		if (channel)
			add_channel_totals(channel, totals);
	}
}

bool bdev_io_is_throttled(const struct bdev_io *io)
{
	const struct bdev_channel *channel = io->channel;

	if (io->state & STATE_THROTTLED)
		return true;
	if (bdev_is_emulated(channel->bdev, io->type))
		return counter_get(&channel->core->throttled_ios) > 0 || bdev_is_limited_below(channel);
	return bdev_io_type_uses_blocks(io->type) && bdev_is_limited_below(channel);
}

void bdev_count_waits(const struct bdev *bdev, const struct reactor *reactor)
{
	const struct bdev_channel *channel = bdev->core->reactors[reactor->index].channel;

	if (!channel)
		return;
	list_for_each(struct bdev_io, io, &channel->in_flight, in_flight) {
		if (!(io->completion_flags & COMPLETION_EMULATED))
			io_waits_note(&channel->core->waits,
				      bdev_io_is_throttled(io) ? IO_WAIT_RATE_LIMIT : IO_WAIT_BACKEND,
				      reactor->now - io->started);
	}
}
