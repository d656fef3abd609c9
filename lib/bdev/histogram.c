/* Each reactor counts in a part of its own. A histogram that is replaced lasts until each has ended a pass.
 */
#include "bdev/histogram.h"

#include <stdlib.h>

#include "bdev/core.h"

struct bdev_histogram {
	struct bdev_histogram_shape shape;
	struct reactor_iter iter;
	struct counter counts[];
};

struct bdev_histogram_shape bdev_histogram_shape(unsigned int granularity, uint64_t min, uint64_t max,
						 uint32_t io_types)
{
	return (struct bdev_histogram_shape){ granularity, log_linear_bucket(min, granularity) >> granularity,
					      log_linear_bucket(max - 1, granularity) >> granularity,
					      io_types };
}

static void pass_reactor(struct reactor_iter *iter, struct reactor *reactor)
{
	for_each_reactor_continue(iter);
}

static void free_histogram(struct reactor_iter *iter)
{
	free(container_of(iter, struct bdev_histogram, iter));
	bdev_work_end();
}

int bdev_set_histogram(struct bdev *bdev, const struct bdev_histogram_shape *shape)
{
	struct bdev_histogram *new = NULL;

	if (shape) {
		size_t count = bdev_histogram_buckets(shape) * runtime_reactor_count();

		new = calloc(1, sizeof(*new) + count * sizeof(*new->counts));
		if (!new)
			return -ENOMEM;
		new->shape = *shape;
	}

	struct bdev_histogram *old = atomic_exchange(&bdev->core->histogram, new);

	if (old) {
		bdev_work_begin();
		for_each_reactor(&old->iter, pass_reactor, runtime_control(), free_histogram);
	}
	return 0;
}

const struct bdev_histogram_shape *bdev_get_histogram_shape(const struct bdev *bdev)
{
	const struct bdev_histogram *histogram = bdev->core->histogram;

	return histogram ? &histogram->shape : NULL;
}

uint64_t bdev_get_histogram_count(const struct bdev *bdev, size_t bucket)
{
	const struct bdev_histogram *histogram = bdev->core->histogram;
	uint64_t sum = 0;

	for (unsigned int i = 0; i < runtime_reactor_count(); i++)
		sum += counter_get(
			&histogram->counts[i * bdev_histogram_buckets(&histogram->shape) + bucket]);
	return sum;
}

void bdev_histogram_count(struct bdev_histogram *histogram, const struct bdev_io *io, uint64_t latency)
{
	const struct bdev_histogram_shape *shape = &histogram->shape;
	size_t buckets = bdev_histogram_buckets(shape);
	size_t first = (size_t)shape->min_range << shape->granularity;
	size_t bucket = MIN(MAX(log_linear_bucket(latency, shape->granularity), first) - first, buckets - 1);

	if (shape->io_types & BDEV_IO_BIT(io->type))
		counter_add(&histogram->counts[io->channel->reactor->index * buckets + bucket], 1);
}
