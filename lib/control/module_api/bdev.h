/* A struct heddle_bdev is a struct bdev. For the control thread. */
#pragma once

#include "bdev/module.h"

/* The public operations are the first of the core's types, but counted from 1. */
#define MODULE_FIRST_OP HEDDLE_BDEV_READ
#define MODULE_IO_TYPES (BDEV_IO_BIT(BDEV_IO_COMPARE_AND_WRITE + 1) - 1)

/* Copies a module's options into this version's layout. */
int module_bdev_import_options(const char *module_name, const struct heddle_bdev_options *given,
			       struct heddle_bdev_options *options, struct error *error);

/* `module_name` must outlive the bdev. `created` may be NULL. With `needs_all_bases`, it cannot lose one. */
int module_bdev_create(const char *module_name, const struct heddle_bdev_options *options,
		       bool needs_all_bases, struct heddle_bdev **created, struct error *error);
