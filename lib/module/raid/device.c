/* The bdev of an array that is online. */
#include "module/raid/array.h"

#include <errno.h>
#include <stdlib.h>

#include "bdev/stack.h"
#include "control/object.h"
#include "control/restore.h"
#include "module/raid/origin.h"

#define MAX_BOUNCE_SIZE MIB
#define MAX_ZEROES_SIZE (64 * MIB) /* So that a member that writes them out is not taken for hung. */
#define MEMORY_RETRY (10 * MILLISECOND)

static void retry_starved(struct timer *timer)
{
	struct raid_channel *channel = container_of(timer, struct raid_channel, retry);
	struct list starved = LIST_INITIALIZER(starved);

	list_append_all(&starved, &channel->starved);
	for (struct bdev_io *io; (io = list_pop(&starved, struct bdev_io, link));)
		io->channel->submit(channel, io);
}

void raid_retry_later(struct raid_channel *channel, struct bdev_io *io)
{
	list_append(&channel->starved, &io->link);
	if (!timer_is_running(&channel->retry))
		reactor_start_timer(channel->reactor, &channel->retry, MEMORY_RETRY, retry_starved);
}

static int open_channel(void *user, struct bdev_channel *base, void **state)
{
	struct raid_channel *channel = *state;

	channel->array = user;
	channel->reactor = base->reactor;
	channel->index = base->reactor->index;
	list_init(&channel->free);
	list_init(&channel->active);
	list_init(&channel->starved);
	return 0;
}

/* No write is in flight any more, so the last save leaves nothing to resync. */
static void close_array(void *user)
{
	struct raid *array = user;

	array->state = RAID_CLOSING;
	if (raid_is_mirror(array)) {
		raid_make_idle(array);
		array->save.cleans = array->save.is_wanted = !array->options.is_move;
		array->save.retry_at = 0;
	}
	raid_wake(array);
}

static void stop(void *user)
{
	struct raid *array = user;

	array->bdev = NULL;
	raid_wake(array);
}

#define RAID_MODULE                                                                      \
	.name = "raid", .product_name = "Raid Volume", .describe = raid_describe_bdev,   \
	.ops.state_size = sizeof(struct raid_channel), .ops.open_channel = open_channel, \
	.ops.close = close_array, .ops.stop = stop, .has_member_id = raid_has_member_id

const struct bdev_module raid_mirror_module = {
	RAID_MODULE,
	.ops.submit = raid_mirror_submit,
	.ops.reconfigure = raid_mirror_reconfigure,
	.ops.close_channel = raid_mirror_close_channel,
};

const struct bdev_module raid_stripe_module = {
	RAID_MODULE,
	.ops.submit = raid_stripe_submit,
	.ops.close_channel = raid_stripe_close_channel,
};

static void describe_from_members(const struct raid *array, struct bdev *bdev)
{
	bool can_unmap = true;
	bool has_lasting_copy = false;

	bdev->unmapped_reads_zeros = true;
	raid_for_each_slot(slot, array)
	{
		const struct raid_disk *disk = array->members[slot].disk;

		/* Nothing tells where a missing member is. */
		bdev->is_remote |= disk ? disk->bdev->is_remote : array->members[slot].name[0] != '\0';
		if (!disk)
			continue;

		const struct bdev *member = disk->bdev;
		bool unmaps = bdev_is_native(member, BDEV_IO_UNMAP);

		bdev->layers = MAX(bdev->layers, member->layers + 1);
		bdev->physical_block_size = MAX(bdev->physical_block_size, member->physical_block_size);
		bdev->write_cache |= member->write_cache;
		bdev->has_remote_cache |= bdev_has_remote_cache(member);
		bdev->ram_disk_number += member->ram_disk_number;
		bdev->generation += member->ram_disk_number ? member->generation : 0;
		has_lasting_copy |= raid_is_mirror(array) && !(member->ram_disk_number && member->generation);
		bdev->is_recreated_empty |= array->is_fresh && member->is_recreated_empty &&
					    array->record.entries[slot].state == RAID_MEMBER_IN_SYNC;
		if (raid_is_mirror(array)) {
			/* Its members must agree on what they read afterwards, so they write zeroes if need
			 * be. */
			can_unmap &= (unmaps && member->unmapped_reads_zeros) ||
				     bdev_is_native(member, BDEV_IO_WRITE_ZEROES);
		} else {
			can_unmap &= unmaps;
			bdev->unmapped_reads_zeros &= member->unmapped_reads_zeros;
			bdev->shared |= member->shared && !array->options.has_superblock;
		}
	}
	if (has_lasting_copy)
		bdev->generation = 0;
	bdev->io_types |= can_unmap ? BDEV_IO_BIT(BDEV_IO_UNMAP) : 0;
}

