/* A bdev that a store uses, as its base or as the parent of clones: a channel on each reactor, and I/O in
 * bytes. */
#pragma once

#include "bdev/bdev.h"
#include "reactor/runtime.h"

struct lvol_disk {
	struct bdev_claim claim; /* Its owner takes and releases it. */
	struct lvol_disk_channel *channels;

	struct reactor_iter iter;
	int result;
	void (*done)(struct lvol_disk *disk, int result);
};

/* On the control thread. Returns 0 or -ENOMEM. */
int lvol_disk_init(struct lvol_disk *disk);
void lvol_disk_destroy(struct lvol_disk *disk);

/*
 * On the control thread, under the claim, one at a time. The closing waits for the I/O in flight, and follows
 * a failed opening too. Afterwards the disk may be opened again.
 */
void lvol_disk_open(struct lvol_disk *disk, void (*done)(struct lvol_disk *disk, int result));
void lvol_disk_close(struct lvol_disk *disk, void (*done)(struct lvol_disk *disk, int result));

struct lvol_io {
	uint8_t type;
	uint8_t flags;
	uint64_t offset;
	uint64_t length;
	struct iov_cursor data; /* For a read or a write. The vector itself is copied. */
	void (*done)(void *context, enum nvme_status status);
	void *context;
};

/* On that reactor. After 0, `done` follows, never inside the call. -ENODEV if the disk is not open. */
int lvol_disk_submit(struct lvol_disk *disk, const struct reactor *reactor, const struct lvol_io *io);

/* Does a volume's whole read or write at `offset`, with its own vector, and completes it. */
void lvol_disk_forward(struct lvol_disk *disk, struct bdev_io *parent, uint64_t offset, uint64_t length);
