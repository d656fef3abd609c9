/*
 * An array's superblock. What is accepted survives encoding, and is safe to build the maps from.
 * An input is a byte of flags, the length of the first copy in two bytes, and the two copies. With bit 0 or 1
 * of the flags, that copy gets the right checksum.
 */
#include "fuzz.h"

#include <errno.h>

#include "module/raid/array.h"
#include "util/crc32c.h"
#include "util/endian.h"
#include "util/log.h"

#define CHECKSUM_AT 8
#define LENGTH_AT 12
#define MOST_PAGES 16 /* Larger maps only make the runs slow. */

static uint8_t copies[RAID_MAP_OFFSET];

static void place(uint8_t *copy, struct input content, bool mends)
{
	le32 length;

	memset(copy, 0, RAID_COPY_SIZE);
	take_bytes(&content, copy, MIN(content.size, RAID_COPY_SIZE));
	memcpy(&length, copy + LENGTH_AT, sizeof(length));
	if (!mends || from_le32(length) < LENGTH_AT || from_le32(length) > RAID_COPY_SIZE)
		return;

	le32 checksum = to_le32(crc32c(0, copy + LENGTH_AT, from_le32(length) - LENGTH_AT));

	memcpy(copy + CHECKSUM_AT, &checksum, sizeof(checksum));
}

static void check_round_trip(const struct raid_record *record)
{
	static uint8_t first[RAID_MAP_OFFSET], second[RAID_COPY_SIZE];
	static struct raid_record again;
	struct error error;

	memset(first, 0, sizeof(first));
	memset(second, 0, sizeof(second));

	size_t length = raid_encode(record, record->slot, first);

	require(raid_decode(first, &again, &error) == 0);
	require(raid_encode(&again, again.slot, second) == length && memcmp(first, second, length) == 0);
}

/* The copies serve as the pages of the map. */
static void check_maps(const struct raid_record *record)
{
	static struct raid array;
	uint64_t block = 0;

	array.record = *record;
	array.options = (struct raid_options){ .level = record->level, .member_count = record->member_count };
	require(raid_maps_init(&array, copies) == 0);
	for (uint64_t count; (count = raid_next_missed(&array, &block, record->block_count)) > 0;
	     block += count)
		require(block + count > block && block + count <= record->block_count);
	block = 0;
	for (uint64_t count; (count = raid_next_unsynced(&array, &block)) > 0; block += count)
		require(block + count > block && block + count <= record->block_count);
	raid_encode_missed(&array);
	require(record->data_offset == 0 ||
		RAID_MAP_OFFSET + array.save.map_end <= record->data_offset * record->block_size);
	raid_maps_free(&array);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static struct raid_record record;
	struct input input = { data, size };
	uint8_t flags = take_byte(&input);
	size_t first_size = take_number(&input, 2);
	struct error error;

	log_set_level(LOG_LEVEL_ERROR);
	place(copies, take_part(&input, first_size), flags & 1);
	place(copies + RAID_COPY_SIZE, input, flags & 2);
	if (!succeeded(MIN(raid_decode(copies, &record, &error), 0), &error)) {
		require(error.code == -ENOENT || error.code == -EBADMSG || error.code == -EPROTONOSUPPORT);
		return 0;
	}
	check_round_trip(&record);
	if (record.level == RAID_LEVEL_1 && raid_map_pages(&record) <= MOST_PAGES)
		check_maps(&record);
	return 0;
}