/* Hosts go on with what they know of the source. */
static void describe_move(const struct bdev *source, struct bdev *bdev)
{
	bdev->io_types &= ~BDEV_IO_BIT(BDEV_IO_UNMAP);
	bdev->io_types |= source->io_types & BDEV_IO_BIT(BDEV_IO_UNMAP);
	bdev->unmapped_reads_zeros = source->unmapped_reads_zeros;
	bdev->write_cache = source->write_cache;
}

int raid_register(struct raid *array, struct error *error)
{
	const struct raid_record *record = &array->record;
	struct bdev *bdev = malloc(sizeof(*bdev));

	if (!bdev)
		return error_set_errno(error, -ENOMEM, "array '%s'", array->name);
	*bdev = (struct bdev){ .user = array,
			       .uuid = record->uuid,
			       .block_size = record->block_size,
			       .block_count = record->block_count,
			       .numa_node = -1,
			       .io_types = BDEV_IO_BIT(BDEV_IO_READ) | BDEV_IO_BIT(BDEV_IO_WRITE) |
					   BDEV_IO_BIT(BDEV_IO_FLUSH) | BDEV_IO_BIT(BDEV_IO_WRITE_ZEROES) |
					   BDEV_SEEK_TYPES,
			       .allows_write_cache = true,
			       .native_fua = true,
			       .skips_examine = array->options.is_move,
			       .may_hold_host_data = true,
			       .storage_id = record->own_storage_id,
			       .limits.boundary = record->strip_size };
	describe_from_members(array, bdev);
	if (array->options.is_move)
		describe_move(array->members[0].disk->bdev, bdev);
	if (raid_is_mirror(array)) {
		uint32_t *max_blocks = bdev->limits.max_blocks;

		/* Otherwise two writes to one block could reach the members in different orders. */
		bdev->serialize_overlap = true;
		max_blocks[BDEV_IO_READ] = max_blocks[BDEV_IO_WRITE] = MAX_BOUNCE_SIZE / record->block_size;
		max_blocks[BDEV_IO_WRITE_ZEROES] = max_blocks[BDEV_IO_UNMAP] =
			MAX_ZEROES_SIZE / record->block_size;
	}

	int result = bdev_register(bdev, raid_is_mirror(array) ? &raid_mirror_module : &raid_stripe_module,
				   array->name, NULL, error);

	if (result < 0)
		free(bdev);
	else
		array->bdev = bdev;
	return result;
}

/* What is saved on top of a bdev that has to go for a while comes back with it. */
void raid_suspend_users(const struct bdev *bdev, const char *cause)
{
	dependency_for_each_on_bdev(dependency, bdev) {
		struct object *user = dependency->object;

		if (user->state == OBJECT_ACTIVE && user->handler->run && !user->is_deleting &&
		    !dependency->is_optional)
			restore_set_pending(user, cause);
	}
	for (const struct bdev *upper = NULL; (upper = bdev_next_stacked(bdev, upper));)
		raid_suspend_users(upper, cause);
	restore_schedule_retry();
}
