/* NVMe Qualified Names. */
#pragma once

#include "nvme/wire.h"
#include "util/error.h"

#define NVME_NQN_MAX_LENGTH 223
#define NVME_DISCOVERY_NQN "nqn.2014-08.org.nvmexpress.discovery"
#define NVME_UUID_NQN_PREFIX "nqn.2014-08.org.nvmexpress:uuid:"

/*
 * Takes any printable UTF-8, not only the specification's form: nvmet serves names such as "backups". It
 * reads at most NVME_NQN_SIZE bytes, so `nqn` may be a peer's unterminated field. Returns 0 or -EINVAL.
 */
int nvme_nqn_check(const char *nqn, struct error *error);

/* The same, but it may be empty. */
int nvme_nqn_check_text(const char *nqn, struct error *error);
