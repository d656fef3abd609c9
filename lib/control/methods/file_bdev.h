/* The methods for aio and uring bdevs. */
#pragma once

#include "bdev/bdev.h"
#include "control/method.h"

extern const struct handler file_bdev_handlers[];

/* The "driver_specific" of bdev_get_bdevs; NULL for a bdev of another module. */
json_t *file_bdevs_describe(const struct bdev *bdev);
