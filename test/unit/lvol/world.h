/* What the model expects of a store: its volumes, and what each sector may hold after a crash at a given
 * moment. */
#pragma once

#include "crash_disk.h"
#include "module/lvol/reader.h"

#define MAX_VOLUMES 9
#define MAX_SECTORS 1152
#define MAX_VERSIONS 5
#define NOT_YET UINT32_MAX

/* A sector is filled with its tag and its number. */
enum {
	TAG_ZEROS,
	TAG_OUTSIDE,
	TAG_FIRST,
	TAG_GARBAGE = INT32_MAX
};

/* The moments are crash_disk_now()'s. */
struct version {
	uint32_t tag;
	uint32_t submitted;
	uint32_t safe[2]; /* From when it survives each kind of crash. */
};

struct sector {
	uint32_t count;
	struct version versions[MAX_VERSIONS]; /* The last is what a read gives. */
};

struct volume {
	bool exists;
	struct uuid uuid;
	char name[LVOL_NAME_SIZE];
	uint32_t size; /* In clusters. */
	bool is_read_only;
	bool is_untouched;
	struct uuid origin; /* Zero for none. */
	struct sector sectors[MAX_SECTORS];
};

struct world {
	struct volume volumes[MAX_VOLUMES];
};

void sector_stamp(char *data, uint32_t tag, uint32_t number);
uint32_t sector_tag(const char *data, uint32_t number);
void sector_set(struct sector *sector, uint32_t tag);

static inline struct version *sector_last(struct sector *sector)
{
	return &sector->versions[sector->count - 1];
}

/* Drops the versions that no crash from `moment` on may show. */
void world_forget(struct world *world, uint32_t moment);

/* A store as the reader finds it in an image. */
struct remains {
	struct lvol_metadata metadata;
	struct lvol_reader reader;
	const char *const *sectors;
	struct error complaint;
};

/* These two return NULL, or what is wrong. remains_close() follows in any case. */
const char *remains_open(struct remains *remains, const char *const *sectors, size_t count);
const char *remains_compare(struct remains *remains, const struct world *world, enum crash crash,
			    uint32_t moment);
void remains_close(struct remains *remains);

/* After a comparison has passed: each sector has only the version that the image shows. */
void remains_adopt(struct remains *remains, struct world *world);
