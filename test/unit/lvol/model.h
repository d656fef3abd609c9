/* A store under seeded random I/O and operations, and what its parts share. */
#pragma once

#include "../bdev/rig.h"
#include "module/lvol/store.h"
#include "util/random.h"
#include "world.h"

struct model {
	uint64_t seed;
	bool has_cache;
	uint32_t cluster_sectors;
	size_t capacity; /* Of the disk, in sectors. */
	struct crash_disk *disk;
	struct bdev *outside;
	struct lvol_store *store;
	uint32_t next_tag;

	struct world world;
	struct world before; /* A crash before `changed` may leave this instead. */
	uint32_t changed;
	struct error failure;
};

struct model_counts {
	uint64_t cuts;
	uint64_t restarts;
	uint64_t undone_writes;
	uint64_t full_writes;
	uint64_t operations;
};

extern struct model_counts model_counts;

/* Returns NULL, or the first thing that was wrong. No bdev is left. */
const char *model_run(uint64_t seed, unsigned int rounds);

static inline uint32_t model_below(struct model *model, uint64_t limit)
{
	return (uint32_t)random_below(&model->seed, limit);
}

#define model_fail(model, ...) \
	((model)->failure.code ? (void)0 : error_format(&(model)->failure, -1, __VA_ARGS__))

/* NULL if there is none. */
struct volume *model_pick(struct model *model, bool (*fits)(const struct volume *volume));
struct bdev *model_bdev(const struct volume *volume);

/* model_io.c: several I/Os at once; and a read of the whole volume, which must be what was written last. */
void model_do_io(struct model *model);
void model_read_back(struct model *model, struct volume *volume);

/* Writes a volume that has every cluster of the store. */
void model_fill(struct model *model, struct bdev *bdev);

/* model_operations.c */
void model_do_operation(struct model *model);
void model_check_for_leaks(struct model *model);
