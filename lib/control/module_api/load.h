/* Loading modules at the start. For the control thread. */
#pragma once

#include "util/error.h"

/* Before the state or a configuration is read. It blocks. */
int modules_load(const char *path, struct error *error);

/* Once every bdev is gone, and no call or object is left. */
void modules_unload(void);
