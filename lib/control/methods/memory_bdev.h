/* The methods for null and malloc bdevs. */
#pragma once

#include "control/method.h"

extern const struct handler memory_bdev_handlers[];
