/* The methods for bdevs of every kind. */
#pragma once

#include "control/method.h"

extern const struct handler bdev_handlers[];
