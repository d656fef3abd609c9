/*
 * After each round, every moment of it is a crash: the disk's image is read as a store, and compared with the
 * world. Sometimes the model goes on from such an image, so recoveries crash too.
 */
#include "model.h"

#include <inttypes.h>
#include <stdlib.h>

#include "module/lvol/load.h"

struct model_counts model_counts;

struct volume *model_pick(struct model *model, bool (*fits)(const struct volume *volume))
{
	uint32_t start = model_below(model, MAX_VOLUMES);

	for (uint32_t i = 0; i < MAX_VOLUMES; i++) {
		struct volume *volume = &model->world.volumes[(start + i) % MAX_VOLUMES];

		if (volume->exists && (!fits || fits(volume)))
			return volume;
	}
	return NULL;
}

struct bdev *model_bdev(const struct volume *volume)
{
	char name[UUID_TEXT_SIZE];

	uuid_to_text(&volume->uuid, name);
	assert_non_null(bdev_find(name));
	return bdev_find(name);
}

static void restart(struct model *model, struct remains *remains)
{
	struct crash_disk *old = model->disk;
	size_t count = crash_disk_bdev(old)->block_count;

	model_counts.restarts++;
	model_counts.undone_writes += remains->reader.replay.unsealed_count;
	remains_adopt(remains, &model->world);
	model->changed = 0;
	model->has_cache ^= model_below(model, 8) == 0;
	rig_delete(crash_disk_bdev(old));
	model->disk = crash_disk_create(count, model->capacity, remains->sectors, model->has_cache,
					random_next(&model->seed));
	crash_disk_free(old);
	rig_until(!bdev_is_examining());
	model->store = lvol_store_find_name("store");
	if (!model->store)
		model_fail(model, "the store does not load");
}

/* Returns whether the model has gone on from this crash. */
static bool crash_at(struct model *model, uint32_t moment, bool restarts)
{
	enum crash crash = model_below(model, 4) ? CRASH_POWER : CRASH_KILL;
	struct remains remains;
	const char *fault =
		remains_open(&remains, crash_disk_cut(model->disk, crash, &model->seed), model->capacity);

	if (!fault && (fault = remains_compare(&remains, &model->world, crash, moment)) &&
	    moment < model->changed) {
		struct error changed = remains.complaint;

		fault = remains_compare(&remains, &model->before, crash, moment);
		if (fault)
			error_prefix(&remains.complaint, "with the operation, %s; without it",
				     changed.message);
		else if (restarts)
			model->world = model->before;
	}
	model_counts.cuts++;
	if (fault)
		model_fail(model, "after a %s: %s", crash == CRASH_KILL ? "kill" : "power cut", fault);
	else if (restarts)
		restart(model, &remains);
	remains_close(&remains);
	return restarts;
}

static void crash_everywhere(struct model *model)
{
	uint32_t end = crash_disk_now();
	uint32_t moment;

	while (!model->failure.code && (moment = crash_disk_advance(model->disk, end))) {
		if (crash_at(model, moment, model_below(model, 120) == 0))
			end = crash_disk_now();
	}
	model->changed = 0;
	world_forget(&model->world, end);
}

static void created(void *context, struct lvol_store *store, const struct error *error)
{
	assert_non_null(store);
	((struct model *)context)->store = store;
}

static void make_outside_parent(struct model *model)
{
	uint32_t count = 2 * model->cluster_sectors;
	char *data = malloc((size_t)count * SECTOR);
	struct user user;

	assert_non_null(data);
	model->outside = rig_ram_disk("outside", count);
	for (uint32_t number = 0; number < count; number++)
		sector_stamp(data + (size_t)number * SECTOR, TAG_OUTSIDE, number);
	user_open(&user, model->outside);
	assert_int_equal(user_do(&user, BDEV_IO_WRITE, 0, count, data), 0);
	user_close(&user);
	free(data);
}

static size_t sectors_for(const struct model *model, uint32_t data_clusters)
{
	for (size_t count = model->cluster_sectors;; count += model->cluster_sectors) {
		struct lvol_superblock superblock = { .cluster_size = model->cluster_sectors * SECTOR };

		if (lvol_superblock_grow(&superblock, count * SECTOR) &&
		    lvol_geometry_of(&superblock).data_clusters >= data_clusters)
			return count;
	}
}

/* The store is small, so it fills up, and its log wraps around every few dozen writes. */
static void set_up(struct model *model, uint64_t seed)
{
	static const uint32_t cluster_sectors[] = { 32, 40, 32, 8, 576 };
	struct error error;

	*model = (struct model){ .seed = seed,
				 .has_cache = seed % 3 != 0,
				 .cluster_sectors = cluster_sectors[seed % ARRAY_SIZE(cluster_sectors)],
				 .next_tag = TAG_FIRST };

	size_t count = sectors_for(model, 8 + model_below(model, 16));
	struct lvol_store_options options = { .name = "store",
					      .cluster_size = model->cluster_sectors * SECTOR };

	/* With the smallest clusters, growth extends the log. */
	model->capacity = count + (size_t)(model->cluster_sectors == 8 ? 500 : 8) * model->cluster_sectors;
	make_outside_parent(model);
	model->disk = crash_disk_create(count, model->capacity, NULL, model->has_cache, seed);
	rig_until(!bdev_is_examining());
	assert_int_equal(lvol_store_create(crash_disk_bdev(model->disk), &options, created, model, &error),
			 0);
	rig_until(model->store);
	while (crash_disk_advance(model->disk, UINT32_MAX))
		continue;
}

const char *model_run(uint64_t seed, unsigned int rounds)
{
	static struct model model;
	unsigned int round = 0;

	set_up(&model, seed);
	for (; round < rounds && !model.failure.code; round++) {
		struct volume *volume = model_below(&model, 8) ? NULL : model_pick(&model, NULL);

		if (volume)
			model_read_back(&model, volume);
		if (round < 4 || model_below(&model, 3) == 0)
			model_do_operation(&model);
		else
			model_do_io(&model);
		crash_everywhere(&model);
	}
	if (!model.failure.code)
		model_check_for_leaks(&model);
	rig_delete_all(NULL);
	crash_disk_free(model.disk);
	if (!model.failure.code)
		return NULL;
	error_prefix(&model.failure, "seed %" PRIu64 ", round %u", seed, round);
	return model.failure.message;
}
