/* NVMe controllers and their bdevs, as bdev_nvme_get_controllers and bdev_get_bdevs show them. */
#pragma once

#include <jansson.h>

#include "module/nvme/nvme.h"

json_t *nvme_describe_controller(const struct bdev_nvme *nvme);

/* The "driver_specific" of an nvme bdev. */
json_t *nvme_describe_bdev(const struct bdev *bdev);
