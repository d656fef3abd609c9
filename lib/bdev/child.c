/* The child I/Os that a stacked bdev sends to its bases. */
#include <errno.h>
#include <stdlib.h>

#include "bdev/core.h"
#include "bdev/stack.h"

struct child {
	struct bdev_io io;
	struct bdev_channel *channel; /* The stacked bdev's. */
	void (*done)(void *context, int status);
	void *context;
};

/* There is always one, so whoever finds no memory for another can wait for one to end. */
int bdev_children_init(struct bdev_channel *channel)
{
	if (channel->bdev->core->base_count == 0)
		return 0;

	struct child *child = malloc(sizeof(*child));

	if (!child)
		return -ENOMEM;
	list_append(&channel->core->free_children, &child->io.link);
	return 0;
}

void bdev_children_free(struct bdev_channel *channel)
{
	for (struct child *child; (child = list_pop(&channel->core->free_children, struct child, io.link));)
		free(child);
}

static void child_done(struct bdev_io *io)
{
	struct child *child = container_of(io, struct child, io);
	struct bdev_channel *channel = child->channel;
	struct bdev_channel_core *core = channel->core;

	list_prepend(&core->free_children, &io->link);
	child->done(child->context, (int)io->status);
	if (likely(list_is_empty(&core->nomem_ios)))
		return;

	struct list again = LIST_INITIALIZER(again);

	list_append_all(&again, &core->nomem_ios);
	for (struct bdev_io *parent; (parent = list_pop(&again, struct bdev_io, link));)
		bdev_io_pass_to_module(channel, parent);
}

static int submit(struct bdev_channel *channel, unsigned int base, const struct child *model)
{
	struct bdev_channel_core *core = channel->core;

	if (unlikely(channel->bdev->core->bases[base].is_removed))
		return -ENODEV;

	struct child *child = list_pop(&core->free_children, struct child, io.link);

	if (unlikely(!child))
		child = malloc(sizeof(*child));
	if (unlikely(!child))
		return -ENOMEM;
	*child = *model;

	int result = bdev_submit(core->bases[base], &child->io);

	if (unlikely(result < 0))
		list_prepend(&core->free_children, &child->io.link);
	return result;
}

int bdev_submit_child(struct bdev_channel *channel, unsigned int base, const struct bdev_io *io,
		      void (*done)(void *context, int status), void *context)
{
	struct child child = { bdev_io_request(io), channel, done, context };

	if (base >= channel->bdev->core->base_count)
		return -EINVAL;
	child.io.done = child_done;
	return submit(channel, base, &child);
}

void bdev_io_fail(struct bdev_io *io, int code)
{
	if (code == -ENOMEM)
		list_append(&io->channel->core->nomem_ios, &io->link);
	else
		bdev_io_complete(io, bdev_status_from_errno(code, io->type));
}

static void complete_parent(void *parent, int status)
{
	bdev_io_complete(parent, (enum nvme_status)status);
}

static void forward_done(struct bdev_io *io)
{
	struct bdev_io *parent = container_of(io, struct child, io)->context;

	parent->skipped_blocks = io->skipped_blocks;
	child_done(io);
}

void bdev_forward(struct bdev_io *io, uint64_t offset)
{
	struct child child = { bdev_io_request(io), io->channel, complete_parent, io };

	child.io.done = forward_done;
	child.io.block += offset;
	if (io->type == BDEV_IO_COPY)
		child.io.source_block += offset;

	int result = submit(io->channel, 0, &child);

	if (unlikely(result < 0))
		bdev_io_fail(io, result);
}
