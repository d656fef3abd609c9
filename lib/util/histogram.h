/* A histogram of 64-bit values whose buckets are at most 1/64 of their value wide. One thread at a time. */
#pragma once

#include <stdint.h>

#define HISTOGRAM_STEP_BITS 6
#define HISTOGRAM_BUCKETS ((64 - HISTOGRAM_STEP_BITS + 1) << HISTOGRAM_STEP_BITS)

/* All zero is an empty histogram. */
struct histogram {
	uint64_t buckets[HISTOGRAM_BUCKETS];
};

static inline void histogram_add(struct histogram *histogram, uint64_t value)
{
	unsigned int top_bit = 63 - (unsigned int)__builtin_clzll(value | 1U << HISTOGRAM_STEP_BITS);
	unsigned int shift = top_bit - HISTOGRAM_STEP_BITS;

	histogram->buckets[(shift << HISTOGRAM_STEP_BITS) + (value >> shift)]++;
}

/* The largest value that falls into a bucket. */
uint64_t histogram_bucket_end(unsigned int bucket);

uint64_t histogram_count(const struct histogram *histogram);
void histogram_merge(struct histogram *total, const struct histogram *part);

/* The end of the first bucket by which `percent` of the values are counted; 0 if there are none. */
uint64_t histogram_percentile(const struct histogram *histogram, double percent);
