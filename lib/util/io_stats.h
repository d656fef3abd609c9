/* What is counted of I/O, in one shape for reactors, connections, hosts, namespaces and bdevs. */
#pragma once

#include "util/counter.h"
#include "util/histogram.h"
#include "util/macros.h"

/* From 256 ns to a minute; each bucket is at most a quarter of its value wide. The last has no end. */
#define LATENCY_BUCKETS 112
#define LATENCY_UNIT_BITS 8
#define LATENCY_STEP_BITS 2

enum io_kind {
	IO_KIND_OTHER,
	IO_KIND_WRITE,
	IO_KIND_READ,
	IO_KINDS,
};

/* One reactor writes these. A failed command counts only in `errors` and `buffer_waits`. */
struct io_counters {
	struct counter operations[IO_KINDS];
	struct counter bytes[IO_KINDS];
	struct counter latency_total; /* In nanoseconds. */
	struct counter errors;
	struct counter buffer_waits;
	struct counter latencies[LATENCY_BUCKETS];
};

/* What a command in flight waits for. */
enum io_wait {
	IO_WAIT_BACKEND,
	IO_WAIT_BUFFERS,
	IO_WAIT_RATE_LIMIT,
	IO_WAIT_PEER,
	IO_WAITS,
};

/* The commands in flight at one moment. A reactor writes these only while the control thread waits for it. */
struct io_waits {
	uint64_t generation; /* The figures of an earlier one count as zero. */
	uint64_t commands[IO_WAITS];
	uint64_t oldest[IO_WAITS]; /* The age in nanoseconds. */
};

/* The counters as plain values. */
struct io_totals {
	uint64_t operations[IO_KINDS];
	uint64_t bytes[IO_KINDS];
	uint64_t latency_total;
	uint64_t errors;
	uint64_t buffer_waits;
	uint64_t latencies[LATENCY_BUCKETS];
	struct io_waits waits;
};

/* Every latency in the bucket is below this many nanoseconds. */
static inline uint64_t latency_bucket_limit(unsigned int bucket)
{
	return (log_linear_bucket_end(bucket, LATENCY_STEP_BITS) + 1) << LATENCY_UNIT_BITS;
}

static inline unsigned int latency_bucket(uint64_t nanoseconds)
{
	if (unlikely(nanoseconds >= latency_bucket_limit(LATENCY_BUCKETS - 1)))
		return LATENCY_BUCKETS - 1;
	return log_linear_bucket(nanoseconds >> LATENCY_UNIT_BITS, LATENCY_STEP_BITS);
}

static inline void io_counters_add(struct io_counters *counters, enum io_kind kind, uint64_t bytes,
				   uint64_t latency)
{
	counter_add(&counters->operations[kind], 1);
	counter_add(&counters->bytes[kind], bytes);
	counter_add(&counters->latency_total, latency);
	counter_add(&counters->latencies[latency_bucket(latency)], 1);
}

/* Any thread. */
void io_totals_add(struct io_totals *totals, const struct io_counters *counters);

/* The totals wrap, and are right again once the same counters are added. */
void io_totals_subtract(struct io_totals *totals, const struct io_counters *counters);

/* The first begins a new count. The last adds to a sum that began as zero. */
void io_waits_forget_all(void);
void io_waits_note(struct io_waits *waits, enum io_wait reason, uint64_t age);
void io_waits_add(struct io_waits *sum, const struct io_waits *waits);
