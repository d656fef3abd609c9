/*
 * A mirror's bad blocks: those that a rebuild has left out because no member could read them. Reads of one
 * fail until it is written, since the rebuilt member has other data there.
 *
 * An entry is 0, or its block's number plus 1. The copier adds one while it has that block locked. The
 * control thread takes one out while it holds back the write that has mended it.
 */
#include "module/raid/array.h"

#include <inttypes.h>

#include "util/log.h"

#define REWRITTEN (UINT64_C(1) << 63) /* Saves leave it out. */

#define for_each_entry(entry, array)                                                            \
	for (typeof(&(array)->bad_blocks[0]) entry = (array)->bad_blocks,                       \
					     end_ = entry + atomic_load(&(array)->bad_entries); \
	     entry < end_; entry++)

static bool lies_in(uint64_t entry, uint64_t block, uint64_t block_count)
{
	return entry && (entry & ~REWRITTEN) - 1 - block < block_count;
}

bool raid_find_bad_block(const struct raid *array, uint64_t block, uint64_t block_count)
{
	for_each_entry(entry, array)
	{
		if (lies_in(*entry, block, block_count))
			return true;
	}
	return false;
}

bool raid_add_bad_block(void *context, uint64_t block)
{
	struct raid *array = context;

	if (raid_find_bad_block(array, block, 1))
		return true;
	for (uint32_t i = 0; i < RAID_MAX_BAD_BLOCKS; i++) {
		uint64_t unused = 0;

		if (!atomic_compare_exchange_strong(&array->bad_blocks[i], &unused, block + 1))
			continue;
		for (uint32_t used = array->bad_entries;
		     used <= i && !atomic_compare_exchange_weak(&array->bad_entries, &used, i + 1);)
			continue;
		log_limited(LOG_LEVEL_ERROR,
			    "array '%s': no member can read block %" PRIu64
			    ", so reads of it fail until it is written",
			    array->name, block);
		return true;
	}
	return false;
}

void raid_note_rewrite(struct raid *array, const struct raid_request *request)
{
	for_each_entry(entry, array)
	{
		if (lies_in(*entry, request->rewritten_block, request->rewritten_count))
			*entry |= REWRITTEN;
	}
}

void raid_end_rewrite(struct raid *array, const struct raid_request *request)
{
	for_each_entry(entry, array)
	{
		if (lies_in(*entry, request->rewritten_block, request->rewritten_count))
			*entry = request->is_refused ? *entry & ~REWRITTEN : 0;
	}
}

void raid_load_bad_blocks(struct raid *array)
{
	const struct raid_record *record = &array->record;

	for (uint32_t i = 0; i < RAID_MAX_BAD_BLOCKS; i++)
		array->bad_blocks[i] = i < record->bad_block_count ? record->bad_blocks[i] + 1 : 0;
	array->bad_entries = record->bad_block_count;
}

uint32_t raid_list_bad_blocks(const struct raid *array, uint64_t blocks[RAID_MAX_BAD_BLOCKS])
{
	uint32_t count = 0;

	for_each_entry(entry, array)
	{
		uint64_t value = *entry;

		if (value && !(value & REWRITTEN))
			blocks[count++] = value - 1;
	}
	return count;
}
