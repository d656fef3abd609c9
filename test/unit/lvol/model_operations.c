/* Each operation is made on the store, and if it succeeds on the model's world too. */
#include "model.h"

#include <errno.h>
#include <stdio.h>

#include "module/lvol/plan.h"
#include "module/lvol/ranges.h"
#include "module/lvol/volume.h"

struct attempt {
	struct lvol_operation operation;
	int outcome;
};

static void attempted(struct lvol_operation *operation, const struct error *error)
{
	rig_note_done(&container_of(operation, struct attempt, operation)->outcome, error);
}

/* Returns whether it has succeeded. It may fail only with `excuse`. */
static bool attempt(struct model *model, struct lvol_operation *operation, int excuse)
{
	struct attempt own = { *operation, 0 };

	own.operation.done = attempted;
	lvol_operation_submit(model->store, &own.operation);
	rig_until(own.outcome);
	*operation = own.operation;
	if (own.outcome < 0 && own.outcome != excuse)
		model_fail(model, "%s", operation->error.message);
	if (own.outcome < 0 && !operation->has_committed)
		return false;
	model_counts.operations++;
	model->before = model->world;
	model->changed = crash_disk_now();
	return true;
}

static bool is_writable(const struct volume *volume)
{
	return !volume->is_read_only;
}

static bool is_read_only(const struct volume *volume)
{
	return volume->is_read_only;
}

static bool is_clone(const struct volume *volume)
{
	return !uuid_is_zero(&volume->origin);
}

/* It does not exist yet, but has its name. NULL if there is no room. */
static struct volume *spare(struct model *model, const struct volume *after)
{
	struct volume *volumes = model->world.volumes;

	for (size_t i = after ? (size_t)(after - volumes) + 1 : 0; i < MAX_VOLUMES; i++) {
		if (!volumes[i].exists) {
			snprintf(volumes[i].name, LVOL_NAME_SIZE, "v%u", model->next_tag++);
			return &volumes[i];
		}
	}
	return NULL;
}

static uint32_t random_size(struct model *model)
{
	return 1 + model_below(model, MIN(MAX_SECTORS / model->cluster_sectors, 6));
}

static void set_from(struct volume *volume, uint32_t first, uint32_t tag)
{
	for (uint32_t number = first; number < MAX_SECTORS; number++)
		sector_set(&volume->sectors[number], tag);
}

static void become_clone(struct volume *volume, const struct volume *parent)
{
	volume->size = parent->size;
	volume->origin = parent->uuid;
	volume->is_untouched = false;
	memcpy(volume->sectors, parent->sectors, sizeof(volume->sectors));
}

static void begin_life(struct volume *volume, struct uuid uuid, uint32_t size, uint32_t tag)
{
	volume->exists = true;
	volume->uuid = uuid;
	volume->size = size;
	volume->is_read_only = volume->is_untouched = false;
	volume->origin = (struct uuid){ 0 };
	set_from(volume, 0, tag);
}

static void create(struct model *model)
{
	struct volume *volume = spare(model, NULL);
	uint32_t size = random_size(model);
	struct lvol_operation operation = { .plan = lvol_plan_create,
					    .name = volume ? volume->name : NULL,
					    .size = (uint64_t)size * model->cluster_sectors * SECTOR,
					    .flag = model_below(model, 4) > 0,
					    .number = (uint8_t)model_below(model, LVOL_CLEAR_METHODS) };

	if (!volume || !attempt(model, &operation, -ENOSPC))
		return;
	begin_life(volume, operation.result, size, TAG_ZEROS);
	volume->is_untouched = operation.flag;
}

static void freeze(struct model *model, struct volume *volume)
{
	for (struct sector *sector = volume->sectors; sector < volume->sectors + MAX_SECTORS; sector++) {
		for (enum crash crash = CRASH_KILL; crash <= CRASH_POWER; crash++)
			sector_last(sector)->safe[crash] =
				MIN(sector_last(sector)->safe[crash], model->changed);
	}
}

