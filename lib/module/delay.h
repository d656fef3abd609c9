/* A bdev that adds latency to the reads and writes of its base. For the control thread. */
#pragma once

#include "bdev/bdev.h"

enum bdev_delay_latency {
	BDEV_DELAY_AVERAGE_READ,
	BDEV_DELAY_P99_READ, /* One I/O in a hundred gets this one. */
	BDEV_DELAY_AVERAGE_WRITE,
	BDEV_DELAY_P99_WRITE,
	BDEV_DELAY_LATENCIES,
};

struct bdev_delay_options {
	const char *name;
	const struct bdev *base;
	struct uuid uuid; /* Zero to derive it from the base's. */
	uint64_t microseconds[BDEV_DELAY_LATENCIES];
};

int bdev_delay_create(const struct bdev_delay_options *options, struct bdev **created, struct error *error);

/* For a delay bdev only. A new latency also holds for the I/O that is waiting. */
void bdev_delay_set_latency(struct bdev *bdev, enum bdev_delay_latency latency, uint64_t microseconds);
