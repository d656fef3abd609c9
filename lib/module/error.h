/* A bdev that fails, holds or corrupts the I/O to its base on request. For the control thread. */
#pragma once

#include "bdev/bdev.h"

enum bdev_fault_kind {
	BDEV_FAULT_STATUS,
	BDEV_FAULT_PENDING, /* Held until bdev_error_resume(); aborted if the bdev goes first. */
	BDEV_FAULT_CORRUPT,
	BDEV_FAULT_BUSY, /* A lack of resources: the I/O waits a moment, and then goes on. */
};

struct bdev_fault {
	enum bdev_fault_kind kind;
	uint32_t count;	      /* How many I/Os it strikes. 0 clears the fault. */
	uint64_t queue_depth; /* It strikes only while a reactor has so many I/Os at the base. */
	enum nvme_status status;
	uint64_t corrupt_offset; /* This byte of the I/O's data is XORed with the value. */
	uint8_t corrupt_value;
};

/* Its name is "EE_" and the base's. A zero UUID is derived from the base's. */
int bdev_error_create(const struct bdev *base, const struct uuid *uuid, struct bdev **created,
		      struct error *error);

/* For an error bdev only. The fault replaces that of each type in `io_types`, a set of BDEV_IO_BIT(). */
void bdev_error_inject(struct bdev *bdev, uint32_t io_types, const struct bdev_fault *fault);
void bdev_error_resume(struct bdev *bdev);
