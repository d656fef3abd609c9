/* Layers on a base: how they follow its fate, and how their I/O gets there and back. */
#include "bdev/stack.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void base_changed(struct bdev_claim *claim, enum bdev_event event)
{
	struct bdev_base *base = container_of(claim, struct bdev_base, claim);

	list_for_each(struct bdev_layer, layer, &base->layers, link) {
		if (bdev_is_deleted(&layer->bdev))
			continue;
		if (event == BDEV_EVENT_REMOVED)
			bdev_delete(&layer->bdev, NULL, NULL);
		else if (!layer->is_window)
			bdev_resize(&layer->bdev, claim->bdev->block_count);
	}
}

static struct bdev *next_layer(struct bdev_claim *claim, const struct bdev *previous)
{
	const struct list *layers = &container_of(claim, struct bdev_base, claim)->layers;
	const struct list *link = previous ? &container_of(previous, struct bdev_layer, bdev)->link : layers;

	return link->next == layers ? NULL : &container_of(link->next, struct bdev_layer, link)->bdev;
}

int bdev_base_claim(const char *name, const char *module, struct bdev_base **claimed, struct error *error)
{
	struct bdev *bdev;

	if (bdev_lookup(name, &bdev, error) < 0)
		return error->code;

	struct bdev_base *base = calloc(1, sizeof(*base));

	if (!base)
		return error_set_errno(error, -ENOMEM, "bdev '%s'", name);
	snprintf(base->owner, sizeof(base->owner), "the %s module", module);
	base->claim = (struct bdev_claim){ .owner = base->owner,
					   .event = base_changed,
					   .next_stacked = next_layer };
	list_init(&base->layers);

	int result = bdev_claim(bdev, &base->claim, error);

	if (result < 0)
		free(base);
	else
		*claimed = base;
	return result;
}

void bdev_base_put(struct bdev_base *base)
{
	if (!list_is_empty(&base->layers))
		return;
	bdev_release(&base->claim);
	if (base->released)
		base->released(base->context, NULL);
	free(base);
}

void bdev_base_await_release(const struct bdev *bdev, done_fn *released, void *context)
{
	struct bdev_base *base = container_of(bdev->claim, struct bdev_base, claim);

	base->released = released;
	base->context = context;
}

void bdev_layer_init(struct bdev_layer *layer, struct bdev_base *base, const char *name)
{
	const struct bdev *below = base->claim.bdev;
	char uuid[UUID_TEXT_SIZE];
	char identity[UUID_TEXT_SIZE + BDEV_NAME_SIZE + 16];

	uuid_to_text(&below->uuid, uuid);
	snprintf(identity, sizeof(identity), "layer %s %s", uuid, name);
	layer->base = base;
	layer->bdev = (struct bdev){
		.uuid = uuid_derive(identity, strlen(identity)),
		.uuid_is_random = below->uuid_is_random,
		.block_size = below->block_size,
		.physical_block_size = below->physical_block_size,
		.block_count = below->block_count,
		.numa_node = below->numa_node,
		.io_types = below->io_types | BDEV_IO_BIT(BDEV_IO_FLUSH) | BDEV_IO_BIT(BDEV_IO_WRITE_ZEROES),
		.read_only = below->read_only,
		.write_cache = below->write_cache,
		.native_fua = true,
		.unmapped_reads_zeros = below->unmapped_reads_zeros,
		.shared = below->shared,
		.layers = below->layers + 1,
		.hints = below->hints,
		.limits.max_blocks[BDEV_IO_COMPARE_AND_WRITE] =
			below->limits.max_blocks[BDEV_IO_COMPARE_AND_WRITE],
	};
}

int bdev_layer_register(struct bdev_layer *layer, const struct bdev_module *module, const char *name,
			struct error *error)
{
	struct bdev_base *base = layer->base;
	int result = bdev_register(&layer->bdev, module, name, error);

