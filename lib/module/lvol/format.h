/* The volume store's format on its base. doc/volume-format.md describes it. Nothing here does I/O. */
#pragma once

#include <stdbool.h>

#include "util/endian.h"
#include "util/error.h"
#include "util/uuid.h"

#define LVOL_MAGIC "HEDDLEVS"
#define LVOL_VERSION 1
#define LVOL_NAME_SIZE 64
#define LVOL_PAGE_SIZE 4096U  /* Of the superblock and of the log's pages. */
#define LVOL_SUBCLUSTER 4096U /* What one bit of a cluster's bitmaps stands for. */
#define LVOL_SUPERBLOCK_STRIDE (64 * KIB)
#define LVOL_HEADER_SIZE (2 * LVOL_SUPERBLOCK_STRIDE)
#define LVOL_MAX_CLUSTER_SIZE GIB
#define LVOL_MAX_CLUSTERS (1U << 31) /* Of a store, and of a volume. */
#define LVOL_MAX_EXTENTS 480
#define LVOL_PAGE_LAYERS 32
#define LVOL_MAX_BATCH 32      /* Pages that are written at once. */
#define LVOL_BITMAP_BITS 1024U /* In one record. */

enum lvol_clear_method {
	LVOL_CLEAR_UNMAP,
	LVOL_CLEAR_NONE,
	LVOL_CLEAR_WRITE_ZEROES,
	LVOL_CLEAR_METHODS,
};

/* The superblock */

struct lvol_disk_superblock {
	char magic[8];
	le32 version;
	le32 checksum;
	le64 incompatible_features;
	le64 generation;
	struct uuid uuid;
	char name[LVOL_NAME_SIZE];
	le32 cluster_size;
	le32 block_size;
	le32 cluster_count;
	uint8_t clear_method;
	uint8_t warning_percent;
	le16 extent_count;
	le64 epoch;
	le64 start_sequence;
	le64 start_position;
	le64 durable_sequence;
	le64 epoch_sequence;
	struct uuid storage_id;
	uint8_t reserved[72];
	struct {
		le32 first;
		le32 count;
	} extents[LVOL_MAX_EXTENTS];
};

_Static_assert(sizeof(struct lvol_disk_superblock) == LVOL_PAGE_SIZE, "the superblock is one page");

struct lvol_superblock {
	uint64_t generation;
	struct uuid uuid;
	char name[LVOL_NAME_SIZE];
	uint32_t cluster_size;
	uint32_t block_size;
	uint32_t cluster_count; /* With those of the log. */
	uint8_t clear_method;
	uint8_t warning_percent;
	uint16_t extent_count;
	uint64_t epoch;		 /* Counts the loads. */
	uint64_t start_sequence; /* The first page to replay, and its place in the ring. */
	uint64_t start_position;
	uint64_t durable_sequence; /* The log reaches at least so far. */
	uint64_t epoch_sequence;   /* The first page of this epoch. */
	struct uuid storage_id;	   /* That of the base on which it was last loaded. */
	struct {
		uint32_t first;
		uint32_t count;
	} extents[LVOL_MAX_EXTENTS]; /* The clusters of the log. */
};

/* The log */

#define LVOL_PAGE_CONTINUES 1 /* Its last transaction goes on in the next page. */

struct lvol_page_header {
	le32 checksum;
	le16 length; /* Of the records. */
	uint8_t flags;
	uint8_t previous_count;
	struct uuid store;
	le64 sequence;
	le64 epoch;
	le64 durable_sequence; /* The pages up to this one, and their data, were on stable storage. */
	uint8_t reserved[16];
	le64 previous_layers[LVOL_PAGE_LAYERS]; /* Those that the previous page changed. */
};

#define LVOL_PAGE_CAPACITY (LVOL_PAGE_SIZE - sizeof(struct lvol_page_header))

struct lvol_page {
	struct lvol_page_header header;
	uint8_t records[LVOL_PAGE_CAPACITY];
};

_Static_assert(sizeof(struct lvol_page_header) == 320, "a page's header");

enum lvol_record_type {
	LVOL_RECORD_LAYER = 1,
	LVOL_RECORD_DELETE_LAYER,
	LVOL_RECORD_SET_DATA,
	LVOL_RECORD_CLEAR_DATA,
	LVOL_RECORD_SET_ZEROS,
	LVOL_RECORD_DELETE_CLUSTER,
	LVOL_RECORD_CHECKPOINT,
};

enum lvol_record_flag {
	LVOL_RECORD_HAS_CHECKSUM = 1 << 0,
	LVOL_RECORD_HAS_BITMAP = 1 << 1,
	LVOL_RECORD_IS_SPARE = 1 << 2, /* It repeats what other records say, so its loss does no harm. */
};

struct lvol_record {
	uint8_t type;
	uint8_t flags;
	le16 length;
	le32 data_checksum;
	le64 layer;
};

struct lvol_range_record {
	struct lvol_record head;
	le32 index; /* Of the cluster in the layer. */
	le32 physical;
	le32 first; /* In subclusters. */
	le32 count;
	le64 bitmap[LVOL_BITMAP_BITS / 64]; /* Only as many as the flag and the count call for. */
};

