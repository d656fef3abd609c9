/* Reading of I/O counters. */
#include "util/io_stats.h"

void io_totals_add(struct io_totals *totals, const struct io_counters *counters)
{
	for (int kind = 0; kind < IO_KINDS; kind++) {
		totals->operations[kind] += counter_get(&counters->operations[kind]);
		totals->bytes[kind] += counter_get(&counters->bytes[kind]);
	}
	totals->latency_total += counter_get(&counters->latency_total);
	totals->errors += counter_get(&counters->errors);
	totals->buffer_waits += counter_get(&counters->buffer_waits);
	for (int bucket = 0; bucket < LATENCY_BUCKETS; bucket++)
		totals->latencies[bucket] += counter_get(&counters->latencies[bucket]);
}