	if (result < 0)
		return result;
	if (list_is_empty(&base->layers))
		snprintf(base->owner, sizeof(base->owner), "bdev '%s'", name);
	list_append(&base->layers, &layer->link);
	return 0;
}

int bdev_layer_create(struct bdev_layer *layer, const struct bdev_module *module, const char *name,
		      const char *base_name, const struct uuid *uuid, struct error *error)
{
	struct bdev_base *base = NULL;
	int result = bdev_base_claim(base_name, module->name, &base, error);

	if (base) {
		/* By the module, not the name: the same data under another name is the same disk. */
		bdev_layer_init(layer, base, module->name);
		if (!uuid_is_zero(uuid)) {
			layer->bdev.uuid = *uuid;
			layer->bdev.uuid_is_random = false;
		}
		result = bdev_layer_register(layer, module, name, error);
		bdev_base_put(base);
	}
	if (result < 0)
		free(layer);
	return result;
}

void bdev_layer_destroy(struct bdev *bdev)
{
	struct bdev_layer *layer = container_of(bdev, struct bdev_layer, bdev);

	list_remove(&layer->link);
	bdev_base_put(layer->base);
	bdev_destroyed(bdev);
	free(layer);
}

const struct bdev_layer *bdev_layer_of(const struct bdev *bdev, const char *module)
{
	if (bdev->module->destroy != bdev_layer_destroy || strcmp(bdev->module->name, module) != 0)
		return NULL;
	return container_of(bdev, struct bdev_layer, bdev);
}

static struct bdev_layer_channel *layer_channel_of(struct bdev_channel *channel)
{
	return container_of(channel, struct bdev_layer_channel, channel);
}

int bdev_layer_open_channel(struct bdev_channel *channel)
{
	struct bdev_layer_channel *own = layer_channel_of(channel);

	list_init(&own->waiting);
	list_init(&own->free_forwards);
	own->forwards_touched = 0;
	return bdev_channel_open(bdev_layer_base(container_of(channel->bdev, struct bdev_layer, bdev)),
				 channel->reactor, &own->base);
}

void bdev_layer_close_channel(struct bdev_channel *channel)
{
	bdev_channel_close(layer_channel_of(channel)->base);
}

static void end_forward(struct bdev_layer_channel *own, struct bdev_forward *forward, enum nvme_status status)
{
	struct bdev_io *upper = forward->upper;

	list_prepend(&own->free_forwards, &forward->io.link);
	upper->status = status;
	if (own->returned)
		own->returned(upper);
	else
		bdev_io_complete(upper, status);
}

static void forward_done(struct bdev_io *io)
{
	struct bdev_forward *forward = container_of(io, struct bdev_forward, io);
	struct bdev_layer_channel *own = layer_channel_of(forward->upper->channel);

	end_forward(own, forward, io->status);
	while (!list_is_empty(&own->waiting) && !list_is_empty(&own->free_forwards))
		bdev_layer_forward(&own->channel, list_pop(&own->waiting, struct bdev_io, link));
}

void bdev_layer_forward(struct bdev_channel *channel, struct bdev_io *io)
{
	uint64_t first_block = container_of(channel->bdev, struct bdev_layer, bdev)->first_block;
	struct bdev_layer_channel *own = layer_channel_of(channel);
	struct bdev_forward *forward = list_pop(&own->free_forwards, struct bdev_forward, io.link);

	if (!forward && own->forwards_touched == BDEV_STACK_DEPTH) {
		list_append(&own->waiting, &io->link);
		return;
	}
	if (!forward)
		forward = &own->forwards[own->forwards_touched++];
	forward->upper = io;
	forward->io = *io;
	forward->io.done = forward_done;
	forward->io.block += first_block;
	if (io->type == BDEV_IO_COPY)
		forward->io.source_block += first_block;

	int result = bdev_submit(own->base, &forward->io);

	if (result < 0)
		end_forward(own, forward, bdev_status_from_errno(result, io->type));
}
