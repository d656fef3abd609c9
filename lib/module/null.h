/* A device that drops what is written and reads as zeros. For the control thread. */
#pragma once

#include "bdev/bdev.h"

struct bdev_null_options {
	const char *name;
	uint64_t block_count;
	uint32_t block_size;
	uint32_t physical_block_size; /* 0 for the block size. */
	struct uuid uuid;	      /* Zero for a random one. */
	struct bdev_hints hints;
};

int bdev_null_create(const struct bdev_null_options *options, struct bdev **created, struct error *error);

/* It only grows. */
int bdev_null_resize(struct bdev *bdev, uint64_t mebibytes, struct error *error);
