/* NVMe controllers and their bdevs, as bdev_nvme_get_controllers and bdev_get_bdevs show them. */
#pragma once

#include <jansson.h>

#include "module/nvme/nvme.h"

json_t *nvme_describe_controller(const struct bdev_nvme *nvme);

/* Appends the paths of an nvme bdev, as bdev_nvme_get_io_paths shows them. */
void nvme_add_io_paths(json_t *paths, const struct bdev *bdev);

/* The model, serial number and firmware, as members of `object`. */
void nvme_put_product(json_t *object, const struct heddle_controller_info *info);

/* The "driver_specific" of an nvme bdev. */
json_t *nvme_describe_bdev(const struct bdev *bdev);
