/*
 * Passes an I/O to the module. One that is beyond the bdev's limits is split into child I/Os, from a small
 * pool of the channel's. The parent keeps its first error in `status`, and in `scratch` the number of blocks
 * that have been given to children.
 */
#include "bdev/core.h"

#include <errno.h>
#include <stdlib.h>

_Alignas(4 * KIB) const char bdev_zeros[128 * KIB];

struct split_child {
	struct bdev_io io;
	struct bdev_io *parent;
	struct iovec iov[BDEV_SPLIT_SEGMENTS];
};

static bool emulates_zeroes(const struct bdev *bdev, enum bdev_io_type type)
{
	return type == BDEV_IO_WRITE_ZEROES && !bdev_is_native(bdev, type);
}

static bool may_need_split(const struct bdev *bdev)
{
	for (enum bdev_io_type type = 0; type < BDEV_IO_TYPES; type++) {
		if (bdev->limits.max_blocks[type] || emulates_zeroes(bdev, type))
			return true;
	}
	return bdev->limits.boundary || bdev->limits.max_segments;
}

int bdev_split_init(struct bdev_channel *channel)
{
	struct bdev_channel_core *core = channel->core;

	list_init(&core->splitting);
	list_init(&core->free_split_children);
	if (!may_need_split(channel->bdev))
		return 0;
	core->split_children = malloc(BDEV_SPLIT_CHILDREN * sizeof(*core->split_children));
	if (!core->split_children)
		return -ENOMEM;
	for (unsigned int i = 0; i < BDEV_SPLIT_CHILDREN; i++)
		list_append(&core->free_split_children, &core->split_children[i].io.link);
	return 0;
}

/* How many of the I/O's blocks the size and boundary limits let through. */
static uint32_t blocks_allowed(const struct bdev_limits *limits, const struct bdev_io *io)
{
	uint32_t count = io->block_count;

	if (limits->max_blocks[io->type])
		count = MIN(count, limits->max_blocks[io->type]);
	if (limits->boundary && bdev_io_type_has_data(io->type))
		count = MIN(count, limits->boundary - (uint32_t)(io->block % limits->boundary));
	return count;
}

static bool needs_split(const struct bdev_io *io)
{
	const struct bdev *bdev = io->channel->bdev;
	uint16_t max_segments = bdev->limits.max_segments;

	if (io->type == BDEV_IO_FLUSH)
		return false;
	if (max_segments && bdev_io_type_has_data(io->type) && io->iov_count > max_segments)
		return true;
	return emulates_zeroes(bdev, io->type) || blocks_allowed(&bdev->limits, io) < io->block_count;
}

/* Shortens the child to the whole blocks that its segments can hold, which may be none. */
static void slice_data(struct split_child *child, uint64_t skipped_blocks)
{
	const struct bdev *bdev = child->io.channel->bdev;
	const struct iov_cursor start = { child->parent->iov, skipped_blocks * bdev->block_size };
	size_t segments = bdev->limits.max_segments ? bdev->limits.max_segments : BDEV_SPLIT_SEGMENTS;
	size_t length = bdev_io_length(&child->io);
	struct iov_cursor cursor = start;

	segments = MIN(segments, BDEV_SPLIT_SEGMENTS);
	segments = iov_slice(&cursor, &length, child->iov, segments);
	if (length % bdev->block_size != 0) {
		cursor = start;
		length -= length % bdev->block_size;
		segments = iov_slice(&cursor, &length, child->iov, segments);
	}
	child->io.iov_count = (uint16_t)segments;
	child->io.block_count = (uint32_t)(length / bdev->block_size);
}

static void cut_next(struct split_child *child, struct bdev_io *parent)
{
	const struct bdev *bdev = parent->channel->bdev;
	uint32_t skipped = (uint32_t)parent->scratch.number;
	bool writes_zeros = emulates_zeroes(bdev, parent->type);
	struct bdev_io *io = &child->io;

	child->parent = parent;
	*io = (struct bdev_io){
		.type = writes_zeros ? BDEV_IO_WRITE : parent->type,
		.flags = bdev->native_fua ? parent->flags : parent->flags & ~BDEV_IO_FUA,
		.block = parent->block + skipped,
		.block_count = parent->block_count - skipped,
		.iov = child->iov,
		.completion_flags = COMPLETION_SPLIT_CHILD,
		.channel = parent->channel,
		.started = parent->started,
	};
	io->block_count = blocks_allowed(&bdev->limits, io);
	if (writes_zeros) {
		io->block_count = MIN(io->block_count, (uint32_t)(sizeof(bdev_zeros) / bdev->block_size));
		io->iov_count = 1;
		child->iov[0] = (struct iovec){ (void *)bdev_zeros, bdev_io_length(io) };
	} else if (io->type == BDEV_IO_COPY) {
		io->source_block = parent->source_block + skipped;
	} else if (bdev_io_type_has_data(io->type)) {
		slice_data(child, skipped);
	}
}

/* The I/Os take turns, so that a huge one does not hold up the rest. */
static void submit_children(struct bdev_channel *channel)
{
	struct bdev_channel_core *core = channel->core;

	while (!list_is_empty(&core->splitting) && !list_is_empty(&core->free_split_children)) {
		struct bdev_io *parent = list_pop(&core->splitting, struct bdev_io, link);
		struct split_child *child = list_pop(&core->free_split_children, struct split_child, io.link);

		cut_next(child, parent);
		parent->children++;
		if (child->io.block_count == 0) {
			/* One block lies in more segments than the device takes. */
			bdev_io_complete(&child->io, NVME_STATUS_INVALID_FIELD | NVME_STATUS_DNR);
			continue;
		}
		parent->scratch.number += child->io.block_count;
		if (parent->scratch.number < parent->block_count)
			list_append(&core->splitting, &parent->link);
		bdev_io_pass_to_module(channel, &child->io);
	}
}

static void split(struct bdev_io *io)
{
	io->status = NVME_STATUS_SUCCESS;
	io->children = 0;
	io->scratch.number = 0;
	list_append(&io->channel->core->splitting, &io->link);
	submit_children(io->channel);
}

/* What a module does not flush is durable at once, and what it cannot seek in is allocated. */
static void complete_without_module(struct bdev_io *io)
{
	if (io->type != BDEV_IO_FLUSH)
		io->skipped_blocks = io->type == BDEV_IO_SEEK_HOLE ? io->block_count : 0;
	bdev_io_complete(io, NVME_STATUS_SUCCESS);
}

void bdev_dispatch(struct bdev_io *io)
{
	struct bdev_channel *channel = io->channel;

	if (BDEV_IO_BIT(io->type) & (BDEV_IO_BIT(BDEV_IO_FLUSH) | BDEV_SEEK_TYPES) & ~channel->bdev->io_types)
		complete_without_module(io);
	else if (needs_split(io))
		split(io);
	else
		bdev_io_pass_to_module(channel, io);
}

void bdev_split_child_completed(struct bdev_io *io)
{
	struct bdev_io *parent = container_of(io, struct split_child, io)->parent;
	struct bdev_channel *channel = io->channel;

	if (io->status != NVME_STATUS_SUCCESS && parent->status == NVME_STATUS_SUCCESS) {
		parent->status = io->status;
		list_remove_if_linked(&parent->link);
	}
	debug_assert(parent->children > 0);
	if (--parent->children == 0 && !list_is_linked(&parent->link))
		bdev_io_complete(parent, parent->status);
	list_prepend(&channel->core->free_split_children, &io->link);
	submit_children(channel);
}
