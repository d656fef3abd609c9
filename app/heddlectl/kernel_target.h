/* What Linux's own target, nvmet, is doing on this machine. It is only read. */
#pragma once

#include <sys/stat.h>

#include "util/secret.h"

/* -EBUSY if an enabled namespace of nvmet is on the file or device at `path`; -EACCES if there is no telling.
 */
int kernel_target_check_unused(const char *path, const struct stat *status, struct error *error);

/*
 * nvmetcli does not always save keys. `text` is empty if there is none, and the caller wipes it. Returns
 * false if nvmet does not have the host, or the key cannot be read.
 */
bool kernel_target_read_key(const char *hostnqn, const char *attribute, char text[SECRET_SIZE]);
