/* Keeps a copy from destroying a store or an array that is not loaded. For the control thread. */
#pragma once

#include "bdev/bdev.h"
#include "module/lvol/format.h"

/* The user sets the first four members, zeroes the rest, and holds the bdevs until `done`. */
struct lvol_overwrite_check {
	struct bdev *destination;
	struct bdev *source;
	struct bdev *base; /* May be NULL. */
	/* `error` is NULL if the copy may go ahead. */
	void (*done)(struct lvol_overwrite_check *check, const struct error *error);

	struct bdev_control_io probe;
	struct iovec header;
	enum lvol_signature found; /* On the destination. */
	struct uuid found_store;
};

/* After 0, `done` follows, never inside the call. */
int lvol_check_overwrite(struct lvol_overwrite_check *check, struct error *error);
