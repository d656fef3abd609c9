/*
 * Bdevs that are stacked on others. bdev_register() claims the bases, and each is open wherever the stacked
 * bdev is. When a base is deleted, so is the stacked bdev, unless it has `base_removed` and another base.
 */
#pragma once

#include <stddef.h>
#include <string.h>

#include "bdev/module.h"

/* On the control thread. */

unsigned int bdev_base_count(const struct bdev *bdev);

/* NULL if the bdev has gone on without it. */
struct bdev *bdev_base(const struct bdev *bdev, unsigned int index);

/* The bdevs that are stacked directly on `base`. `previous` is NULL for the first. */
struct bdev *bdev_next_stacked(const struct bdev *base, const struct bdev *previous);

/*
 * Describes a bdev that passes its I/O on to `base`. With a zero `uuid`, its UUID follows from the base's and
 * from `label`.
 */
void bdev_inherit(struct bdev *bdev, const struct bdev *base, const struct uuid *uuid, const char *label);

/* A `base_resized` for a bdev that is described so. */
void bdev_follow_base_size(void *user, unsigned int base, uint64_t block_count);

/* On the channel's reactor. */

/* What an I/O asks for. A copy of all of it would read `overlap`, which other reactors may be changing. */
static inline struct bdev_io bdev_io_request(const struct bdev_io *io)
{
	struct bdev_io request = { 0 };

	memcpy(&request, io, offsetof(struct bdev_io, status));
	return request;
}

/*
 * Submits a copy of `io` to a base, as a child I/O. After 0, `done` gets its status. Fails as bdev_submit()
 * does, with -ENODEV for a base that is gone, or with -ENOMEM.
 */
int bdev_submit_child(struct bdev_channel *channel, unsigned int base, const struct bdev_io *io,
		      void (*done)(void *context, int status), void *context);

/* Completes an I/O with such an error. After -ENOMEM the module gets it again, when a child has ended. */
void bdev_io_fail(struct bdev_io *io, int code);

/* Passes the I/O on to the first base, `offset` blocks further, and completes it with the result. */
void bdev_forward(struct bdev_io *io, uint64_t offset);
