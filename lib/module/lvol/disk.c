/* The channels of a store's disk, and the child I/Os that go through them. */
#include "module/lvol/disk.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "bdev/module.h"

#define INLINE_SEGMENTS 8

struct lvol_disk_channel {
	_Alignas(CACHE_LINE) struct bdev_channel *channel;
	bool is_open;
	unsigned int block_shift;
	unsigned int in_flight;
	struct lvol_disk *closing;
	struct list free_children; /* They grow to the greatest depth seen. */
};

struct child {
	struct bdev_io io;
	struct lvol_disk_channel *own;
	void (*done)(void *context, enum nvme_status status);
	void *context;
	struct iovec *segments;
	size_t capacity;
	struct iovec inline_segments[INLINE_SEGMENTS];
};

int lvol_disk_init(struct lvol_disk *disk)
{
	size_t size = runtime_reactor_count() * sizeof(*disk->channels);

	disk->channels = aligned_alloc(CACHE_LINE, size);
	if (!disk->channels)
		return -ENOMEM;
	memset(disk->channels, 0, size);
	for (unsigned int i = 0; i < runtime_reactor_count(); i++)
		list_init(&disk->channels[i].free_children);
	return 0;
}

void lvol_disk_destroy(struct lvol_disk *disk)
{
	free(disk->channels);
}

static void finish_iteration(struct reactor_iter *iter)
{
	struct lvol_disk *disk = container_of(iter, struct lvol_disk, iter);

	disk->done(disk, disk->result);
}

static void open_on_reactor(struct reactor_iter *iter, struct reactor *reactor)
{
	struct lvol_disk *disk = container_of(iter, struct lvol_disk, iter);
	struct lvol_disk_channel *own = &disk->channels[reactor->index];

	if (disk->result == 0)
		disk->result = bdev_channel_open(disk->claim.bdev, reactor, &own->channel);
	own->is_open = disk->result == 0;
	own->block_shift = (unsigned int)__builtin_ctz(disk->claim.bdev->block_size);
	for_each_reactor_continue(iter);
}

void lvol_disk_open(struct lvol_disk *disk, void (*done)(struct lvol_disk *disk, int result))
{
	disk->done = done;
	disk->result = 0;
	for_each_reactor(&disk->iter, open_on_reactor, runtime_control(), finish_iteration);
}

static void free_segments(struct child *child)
{
	if (child->segments != child->inline_segments)
		free(child->segments);
}

static void finish_closing(struct lvol_disk_channel *own)
{
	struct lvol_disk *disk = own->closing;

	if (own->channel)
		bdev_channel_close(own->channel);
	own->channel = NULL;
	own->closing = NULL;
	for (struct child *child; (child = list_pop(&own->free_children, struct child, io.link)); free(child))
		free_segments(child);
	for_each_reactor_continue(&disk->iter);
}

static void close_on_reactor(struct reactor_iter *iter, struct reactor *reactor)
{
	struct lvol_disk *disk = container_of(iter, struct lvol_disk, iter);
	struct lvol_disk_channel *own = &disk->channels[reactor->index];

	own->is_open = false;
	own->closing = disk;
	if (own->in_flight == 0)
		finish_closing(own);
}

void lvol_disk_close(struct lvol_disk *disk, void (*done)(struct lvol_disk *disk, int result))
{
	disk->done = done;
	disk->result = 0;
	for_each_reactor(&disk->iter, close_on_reactor, runtime_control(), finish_iteration);
}

/* I/O */

static void child_done(struct bdev_io *io)
{
	struct child *child = container_of(io, struct child, io);
	struct lvol_disk_channel *own = child->own;

	list_prepend(&own->free_children, &io->link);
	child->done(child->context, io->status);
	if (--own->in_flight == 0 && unlikely(own->closing))
		finish_closing(own);
}

static OUT_OF_LINE struct child *new_child(struct lvol_disk_channel *own)
{
	struct child *child = calloc(1, sizeof(*child));

	if (child) {
		child->own = own;
		child->segments = child->inline_segments;
		child->capacity = INLINE_SEGMENTS;
	}
	return child;
}

/* Returns the number of segments, or -ENOMEM. */
static int take_segments(struct child *child, const struct lvol_io *io)
{
	struct iov_cursor cursor = io->data;
	size_t count = 0;

	for (size_t left = io->length; left > 0; left -= child->segments[count++].iov_len) {
		if (unlikely(count == child->capacity)) {
			struct iovec *more = malloc((2 * count + INLINE_SEGMENTS) * sizeof(*more));

			if (!more)
				return -ENOMEM;
			memcpy(more, child->segments, count * sizeof(*more));
			free_segments(child);
			child->segments = more;
			child->capacity = 2 * count + INLINE_SEGMENTS;
		}
		child->segments[count] = iov_next(&cursor, left);
	}
	return (int)count;
}

static ALWAYS_INLINE struct child *take_child(struct lvol_disk_channel *own)
{
	return list_pop(&own->free_children, struct child, io.link) ?: new_child(own);
}

static ALWAYS_INLINE int submit_child(struct lvol_disk_channel *own, struct child *child, uint64_t offset,
				      uint64_t length)
{
	child->io.block = offset >> own->block_shift;
	child->io.block_count = (uint32_t)(length >> own->block_shift);

	int result = bdev_submit(own->channel, &child->io);

	if (unlikely(result < 0))
		list_prepend(&own->free_children, &child->io.link);
	else
		own->in_flight++;
	return result;
}

int lvol_disk_submit(struct lvol_disk *disk, const struct reactor *reactor, const struct lvol_io *io)
{
	struct lvol_disk_channel *own = &disk->channels[reactor->index];

	if (unlikely(!own->is_open))
		return -ENODEV;

	struct child *child = take_child(own);

	if (unlikely(!child))
		return -ENOMEM;

	int result = io->data.iov ? take_segments(child, io) : 0;

	if (unlikely(result < 0)) {
		list_prepend(&own->free_children, &child->io.link);
		return result;
	}
	child->done = io->done;
	child->context = io->context;
	child->io.type = io->type;
	child->io.flags = io->flags;
	child->io.iov_count = (uint16_t)result;
	child->io.iov = child->segments;
	child->io.done = child_done;
	return submit_child(own, child, io->offset, io->length);
}

static void forwarded(struct bdev_io *io)
{
	struct child *child = container_of(io, struct child, io);
	struct lvol_disk_channel *own = child->own;

	list_prepend(&own->free_children, &io->link);
	bdev_io_complete(child->context, io->status);
	if (--own->in_flight == 0 && unlikely(own->closing))
		finish_closing(own);
}

void lvol_disk_forward(struct lvol_disk *disk, struct bdev_io *parent, uint64_t offset, uint64_t length)
{
	struct lvol_disk_channel *own = &disk->channels[parent->channel->reactor->index];
	struct child *child = likely(own->is_open) ? take_child(own) : NULL;

	if (unlikely(!child)) {
		bdev_io_complete(parent,
				 bdev_status_from_errno(own->is_open ? -ENOMEM : -ENODEV, parent->type));
		return;
	}
	child->context = parent;
	child->io.type = parent->type;
	child->io.flags = 0;
	child->io.iov_count = parent->iov_count;
	child->io.iov = parent->iov;
	child->io.done = forwarded;

	int result = submit_child(own, child, offset, length);

	if (unlikely(result < 0))
		bdev_io_complete(parent, bdev_status_from_errno(result, parent->type));
}
