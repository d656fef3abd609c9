/* The methods for split bdevs. */
#pragma once

#include "bdev/bdev.h"
#include "control/method.h"

extern const struct handler split_bdev_handlers[];

extern const struct bdev_provider split_bdev_provider;

/* The "driver_specific" of bdev_get_bdevs; NULL for a bdev of another module. */
json_t *split_bdevs_describe(const struct bdev *bdev);
