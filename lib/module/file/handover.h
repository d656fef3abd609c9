/* In an upgrade each open file passes to the new process, so that its locks are never let go. */
#pragma once

#include <stdbool.h>

#include "util/error.h"

/* For struct module. */
void file_prepare_upgrade(bool is_last, done_fn *done, void *context);
void file_upgrade_ended(void);

/* For bdev_file_options: the descriptor from the old process, or 0. */
int file_take_over(const char *name);
