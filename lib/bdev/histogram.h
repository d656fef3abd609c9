/* A bdev's optional histogram of latencies, with SPDK's buckets. All but counting is for the control thread.
 */
#pragma once

#include "bdev/bdev.h"
#include "util/counter.h"

/* A range is 2^granularity buckets. Range 0 has the values below that number, and each other a power of two.
 */
struct bdev_histogram_shape {
	unsigned int granularity;
	unsigned int min_range;
	unsigned int max_range;
	uint32_t io_types; /* The BDEV_IO_BIT() of each type that counts. */
};

struct bdev_histogram;

/* For latencies from `min` to below `max`, in nanoseconds. Others count in the first or the last bucket. */
struct bdev_histogram_shape bdev_histogram_shape(unsigned int granularity, uint64_t min, uint64_t max,
						 uint32_t io_types);

static inline size_t bdev_histogram_buckets(const struct bdev_histogram_shape *shape)
{
	return (size_t)(shape->max_range - shape->min_range + 1) << shape->granularity;
}

/* Starts an empty histogram, or with NULL ends the present one. Returns 0 or -ENOMEM. */
int bdev_set_histogram(struct bdev *bdev, const struct bdev_histogram_shape *shape);

/* NULL if it has none. */
const struct bdev_histogram_shape *bdev_get_histogram_shape(const struct bdev *bdev);

/* The sum over all reactors. The bdev must have a histogram. */
uint64_t bdev_get_histogram_count(const struct bdev *bdev, size_t bucket);

/* For the block layer, on the reactor that completes the I/O. */
void bdev_histogram_count(struct bdev_histogram *histogram, const struct bdev_io *io, uint64_t latency);
