/* Making and growing sparse image files for the daemon, which may run as another user. */
#pragma once

#include <stdint.h>

#include "client.h"

/* Fails with -EEXIST if anything is at `path`. The file has mode 0600, and root gives it to the daemon's
 * user. */
int image_create(struct client *client, const char *path, uint64_t size, struct error *error);

/* Refuses to shrink it, and what is no regular file. The daemon notices with bdev_aio_rescan. */
int image_grow(const char *path, uint64_t size, struct error *error);
