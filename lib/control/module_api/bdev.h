/* A struct heddle_bdev is a struct bdev. For the control thread. */
#pragma once

#include "bdev/module.h"

/* The public operations are the first of the core's types, but counted from 1. */
#define MODULE_FIRST_OP HEDDLE_BDEV_READ
#define MODULE_IO_TYPES (BDEV_IO_BIT(BDEV_IO_COMPARE_AND_WRITE + 1) - 1)

/* Copies a module's options into this version's layout. */
int module_bdev_import_options(const char *module_name, const struct heddle_bdev_options *given,
			       struct heddle_bdev_options *options, struct error *error);

/* What the call that creates a bdev says about it. */
struct module_bdev_terms {
	bool needs_all_bases;
	bool allows_write_cache;
};

/* `module_name` must outlive the bdev. `created` may be NULL. */
int module_bdev_create(const char *module_name, const struct heddle_bdev_options *options,
		       struct module_bdev_terms terms, struct heddle_bdev **created, struct error *error);
