/*
 * The reader of a volume store. An input edits a valid superblock, and then gives pages of the log, which get
 * the right checksums. Whatever loads must be consistent.
 */
#include "fuzz.h"

#include "module/lvol/lookup.h"
#include "module/lvol/reader.h"
#include "util/crc32c.h"

#define DISK_SIZE (8 * MIB)
#define MAX_PAGES 40

enum {
	OMITS_FIRST = 1,
	OMITS_SECOND = 2,
	FIRST_IS_UNREADABLE = 4,
	CONTINUES = 8,
	NEW_EPOCH = 16
};

/* All else on the disk is zeros. */
static struct {
	size_t count;
	struct {
		uint64_t offset;
		bool is_unreadable;
		struct lvol_page page;
	} pages[2 + 2 * MAX_PAGES];
} disk;

static void put_page(uint64_t offset, const void *page, bool is_unreadable)
{
	disk.pages[disk.count].offset = offset;
	disk.pages[disk.count].is_unreadable = is_unreadable;
	memcpy(&disk.pages[disk.count++].page, page, LVOL_PAGE_SIZE);
}

static void read_disk(struct lvol_reader *reader, struct lvol_transfer *transfers, size_t count)
{
	require(count <= LVOL_MAX_TRANSFERS);
	for (struct lvol_transfer *read = transfers; read < transfers + count; read++) {
		require(read->offset + read->length <= DISK_SIZE && read->offset % LVOL_PAGE_SIZE == 0);
		memset(read->data, 0, read->length);
		for (size_t i = 0; i < disk.count; i++) {
			if (disk.pages[i].offset - read->offset >= read->length)
				continue;
			memcpy((char *)read->data + (disk.pages[i].offset - read->offset),
			       &disk.pages[i].page, LVOL_PAGE_SIZE);
			read->has_failed |= disk.pages[i].is_unreadable;
		}
	}
}

static void report(struct lvol_reader *reader, const char *text)
{
	require(text[0] != '\0');
}

static void put_superblocks(struct input *input, struct lvol_superblock *superblock)
{
	static const uint32_t sizes[] = { 32 * KIB, 4 * KIB, 288 * KIB, 2 * MIB };
	struct lvol_disk_superblock encoded;

	*superblock = (struct lvol_superblock){ .uuid = { { 1 } },
						.name = "store",
						.cluster_size = sizes[take_byte(input) % ARRAY_SIZE(sizes)],
						.block_size = 512,
						.epoch = 100,
						.epoch_sequence = MAX_PAGES,
						.start_sequence = 1 };
	require(lvol_superblock_grow(superblock, DISK_SIZE / 2));
	lvol_superblock_grow(superblock, DISK_SIZE);
	superblock->start_position = take_byte(input) % lvol_geometry_of(superblock).ring_pages;
	for (unsigned int copy = 0; copy < 2; copy++) {
		lvol_superblock_encode(superblock, &encoded);
		take_edits(input, take_byte(input) % 8, &encoded,
			   offsetof(struct lvol_disk_superblock, extents[3]));
		encoded.checksum =
			to_le32(crc32c(crc32c(0, &encoded, 12), (char *)&encoded + 16, sizeof(encoded) - 16));
		put_page(copy * LVOL_SUPERBLOCK_STRIDE, &encoded, false);
	}
}

static void put_log(struct input *input, const struct lvol_superblock *superblock)
{
	uint64_t ring_pages = lvol_geometry_of(superblock).ring_pages;
	uint64_t epoch = 1;

	for (uint64_t sequence = 1; sequence <= MAX_PAGES && input->size > 0; sequence++) {
		uint8_t how = take_byte(input);
		struct lvol_page page = { .header = { .flags = how & CONTINUES ? LVOL_PAGE_CONTINUES : 0,
						      .store = superblock->uuid,
						      .sequence = to_le64(sequence),
						      .previous_count = 1 } };
		uint64_t offsets[2];

		epoch += !!(how & NEW_EPOCH);
		page.header.epoch = to_le64(epoch);
		page.header.durable_sequence = to_le64(take_byte(input) % sequence);
		page.header.previous_layers[0] = to_le64(take_byte(input));
		page.header.length = to_le16((uint16_t)(take_number(input, 2) % (sizeof(page.records) + 1)));
		take_bytes(input, page.records, from_le16(page.header.length));
		take_edits(input, how >> 6, &page.header, sizeof(page.header));
		page.header.checksum = to_le32(lvol_page_checksum(&page));
		lvol_ring_locate(superblock, lvol_ring_position(superblock, ring_pages, sequence), offsets);
		if (!(how & OMITS_FIRST))
			put_page(offsets[0], &page, how & FIRST_IS_UNREADABLE);
		if (!(how & OMITS_SECOND))
			put_page(offsets[1], &page, false);
	}
}

static void check_layer(const struct lvol_metadata *metadata, const struct lvol_layer *layer, bool *owned)
{
	bool has_origin = layer->description.origin == 0;
	uint32_t allocated = 0;
	size_t depth = 0;

	require(lvol_name_is_valid(layer->description.name) && layer->overlap <= layer->description.size);
	for (const struct lvol_layer *ancestor = layer->parent; ancestor; ancestor = ancestor->parent) {
		require(++depth < metadata->by_id.count);
		has_origin |= ancestor->description.id == layer->description.origin;
	}
	require(has_origin);
	lvol_map_for_each(index, &layer->map, 0)
	{
		const struct lvol_cluster *cluster = lvol_map_get(&layer->map, index);
		struct lvol_extent extent;

		require(index < layer->description.size && !cluster->physical == !cluster->data_count);
		lvol_lookup(metadata, layer, (uint64_t)index * metadata->cluster_size, metadata->cluster_size,
			    &extent);
		require(extent.length > 0 &&
			(extent.source != LVOL_SOURCE_BASE || extent.offset < DISK_SIZE));
		if (!cluster->physical)
			continue;
		require(!owned[cluster->physical] && bitmap_test(metadata->used, cluster->physical));
		owned[cluster->physical] = true;
		allocated++;
	}
	require(allocated == layer->allocated);
}

static void check_store(const struct lvol_metadata *metadata)
{
	const struct lvol_superblock *superblock = &metadata->superblock;
	bool owned[DISK_SIZE / LVOL_SUBCLUSTER] = { 0 };
	uint64_t committed = 0;

	for (unsigned int i = 0; i < superblock->extent_count; i++)
		memset(owned + superblock->extents[i].first, true, superblock->extents[i].count);
	list_for_each(struct lvol_layer, layer, &metadata->layers, link) {
		check_layer(metadata, layer, owned);
		committed += lvol_committed_by(&layer->description, layer->allocated);
	}
	require(committed == metadata->committed);
	for (uint32_t physical = 0; physical < superblock->cluster_count; physical++)
		require(owned[physical] == bitmap_test(metadata->used, physical));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct lvol_reader reader = { .size = DISK_SIZE, .read = read_disk, .report = report };
	struct input input = { data, size };
	struct lvol_superblock superblock;
	struct lvol_metadata metadata;
	struct error error;

	disk.count = 0;
	put_superblocks(&input, &superblock);
	put_log(&input, &superblock);
	lvol_metadata_init(&metadata);
	if (succeeded(lvol_read_store(&reader, &metadata, &error), &error))
		check_store(&metadata);
	lvol_metadata_destroy(&metadata);
	free(reader.replay.unsealed);
	return 0;
}
