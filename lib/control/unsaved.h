/* Deleting a bdev that no saved call has made, such as one that a module has found by examining its base. */
#pragma once

#include <stdbool.h>

#include "util/error.h"

/*
 * Deletes the saved objects that depend on the bdev, such as its namespace, and then the bdev. Unless
 * `is_registered`, the bdev is missing, and one that has its name is left alone. On the control thread, where
 * `done` follows too, never inside the call.
 */
int unsaved_bdev_delete(const char *name, bool is_registered, done_fn *done, void *context,
			struct error *error);
