/* What the methods of the delay, error and split bdevs share. */
#pragma once

#include <string.h>

#include "bdev/bdev.h"
#include "control/call.h"

struct layer_kind {
	struct kind kind;
	int (*create)(struct bdev *base, const json_t *params, struct error *error);
};

/* What their struct kind has in common. SPDK saves configurations that list them before their bases. */
#define LAYER_KIND                                                                         \
	.section = "bdev", .stage = STAGE_BDEV, .bases = layer_base, .claims_bases = true, \
	.waits_for_bases = true

/* The rest of the handler of a method that creates. `function` calls layer_create(). */
#define CREATES_LAYER(layer, function) \
	EFFECT_CREATE, &(layer).kind, .check = layer_check, .run = (function), .dry_run = (function)

/* Each of the three has its own name for this parameter. */
const json_t *layer_base(const json_t *params);
const char *layer_base_name(const json_t *params);

/* The bdev's name; or for a split, the base's. */
static inline const char *layer_name_in_key(const struct call *call)
{
	return strchr(call->key, '\t') + 1;
}

/* NULL unless the bdev is there, and of that module. */
struct bdev *layer_find(const char *name, const char *module);

int layer_check(struct call *call);

/* Creates the layer, or sets call->lacks_base. */
int layer_create(struct call *call);
int layer_destroy(struct call *call, const char *module);
