/*
 * An array with superblocks keeps a random ID there, out of its hosts' reach. One without them may be created
 * anew over its data, so its ID comes from a member.
 */
#include "module/raid/origin.h"

#include "bdev/origin.h"

/* A RAM disk's ID lasts only as long as its data. */
static struct uuid derive_from_members(const struct raid *array)
{
	struct uuid id = { 0 };

	raid_for_each_slot(slot, array)
	{
		const struct raid_disk *disk = array->members[slot].disk;

		if (!disk || uuid_is_zero(&disk->bdev->storage_id))
			continue;
		id = bdev_storage_id_above(disk->bdev);
		if (!disk->bdev->ram_disk_number)
			break;
	}
	return id;
}

void raid_choose_storage_id(struct raid *array)
{
	struct uuid *id = &array->record.own_storage_id;

	if (!uuid_is_zero(id))
		return;
	/* If no member had an ID at the creation, a store on the array has recorded zeros, which must last.
	 */
	if (array->options.has_superblock)
		*id = uuid_random();
	else if (array->is_fresh)
		*id = derive_from_members(array);
}

void raid_check_storage_id(struct raid *array, struct raid_disk *const *disks)
{
	raid_for_each_slot(slot, array)
	{
		const struct raid_disk *disk = disks[slot];

		if (disk && disk->record && bdev_trusts_format(disk->bdev, &disk->record->storage_id))
			return;
	}
	array->record.own_storage_id = uuid_random();
}

bool raid_has_member_id(const struct bdev *bdev, const struct uuid *id)
{
	const struct raid *array = bdev->user;

	raid_for_each_slot(slot, array)
	{
		const struct raid_disk *disk = array->members[slot].disk;

		if (disk && bdev_is_storage_id_from(disk->bdev, id))
			return true;
	}
	return false;
}
