/* The split bdevs and their methods. The parts claim their base together, and are saved as one object. */
#include "module/split.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "bdev/stack.h"
#include "control/bdev_kind.h"
#include "control/methods/params.h"
#include "control/module.h"
#include "control/object.h"
#include "control/result.h"
#include "util/text.h"

#define SPLIT_KEY "split\t"

struct part {
	struct bdev bdev;
	uint64_t first_block; /* In the base. */
};

struct deletion {
	unsigned int parts_left;
	done_fn *done;
	void *context;
};

static void split_submit(void *state, struct bdev_io *io)
{
	bdev_forward(io, ((const struct part *)state)->first_block);
}

static json_t *split_describe(const struct bdev *bdev)
{
	return json_pack("{s:{s:s, s:I}}", "split", "base_bdev", bdev_base(bdev, 0)->name, "offset_blocks",
			 (json_int_t)container_of(bdev, struct part, bdev)->first_block);
}

static const struct bdev_module split_module = {
	.name = "split",
	.product_name = "Split Disk",
	.ops.submit = split_submit,
	.describe = split_describe,
	.shares_bases = true,
};

static int create_part(const struct bdev *base, uint32_t index, uint64_t part_blocks, struct error *error)
{
	struct part *part = calloc(1, sizeof(*part));
	char name[BDEV_NAME_SIZE + 16];
	char label[64];

	snprintf(name, sizeof(name), "%sp%u", base->name, index);
	if (!part)
		return error_set_errno(error, -ENOMEM, "bdev '%s'", name);
	part->first_block = index * part_blocks;
	snprintf(label, sizeof(label), "split %" PRIu64 " %" PRIu64, part->first_block, part_blocks);
	bdev_inherit(&part->bdev, base, &(struct uuid){ 0 }, label);
	part->bdev.block_count = part_blocks;
	/* A file that has held a store or an array is not marked, but has hosts' data behind its start. */
	part->bdev.may_hold_host_data |= index > 0 && !uuid_is_zero(&base->storage_id);

	int result =
		bdev_register(&part->bdev, &split_module, name, (const char *[]){ base->name, NULL }, error);

	if (result < 0)
		free(part);
	return result;
}

int bdev_split_create(struct bdev *bdev, uint32_t count, uint64_t part_blocks, struct error *error)
{
	if (count == 0 || count > BDEV_SPLIT_MAX_PARTS)
		return error_set(error, -EINVAL, "bdev '%s': split_count is %u, but must be from 1 to %u",
				 bdev->name, count, BDEV_SPLIT_MAX_PARTS);
	if (part_blocks == 0)
		part_blocks = bdev->block_count / count;
	if (part_blocks == 0 || part_blocks > bdev->block_count)
		return error_set(error, -EINVAL,
				 "bdev '%s' has only %" PRIu64 " blocks; ask for fewer or smaller parts",
				 bdev->name, bdev->block_count);

	int result = bdev_check_unclaimed(bdev, error);

	for (uint32_t index = 0; index < MIN(count, bdev->block_count / part_blocks) && result == 0; index++)
		result = create_part(bdev, index, part_blocks, error);
	return result;
}

static struct bdev *next_part(const struct bdev *base, const struct bdev *part)
{
	struct bdev *next = bdev_next_stacked(base, part);

	return next && next->module == &split_module ? next : NULL;
}

static void part_deleted(void *context, const struct error *error)
{
	struct deletion *deletion = context;

	assert(deletion->parts_left > 0);
	if (--deletion->parts_left > 0)
		return;
	deletion->done(deletion->context, NULL);
	free(deletion);
}

int bdev_split_delete(struct bdev *base, done_fn *done, void *context, struct error *error)
{
	struct bdev *part = next_part(base, NULL);

	if (!part)
		return error_set(error, -ENODEV, "bdev '%s' is not split: No such device", base->name);

	struct deletion *deletion = malloc(sizeof(*deletion));

	/* The deletion is saved by now, so it must happen even if only its last part can be waited for. */
	for (struct bdev *next; !deletion && part; part = next) {
		next = next_part(base, part);
		bdev_delete(part, next ? NULL : done, context);
	}
	if (!deletion)
		return 0;
	*deletion = (struct deletion){ .done = done, .context = context };
	for (; part; part = next_part(base, part)) {
		deletion->parts_left++;
		bdev_delete(part, part_deleted, deletion);
	}
	return 0;
}

/* Methods */

static const struct bdev_provider provider;

static int make_split_key(struct call *call)
{
	return call_set_key(call, SPLIT_KEY "%s", param_resolve_bdev(call->params, "base_bdev"));
}

static const json_t *split_base(const json_t *params)
{
	return json_object_get(params, "base_bdev");
}

static struct bdev *next_bdev(const json_t *saved, const struct bdev *previous)
{
	const char *name = json_string_value(split_base(saved));
	const struct bdev *base = name ? bdev_find(name) : NULL;

	return base ? next_part(base, previous) : NULL;
}

static bool key_of_part(const struct bdev *bdev, char key[KEY_SIZE])
{
	if (bdev->module != &split_module)
		return false;
	snprintf(key, KEY_SIZE, SPLIT_KEY "%s", bdev_base(bdev, 0)->name);
	/* A split that was created ahead of its base may have the base's UUID in its key. */
	dependency_for_each_on_bdev(dependency, bdev_base(bdev, 0)) {
		const struct object *user = dependency->object;

		if (user->state == OBJECT_ACTIVE && user->handler->kind->provider == &provider)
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
	snprintf(split, sizeof(split), SPLIT_KEY "%.*s", (int)(suffix - bdev_name), bdev_name);
	if ((int64_t)index >= param_number(object_saved_params(split), "split_count", 0))
		return false;
	text_copy(key, KEY_SIZE, split);
	return true;
}

static const struct bdev_provider provider = { next_bdev, key_of_part, key_of_missing_part };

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
	struct bdev *base = bdev_kind_find_base(call);
	bool was_free = base && !base->claim;
	struct error unused;

	if (base && make_split(base, call->params, &call->error) < 0) {
		/* The parts that were made hold the base, which the next call may want. */
		if (was_free && bdev_split_delete(base, split_undone, call, &unused) == 0)
			return CALL_ASYNC;
		return call->error.code;
	}
	call_return(call, json_array());
	if (!base)
		return 0;

	const struct bdev *first = next_part(base, NULL);

	assert(first);
	for (const struct bdev *part = first; part; part = next_part(base, part))
		json_array_append_new(call->result, json_string(part->name));
	pin_parts(call->params, first, json_array_size(call->result));
	return 0;
}

static int destroy_split(struct call *call)
{
	struct bdev *base = bdev_find(call->key + strlen(SPLIT_KEY));

	if (!base || !next_part(base, NULL))
		return 0;
	return call_async(bdev_split_delete(base, call_done, call, &call->error));
}

static const struct object_kind split_kind = {
	.section = "bdev",
	.stage = STAGE_BDEV,
	.make_key = make_split_key,
	.destroy = destroy_split,
	.provider = &provider,
	STACKED_KIND(split_base),
};

static const struct handler handlers[] = {
	{ "bdev_split_create", EFFECT_CREATE, &split_kind, .run = create_split, .dry_run = create_split },
	{ "bdev_split_delete", EFFECT_DELETE, .kind = &split_kind },
	{ 0 },
};

struct module module_split = { .handlers = handlers, .provider = &provider };