static void snapshot(struct model *model)
{
	struct volume *volumes[2] = { model_pick(model, is_writable), model_pick(model, is_writable) };
	struct volume *snapshots[2] = { spare(model, NULL) };
	struct uuid uuids[2];
	const char *names[2];

	if (!volumes[0] || !snapshots[0])
		return;
	snapshots[1] = spare(model, snapshots[0]);

	struct lvol_operation operation = { .plan = lvol_plan_snapshot,
					    .count = snapshots[1] && volumes[0] != volumes[1] ? 2 : 1,
					    .volumes = uuids,
					    .names = names };
	size_t count = operation.count;

	for (size_t i = 0; i < count; i++) {
		uuids[i] = volumes[i]->uuid;
		names[i] = snapshots[i]->name;
	}
	if (!attempt(model, &operation, 0))
		return;
	for (size_t i = 0; i < count; i++) {
		freeze(model, volumes[i]);
		begin_life(snapshots[i], uuids[i], 0, TAG_ZEROS);
		become_clone(snapshots[i], volumes[i]);
		snapshots[i]->origin = volumes[i]->origin;
		snapshots[i]->is_read_only = true;
		become_clone(volumes[i], snapshots[i]);
	}
}

static void clone_snapshot(struct model *model)
{
	struct volume *volume = spare(model, NULL);
	const struct volume *parent = model_pick(model, is_read_only);

	if (!volume || !parent)
		return;

	struct lvol_operation operation = { .plan = lvol_plan_clone,
					    .volume = parent->uuid,
					    .name = volume->name };

	if (!attempt(model, &operation, 0))
		return;
	begin_life(volume, operation.result, 0, TAG_ZEROS);
	become_clone(volume, parent);
}

static void clone_outside(struct model *model)
{
	struct volume *volume = spare(model, NULL);
	uint32_t sectors = (uint32_t)model->outside->block_count;
	struct lvol_operation operation = { .plan = lvol_plan_clone_bdev,
					    .other = model->outside->uuid,
					    .name = volume ? volume->name : NULL };

	if (!volume || !attempt(model, &operation, 0))
		return;
	begin_life(volume, operation.result, sectors / model->cluster_sectors, TAG_OUTSIDE);
	set_from(volume, sectors, TAG_ZEROS);
	volume->origin = model->outside->uuid;
}

/* Returns the volume that it has succeeded for, or NULL. */
static struct volume *attempt_on(struct model *model, bool (*fits)(const struct volume *volume),
				 struct lvol_operation operation, int excuse)
{
	struct volume *volume = model_pick(model, fits);

	if (!volume)
		return NULL;
	operation.volume = volume->uuid;
	return attempt(model, &operation, excuse) ? volume : NULL;
}

static void resize(struct model *model)
{
	uint32_t size = model_below(model, 10) ? random_size(model) : 0;
	struct lvol_operation operation = { .plan = lvol_plan_resize,
					    .size = (uint64_t)size * model->cluster_sectors * SECTOR };
	struct volume *volume = attempt_on(model, is_writable, operation, -ENOSPC);

	if (volume) {
		volume->size = size;
		set_from(volume, size * model->cluster_sectors, TAG_ZEROS);
	}
}

static void rename_volume(struct model *model)
{
	char name[LVOL_NAME_SIZE];

	snprintf(name, sizeof(name), "v%u", model->next_tag++);

	struct volume *volume =
		attempt_on(model, NULL, (struct lvol_operation){ .plan = lvol_plan_rename, .name = name }, 0);

	if (volume)
		memcpy(volume->name, name, sizeof(name));
}

static void set_read_only(struct model *model)
{
	struct volume *volume =
		attempt_on(model, is_writable, (struct lvol_operation){ .plan = lvol_plan_set_read_only }, 0);

	if (volume) {
		volume->is_read_only = true;
		volume->is_untouched = false;
		freeze(model, volume);
	}
}

static void inflate(struct model *model)
{
	struct volume *volume =
		attempt_on(model, NULL, (struct lvol_operation){ .plan = lvol_plan_inflate }, -ENOSPC);

	if (volume) {
		volume->origin = (struct uuid){ 0 };
		volume->is_untouched = false;
	}
}

static struct uuid origin_of(const struct model *model, const struct uuid *uuid)
{
	for (size_t i = 0; i < MAX_VOLUMES; i++) {
		if (model->world.volumes[i].exists && uuid_equal(&model->world.volumes[i].uuid, uuid))
			return model->world.volumes[i].origin;
	}
	return (struct uuid){ 0 };
}

static void decouple(struct model *model)
{
	struct volume *volume =
		attempt_on(model, is_clone, (struct lvol_operation){ .plan = lvol_plan_decouple }, -ENOSPC);

	if (volume)
		volume->origin = origin_of(model, &volume->origin);
}

