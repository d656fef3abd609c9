/* Which user of this machine is at the other end of a loopback connection. For the control thread. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "nvme/address.h"

/* The first lookup may wait for Linux to load a module. This makes it, before anything is served. */
void loopback_prepare(void);

/*
 * The owner of the peer's socket, which is root for the kernel's own. -ENOENT if no established TCP socket of
 * this network namespace has these two ends, or Linux has no tcp_diag.
 */
int loopback_find_user(const struct nvme_address *local, const struct nvme_address *peer, uid_t *user);
