/* Encoding and checking of the store's structures, and the arithmetic of its log. */
#include "module/lvol/format.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>

#include "util/crc32c.h"
#include "util/text.h"

/*
 * The ring has three parts: for the last checkpoint, for the next, and for the changes meanwhile. These
 * figures say what is sure to fit into one part. A store is sized by them, so they are part of the format.
 */
#define RING_PARTS 3
#define BYTES_PER_PAGE 3200U
#define SPARE_PAGES 8U
#define MAX_UNDO_PAGES 160U
#define UNDO_RECORDS_PER_PAGE 100U
#define MIN_METADATA (64 * KIB)
#define METADATA_PER_CLUSTER 32U /* Beyond the records of its two bitmaps. */
#define MIN_LOG_BYTES MIB

bool lvol_name_is_valid(const char *name)
{
	size_t length = strnlen(name, LVOL_NAME_SIZE);

	return length > 0 && length < LVOL_NAME_SIZE && text_is_printable(name);
}

static bool has_magic(const char *header, size_t length, size_t offset, const char *magic)
{
	return offset + strlen(magic) <= length && memcmp(header + offset, magic, strlen(magic)) == 0;
}

enum lvol_signature lvol_find_signature(const void *header, size_t length)
{
	if (has_magic(header, length, 0, "SPDKBLOB"))
		return LVOL_FOUND_SPDK_STORE;
	if (has_magic(header, length, 0, "SPDKRAID") || has_magic(header, length, 0, "HEDLRAID"))
		return LVOL_FOUND_ARRAY;
	if (has_magic(header, length, 0, LVOL_MAGIC) ||
	    has_magic(header, length, LVOL_SUPERBLOCK_STRIDE, LVOL_MAGIC))
		return LVOL_FOUND_STORE;
	return has_magic(header, length, 64 * KIB, "HEDLRAID") ? LVOL_FOUND_ARRAY : LVOL_FOUND_NOTHING;
}

const char *lvol_describe_signature(enum lvol_signature found)
{
	static const char *const contents[] = { [LVOL_FOUND_NOTHING] = "holds data",
						[LVOL_FOUND_STORE] = "holds a volume store",
						[LVOL_FOUND_SPDK_STORE] = "holds a volume store of SPDK's",
						[LVOL_FOUND_ARRAY] = "is a member of an array" };

	return contents[found];
}

/* Geometry */

static uint32_t bitmap_bytes(uint32_t cluster_size)
{
	uint32_t bits = cluster_size / LVOL_SUBCLUSTER;

	return (uint32_t)(DIV_ROUND_UP(bits, LVOL_BITMAP_BITS) * LVOL_RANGE_RECORD_SIZE) +
	       DIV_ROUND_UP(bits, 64) * 8;
}

/* The records of one cluster are written in one piece. */
static uint64_t spare_pages(uint32_t cluster_size)
{
	return SPARE_PAGES + 4 * (uint64_t)bitmap_bytes(cluster_size) / BYTES_PER_PAGE;
}

static uint64_t ring_pages_needed(uint32_t cluster_size, uint32_t cluster_count)
{
	uint64_t bytes = MIN_METADATA +
			 (uint64_t)cluster_count * (2 * bitmap_bytes(cluster_size) + METADATA_PER_CLUSTER);
	uint64_t pages = DIV_ROUND_UP(bytes, BYTES_PER_PAGE) + spare_pages(cluster_size);

	return RING_PARTS * (pages + MIN(pages / 7 + 1, MAX_UNDO_PAGES));
}

/* The first half of an extent holds one copy of its pages, and the second half the other. */
static uint64_t extent_pages(const struct lvol_superblock *superblock, unsigned int index)
{
	uint64_t bytes = (uint64_t)superblock->extents[index].count * superblock->cluster_size;

	return (bytes - (index == 0 ? LVOL_HEADER_SIZE : 0)) / LVOL_PAGE_SIZE / 2;
}

static uint64_t ring_pages_of(const struct lvol_superblock *superblock)
{
	uint64_t pages = 0;

	for (unsigned int i = 0; i < superblock->extent_count; i++)
		pages += extent_pages(superblock, i);
	return pages;
}

struct lvol_geometry lvol_geometry_of(const struct lvol_superblock *superblock)
{
	struct lvol_geometry geometry = { .cluster_size = superblock->cluster_size,
					  .subclusters = superblock->cluster_size / LVOL_SUBCLUSTER,
					  .data_clusters = superblock->cluster_count,
					  .bitmap_bytes = bitmap_bytes(superblock->cluster_size),
					  .ring_pages = ring_pages_of(superblock) };
	uint64_t part = geometry.ring_pages / RING_PARTS;
	uint64_t undo_pages = MIN(part / 8, MAX_UNDO_PAGES);

	for (unsigned int i = 0; i < superblock->extent_count; i++)
		geometry.data_clusters -= superblock->extents[i].count;
	geometry.max_unsealed = (uint32_t)undo_pages * UNDO_RECORDS_PER_PAGE;
	geometry.metadata_limit =
		(part - undo_pages - spare_pages(superblock->cluster_size)) * BYTES_PER_PAGE -
		(uint64_t)geometry.data_clusters * geometry.bitmap_bytes;
	return geometry;
}

