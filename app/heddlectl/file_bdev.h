/* The bdev that `pool` and `volume` make of a file or a device that the user has named. */
#pragma once

#include "disk.h"

/* Fills in the path, the filename and the bdev's name, as `export` would. */
int file_bdev_name(struct disk *file, const char *path, struct error *error);

/* Takes "block_size", "write_cache" and "examine" from `options`, which may be NULL. */
int file_bdev_add(struct client *client, const struct disk *file, const json_t *options, struct error *error);

/* Leaves the file. Returns `result` if that is a failure already, and then keeps `error` too. */
int file_bdev_remove(struct client *client, const char *bdev, int result, struct error *error);

/* The entry of bdev_get_bdevs as a new reference, or NULL. */
json_t *file_bdev_query(struct client *client, const char *name, struct error *error);

/* Fails unless it can be read and shows no data where file systems and partition tables begin. */
int file_bdev_check_blank(const struct disk *file, struct error *error);