#define LVOL_RANGE_RECORD_SIZE offsetof(struct lvol_range_record, bitmap)

struct lvol_checkpoint_record {
	struct lvol_record head; /* All before this layer and this index has been written again. */
	le64 start_sequence;
	le32 index;
	le32 reserved;
};

struct lvol_layer_record {
	struct lvol_record head;
	le64 serial;
	le64 parent;
	le64 origin;
	le64 creation_time;
	struct uuid uuid;
	le32 size;
	le32 overlap;
	le32 flags;
	uint8_t clear_method;
	uint8_t reserved[3];
	char name[LVOL_NAME_SIZE];
};

_Static_assert(LVOL_RANGE_RECORD_SIZE == 32 && sizeof(struct lvol_checkpoint_record) == 32 &&
		       sizeof(struct lvol_layer_record) == 144,
	       "the records");

enum lvol_layer_flag {
	LVOL_THICK = 1 << 0, /* A cluster is reserved for each that it lacks. */
	LVOL_READ_ONLY = 1 << 1,
	LVOL_SNAPSHOT = 1 << 2,
	LVOL_HIDDEN = 1 << 3,	/* Deleted, but other layers still read through it. */
	LVOL_EXTERNAL = 1 << 4, /* It stands for the bdev that has its UUID. */
	LVOL_COPYING = 1 << 5,	/* What lies between it and its origin is to be copied into it. */
	LVOL_EXAMINED = 1 << 6, /* The target itself has put a format into it. */
	LVOL_DAMAGED = 1 << 7,
	LVOL_LAYER_FLAGS = (1 << 8) - 1,
};

/* A layer is a map of clusters over a parent. Each volume and each snapshot is one. An ID is never 0. */
struct lvol_description {
	uint64_t id;
	uint64_t serial; /* The order of creation. Like the UUID, it follows a volume to its next layer. */
	uint64_t parent; /* Where reads go on. */
	uint64_t origin; /* The parent that users see: `parent`, one of its ancestors, or none. */
	uint64_t creation_time;
	struct uuid uuid;
	uint32_t size;	  /* In clusters. */
	uint32_t overlap; /* From this cluster on, the parent does not show through. */
	uint32_t flags;
	uint8_t clear_method;
	char name[LVOL_NAME_SIZE];
};

/* What follows from a superblock. */
struct lvol_geometry {
	uint32_t cluster_size;
	uint32_t subclusters; /* In a cluster. */
	uint32_t data_clusters;
	uint32_t bitmap_bytes; /* The most that the records of one bitmap take. */
	uint64_t ring_pages;
	uint64_t metadata_limit; /* Bytes of records for layers and zeros. Those for data always fit. */
	uint32_t max_unsealed;	 /* Records whose data a load may have to verify. */
};

/* 1 to 63 bytes of printable UTF-8. */
bool lvol_name_is_valid(const char *name);

/* If the first LVOL_HEADER_SIZE bytes of a disk hold a signature, says whose. `length` may be less. */
enum lvol_signature {
	LVOL_FOUND_NOTHING,
	LVOL_FOUND_STORE,
	LVOL_FOUND_SPDK_STORE,
	LVOL_FOUND_ARRAY
};
enum lvol_signature lvol_find_signature(const void *header, size_t length);

/* For a refusal, after the disk's name. */
const char *lvol_describe_signature(enum lvol_signature found);

/* Takes in more of the base, and extends the log as needed. Returns false if that gains no data cluster. */
bool lvol_superblock_grow(struct lvol_superblock *superblock, uint64_t base_bytes);
void lvol_superblock_encode(const struct lvol_superblock *superblock, struct lvol_disk_superblock *disk);

/* Fails with -EPROTONOSUPPORT for a later format, and otherwise with -EBADMSG. */
int lvol_superblock_decode(const struct lvol_disk_superblock *disk, struct lvol_superblock *superblock,
			   struct error *error);

struct lvol_geometry lvol_geometry_of(const struct lvol_superblock *superblock);

/* The place in the ring of a page that is less than a ring away from the start. */
uint64_t lvol_ring_position(const struct lvol_superblock *superblock, uint64_t ring_pages, uint64_t sequence);

/* Returns how many pages from `position` on are contiguous, and gives the byte offset of each copy. */
uint64_t lvol_ring_locate(const struct lvol_superblock *superblock, uint64_t position, uint64_t offsets[2]);

uint32_t lvol_page_checksum(const struct lvol_page *page);

void lvol_layer_encode(const struct lvol_description *description, struct lvol_layer_record *record);
bool lvol_layer_decode(const struct lvol_layer_record *record, struct lvol_description *description);

/* The distinct layers that a page's records change. */
struct lvol_layer_set {
	uint64_t ids[LVOL_PAGE_LAYERS];
	unsigned int count;
};

/* Returns false if the record's layer does not fit. */
bool lvol_layer_set_add(struct lvol_layer_set *set, const struct lvol_record *record);
