/* Encoding, decoding and checking an array's metadata. */
#include "module/raid/format.h"

#include <errno.h>
#include <string.h>

#include "util/crc32c.h"
#include "util/endian.h"
#include "util/text.h"

#define SIGNATURE_SIZE 8
#define VERSION 1
#define FLAG_MISSED_MAP 1U

#define MIN_REGION_SIZE (16 * MIB)
#define MIN_CHUNK_SIZE (64 * KIB)
#define MAX_CHUNKS (1U << 26)
#define MAX_SEQUENCE (UINT64_C(1) << 62)

struct disk_entry {
	struct uuid id;
	le32 state;
	le32 reserved;
	le64 data_size;
	le64 recovery_offset;
	le64 resync_offset;
	le64 joined;
	le64 sequence;
};

struct disk_superblock {
	char signature[SIGNATURE_SIZE];
	le32 checksum; /* Of all that follows it, up to `length`. */
	le32 length;
	le32 version;
	le32 flags;
	struct uuid uuid;
	le64 sequence;
	le64 block_count;
	le64 data_offset;
	le32 level;
	le32 block_size;
	le32 strip_size;
	le32 member_count;
	le32 slot;
	le32 region_shift;
	le32 chunk_shift;
	le32 bad_block_count;
	struct uuid storage_id;
	struct uuid own_storage_id;
	uint8_t reserved[128];
	char name[256];
	uint8_t dirty[RAID_MAX_REGIONS / 8];
	struct disk_entry entries[]; /* The bad blocks follow them. */
};

struct disk_map_page {
	le64 words[RAID_MAP_PAGE_WORDS];
	le32 reserved;
	le32 checksum; /* Of all before it. */
};

_Static_assert(sizeof(struct disk_entry) == 64, "the format");
_Static_assert(sizeof(struct disk_superblock) == 2560, "the format");
_Static_assert(sizeof(struct disk_map_page) == RAID_MAP_PAGE_SIZE, "the format");

static uint32_t shift_for(uint64_t block_count, uint64_t min_blocks, uint64_t max_count)
{
	uint32_t shift = (uint32_t)__builtin_ctzll(min_blocks);

	while ((block_count - 1) >> shift >= max_count)
		shift++;
	return shift;
}

void raid_choose_shifts(struct raid_record *record, uint64_t block_count)
{
	record->region_shift = shift_for(block_count, MIN_REGION_SIZE / record->block_size, RAID_MAX_REGIONS);
	record->chunk_shift = shift_for(block_count, MIN_CHUNK_SIZE / record->block_size, MAX_CHUNKS);
}

size_t raid_map_pages(const struct raid_record *record)
{
	if (record->level != RAID_LEVEL_1)
		return 0;
	return ((record->block_count - 1) >> record->chunk_shift) / 64 / RAID_MAP_PAGE_WORDS + 1;
}

static size_t length_for(size_t member_count, size_t bad_block_count)
{
	return sizeof(struct disk_superblock) + member_count * sizeof(struct disk_entry) +
	       bad_block_count * sizeof(le64);
}

static uint32_t checksum_of(const struct disk_superblock *disk)
{
	return crc32c(0, &disk->length, from_le32(disk->length) - offsetof(struct disk_superblock, length));
}

size_t raid_encode(const struct raid_record *record, uint32_t slot, void *copy)
{
	struct disk_superblock *disk = copy;

	memcpy(disk->signature, RAID_SIGNATURE, SIGNATURE_SIZE);
	disk->length = to_le32((uint32_t)length_for(record->member_count, record->bad_block_count));
	disk->version = to_le32(VERSION);
	disk->flags = to_le32(record->has_missed_map ? FLAG_MISSED_MAP : 0);
	disk->uuid = record->uuid;
	disk->storage_id = record->storage_id;
	disk->own_storage_id = record->own_storage_id;
	disk->sequence = to_le64(record->sequence);
	disk->block_count = to_le64(record->block_count);
	disk->data_offset = to_le64(record->data_offset);
	disk->level = to_le32(record->level);
	disk->block_size = to_le32(record->block_size);
	disk->strip_size = to_le32(record->strip_size);
	disk->member_count = to_le32(record->member_count);
	disk->slot = to_le32(slot);
	disk->region_shift = to_le32(record->region_shift);
	disk->chunk_shift = to_le32(record->chunk_shift);
	text_copy(disk->name, sizeof(disk->name), record->name);
	memcpy(disk->dirty, record->dirty, sizeof(disk->dirty));
	for (uint32_t i = 0; i < record->member_count; i++) {
		const struct raid_entry *entry = &record->entries[i];

		disk->entries[i] = (struct disk_entry){ .id = entry->id,
							.state = to_le32(entry->state),
							.data_size = to_le64(entry->data_size),
							.recovery_offset = to_le64(entry->recovery_offset),
							.resync_offset = to_le64(entry->resync_offset),
							.joined = to_le64(entry->joined),
							.sequence = to_le64(entry->sequence) };
	}

	le64 *bad_blocks = (le64 *)&disk->entries[record->member_count];

	disk->bad_block_count = to_le32(record->bad_block_count);
	for (uint32_t i = 0; i < record->bad_block_count; i++)
		bad_blocks[i] = to_le64(record->bad_blocks[i]);
	disk->checksum = to_le32(checksum_of(disk));
	return from_le32(disk->length);
}

