/* The geometry and the first record of a new array. */
#include "module/raid/array.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>

#include "bdev/stats.h"
#include "util/text.h"

#define DATA_ALIGNMENT MIB

int raid_check_fit(const struct raid_record *record, uint32_t slot, const struct bdev *bdev,
		   struct error *error)
{
	uint64_t needed = record->data_offset + record->entries[slot].data_size;

	if (bdev->block_size != record->block_size)
		return error_set(error, -EINVAL, "bdev '%s' has blocks of %u bytes, but needs blocks of %u",
				 bdev->name, bdev->block_size, record->block_size);
	if (bdev->block_count < needed)
		return error_set(error, -EINVAL, "bdev '%s' has %" PRIu64 " bytes, but needs %" PRIu64,
				 bdev->name, bdev->block_count * bdev->block_size, needed * bdev->block_size);
	return 0;
}

/* Its entry in an earlier array of this name, or NULL. */
static const struct raid_entry *find_entry(const struct raid_record *witness, const struct raid_disk *disk)
{
	for (uint32_t slot = 0; witness && slot < witness->member_count; slot++) {
		if (uuid_equal(&witness->entries[slot].id, &disk->bdev->uuid))
			return &witness->entries[slot];
	}
	return NULL;
}

/* The first, unless the operator or an earlier array of this name knows better. */
uint32_t raid_choose_source(const struct raid *array, struct raid_disk *const *disks,
			    const struct raid_record *witness)
{
	uint32_t first = RAID_NO_SLOT, in_sync = RAID_NO_SLOT;

	raid_for_each_slot(slot, array)
	{
		if (!disks[slot])
			continue;
		if (disks[slot] == array->chosen)
			return slot;

		const struct raid_entry *entry = find_entry(witness, disks[slot]);

		first = MIN(first, slot);
		if (entry && entry->state == RAID_MEMBER_IN_SYNC && !disks[slot]->is_volatile)
			in_sync = MIN(in_sync, slot);
	}
	return in_sync == RAID_NO_SLOT ? first : in_sync;
}

/* Whether the two have been a mirror before, as when a script makes it at each start. */
static bool is_copy_of(const struct raid_disk *disk, const struct raid_disk *source,
		       const struct raid_record *witness)
{
	const struct raid_entry *entry = find_entry(witness, source);

	return entry && entry->state == RAID_MEMBER_IN_SYNC && find_entry(witness, disk) &&
	       !source->starts_with_zeros;
}

/* RAM disks that nobody has written are equal. */
static bool is_all_zeros(const struct raid_disk *disk)
{
	struct io_totals totals = { 0 };

	bdev_add_totals(disk->bdev, &totals);
	return disk->bdev->is_blank && totals.operations[IO_KIND_WRITE] == 0 && !disk->array->options.is_move;
}

/*
 * Zeros at its start do not make a member blank: it may have the only copy of what hosts wrote further on.
 * Returns 1 if it has data that the source may lack, 0 if not, or an error.
 */
static int may_have_newer_data(struct raid_disk *disk, struct raid_disk *source,
			       const struct raid_record *witness, struct error *error)
{
	const struct raid_entry *entry = find_entry(witness, source);

	/* A state directory would know a former member. */
	if (is_all_zeros(disk) || (disk->array->file.path && !find_entry(witness, disk)))
		return 0;
	if (entry && entry->state == RAID_MEMBER_IN_SYNC && !source->is_volatile &&
	    find_entry(witness, disk)) {
		/* A blank replacement may have the UUID of the member that was in sync. */
		int result = raid_find_data(source, disk, error);

		if (result != 0)
			return MIN(result, 0);
	}
	return raid_find_data(disk, source, error);
}

static int check_copy(struct raid_disk *disk, struct raid_disk *source, const struct raid_record *witness,
		      struct error *error)
{
	int result = disk->starts_with_zeros ? may_have_newer_data(disk, source, witness, error)
					     : !is_copy_of(disk, source, witness);

	if (result <= 0)
		return result;
	if (disk->start_checksum == source->start_checksum)
		return raid_compare(disk, source, error);
	return error_set(error, -EEXIST,
			 "bdev '%s' holds data, and '%s' would be copied over it; give "
			 "--force if that data may be lost, or name the member to keep first",
			 disk->bdev->name, source->bdev->name);
}

/* Not even a RAM disk or a former member loses its store, unless the member to copy from has it too. */
static int check_store(const struct raid_disk *disk, const struct raid_disk *source, struct error *error)
{
	const struct raid *array = disk->array;

	if (!raid_is_store(&disk->signature) ||
	    (!array->options.has_superblock &&
	     (!raid_is_mirror(array) || raid_signatures_match(&disk->signature, &source->signature))))
		return 0;
	return error_set(error, -EEXIST, "bdev '%s' holds data: %s; %s", disk->bdev->name,
			 raid_signature_name(&disk->signature),
			 array->chosen ? "to destroy that, remove the member, and add it later with --force"
				       : "give --force to destroy that");
}

