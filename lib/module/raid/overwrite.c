/*
 * Keeps a running mirror from being copied over a store or an array that is not loaded. Without a superblock,
 * a member begins with whatever the mirror begins with. So a signature stops the copy only if the mirror does
 * not have the same one.
 */
#include "module/raid/array.h"

#include <errno.h>
#include <stdlib.h>

static bool refuse(struct raid_disk *disk)
{
	if (raid_is_store(&disk->signature) && !disk->foreign)
		raid_refuse_disk(disk, -EEXIST,
				 "it holds %s; bdev_raid_add_base_bdev with --force destroys that",
				 raid_signature_name(&disk->signature));
	else
		raid_refuse_foreign(disk);
	return false;
}

static bool matches_mirror(struct raid_disk *disk)
{
	struct raid_signature own = raid_find_signature(disk->data);

	free(disk->data);
	disk->data = NULL;
	disk->reads_mirror = false;
	return raid_signatures_match(&disk->signature, &own);
}

bool raid_may_overwrite(struct raid_disk *disk, bool is_former)
{
	const struct raid_signature *signature = &disk->signature;
	bool has_superblock = disk->array->options.has_superblock;

	/* If the array has held it since it was a member, nobody else has written it. */
	if (signature->kind == RAID_HOLDS_NOTHING || (is_former && disk->active_since))
		return true;
	if (has_superblock && disk->foreign)
		return refuse(disk);
	if (raid_is_store(signature) ? disk->is_added && disk->is_forced : has_superblock)
		return true;
	/* Only a UUID shows that a stranger's store is the mirror's. */
	if (has_superblock || (!is_former && signature->kind != RAID_HOLDS_STORE))
		return refuse(disk);
	if (disk->reads_mirror && !disk->data) {
		raid_note_unread_mirror(disk);
		return false;
	}
	if (disk->reads_mirror)
		return matches_mirror(disk) || refuse(disk);
	disk->reads_mirror = true;
	raid_read_mirror_start(disk);
	return false;
}
