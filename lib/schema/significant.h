/* What a call's parameters mean, in a form that can be compared. */
#pragma once

#include "schema/schema.h"

/*
 * A new object with those checked parameters that have an effect and are not at their default. Identifiers
 * have one spelling.
 */
json_t *schema_significant(const struct method *method, const json_t *params);
