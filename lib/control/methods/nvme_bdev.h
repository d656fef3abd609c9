/* The methods for NVMe controllers. */
#pragma once

#include "control/call.h"

extern const struct handler nvme_bdev_handlers[];

extern const struct bdev_provider nvme_bdev_provider;

/* Finds the controller of the parameter "name", or fails with `code`. */
struct bdev_nvme;
int nvme_bdevs_lookup(struct call *call, int code, struct bdev_nvme **nvme);