static void delete_volume(struct model *model, struct volume *volume, bool force)
{
	struct lvol_operation operation = { .plan = lvol_plan_delete, .volume = volume->uuid, .flag = force };

	if (!attempt(model, &operation, force ? 0 : -EPERM))
		return;
	volume->exists = false;
	for (struct volume *other = model->world.volumes; other < model->world.volumes + MAX_VOLUMES;
	     other++) {
		if (uuid_equal(&other->origin, &volume->uuid))
			other->origin = volume->origin;
	}
}

static void delete_any(struct model *model)
{
	struct volume *volume = model_pick(model, NULL);

	if (volume)
		delete_volume(model, volume, model_below(model, 2));
}

static void revert(struct model *model)
{
	const struct volume *parent = model_pick(model, is_read_only);
	struct volume *volume = parent ? attempt_on(model, is_writable,
						    (struct lvol_operation){ .plan = lvol_plan_revert,
									     .other = parent->uuid },
						    -ENOSPC)
				       : NULL;

	if (volume)
		become_clone(volume, parent);
}

static bool is_untouched(const struct volume *volume)
{
	return volume->is_untouched;
}

/* The model does not know what a volume holds itself, unless that is nothing. */
static void set_parent(struct model *model)
{
	const struct volume *parent = model_pick(model, is_read_only);
	struct volume *volume = parent ? attempt_on(model, is_untouched,
						    (struct lvol_operation){ .plan = lvol_plan_set_parent,
									     .other = parent->uuid },
						    -EINVAL)
				       : NULL;

	if (volume)
		become_clone(volume, parent);
}

static void grow(struct model *model)
{
	struct bdev *base = crash_disk_bdev(model->disk);
	uint64_t count = base->block_count + 2 * (uint64_t)model->cluster_sectors;

	bdev_resize(base, model_below(model, 6) ? MIN(count, model->capacity) : model->capacity);
	attempt(model, &(struct lvol_operation){ .plan = lvol_plan_grow_store }, 0);
}

static void searched(struct lvol_command *command)
{
	command->has_applied = true;
	reactor_quit(runtime_control());
}

/* Applied to the earlier snapshot, the ranges must give the later one. */
static void list_changes(struct model *model)
{
	struct volume *later = model_pick(model, is_read_only);
	struct volume *earlier = model_pick(model, is_read_only);
	struct lvol_range ranges[MAX_SECTORS];

	if (!later || !earlier)
		return;

	struct lvol_range_search search = { .command.done = searched,
					    .layer = lvol_volume_of(model_bdev(later))->layer,
					    .other = lvol_volume_of(model_bdev(earlier))->layer,
					    .ranges = ranges,
					    .capacity = ARRAY_SIZE(ranges) };
	size_t next = 0;

	lvol_find_ranges(model->store->engine, &search);
	rig_until(search.command.has_applied);
	for (uint64_t number = 0; number < (uint64_t)later->size * model->cluster_sectors; number++) {
		uint32_t tag = sector_last(&later->sectors[number])->tag;

		next += next < search.count && number * SECTOR == ranges[next].offset + ranges[next].length;

		bool is_listed = next < search.count && number * SECTOR >= ranges[next].offset;

		if (is_listed ? ranges[next].is_zero && tag != TAG_ZEROS
			      : tag != sector_last(&earlier->sectors[number])->tag)
			model_fail(model, "the changes from %s to %s are wrong", earlier->name, later->name);
	}
}

void model_do_operation(struct model *model)
{
	static void (*const operations[])(struct model * model) = {
		create,		create,	       snapshot,   snapshot,	  snapshot,	 clone_snapshot,
		clone_snapshot, clone_outside, resize,	   rename_volume, set_read_only, inflate,
		decouple,	decouple,      delete_any, delete_any,	  delete_any,	 delete_any,
		delete_any,	revert,	       set_parent, grow,	  list_changes,	 list_changes,
	};

	operations[model_below(model, ARRAY_SIZE(operations))](model);
}

void model_check_for_leaks(struct model *model)
{
	struct lvol_operation operation = { .plan = lvol_plan_create,
					    .name = "all",
					    .size = (uint64_t)model->store->data_clusters *
						    model->store->cluster_size };

	for (struct volume *volume; !model->failure.code && (volume = model_pick(model, NULL));)
		delete_volume(model, volume, true);
	if (!list_is_empty(&model->store->catalog.nodes) || model->store->engine->metadata.metadata_bytes > 0)
		model_fail(model, "metadata has leaked");
	if (attempt(model, &operation, 0))
		model_fill(model, bdev_find("store/all"));
}
