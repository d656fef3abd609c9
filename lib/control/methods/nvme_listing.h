/* The methods for listing NVMe controllers. */
#pragma once

#include "bdev/bdev.h"
#include "control/method.h"

extern const struct handler nvme_listing_handlers[];

/* The "driver_specific" of bdev_get_bdevs; NULL for a bdev of another module. */
json_t *nvme_bdevs_describe(const struct bdev *bdev);
