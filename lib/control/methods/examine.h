/* Which bdevs the modules may examine, and the method that asks for it. */
#pragma once

#include "bdev/bdev.h"
#include "control/method.h"

extern const struct handler examine_handlers[];

/* False if bdev_set_options has turned the automatic examination off, and bdev_examine has not named it. */
bool examine_is_wanted(const struct bdev *bdev);
