/* Reading of I/O counters. */
#include "util/io_stats.h"

static uint64_t generation;

static void add_times(struct io_totals *totals, const struct io_counters *counters, uint64_t factor)
{
	for (int kind = 0; kind < IO_KINDS; kind++) {
		totals->operations[kind] += factor * counter_get(&counters->operations[kind]);
		totals->bytes[kind] += factor * counter_get(&counters->bytes[kind]);
	}
	totals->latency_total += factor * counter_get(&counters->latency_total);
	totals->errors += factor * counter_get(&counters->errors);
	totals->buffer_waits += factor * counter_get(&counters->buffer_waits);
	for (int bucket = 0; bucket < LATENCY_BUCKETS; bucket++)
		totals->latencies[bucket] += factor * counter_get(&counters->latencies[bucket]);
}

void io_totals_add(struct io_totals *totals, const struct io_counters *counters)
{
	add_times(totals, counters, 1);
}

void io_totals_subtract(struct io_totals *totals, const struct io_counters *counters)
{
	add_times(totals, counters, UINT64_MAX);
}

void io_waits_forget_all(void)
{
	generation++;
}

void io_waits_note(struct io_waits *waits, enum io_wait reason, uint64_t age)
{
	if (waits->generation != generation)
		*waits = (struct io_waits){ .generation = generation };
	waits->commands[reason]++;
	waits->oldest[reason] = MAX(waits->oldest[reason], age);
}

void io_waits_add(struct io_waits *sum, const struct io_waits *waits)
{
	for (enum io_wait reason = 0; waits->generation == generation && reason < IO_WAITS; reason++) {
		sum->commands[reason] += waits->commands[reason];
		sum->oldest[reason] = MAX(sum->oldest[reason], waits->oldest[reason]);
	}
}