bool lvol_superblock_grow(struct lvol_superblock *superblock, uint64_t base_bytes)
{
	uint32_t count = (uint32_t)MIN(base_bytes / superblock->cluster_size, LVOL_MAX_CLUSTERS);
	uint64_t needed = ring_pages_needed(superblock->cluster_size, count);
	uint64_t pages = ring_pages_of(superblock);
	uint64_t clusters = 0;

	if (needed > pages) {
		/* Each extent adds at least an eighth, so the list outlasts any growth. */
		uint64_t bytes = MAX(needed - pages, pages / 8) * 2 * LVOL_PAGE_SIZE;

		if (pages == 0)
			bytes = MAX(bytes + LVOL_HEADER_SIZE, MIN_LOG_BYTES);
		clusters = DIV_ROUND_UP(bytes, superblock->cluster_size);
	}
	if (count <= superblock->cluster_count + clusters ||
	    (clusters && superblock->extent_count == LVOL_MAX_EXTENTS))
		return false;
	if (clusters) {
		superblock->extents[superblock->extent_count].first = superblock->cluster_count;
		superblock->extents[superblock->extent_count++].count = (uint32_t)clusters;
	}
	superblock->cluster_count = count;
	return true;
}

uint64_t lvol_ring_position(const struct lvol_superblock *superblock, uint64_t ring_pages, uint64_t sequence)
{
	return (superblock->start_position + ring_pages + sequence - superblock->start_sequence) % ring_pages;
}

uint64_t lvol_ring_locate(const struct lvol_superblock *superblock, uint64_t position, uint64_t offsets[2])
{
	unsigned int index = 0;

	while (position >= extent_pages(superblock, index))
		position -= extent_pages(superblock, index++);
	offsets[0] = (uint64_t)superblock->extents[index].first * superblock->cluster_size +
		     (index == 0 ? LVOL_HEADER_SIZE : 0) + position * LVOL_PAGE_SIZE;
	offsets[1] = offsets[0] + extent_pages(superblock, index) * LVOL_PAGE_SIZE;
	return extent_pages(superblock, index) - position;
}

/* The superblock */

static uint32_t superblock_checksum(const struct lvol_disk_superblock *disk)
{
	size_t rest = offsetof(struct lvol_disk_superblock, incompatible_features);

	return crc32c(crc32c(0, disk, offsetof(struct lvol_disk_superblock, checksum)),
		      (const char *)disk + rest, sizeof(*disk) - rest);
}

void lvol_superblock_encode(const struct lvol_superblock *superblock, struct lvol_disk_superblock *disk)
{
	*disk = (struct lvol_disk_superblock){
		.version = to_le32(LVOL_VERSION),
		.generation = to_le64(superblock->generation),
		.uuid = superblock->uuid,
		.cluster_size = to_le32(superblock->cluster_size),
		.block_size = to_le32(superblock->block_size),
		.cluster_count = to_le32(superblock->cluster_count),
		.clear_method = superblock->clear_method,
		.warning_percent = superblock->warning_percent,
		.extent_count = to_le16(superblock->extent_count),
		.epoch = to_le64(superblock->epoch),
		.start_sequence = to_le64(superblock->start_sequence),
		.start_position = to_le64(superblock->start_position),
		.durable_sequence = to_le64(superblock->durable_sequence),
		.epoch_sequence = to_le64(superblock->epoch_sequence),
		.storage_id = superblock->storage_id,
	};
	memcpy(disk->magic, LVOL_MAGIC, sizeof(disk->magic));
	memcpy(disk->name, superblock->name, strlen(superblock->name));
	for (unsigned int i = 0; i < superblock->extent_count; i++) {
		disk->extents[i].first = to_le32(superblock->extents[i].first);
		disk->extents[i].count = to_le32(superblock->extents[i].count);
	}
	disk->checksum = to_le32(superblock_checksum(disk));
}

static bool has_valid_log(const struct lvol_superblock *superblock)
{
	uint64_t end = 0;

	if (superblock->extent_count == 0 || superblock->extents[0].first != 0 ||
	    (uint64_t)superblock->extents[0].count * superblock->cluster_size < MIN_LOG_BYTES)
		return false;
	for (unsigned int i = 0; i < superblock->extent_count; i++) {
		if (superblock->extents[i].first < end || superblock->extents[i].count == 0)
			return false;
		end = (uint64_t)superblock->extents[i].first + superblock->extents[i].count;
	}
	return end < superblock->cluster_count &&
	       ring_pages_of(superblock) >=
		       ring_pages_needed(superblock->cluster_size, superblock->cluster_count) &&
	       superblock->start_position < ring_pages_of(superblock) && superblock->start_sequence > 0 &&
	       superblock->start_sequence < INT64_MAX && superblock->epoch < INT64_MAX;
}