static void read_fields(const struct disk_superblock *disk, struct raid_record *record)
{
	*record = (struct raid_record){ .uuid = disk->uuid,
					.storage_id = disk->storage_id,
					.own_storage_id = disk->own_storage_id,
					.sequence = from_le64(disk->sequence),
					.block_count = from_le64(disk->block_count),
					.data_offset = from_le64(disk->data_offset),
					.level = from_le32(disk->level),
					.block_size = from_le32(disk->block_size),
					.strip_size = from_le32(disk->strip_size),
					.member_count = from_le32(disk->member_count),
					.slot = from_le32(disk->slot),
					.region_shift = from_le32(disk->region_shift),
					.chunk_shift = from_le32(disk->chunk_shift),
					.has_missed_map = from_le32(disk->flags) & FLAG_MISSED_MAP };
	memcpy(record->name, disk->name, sizeof(record->name) - 1);
	memcpy(record->dirty, disk->dirty, sizeof(record->dirty));
	for (uint32_t i = 0; i < record->member_count; i++) {
		const struct disk_entry *entry = &disk->entries[i];

		record->entries[i] =
			(struct raid_entry){ .id = entry->id,
					     .state = from_le32(entry->state),
					     .data_size = from_le64(entry->data_size),
					     .recovery_offset = from_le64(entry->recovery_offset),
					     .resync_offset = from_le64(entry->resync_offset),
					     .joined = from_le64(entry->joined),
					     .sequence = from_le64(entry->sequence) };
	}

	const le64 *bad_blocks = (const le64 *)&disk->entries[record->member_count];

	record->bad_block_count = from_le32(disk->bad_block_count);
	for (uint32_t i = 0; i < record->bad_block_count; i++)
		record->bad_blocks[i] = from_le64(bad_blocks[i]);
}

static bool is_valid_mirror(const struct raid_record *record)
{
	bool has_source = false;

	if (record->member_count > RAID_MAX_MIRROR_MEMBERS || record->strip_size ||
	    record->region_shift > 54 || record->chunk_shift > record->region_shift ||
	    (record->block_count - 1) >> record->region_shift >= RAID_MAX_REGIONS ||
	    (record->block_count - 1) >> record->chunk_shift >= MAX_CHUNKS)
		return false;
	for (uint32_t i = 0; i < record->member_count; i++) {
		const struct raid_entry *entry = &record->entries[i];

		if (entry->state >= RAID_MEMBER_STATES || entry->data_size != record->block_count ||
		    entry->recovery_offset > record->block_count ||
		    entry->resync_offset > record->block_count)
			return false;
		has_source |= entry->state == RAID_MEMBER_IN_SYNC;
	}
	for (uint32_t i = 0; i < record->bad_block_count; i++) {
		if (record->bad_blocks[i] >= record->block_count)
			return false;
	}
	return has_source;
}

static bool is_valid_stripe(const struct raid_record *record)
{
	uint64_t left = record->block_count;

	if (!IS_POWER_OF_TWO(record->strip_size) || record->has_missed_map || record->bad_block_count)
		return false;
	for (uint32_t i = 0; i < record->member_count; i++) {
		const struct raid_entry *entry = &record->entries[i];

		if (entry->state != RAID_MEMBER_IN_SYNC || entry->data_size == 0 || entry->data_size > left ||
		    entry->data_size % record->strip_size ||
		    (record->level == RAID_LEVEL_0 && entry->data_size != record->entries[0].data_size))
			return false;
		left -= entry->data_size;
	}
	return left == 0;
}

