/* Objects as heddlectl's diff and apply need to know them, whether they exist or a file asks for them. */
#pragma once

#include "control/object.h"

/* A call as the object that it is about, or {error}. Nothing is run. */
json_t *describe_call(const char *method, const json_t *params);

/* An object that exists, with the call that would delete it. */
json_t *describe_object(const struct object *object);

/* For each method that creates an object: {method that changes it: {its parameter: whether it is required}}.
 */
json_t *describe_changers(void);
