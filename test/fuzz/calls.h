/* Taking a call as far as it goes without an effect: validation, and what libheddle would be told. */
#pragma once

#include "schema/schema.h"

/* Returns the checked parameters, or NULL with `error` set. */
json_t *check_call(const struct method *method, const json_t *params, struct error *error);

/* For the array that config_read() gives. */
void check_entries(const json_t *entries);
