/* What Linux's own target, nvmet, is doing on this machine. It is only read. */
#pragma once

#include <sys/stat.h>

#include "util/secret.h"

/* Fails if an enabled namespace of nvmet is on the file or device at `path`, or if that cannot be known. */
int kernel_target_check_unused(const char *path, const struct stat *status, struct error *error);

/* nvmetcli does not always save keys. `text` is empty if there is none, and the caller wipes it. */
void kernel_target_read_key(const char *hostnqn, const char *attribute, char text[SECRET_SIZE]);
