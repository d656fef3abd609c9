/* Equal parts of one base, named after it: "Malloc0p0", "Malloc0p1". For the control thread. */
#pragma once

#include "bdev/bdev.h"

#define BDEV_SPLIT_MAX_PARTS 4096U

/*
 * Makes `count` parts, or as many as fit. With a `part_blocks` of 0 they share the whole base. After a
 * failure the caller deletes those that were made.
 */
int bdev_split_create(struct bdev *bdev, uint32_t count, uint64_t part_blocks, struct error *error);

/* -ENODEV if `base` has no parts. After 0, `done` comes when all are gone, never inside the call. */
int bdev_split_delete(struct bdev *base, done_fn *done, void *context, struct error *error);
