/* NVMe Qualified Names. */
#pragma once

#include "nvme/wire.h"
#include "util/error.h"

#define NVME_NQN_MAX_LENGTH 223
#define NVME_DISCOVERY_NQN "nqn.2014-08.org.nvmexpress.discovery"
#define NVME_UUID_NQN_PREFIX "nqn.2014-08.org.nvmexpress:uuid:"

/*
 * Takes "nqn.YYYY-MM." and any printable UTF-8 after it: real hosts break the rules for the domain. It
 * reads at most NVME_NQN_SIZE bytes, so `nqn` may be a peer's unterminated field. Returns 0 or -EINVAL.
 */
int nvme_nqn_check(const char *nqn, struct error *error);

/* The same, but of any form, and even empty. */
int nvme_nqn_check_text(const char *nqn, struct error *error);
