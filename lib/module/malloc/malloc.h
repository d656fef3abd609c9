/* A RAM disk. Its memory becomes resident as it is written. For the control thread. */
#pragma once

#include "bdev/bdev.h"

struct bdev_malloc_options {
	const char *name;
	uint64_t block_count;
	uint32_t block_size;
	uint32_t physical_block_size; /* 0 for the block size. */
	uint32_t optimal_io_boundary; /* In blocks. It becomes limits.boundary. */
	bool is_recreated_empty;      /* As in struct bdev. */
	int numa_node;		      /* -1 for any. */
	struct uuid uuid;	      /* Zero for a random one. */
};

/* -ENOMEM if the RAM disks together would not fit the machine. */
int bdev_malloc_create(const struct bdev_malloc_options *options, struct bdev **created, struct error *error);
