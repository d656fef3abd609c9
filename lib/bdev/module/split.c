/* The split bdevs: windows on a base that they claim together. */
#include "bdev/module/split.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "bdev/stack.h"

struct deletion {
	unsigned int parts_left;
	done_fn *done;
	void *context;
};

static const struct bdev_module split_module = {
	.name = "split",
	.product_name = "Split Disk",
	.channel_size = sizeof(struct bdev_layer_channel),
	.open_channel = bdev_layer_open_channel,
	.close_channel = bdev_layer_close_channel,
	.submit = bdev_layer_forward,
	.destroy = bdev_layer_destroy,
};

static int create_part(struct bdev_base *base, uint32_t index, uint64_t part_blocks, struct error *error)
{
	struct bdev_layer *layer = calloc(1, sizeof(*layer));
	char name[BDEV_NAME_SIZE + 16];
	char window[64];

	snprintf(name, sizeof(name), "%sp%u", base->claim.bdev->name, index);
	if (!layer)
		return error_set_errno(error, -ENOMEM, "bdev '%s'", name);
	layer->is_window = true;
	layer->first_block = index * part_blocks;
	snprintf(window, sizeof(window), "split %" PRIu64 " %" PRIu64, layer->first_block, part_blocks);
	bdev_layer_init(layer, base, window);
	layer->bdev.block_count = part_blocks;

	int result = bdev_layer_register(layer, &split_module, name, error);

	if (result < 0)
		free(layer);
	return result;
}

int bdev_split_create(struct bdev *bdev, uint32_t count, uint64_t part_blocks, struct error *error)
{
	struct bdev_base *base;
	int result = 0;

	if (count == 0 || count > BDEV_SPLIT_MAX_PARTS)
		return error_set(error, -EINVAL, "bdev '%s': split_count is %u, but must be from 1 to %u",
				 bdev->name, count, BDEV_SPLIT_MAX_PARTS);
	if (part_blocks == 0)
		part_blocks = bdev->block_count / count;
	if (part_blocks == 0 || part_blocks > bdev->block_count)
		return error_set(error, -EINVAL,
				 "bdev '%s' has only %" PRIu64 " blocks; ask for fewer or smaller parts",
				 bdev->name, bdev->block_count);
	if (bdev_base_claim(bdev->name, split_module.name, &base, error) < 0)
		return error->code;
	for (uint32_t index = 0; index < MIN(count, bdev->block_count / part_blocks) && result == 0; index++)
		result = create_part(base, index, part_blocks, error);
	if (result < 0) {
		list_for_each(struct bdev_layer, layer, &base->layers, link)
			bdev_delete(&layer->bdev, NULL, NULL);
	}
	bdev_base_put(base);
	return result;
}

struct bdev *bdev_split_next_part(const struct bdev *base, const struct bdev *part)
{
	struct bdev *next = bdev_next_stacked(base, part);

	return next && next->module == &split_module ? next : NULL;
}

static void part_deleted(void *context, const struct error *error)
{
	struct deletion *deletion = context;

	if (--deletion->parts_left > 0)
		return;
	deletion->done(deletion->context, NULL);
	free(deletion);
}

int bdev_split_delete(struct bdev *base, done_fn *done, void *context, struct error *error)
{
	struct bdev *part = bdev_split_next_part(base, NULL);

	if (!part)
		return error_set(error, -ENODEV, "bdev '%s' is not split: No such device", base->name);

	struct deletion *deletion = malloc(sizeof(*deletion));

	/* The deletion is saved by now, so it must happen even if only its last part can be waited for. */
	for (struct bdev *next; !deletion && part; part = next) {
		next = bdev_split_next_part(base, part);
		bdev_delete(part, next ? NULL : done, context);
	}
	if (!deletion)
		return 0;
	*deletion = (struct deletion){ .done = done, .context = context };
	for (; part; part = bdev_split_next_part(base, part)) {
		deletion->parts_left++;
		bdev_delete(part, part_deleted, deletion);
	}
	return 0;
}