static bool is_valid(const struct lvol_superblock *superblock)
{
	return lvol_name_is_valid(superblock->name) && !uuid_is_zero(&superblock->uuid) &&
	       superblock->cluster_size > 0 && superblock->cluster_size % LVOL_SUBCLUSTER == 0 &&
	       superblock->cluster_size <= LVOL_MAX_CLUSTER_SIZE && IS_POWER_OF_TWO(superblock->block_size) &&
	       superblock->block_size >= 512 && superblock->block_size <= LVOL_SUBCLUSTER &&
	       superblock->cluster_count <= LVOL_MAX_CLUSTERS &&
	       superblock->clear_method < LVOL_CLEAR_METHODS && superblock->warning_percent <= 100 &&
	       superblock->extent_count <= LVOL_MAX_EXTENTS && has_valid_log(superblock);
}

int lvol_superblock_decode(const struct lvol_disk_superblock *disk, struct lvol_superblock *superblock,
			   struct error *error)
{
	if (memcmp(disk->magic, LVOL_MAGIC, sizeof(disk->magic)) != 0)
		return error_set(error, -EBADMSG, "it has no signature");
	if (from_le32(disk->checksum) != superblock_checksum(disk))
		return error_set(error, -EBADMSG, "its checksum is wrong");
	if (from_le32(disk->version) != LVOL_VERSION || from_le64(disk->incompatible_features) != 0)
		return error_set(error, -EPROTONOSUPPORT,
				 "the store has format %u with features %#" PRIx64
				 ", and this release reads only format %d; use a later release",
				 from_le32(disk->version), from_le64(disk->incompatible_features),
				 LVOL_VERSION);
	*superblock = (struct lvol_superblock){
		.generation = from_le64(disk->generation),
		.uuid = disk->uuid,
		.cluster_size = from_le32(disk->cluster_size),
		.block_size = from_le32(disk->block_size),
		.cluster_count = from_le32(disk->cluster_count),
		.clear_method = disk->clear_method,
		.warning_percent = disk->warning_percent,
		.extent_count = from_le16(disk->extent_count),
		.epoch = from_le64(disk->epoch),
		.start_sequence = from_le64(disk->start_sequence),
		.start_position = from_le64(disk->start_position),
		.durable_sequence = from_le64(disk->durable_sequence),
		.epoch_sequence = from_le64(disk->epoch_sequence),
		.storage_id = disk->storage_id,
	};
	memcpy(superblock->name, disk->name, sizeof(superblock->name));
	for (unsigned int i = 0; i < LVOL_MAX_EXTENTS; i++) {
		superblock->extents[i].first = from_le32(disk->extents[i].first);
		superblock->extents[i].count = from_le32(disk->extents[i].count);
	}
	return is_valid(superblock) ? 0 : error_set(error, -EBADMSG, "it holds impossible values");
}

/* The log */

uint32_t lvol_page_checksum(const struct lvol_page *page)
{
	size_t skipped = sizeof(page->header.checksum);

	return crc32c(0, (const char *)page + skipped, sizeof(*page) - skipped);
}

void lvol_layer_encode(const struct lvol_description *description, struct lvol_layer_record *record)
{
	*record = (struct lvol_layer_record){
		.head = { .type = LVOL_RECORD_LAYER,
			  .length = to_le16(sizeof(*record)),
			  .layer = to_le64(description->id) },
		.serial = to_le64(description->serial),
		.parent = to_le64(description->parent),
		.origin = to_le64(description->origin),
		.creation_time = to_le64(description->creation_time),
		.uuid = description->uuid,
		.size = to_le32(description->size),
		.overlap = to_le32(description->overlap),
		.flags = to_le32(description->flags),
		.clear_method = description->clear_method,
	};
	memcpy(record->name, description->name, strlen(description->name));
}

bool lvol_layer_decode(const struct lvol_layer_record *record, struct lvol_description *description)
{
	*description = (struct lvol_description){
		.id = from_le64(record->head.layer),
		.serial = from_le64(record->serial),
		.parent = from_le64(record->parent),
		.origin = from_le64(record->origin),
		.creation_time = from_le64(record->creation_time),
		.uuid = record->uuid,
		.size = from_le32(record->size),
		.overlap = from_le32(record->overlap),
		.flags = from_le32(record->flags),
		.clear_method = record->clear_method,
	};
	memcpy(description->name, record->name, sizeof(description->name));
	return lvol_name_is_valid(description->name) && !uuid_is_zero(&description->uuid) &&
	       description->serial < INT64_MAX && description->creation_time < INT64_MAX &&
	       description->size <= LVOL_MAX_CLUSTERS && description->overlap <= description->size &&
	       !(description->flags & ~(uint32_t)LVOL_LAYER_FLAGS) &&
	       description->clear_method < LVOL_CLEAR_METHODS;
}

bool lvol_layer_set_add(struct lvol_layer_set *set, const struct lvol_record *record)
{
	uint64_t id = from_le64(record->layer);

	if (record->type == LVOL_RECORD_CHECKPOINT || (record->flags & LVOL_RECORD_IS_SPARE))
		return true;
	for (unsigned int i = set->count; i-- > 0;) {
		if (set->ids[i] == id)
			return true;
	}
	if (set->count == LVOL_PAGE_LAYERS)
		return false;
	set->ids[set->count++] = id;
	return true;
}
