/* The handler of bdev_nvme_get_controller_health_info. */
#pragma once

#include "control/call.h"

call_fn nvme_get_health;
