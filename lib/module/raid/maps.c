/*
 * A mirror's two maps. The coarse one has the regions where writes may be in flight, and is saved before such
 * a write starts. The fine one has the chunks that a member has missed, and is saved before a region is
 * cleaned.
 */
#include "module/raid/array.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "util/log.h"

#define CLEAN_DELAY (5 * SECOND)

#define for_each_region(region, array) \
	for (uint32_t region = 0, count_ = raid_region_count(&(array)->record); region < count_; region++)

static size_t word_count(const struct raid *array)
{
	return raid_map_pages(&array->record) * RAID_MAP_PAGE_WORDS;
}

void raid_mark_missed(struct raid *array, uint64_t block, uint64_t block_count)
{
	uint64_t first = block >> array->record.chunk_shift;
	uint64_t last = (block + block_count - 1) >> array->record.chunk_shift;

	for (uint64_t word = first / 64; word <= last / 64; word++) {
		uint64_t bits = (word == first / 64 ? UINT64_MAX << first % 64 : UINT64_MAX) &
				(word == last / 64 ? UINT64_MAX >> (63 - last % 64) : UINT64_MAX);

		if ((array->missed[word] & bits) != bits) {
			array->missed[word] |= bits;
			array->missed_changed = true;
		}
	}
}

/* Those where the members may differ after a crash, or all that are dirty. */
void raid_miss_regions(struct raid *array, bool all_dirty)
{
	const struct raid_record *record = &array->record;

	for_each_region(region, array)
	{
		uint64_t block = (uint64_t)region << record->region_shift;

		if (array->unsynced[region] || (all_dirty && array->regions[region] >= RAID_REGION_IDLE))
			raid_mark_missed(
				array, block,
				MIN(UINT64_C(1) << record->region_shift, record->block_count - block));
	}
}

void raid_maps_free(struct raid *array)
{
	free(array->regions);
	free(array->unsynced);
	free(array->missed);
	free(array->save.map);
	array->regions = NULL;
	array->unsynced = NULL;
	array->missed = NULL;
	array->save.map = NULL;
}

/* Without the saved map, or with a damaged page of it, all of that counts as missed. */
static void load_missed(struct raid *array, const char *saved_map)
{
	uint64_t words[RAID_MAP_PAGE_WORDS];
	bool is_whole = saved_map != NULL;

	memset(words, 0xff, sizeof(words));
	for (size_t page = 0; page < raid_map_pages(&array->record); page++) {
		if (saved_map)
			is_whole &= raid_decode_map_page(saved_map + page * RAID_MAP_PAGE_SIZE, words);
		for (size_t i = 0; i < RAID_MAP_PAGE_WORDS; i++)
			array->missed[page * RAID_MAP_PAGE_WORDS + i] = words[i];
	}
	if (!is_whole)
		log_warning("array '%s': its map of missed writes is damaged, so more will be copied",
			    array->name);
}

static int allocate(struct raid *array)
{
	uint32_t regions = raid_region_count(&array->record);

	array->regions = calloc(regions, sizeof(*array->regions));
	array->unsynced = calloc(regions, sizeof(*array->unsynced));
	array->missed = calloc(word_count(array), sizeof(*array->missed));
	/* The last page may be written as part of a larger block. */
	array->save.map = calloc(1, raid_map_pages(&array->record) * RAID_MAP_PAGE_SIZE + RAID_COPY_SIZE);
	if (array->regions && array->unsynced && array->missed && array->save.map)
		return 0;
	raid_maps_free(array);
	return -ENOMEM;
}

/* A map of missed writes that is still there from the last assembly is kept. */
int raid_maps_init(struct raid *array, const void *saved_map)
{
	struct raid_record *record = &array->record;
	uint32_t in_sync = raid_members_in(array, RAID_MEMBER_IN_SYNC);
	bool is_new = !array->missed;
	bool has_dirty = false;

	if (!raid_is_mirror(array))
		return 0;
	if (is_new && allocate(array) < 0)
		return -ENOMEM;
	if (is_new && record->has_missed_map)
		load_missed(array, saved_map);
	for_each_region(region, array)
	{
		bool is_dirty = record->dirty[region / 8] >> region % 8 & 1;

		array->regions[region] = is_dirty ? RAID_REGION_IDLE : RAID_REGION_CLEAN;
		array->unsynced[region] = is_dirty;
		has_dirty |= is_dirty;
	}
	raid_load_bad_blocks(array);
	raid_miss_regions(array, false);
	raid_for_each_slot(slot, array)
	{
		if (has_dirty)
			record->entries[slot].resync_offset = 0;
	}
	array->save.needs_whole_map = true;
	array->save.map_start = array->save.map_end = 0;
	array->is_resyncing = has_dirty;
	array->process.resync_targets = has_dirty ? in_sync & (in_sync - 1) : 0;
	raid_forget_missed(array);
	return 0;
}

/* Empties the map if no member has a use for it. */
void raid_forget_missed(struct raid *array)
{
	raid_for_each_slot(slot, array)
	{
		const struct raid_entry *entry = &array->record.entries[slot];

		if (entry->state != RAID_MEMBER_IN_SYNC && entry->recovery_offset > 0)
			return;
	}
	array->missed_changed = false;
	for (size_t word = 0; word < word_count(array); word++) {
		if (array->missed[word])
			array->missed[word] = 0;
	}
	array->record.has_missed_map = false;
	array->save.needs_whole_map = true;
}

