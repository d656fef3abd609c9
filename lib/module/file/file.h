/* Files and kernel block devices, through libaio ("aio") or io_uring ("uring"). For the control thread. */
#pragma once

#include "bdev/bdev.h"

#define BDEV_FILE_DEFAULT_LOCK_WAIT (5 * SECOND)

#define BDEV_FILE_IDENTITY_SIZE 512

/* How a disk gets its UUID if none is given. */
enum bdev_file_uuid {
	BDEV_FILE_UUID_REPEATABLE, /* Nothing saves it, so the next start must arrive at the same. */
	BDEV_FILE_UUID_UNIQUE,	   /* It will be saved, so it can differ even from a clone's. */
	BDEV_FILE_UUID_LEGACY,	   /* The one that a disk had whose saved entry has none. */
};

struct bdev_file_options {
	const char *name;
	const char *filename;
	uint32_t block_size; /* 0 for a block device's own, or 512 for a file. */
	struct uuid uuid;    /* Zero to leave it to `default_uuid`. */
	enum bdev_file_uuid default_uuid;
	char identity[BDEV_FILE_IDENTITY_SIZE]; /* Unless it is empty, other storage fails with -EMEDIUMTYPE.
						 */
	bool is_saved;				/* So that failure can be mended with heddle_accept_disk. */
	bool force;				/* Allows blocks that a loss of power may tear. */
	bool read_only;
	bool write_cache; /* Writes may complete before they are durable. */
	bool skips_examine;
	bool no_fallocate;  /* SPDK's "fallocate": false. No unmap, and zeros are written out. */
	bool nowait;	    /* Only reported back: no I/O ever waits on a reactor. */
	uint64_t lock_wait; /* Nanoseconds to wait for another holder to let go; 0 for the default. */
	int fd; /* If positive, the file as bdev_file_dup() gave it. After 0 from the creation, it is the
		   disk's. */
	bool is_early;		     /* It is only opened. The next creation with its name registers it. */
	const char *state_directory; /* Where faults are recorded, or NULL. Not copied. */
};

/* After 0, `created` follows, never inside the call. The options are copied. */
int bdev_aio_create(const struct bdev_file_options *options, bdev_created_fn *created, void *context,
		    struct error *error);
int bdev_uring_create(const struct bdev_file_options *options, bdev_created_fn *created, void *context,
		      struct error *error);

/* Those that it was created with, but with the identity of its storage, and `force` only if that is needed.
 */
const struct bdev_file_options *bdev_file_options(const struct bdev *bdev);

/* Blocks. Finds the identity of what a path leads to, without locking it. */
int bdev_file_identify(const char *path, char identity[BDEV_FILE_IDENTITY_SIZE], struct error *error);

/* Goes on with the file that has its path now, and has this identity. After 0, `done` follows. */
int bdev_file_reopen(struct bdev *bdev, const char *identity, done_fn *done, void *context,
		     struct error *error);

/* Duplicates the open file, with its locks. After 0, `done` follows with a descriptor or a negative errno. */
int bdev_file_dup(struct bdev *bdev, void (*done)(void *context, int fd), void *context, struct error *error);

/* Takes over a new size, or deletes the bdev if its device is gone. After 0, `done` follows. */
int bdev_file_rescan(struct bdev *bdev, bool may_shrink, done_fn *done, void *context, struct error *error);
