/* Cutting a bdev into parts. The object is the split as a whole, named after its base. */
#include "control/methods/split_bdev.h"

#include <stdio.h>

#include "bdev/bdev.h"
#include "bdev/module/split.h"
#include "bdev/stack.h"
#include "control/call.h"
#include "control/methods/layer.h"
#include "control/methods/params.h"
#include "control/object.h"
#include "control/result.h"
#include "util/text.h"

static int identify_split(struct call *call)
{
	return call_set_key(call, "split\t%s", param_resolve_bdev(call->params, "base_bdev"));
}

static struct bdev *next_part(const json_t *saved, const struct bdev *previous)
{
	const struct bdev *base = layer_base_name(saved) ? bdev_find(layer_base_name(saved)) : NULL;

	return base ? bdev_split_next_part(base, previous) : NULL;
}

static bool key_of_part(const struct bdev *bdev, char key[KEY_SIZE])
{
	const struct bdev_layer *layer = bdev_layer_of(bdev, "split");

	if (!layer)
		return false;
	snprintf(key, KEY_SIZE, "split\t%s", bdev_layer_base(layer)->name);
	/* A split that was created ahead of its base may have the base's UUID in its key. */
	dependency_for_each_on_bdev(dependency, bdev_layer_base(layer)) {
		const struct object *user = dependency->object;

		if (user->state == OBJECT_ACTIVE && user->handler->kind->provider == &split_bdev_provider)
			text_copy(key, KEY_SIZE, user->key);
	}
	return true;
}

/* A saved split will name its parts BASEp0, BASEp1 and so on. */
static bool key_of_missing_part(const char *bdev_name, char key[KEY_SIZE])
{
	const char *suffix = strrchr(bdev_name, 'p');
	char split[KEY_SIZE];
	uint64_t index;

	if (!suffix || !text_to_number(suffix + 1, UINT32_MAX, &index))
		return false;
	snprintf(split, sizeof(split), "split\t%.*s", (int)(suffix - bdev_name), bdev_name);
	if ((int64_t)index >= param_number(object_saved_params(split), "split_count", 0))
		return false;
	text_copy(key, KEY_SIZE, split);
	return true;
}

const struct bdev_provider split_bdev_provider = { next_part, key_of_part, key_of_missing_part };

static int make_split(struct bdev *base, const json_t *params, struct error *error)
{
	uint64_t bytes = (uint64_t)param_number(params, "split_size_mb", 0) * MIB;
	uint64_t blocks = (uint64_t)param_number(params, "split_size_blocks", 0);

	if (bytes && blocks)
		return error_set(error, -EINVAL, "give split_size_mb or split_size_blocks, not both");
	return bdev_split_create(base, (uint32_t)param_number(params, "split_count", 0),
				 blocks ? blocks : bytes / base->block_size, error);
}

/* The parts must stay where they are, and as many, when the base has grown by the next start. */
static void pin_parts(json_t *params, const struct bdev *part, size_t count)
{
	uint64_t bytes = part->block_count * part->block_size;

	json_object_del(params, "split_size_mb");
	json_object_del(params, "split_size_blocks");
	put_number(params, "split_count", count);
	if (bytes % MIB == 0)
		put_number(params, "split_size_mb", bytes / MIB);
	else
		put_number(params, "split_size_blocks", part->block_count);
}

static void split_undone(void *context, const struct error *error)
{
	struct call *call = context;

	call_done(call, &call->error);
}

static int create_split(struct call *call)
{
	const struct bdev *base = bdev_find(layer_base_name(call->params));
	bool was_free = base && !base->claim;
	const struct bdev *first = NULL;

	if (layer_create(call) < 0) {
		if (!was_free || !base->claim)
			return call->error.code;
		/* The parts that were made still hold the base, which the next call may want. */
		bdev_base_await_release(base, split_undone, call);
		return CALL_ASYNC;
	}
	call_return(call, json_array());
	if (base)
		first = bdev_split_next_part(base, NULL);
	for (const struct bdev *part = first; part; part = bdev_split_next_part(base, part))
		json_array_append_new(call->result, json_string(part->name));
	if (first)
		pin_parts(call->params, first, json_array_size(call->result));
	return 0;
}

static int destroy_split(struct call *call)
{
	struct bdev *base = bdev_find(layer_name_in_key(call));

	if (!base || !bdev_split_next_part(base, NULL))
		return 0;
	return call_async(bdev_split_delete(base, call_done, call, &call->error));
}

json_t *split_bdevs_describe(const struct bdev *bdev)
{
	const struct bdev_layer *layer = bdev_layer_of(bdev, "split");

	if (!layer)
		return NULL;
	return json_pack("{s:{s:s, s:I}}", "split", "base_bdev", bdev_layer_base(layer)->name,
			 "offset_blocks", (json_int_t)layer->first_block);
}

static const struct layer_kind split_kind = {
	{ LAYER_KIND, .identify = identify_split, .destroy = destroy_split,
	  .provider = &split_bdev_provider },
	make_split,
};

const struct handler split_bdev_handlers[] = {
	{ "bdev_split_create", CREATES_LAYER(split_kind, create_split) },
	{ "bdev_split_delete", EFFECT_DELETE, .kind = &split_kind.kind },
	{ 0 },
};
