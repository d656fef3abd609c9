/*
 * The I/O of a raid0 and of a concat, on a reactor. The block layer splits reads and writes at each strip.
 * Any other I/O has one child for each member that it touches, and `scratch` counts them.
 */
#include "module/raid/array.h"

#include <stdlib.h>

struct stripe_child {
	struct bdev_io io;
	struct bdev_io *parent;
	uint32_t slot;
};

static struct raid_channel *channel_of(const struct bdev_io *parent)
{
	return parent->channel->state;
}

static struct stripe_child *get_child(struct raid_channel *channel)
{
	struct stripe_child *child = list_pop(&channel->free, struct stripe_child, io.link);

	return likely(child) ? child : malloc(sizeof(*child));
}

/* How many of a member's blocks lie before this block of the array. */
static uint64_t to_member(const struct raid *array, uint32_t slot, uint64_t block)
{
	const struct raid_record *record = &array->record;
	uint64_t strip = record->strip_size;

	if (record->level == RAID_LEVEL_CONCAT)
		return MIN(block - MIN(block, array->members[slot].first_block),
			   record->entries[slot].data_size);

	uint64_t within = block % (strip * record->member_count);

	return block / (strip * record->member_count) * strip +
	       MIN(within - MIN(within, slot * strip), strip);
}

static uint64_t from_member(const struct raid *array, uint32_t slot, uint64_t block)
{
	const struct raid_record *record = &array->record;
	uint64_t strip = record->strip_size;

	if (record->level == RAID_LEVEL_CONCAT)
		return array->members[slot].first_block + block;
	return (block / strip * record->member_count + slot) * strip + block % strip;
}

static void child_done(struct bdev_io *io)
{
	struct stripe_child *child = container_of(io, struct stripe_child, io);
	struct bdev_io *parent = child->parent;
	struct raid_channel *channel = channel_of(parent);

	if (unlikely(io->status != NVME_STATUS_SUCCESS)) {
		parent->status = io->status;
	} else if (unlikely(BDEV_IO_BIT(io->type) & BDEV_SEEK_TYPES) &&
		   io->skipped_blocks < io->block_count) {
		uint64_t found =
			from_member(channel->array, child->slot,
				    io->block + io->skipped_blocks - channel->array->record.data_offset);

		parent->skipped_blocks = (uint32_t)MIN(parent->skipped_blocks, found - parent->block);
	}
	list_prepend(&channel->free, &io->link);
	if (--parent->scratch.number == 0)
		bdev_io_complete(parent, parent->status);
}

static void describe_child(struct stripe_child *child, struct bdev_io *parent, uint32_t slot, uint64_t block,
			   uint32_t block_count)
{
	child->parent = parent;
	child->slot = slot;
	child->io.type = parent->type;
	child->io.flags = parent->flags;
	child->io.iov = parent->iov;
	child->io.iov_count = parent->iov_count;
	child->io.block = block + channel_of(parent)->array->record.data_offset;
	child->io.block_count = block_count;
	child->io.done = child_done;
}

static void submit_child(const struct raid_channel *channel, struct stripe_child *child)
{
	const struct raid_disk *disk = channel->array->members[child->slot].disk;
	int result = bdev_submit(disk->channels[channel->index].channel, &child->io);

	if (unlikely(result < 0)) {
		child->io.status = bdev_status_from_errno(result, child->io.type);
		child_done(&child->io);
	}
}

/* The member whose part of a concat has this block. */
static uint32_t find_part(const struct raid *array, uint64_t block)
{
	uint32_t low = 0;

	for (uint32_t high = array->record.member_count; high - low > 1;) {
		uint32_t middle = (low + high) / 2;

		if (array->members[middle].first_block <= block)
			low = middle;
		else
			high = middle;
	}
	return low;
}

static void submit_within_strip(struct raid_channel *channel, struct bdev_io *parent)
{
	const struct raid *array = channel->array;
	const struct raid_record *record = &array->record;
	struct stripe_child *child = get_child(channel);

	if (unlikely(!child)) {
		raid_retry_later(channel, parent);
		return;
	}
	if (record->level == RAID_LEVEL_CONCAT) {
		uint32_t slot = find_part(array, parent->block);

		describe_child(child, parent, slot, parent->block - array->members[slot].first_block,
			       parent->block_count);
	} else {
		int shift = __builtin_ctz(record->strip_size);
		uint64_t strip = parent->block >> shift;

		describe_child(child, parent, (uint32_t)(strip % record->member_count),
			       (strip / record->member_count << shift) +
				       (parent->block & (record->strip_size - 1)),
			       parent->block_count);
	}
	parent->scratch.number = 1;
	submit_child(channel, child);
}

static void submit_to_members(struct raid_channel *channel, struct bdev_io *parent)
{
	const struct raid *array = channel->array;
	struct list children = LIST_INITIALIZER(children);
	bool is_flush = parent->type == BDEV_IO_FLUSH;

	parent->scratch.number = 0;
	if (BDEV_IO_BIT(parent->type) & BDEV_SEEK_TYPES)
		parent->skipped_blocks = parent->block_count;
	raid_for_each_slot(slot, array)
	{
		uint64_t first = is_flush ? 0 : to_member(array, slot, parent->block);
		uint64_t end = is_flush ? 0 : to_member(array, slot, parent->block + parent->block_count);

		if (first == end && !is_flush)
			continue;

		struct stripe_child *child = get_child(channel);

		if (!child) {
			list_append_all(&channel->free, &children);
			raid_retry_later(channel, parent);
			return;
		}
		describe_child(child, parent, slot, first, (uint32_t)(end - first));
		list_append(&children, &child->io.link);
		parent->scratch.number++;
	}
	for (struct stripe_child *child; (child = list_pop(&children, struct stripe_child, io.link));)
		submit_child(channel, child);
}

void raid_stripe_submit(void *state, struct bdev_io *io)
{
	io->status = NVME_STATUS_SUCCESS;
	if (likely(io->type == BDEV_IO_READ || io->type == BDEV_IO_WRITE))
		submit_within_strip(state, io);
	else
		submit_to_members(state, io);
}

void raid_stripe_close_channel(void *state)
{
	struct raid_channel *channel = state;

	for (struct stripe_child *child; (child = list_pop(&channel->free, struct stripe_child, io.link));)
		free(child);
}
