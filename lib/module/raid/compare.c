/*
 * Reads a member of a new mirror before another is copied over it. They may have been a mirror before, and
 * nothing records which of them is stale. Only if the member is blank, or they are equal, does that not
 * matter. The array must wait for the answer: hosts would otherwise read from a member that may be stale.
 */
#include "module/raid/array.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>

#include "util/log.h"

#define PIECE_SIZE MIB
#define MAX_SEEK_SIZE (64 * GIB)

/* In this file, a `source` that is NULL stands for zeros. */
static int take_piece(struct raid_comparison *comparison, const struct raid_disk *disk,
		      const struct raid_disk *source, struct error *error)
{
	size_t length = comparison->length;
	const char *data = disk->data;

	comparison->length = 0;
	if (!data || (source && !source->data))
		return error_set(error, -EIO,
				 "bdev '%s' cannot be read for a comparison; name the member to keep first, "
				 "and give --force",
				 (data ? source : disk)->bdev->name);
	comparison->differs = source ? memcmp(data, source->data, length) != 0
				     : data[0] != 0 || memcmp(data, data + 1, length - 1) != 0;
	if (!comparison->differs)
		comparison->offset += length;
	return 0;
}

static void submit(struct raid_disk *disk, struct raid_disk *source, enum bdev_io_type type, uint64_t offset,
		   size_t length)
{
	if (source)
		raid_disk_io(source, type, offset, NULL, length);
	raid_disk_io(disk, type, offset, NULL, length);
	disk->array->disk_deadline = runtime_control()->now + RAID_DISK_TIMEOUT;
}

static void announce(const struct raid_disk *disk, const struct raid_disk *source)
{
	if (source)
		log_notice(
			"array '%s' starts when '%s' and '%s' have been compared, since either may be stale",
			disk->array->name, source->bdev->name, disk->bdev->name);
	else
		log_notice("array '%s' starts when '%s' has been searched for data, which can take hours; on "
			   "new drives, --superblock, --force or a state directory avoids that",
			   disk->array->name, disk->bdev->name);
}

/* Returns 0 at the first difference, or at `size`. Holes are skipped where both have them. */
static int advance(struct raid_comparison *comparison, struct raid_disk *disk, struct raid_disk *source,
		   uint64_t size, struct error *error)
{
	bool seeks = bdev_is_native(disk->bdev, BDEV_IO_SEEK_DATA) &&
		     (!source || bdev_is_native(source->bdev, BDEV_IO_SEEK_DATA));

	if (comparison->is_seeking) {
		uint64_t hole = source ? MIN(disk->hole_size, source->hole_size) : disk->hole_size;

		comparison->is_seeking = false;
		comparison->offset += hole;
		seeks &= hole > 0;
	}
	if (comparison->length && take_piece(comparison, disk, source, error) < 0)
		return error->code;
	if (comparison->differs || comparison->offset >= size)
		return 0;
	if (disk->array->is_cancelled)
		return error_set(error, -ECANCELED, "the target has been told to stop");
	if (seeks) {
		comparison->is_seeking = true;
		submit(disk, source, BDEV_IO_SEEK_DATA, comparison->offset,
		       MIN(size - comparison->offset, MAX_SEEK_SIZE));
		return -EINPROGRESS;
	}
	if (!comparison->is_announced)
		announce(disk, source);
	comparison->is_announced = true;
	comparison->length = MIN(size - comparison->offset, PIECE_SIZE);
	submit(disk, source, BDEV_IO_READ, comparison->offset, comparison->length);
	return -EINPROGRESS;
}

static uint64_t common_size(const struct raid_disk *disk, const struct raid_disk *other)
{
	return MIN(disk->bdev->block_count, other->bdev->block_count) * disk->bdev->block_size;
}

int raid_find_data(struct raid_disk *disk, const struct raid_disk *other, struct error *error)
{
	struct raid_comparison *comparison = &disk->with_zeros;

	if (!comparison->offset)
		*comparison = (struct raid_comparison){ .offset = RAID_MAP_OFFSET,
							.differs = !disk->starts_with_zeros };

	int result = advance(comparison, disk, NULL, common_size(disk, other), error);

	return result < 0 ? result : comparison->differs;
}

int raid_compare(struct raid_disk *disk, struct raid_disk *source, struct error *error)
{
	struct raid_comparison *comparison = &disk->comparison;

	if (disk->bdev->block_size != source->bdev->block_size)
		return 0; /* The layout refuses that. */
	if (!comparison->offset || !uuid_equal(&comparison->source, &source->bdev->uuid))
		*comparison =
			(struct raid_comparison){ .source = source->bdev->uuid, .offset = RAID_MAP_OFFSET };

	int result = advance(comparison, disk, source, common_size(disk, source), error);

	if (result < 0 || !comparison->differs)
		return result;
	return error_set(error, -EEXIST,
			 "bdevs '%s' and '%s' differ in the MiB at byte %" PRIu64
			 ", and either may be stale; "
			 "name the member to keep first, and give --force",
			 source->bdev->name, disk->bdev->name, comparison->offset);
}
