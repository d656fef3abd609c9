/* One word of a command line as a JSON value. Whether the value is acceptable is the daemon's to say. */
#pragma once

#include "schema/schema.h"

/* *value is a new reference, or NULL if there is no memory. */
int value_parse(const struct param *param, const char *text, json_t **value, struct error *error);

/* MiB, which may have a fraction, or a size with a unit, as a count of blocks. */
int value_parse_size(const char *text, int64_t block_size, json_t **value, struct error *error);
