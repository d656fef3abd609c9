/* Descriptors as JSON, which is how heddlectl learns the methods of loaded modules. */
#pragma once

#include "schema/schema.h"

/* NULL if there is no memory. */
json_t *descriptor_to_json(const struct method *method);

/* Returns 0, -EINVAL or -ENOMEM. The strings stay in `json`. descriptor_free() follows in every case. */
int descriptor_from_json(const json_t *json, struct method *method);
void descriptor_free(struct method *method);
