/* The INI configuration of SPDK before v20.10, as far as an initiator needs it: the [Nvme] section. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

#include "util/error.h"

/* Whether a file's text, as config_read_text() gives it, is meant to be INI rather than JSON. */
bool ini_recognize(const char *text);

/* Fills the empty `entries` with the calls that do the same, in config_read()'s form. `text` is cut up. */
int ini_add_entries(json_t *entries, const char *path, char *text, struct error *error);
