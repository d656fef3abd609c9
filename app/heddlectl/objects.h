/*
 * The objects of a configuration, as heddle_get_objects gives them (lib/control/describe.c). A set of
 * objects is a JSON object with their keys as its names. doc/state.md lists the keys.
 */
#pragma once

#include "client.h"
#include "schema/key.h"
#include "schema/schema.h"

/* {objects: the set that the target has, changers}. A new reference, or NULL. */
json_t *objects_fetch(struct client *client, struct error *error);

/* A new array with a description for each {method, params}; or NULL. */
json_t *objects_describe(struct client *client, const json_t *entries, struct error *error);

/*
 * Keeps the daemon from looking for a pool or an array in the files that these {method, params} give to
 * hosts or to an array. It would do so between their bdevs' creation and the call that uses them.
 */
void objects_skip_examine(json_t *entries);

static inline const char *object_key(const json_t *object)
{
	return param_string(object, "key");
}

static inline const char *object_method(const json_t *object)
{
	return param_string(object, "method");
}

static inline json_t *object_params(const json_t *object)
{
	return json_object_get(object, "params");
}

static inline bool object_has(const json_t *object, const char *flag)
{
	return param_boolean(object, flag, false);
}

bool object_is(const json_t *object, const char *method);

/* Its parameters, or a namespace's own. */
json_t *object_fields(const json_t *object);

/* A new array with the keys, or roots of keys, of the objects without which it cannot exist. */
json_t *object_needs(const json_t *object);

/* For a set of keys. */
static inline void set_add(json_t *set, const char *key)
{
	json_object_set_new(set, key, json_true());
}
