/*
 * Compares a member of a new mirror with the one that would be copied over it. They may have been a mirror
 * before, and nothing records which of them is stale. Only if they are equal does that not matter.
 */
#include "module/raid/array.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>

#include "util/log.h"

#define PIECE_SIZE MIB

static int take_piece(struct raid_disk *disk, const struct raid_disk *source, struct error *error)
{
	struct raid_comparison *comparison = &disk->comparison;
	size_t length = comparison->length;

	comparison->length = 0;
	if (!disk->data || !source->data)
		return error_set(
			error, -EIO,
			"bdev '%s' cannot be read for a comparison; give --force if '%s' may be overwritten",
			(disk->data ? source : disk)->bdev->name, disk->bdev->name);
	comparison->differs = memcmp(disk->data, source->data, length) != 0;
	if (!comparison->differs)
		comparison->offset += length;
	return 0;
}

int raid_compare(struct raid_disk *disk, struct raid_disk *source, struct error *error)
{
	struct raid *array = disk->array;
	struct raid_comparison *comparison = &disk->comparison;
	uint64_t size = MIN(disk->bdev->block_count, source->bdev->block_count) * disk->bdev->block_size;

	if (disk->bdev->block_size != source->bdev->block_size)
		return 0; /* The layout refuses that. */
	if (!comparison->offset || !uuid_equal(&comparison->source, &source->bdev->uuid)) {
		*comparison =
			(struct raid_comparison){ .source = source->bdev->uuid, .offset = RAID_MAP_OFFSET };
		log_notice(
			"array '%s' starts when '%s' and '%s' have been compared, since either may be stale",
			array->name, source->bdev->name, disk->bdev->name);
	}
	if (comparison->length && take_piece(disk, source, error) < 0)
		return error->code;
	if (comparison->differs)
		return error_set(error, -EEXIST,
				 "bdevs '%s' and '%s' differ in the MiB at byte %" PRIu64
				 ", and either may be stale; "
				 "name the member to keep first, and give --force",
				 source->bdev->name, disk->bdev->name, comparison->offset);
	if (comparison->offset >= size)
		return 0;
	if (array->is_cancelled)
		return error_set(error, -ECANCELED, "the target has been told to stop");
	comparison->length = MIN(size - comparison->offset, PIECE_SIZE);
	raid_disk_io(source, BDEV_IO_READ, comparison->offset, NULL, comparison->length);
	raid_disk_io(disk, BDEV_IO_READ, comparison->offset, NULL, comparison->length);
	array->disk_deadline = runtime_control()->now + RAID_DISK_TIMEOUT;
	return -EINPROGRESS;
}
