/* In an upgrade each open file passes to the new process, so that its locks are never let go. */
#pragma once

#include <stdbool.h>

#include "util/error.h"

/* For struct module. */
void file_prepare_upgrade(bool is_last, done_fn *done, void *context);
void file_upgrade_ended(void);
void file_open_early(done_fn *done, void *context);
void file_close_late(void);
