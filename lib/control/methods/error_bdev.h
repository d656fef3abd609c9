/* The methods for error bdevs. */
#pragma once

#include "bdev/bdev.h"
#include "control/method.h"

extern const struct handler error_bdev_handlers[];

/* The "driver_specific" of bdev_get_bdevs; NULL for a bdev of another module. */
json_t *error_bdevs_describe(const struct bdev *bdev);
