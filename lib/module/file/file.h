/* Files and kernel block devices, through libaio ("aio") or io_uring ("uring"). For the control thread. */
#pragma once

#include "bdev/bdev.h"

#define BDEV_FILE_DEFAULT_LOCK_WAIT (5 * SECOND)

struct bdev_file_options {
	const char *name;
	const char *filename;
	uint32_t block_size; /* 0 for a block device's own, or 512 for a file. */
	struct uuid uuid;    /* Zero to derive it from the file's identity. */
	bool read_only;
	bool no_fallocate;  /* SPDK's "fallocate": false. No unmap, and zeros are written out. */
	bool nowait;	    /* Only reported back: no I/O ever waits on a reactor. */
	uint64_t lock_wait; /* Nanoseconds to wait for another holder to let go; 0 for the default. */
};

/* After 0, `created` follows, never inside the call. The options are copied. */
int bdev_aio_create(const struct bdev_file_options *options, bdev_created_fn *created, void *context,
		    struct error *error);
int bdev_uring_create(const struct bdev_file_options *options, bdev_created_fn *created, void *context,
		      struct error *error);

/* Takes over a new size, or deletes the bdev if its device is gone. After 0, `done` follows. */
int bdev_file_rescan(struct bdev *bdev, done_fn *done, void *context, struct error *error);
