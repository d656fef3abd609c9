/* What Linux's own target, nvmet, is doing on this machine. It is only read. */
#pragma once

#include <stdbool.h>
#include <sys/stat.h>

#include "util/error.h"

/* Fails if an enabled namespace of nvmet is on the file or device at `path`, or if that cannot be known. */
int kernel_target_check_unused(const char *path, const struct stat *status, struct error *error);

/* nvmetcli does not always save keys. */
bool kernel_target_has_key(const char *hostnqn);