/* The members in sync are equal before this block. */
void raid_mark_synced(struct raid *array, uint64_t end)
{
	bool is_all = end == array->record.block_count;

	for_each_region(region, array)
	{
		if (!is_all && region >= end >> array->record.region_shift)
			break;
		if (array->unsynced[region])
			array->unsynced[region] = false;
	}
	if (is_all)
		array->is_resyncing = false;
}

/* The first chunk from `chunk` whose bit has this value, or one at or after `end`. */
static uint64_t find_chunk(const struct raid *array, uint64_t chunk, uint64_t end, bool is_missed)
{
	while (chunk < end) {
		uint64_t word = array->missed[chunk / 64];
		uint64_t bits = (is_missed ? word : ~word) >> chunk % 64;

		if (bits)
			return chunk + (uint64_t)__builtin_ctzll(bits);
		chunk = (chunk / 64 + 1) * 64;
	}
	return chunk;
}

/* These two work as a copier's `next_range`. */
uint64_t raid_next_missed(const struct raid *array, uint64_t *block, uint64_t end)
{
	uint32_t shift = array->record.chunk_shift;

	if (*block >= end)
		return 0;

	uint64_t end_chunk = ((end - 1) >> shift) + 1;
	uint64_t first = find_chunk(array, *block >> shift, end_chunk, true);

	if (first >= end_chunk)
		return 0;
	*block = MAX(*block, first << shift);
	return MIN(MIN(find_chunk(array, first, end_chunk, false), end_chunk) << shift, end) - *block;
}

uint64_t raid_next_unsynced(const struct raid *array, uint64_t *block)
{
	const struct raid_record *record = &array->record;

	for (uint64_t region = *block >> record->region_shift;
	     *block < record->block_count && region < raid_region_count(record); region++) {
		if (array->unsynced[region]) {
			*block = MAX(*block, region << record->region_shift);
			return MIN((region + 1) << record->region_shift, record->block_count) - *block;
		}
	}
	return 0;
}

/* Widens the range that the storage lacks by the pages that have changed. */
void raid_encode_missed(struct raid *array)
{
	struct raid_save *save = &array->save;
	bool has_changed = atomic_exchange(&array->missed_changed, false);
	size_t unit = MAX(array->record.block_size, RAID_MAP_PAGE_SIZE);
	uint64_t words[RAID_MAP_PAGE_WORDS];
	char encoded[RAID_MAP_PAGE_SIZE];

	if (!has_changed && !(save->needs_whole_map && array->record.has_missed_map))
		return;
	for (size_t page = 0; page < raid_map_pages(&array->record); page++) {
		size_t offset = page * RAID_MAP_PAGE_SIZE;

		for (size_t i = 0; i < RAID_MAP_PAGE_WORDS; i++)
			words[i] = array->missed[page * RAID_MAP_PAGE_WORDS + i];
		raid_encode_map_page(words, encoded);
		if (!save->needs_whole_map && memcmp(save->map + offset, encoded, sizeof(encoded)) == 0)
			continue;
		memcpy(save->map + offset, encoded, sizeof(encoded));
		save->map_start = MIN(save->map_end ? save->map_start : SIZE_MAX, offset / unit * unit);
		save->map_end = MAX(save->map_end, ROUND_UP(offset + 1, unit));
	}
	save->needs_whole_map = false;
	array->record.has_missed_map = true;
}

/* Cleaning: all regions are made idle, the writes are drained, and what is still idle later is cleaned. */

uint32_t raid_count_dirty(const struct raid *array)
{
	uint32_t dirty = 0;

	for_each_region(region, array) dirty += array->regions[region] >= RAID_REGION_IDLE;
	return dirty;
}

void raid_make_idle(struct raid *array)
{
	for_each_region(region, array)
	{
		if (array->regions[region] == RAID_REGION_ACTIVE)
			array->regions[region] = RAID_REGION_IDLE;
	}
}

/* After the members' flush. Returns whether there were any. */
bool raid_clean_idle(struct raid *array)
{
	bool has_cleaned = false;

	for_each_region(region, array)
	{
		uint8_t idle = RAID_REGION_IDLE;

		if (array->regions[region] == idle && !array->unsynced[region])
			has_cleaned |= atomic_compare_exchange_strong(&array->regions[region], &idle,
								      RAID_REGION_CLEAN);
	}
	return has_cleaned;
}

static void writes_drained(struct bdev_drain *drain)
{
	struct raid *array = container_of(drain, struct raid, clean_drain);

	array->is_clean_draining = false;
	bdev_put(array->bdev);
	raid_wake(array);
}

void raid_advance_cleaning(struct raid *array)
{
	uint64_t now = runtime_control()->now;

	if (!raid_is_mirror(array) || array->options.is_move || array->state != RAID_ONLINE ||
	    array->is_clean_draining || array->save.cleans || array->save.step == RAID_SAVE_FLUSH)
		return;
	if (array->clean_at && now < array->clean_at) {
		raid_wake_at(array, array->clean_at);
	} else if (array->clean_at) {
		array->clean_at = 0;
		array->save.cleans = true;
	} else if (raid_count_dirty(array) > 0) {
		raid_make_idle(array);
		array->clean_at = now + CLEAN_DELAY;
		array->is_clean_draining = true;
		bdev_get(array->bdev);
		bdev_drain(array->bdev, &array->clean_drain, runtime_control(), writes_drained);
	}
}
