/* What the files of the RAM disk share. */
#pragma once

#include "bdev/offload.h"
#include "control/module.h"
#include "module/malloc/malloc.h"

/* A stripe holds whole blocks of any size. Its lock also serves the stripes a multiple of STRIPES away. */
#define STRIPE_SIZE (64 * KIB)
#define STRIPES 1024U

struct ram_disk {
	struct bdev bdev;
	char *memory;
	size_t size;
	struct bdev_offload offload;

	/* For an upgrade its memory moves into a file, from the start on, and afterwards back. */
	int shared_fd;
	_Atomic size_t shared_size; /* It changes only under the locks of the unit at that offset. */
	struct work conversion;
	struct list conversion_link;
	bool is_converting;
	bool converts_to_shared;
	int conversion_result;
	bool is_handed_over;

	_Atomic uint32_t sequences[STRIPES]; /* Odd while the stripe is locked. */
};

/* io.c. The functions are for workers, and a range lies within one ENV_CHUNK_UNIT. */
extern const struct bdev_module malloc_module;
int malloc_run_on_worker(struct bdev_io *io);
void malloc_lock_range(struct ram_disk *disk, uint64_t offset, size_t length);
void malloc_unlock_range(struct ram_disk *disk, uint64_t offset, size_t length);

/* disk.c */
void malloc_destroy(void *user);

/* upgrade.c: as in struct module. */
void malloc_prepare_upgrade(bool is_last, done_fn *done, void *context);
void malloc_upgrade_ended(void);
