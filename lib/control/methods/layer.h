/* What the methods of the delay, error and split bdevs share. */
#pragma once

#include <string.h>

#include "control/methods/methods.h"

struct layer_kind {
	struct kind kind;
	int (*create)(struct bdev *base, const json_t *params, struct error *error);
};

/* The rest of the handler of a method that creates. `function` calls layer_create(). */
#define CREATES_LAYER(layer, function) \
	EFFECT_CREATE, &(layer).kind, .check = layer_check, .run = (function), .rehearse = (function)

/* Each of the three has its own name for this parameter. */
const char *layer_base_name(const json_t *params);

/* For struct kind. A layer that waits stands on nothing yet. */
const char *layer_needs_base(const json_t *saved);

/* The bdev's name; or for a split, the base's. */
static inline const char *layer_name_in_key(const struct call *call)
{
	return strchr(call->key, '\t') + 1;
}

/* NULL unless the bdev is there, and of that module. */
struct bdev *layer_find(const char *name, const char *module);

int layer_check(struct call *call);

/* Makes the layer, or has it wait for its base. */
int layer_create(struct call *call);
int layer_destroy(struct call *call, const char *module);

/* These do nothing unless the layer waits. The first has it made from call->saved. */
void layer_update_waiting(const struct call *call);
void layer_stop_waiting(const char *key);
