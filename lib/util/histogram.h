/* A histogram of 64-bit values whose buckets are at most 1/64 of their value wide. One thread at a time. */
#pragma once

#include <stdint.h>

#define HISTOGRAM_STEP_BITS 6
#define HISTOGRAM_BUCKETS ((64 - HISTOGRAM_STEP_BITS + 1) << HISTOGRAM_STEP_BITS)

/* All zero is an empty histogram. */
struct histogram {
	uint64_t buckets[HISTOGRAM_BUCKETS];
};

/* Each power of two has 2 to the `step_bits` buckets. */
static inline unsigned int log_linear_bucket(uint64_t value, unsigned int step_bits)
{
	unsigned int shift = 63 - (unsigned int)__builtin_clzll(value | 1U << step_bits) - step_bits;

	return (shift << step_bits) + (unsigned int)(value >> shift);
}

static inline uint64_t log_linear_bucket_end(unsigned int bucket, unsigned int step_bits)
{
	unsigned int range = bucket >> step_bits;
	unsigned int shift = range > 0 ? range - 1 : 0;
	uint64_t start = (uint64_t)(bucket - (shift << step_bits)) << shift;

	return start + ((UINT64_C(1) << shift) - 1);
}

static inline void histogram_add(struct histogram *histogram, uint64_t value)
{
	histogram->buckets[log_linear_bucket(value, HISTOGRAM_STEP_BITS)]++;
}

/* The largest value that falls into a bucket. */
uint64_t histogram_bucket_end(unsigned int bucket);

void histogram_merge(struct histogram *total, const struct histogram *part);

/* The end of the first bucket by which `percent` of the values are counted; 0 if there are none. */
uint64_t histogram_percentile(const struct histogram *histogram, double percent);