static bool is_valid(const struct raid_record *record)
{
	if (!IS_POWER_OF_TWO(record->block_size) || record->block_size < 512 ||
	    record->block_size > RAID_COPY_SIZE || record->level >= RAID_LEVELS ||
	    record->slot >= record->member_count || record->sequence > MAX_SEQUENCE ||
	    uuid_is_zero(&record->uuid) || !record->name[0] || !text_is_printable(record->name))
		return false;

	uint64_t max_blocks = (uint64_t)INT64_MAX / record->block_size;

	if (record->block_count == 0 || record->block_count > max_blocks || record->data_offset > max_blocks)
		return false;
	if (record->level == RAID_LEVEL_1 ? !is_valid_mirror(record) : !is_valid_stripe(record))
		return false;
	/* In the state directory's copy the data starts at 0. */
	return record->data_offset == 0 ||
	       record->data_offset * record->block_size >=
		       RAID_MAP_OFFSET + raid_map_pages(record) * RAID_MAP_PAGE_SIZE;
}

static int decode_copy(const struct disk_superblock *disk, struct raid_record *record)
{
	uint32_t length = from_le32(disk->length);
	uint32_t member_count = from_le32(disk->member_count);
	uint32_t bad_block_count = from_le32(disk->bad_block_count);

	if (memcmp(disk->signature, RAID_SIGNATURE, SIGNATURE_SIZE) != 0)
		return -ENOENT;
	if (length < offsetof(struct disk_superblock, uuid) || length > RAID_COPY_SIZE ||
	    checksum_of(disk) != from_le32(disk->checksum))
		return -EBADMSG;
	if (from_le32(disk->version) != VERSION || (from_le32(disk->flags) & ~FLAG_MISSED_MAP))
		return -EPROTONOSUPPORT;
	if (member_count > RAID_MAX_MEMBERS || bad_block_count > RAID_MAX_BAD_BLOCKS ||
	    length != length_for(member_count, bad_block_count))
		return -EBADMSG;
	read_fields(disk, record);
	return is_valid(record) ? 0 : -EBADMSG;
}

int raid_decode(const void *copies, struct raid_record *record, struct error *error)
{
	const struct disk_superblock *second = (const void *)((const char *)copies + RAID_COPY_SIZE);
	int second_result = decode_copy(second, record);
	int first_result = decode_copy(copies, record);

	if (first_result == -EPROTONOSUPPORT || second_result == -EPROTONOSUPPORT)
		return error_set(error, -EPROTONOSUPPORT, "its array superblock is from a later release");
	if (second_result == 0 && (first_result < 0 || from_le64(second->sequence) > record->sequence)) {
		read_fields(second, record);
		return 1;
	}
	if (first_result == 0)
		return 0;
	if (first_result == -ENOENT && second_result == -ENOENT)
		return error_set(error, -ENOENT, "it has no array superblock");
	return error_set(error, -EBADMSG, "its array superblock is damaged");
}

const char *raid_foreign_array(const void *start)
{
	return memcmp(start, "SPDKRAID", SIGNATURE_SIZE) == 0 ? "the superblock of an SPDK array" : NULL;
}

void raid_encode_map_page(const uint64_t words[RAID_MAP_PAGE_WORDS], void *page)
{
	struct disk_map_page *disk = page;

	for (size_t i = 0; i < RAID_MAP_PAGE_WORDS; i++)
		disk->words[i] = to_le64(words[i]);
	disk->reserved = to_le32(0);
	disk->checksum = to_le32(crc32c(0, disk, offsetof(struct disk_map_page, checksum)));
}

bool raid_decode_map_page(const void *page, uint64_t words[RAID_MAP_PAGE_WORDS])
{
	const struct disk_map_page *disk = page;
	bool is_whole =
		from_le32(disk->checksum) == crc32c(0, disk, offsetof(struct disk_map_page, checksum));

	for (size_t i = 0; i < RAID_MAP_PAGE_WORDS; i++)
		words[i] = is_whole ? from_le64(disk->words[i]) : UINT64_MAX;
	return is_whole;
}
