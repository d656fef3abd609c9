/* Building the JSON of a result. A failed allocation fails the call later. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include <jansson.h>

static inline void put_number(json_t *object, const char *name, uint64_t number)
{
	json_object_set_new(object, name, json_integer((json_int_t)number));
}

static inline void put_string(json_t *object, const char *name, const char *text)
{
	json_object_set_new(object, name, json_string(text));
}

static inline void put_boolean(json_t *object, const char *name, bool value)
{
	json_object_set_new(object, name, json_boolean(value));
}
