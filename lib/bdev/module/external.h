/* The bdevs of loaded modules: <heddle/module.h> on top of the core. For the control thread. */
#pragma once

#include <heddle/module.h>

#include "bdev/bdev.h"

/* `module_name` must outlive the bdev. `options` has this version's layout; what it points to may not. */
int bdev_external_create(const char *module_name, const struct heddle_bdev_options *options,
			 struct heddle_bdev **created, struct error *error);

/* NULL for a bdev of a built-in module. */
struct heddle_bdev *bdev_external_of(const struct bdev *bdev);

/* As given at creation; the text is empty if there was none. */
const char *bdev_external_driver_specific(const struct heddle_bdev *external);
void *bdev_external_user(const struct heddle_bdev *external);
