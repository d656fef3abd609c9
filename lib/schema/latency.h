/* Reading the latency histogram of an entry of heddle_get_counters. */
#pragma once

#include <stdint.h>

#include <jansson.h>

/* The commands in the buckets whose limit, in nanoseconds, is at most `limit`. */
static inline uint64_t latency_count_up_to(const json_t *entry, uint64_t limit)
{
	uint64_t count = 0;
	json_t *bucket;
	size_t i;

	json_array_foreach(json_object_get(entry, "latency_histogram"), i, bucket) {
		if ((uint64_t)json_integer_value(json_array_get(bucket, 0)) <= limit)
			count += (uint64_t)json_integer_value(json_array_get(bucket, 1));
	}
	return count;
}