int raid_check_overwrites(const struct raid *array, struct raid_disk *const *disks, uint32_t source,
			  const struct raid_record *witness, struct error *error)
{
	if (array->options.is_forced || array->options.is_move)
		return 0;
	raid_for_each_slot(slot, array)
	{
		struct raid_disk *disk = disks[slot];

		if (disk && check_store(disk, disks[source], error) < 0)
			return error->code;
		if (!disk || raid_is_in_ram(disk->bdev))
			continue;
		if (array->options.has_superblock && !disk->starts_with_zeros)
			return error_set(error, -EEXIST,
					 "bdev '%s' holds data, which a superblock would overwrite; give "
					 "--force if that data may be lost",
					 disk->bdev->name);
		if (array->options.has_superblock || !raid_is_mirror(array) || array->chosen ||
		    slot == source)
			continue;

		int result = check_copy(disk, disks[source], witness, error);

		if (result < 0)
			return result;
	}
	return 0;
}

/* As in SPDK, the data starts at a member's boundary. */
static void place_data(const struct raid *array, struct raid_disk *const *disks, struct raid_record *record)
{
	uint64_t metadata = RAID_MAP_OFFSET + raid_map_pages(record) * RAID_MAP_PAGE_SIZE;
	uint64_t boundary = 1;

	raid_for_each_slot(slot, array)
	{
		if (disks[slot])
			boundary = MAX(boundary, disks[slot]->bdev->limits.boundary);
	}
	record->data_offset = ROUND_UP(ROUND_UP(metadata, DATA_ALIGNMENT) / record->block_size, boundary);
}

static int size_members(const struct raid *array, struct raid_disk *const *disks, const struct bdev *smallest,
			struct raid_record *record, struct error *error)
{
	uint64_t unit = MAX(record->strip_size, 1);

	if (smallest->block_count < record->data_offset + unit)
		return error_set(error, -EINVAL,
				 "bdev '%s' is too small: it needs at least %" PRIu64 " bytes",
				 smallest->name, (record->data_offset + unit) * record->block_size);
	record->block_count = 0;
	raid_for_each_slot(slot, array)
	{
		const struct bdev *bdev =
			record->level == RAID_LEVEL_CONCAT && disks[slot] ? disks[slot]->bdev : smallest;
		uint64_t size = (bdev->block_count - record->data_offset) / unit * unit;

		record->entries[slot].data_size = size;
		record->block_count = raid_is_mirror(array) ? size : record->block_count + size;
		if (record->block_count > (uint64_t)INT64_MAX / record->block_size)
			return error_set(error, -EFBIG, "its members together have 8 EiB or more");
	}
	return 0;
}

/* Without a superblock or a state directory, hosts must still find the same disk after a restart. */
static struct uuid choose_uuid(const struct raid *array, struct raid_disk *const *disks)
{
	struct uuid parts[2] = { uuid_derive(array->name, strlen(array->name)) };

	if (!uuid_is_zero(&array->options.uuid))
		return array->options.uuid;
	if (array->options.has_superblock || array->options.is_move)
		return uuid_random();
	raid_for_each_slot(slot, array)
	{
		parts[1] = disks[slot] ? disks[slot]->bdev->uuid : (struct uuid){ 0 };
		parts[0] = uuid_derive(parts, sizeof(parts));
	}
	return parts[0];
}

int raid_lay_out(struct raid *array, struct raid_disk *const *disks, uint32_t source, struct error *error)
{
	const struct raid_options *options = &array->options;
	struct raid_record *record = &array->record;
	const struct bdev *smallest = disks[source]->bdev;

	*record = (struct raid_record){ .uuid = choose_uuid(array, disks),
					.level = options->level,
					.block_size = smallest->block_size,
					.strip_size = options->strip_bytes / smallest->block_size,
					.member_count = options->member_count };
	text_copy(record->name, sizeof(record->name), array->name);
	raid_for_each_slot(slot, array)
	{
		if (disks[slot] && raid_check_fit(record, slot, disks[slot]->bdev, error) < 0)
			return error->code;
		if (disks[slot] && disks[slot]->bdev->block_count < smallest->block_count)
			smallest = disks[slot]->bdev;
	}
	if (options->strip_bytes % record->block_size)
		return error_set(error, -EINVAL, "its strip is smaller than a block of %u bytes",
				 record->block_size);
	record->block_count = smallest->block_count;
	if (raid_is_mirror(array))
		raid_choose_shifts(record, record->block_count);
	if (options->has_superblock)
		place_data(array, disks, record);
	if (size_members(array, disks, smallest, record, error) < 0)
		return error->code;
	raid_for_each_slot(slot, array)
	{
		struct raid_entry *entry = &record->entries[slot];

		if (!disks[slot])
			continue;
		entry->id = options->has_superblock ? uuid_random() : disks[slot]->bdev->uuid;
		entry->state = RAID_MEMBER_RECOVERING;
		if (slot == source || !raid_is_mirror(array) ||
		    (is_all_zeros(disks[source]) && is_all_zeros(disks[slot]))) {
			entry->state = RAID_MEMBER_IN_SYNC;
			entry->recovery_offset = entry->data_size;
		}
	}
	return 0;
}
