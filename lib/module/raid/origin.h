/* An array's part in bdev/origin.h. */
#pragma once

#include "module/raid/array.h"

/* Before the record's first save. */
void raid_choose_storage_id(struct raid *array);

/* bdev_raid_create takes any superblocks that fit its parameters, but a host's must not vouch for a store. */
void raid_check_storage_id(struct raid *array, struct raid_disk *const *disks);

/* For struct bdev_module. */
bool raid_has_member_id(const struct bdev *bdev, const struct uuid *id);
