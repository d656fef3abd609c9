/* What `status` and `doctor` say of an allowed host's keys. `host` is from nvmf_get_subsystems. */
#pragma once

#include <jansson.h>

#define HOST_KEYS 3

/* "none", "dhchap", "dhchap two-way", "tls", or a combination. */
const char *host_authentication(const json_t *host);

/* The names of its keys that keyring_get_keys lacks, and their number. None if `keyring` is NULL. */
size_t host_missing_keys(const json_t *host, const json_t *keyring, const char *names[HOST_KEYS]);
