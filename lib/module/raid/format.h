/* An array's superblock and its map of missed writes, as doc/array-format.md describes them. No I/O. */
#pragma once

#include "bdev/bdev.h"

#define RAID_MAX_MEMBERS 255U
#define RAID_MAX_MIRROR_MEMBERS 32U
#define RAID_MAX_REGIONS 16384U
#define RAID_MAX_BAD_BLOCKS 1024U

#define RAID_SIGNATURE "HEDLRAID"
#define RAID_COPY_SIZE (64 * KIB) /* The two copies of the superblock lie this far apart. */
#define RAID_MAP_OFFSET (2 * RAID_COPY_SIZE)
#define RAID_MAP_PAGE_SIZE (4 * KIB)
#define RAID_MAP_PAGE_WORDS 511U

/* The values of these two are part of the format. */
enum raid_level {
	RAID_LEVEL_0,
	RAID_LEVEL_1,
	RAID_LEVEL_CONCAT,
	RAID_LEVELS,
};

enum raid_member_state {
	RAID_MEMBER_EMPTY,
	RAID_MEMBER_IN_SYNC,
	RAID_MEMBER_RECOVERING, /* It gets every write, and is not read. */
	RAID_MEMBER_FAULTY,
	RAID_MEMBER_STATES,
};

struct raid_entry {
	struct uuid id; /* Random; or without a superblock, the UUID of the member's bdev. */
	enum raid_member_state state;
	uint64_t data_size;
	uint64_t recovery_offset; /* From this block on it has never been filled. */
	uint64_t resync_offset;	  /* While it recovers: it lacks nothing before this block. */
	uint64_t joined;	  /* The sequence number with which it last came in sync. */
	uint64_t sequence;	  /* The last one that is known to be on it; 0 for none. */
};

/* Sizes and offsets are in blocks. */
struct raid_record {
	struct uuid uuid;
	char name[BDEV_NAME_SIZE];
	uint64_t sequence;
	uint64_t block_count;
	uint64_t data_offset;
	enum raid_level level;
	uint32_t block_size;
	uint32_t strip_size;
	uint32_t member_count;
	uint32_t slot;		    /* Of the member that it is on. */
	struct uuid storage_id;	    /* Likewise. */
	struct uuid own_storage_id; /* Of the array's bdev. */
	uint32_t region_shift;
	uint32_t chunk_shift;
	bool has_missed_map;
	uint8_t dirty[RAID_MAX_REGIONS / 8];
	struct raid_entry entries[RAID_MAX_MEMBERS];
	uint32_t bad_block_count;
	uint64_t bad_blocks[RAID_MAX_BAD_BLOCKS];
};

/* Chooses the shifts for a mirror of at most this size. */
void raid_choose_shifts(struct raid_record *record, uint64_t block_count);

static inline uint32_t raid_region_count(const struct raid_record *record)
{
	return (uint32_t)((record->block_count - 1) >> record->region_shift) + 1;
}

/* 0 unless it is a mirror. */
size_t raid_map_pages(const struct raid_record *record);

/* Fills RAID_COPY_SIZE zeroed bytes as far as needed, and returns how far that is. */
size_t raid_encode(const struct raid_record *record, uint32_t slot, void *copy);

/*
 * Reads the newer of the two copies in RAID_MAP_OFFSET bytes, and returns its number. Fails with -ENOENT
 * without a signature, -EPROTONOSUPPORT for a later release's, and -EBADMSG if both are damaged.
 */
int raid_decode(const void *copies, struct raid_record *record, struct error *error);

/* What another program's array at the start of a disk is called, or NULL. */
const char *raid_foreign_array(const void *start);

void raid_encode_map_page(const uint64_t words[RAID_MAP_PAGE_WORDS], void *page);

/* A damaged page gives words of all ones, and false. */
bool raid_decode_map_page(const void *page, uint64_t words[RAID_MAP_PAGE_WORDS]);
