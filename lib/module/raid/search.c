/* Finding an array's members among the bdevs, and bringing back a member whose device was lost. */
#include "module/raid/array.h"

#include <stdlib.h>
#include <string.h>

#include "bdev/origin.h"
#include "control/dispatch.h"
#include "control/owner.h"
#include "control/restore.h"
#include "control/result.h"
#include "module/nvme/nvme.h"
#include "util/log.h"
#include "util/text.h"

#define CONTROLLER_POLL SECOND

struct examination {
	struct bdev_control_io control_io;
	struct iovec iov;
	struct bdev *bdev;
	struct raid_waiter waiter;
	struct raid_record record;
};

/* By name, and without a superblock also by UUID */

static bool is_wanted(const struct raid *array, uint32_t slot, const struct bdev *bdev)
{
	const struct raid_record *record = array->has_record ? &array->record : array->file.record;
	const char *name = array->members[slot].name;

	if (!name[0] || array->members[slot].disk)
		return false;
	if (bdev_find(name) == bdev)
		return true;
	return !array->options.has_superblock && record &&
	       (array->has_record || array->options.is_restoring) && slot < record->member_count &&
	       uuid_equal(&record->entries[slot].id, &bdev->uuid);
}

static void try_bdev(struct raid *array, uint32_t slot, struct bdev *bdev)
{
	struct raid_member *member = &array->members[slot];
	const struct raid_disk *held = bdev ? raid_disk_of(bdev) : NULL;

	if (!bdev || (held && held->array == array) || !is_wanted(array, slot, bdev))
		return;
	member->cause[0] = '\0';
	if (!raid_attach(array, bdev, true, &array->refusal))
		text_copy(member->cause, sizeof(member->cause), array->refusal.message);
}

static bool is_made_by(const struct object *owner, const char *method)
{
	return owner && owner->state == OBJECT_ACTIVE && !owner->is_deleting && owner->handler->method &&
	       strcmp(owner->handler->method, method) == 0;
}

/* The owner of the missing bdev at the bottom of a stack. What is saved on top waits for that from now on. */
static const struct object *find_lost_owner(const char *bdev_name)
{
	struct object *owner = owner_find(bdev_name);

	for (unsigned int depth = 0; owner && owner->handler->kind->waits_for_bases && depth < RAID_MAX_DEPTH;
	     depth++) {
		const char *base = dependency_base_name(owner->handler->kind, object_params(owner), 0);

		if (!base || bdev_find(base) || owner->is_deleting)
			return NULL;
		if (owner->state == OBJECT_ACTIVE) {
			restore_set_pending(owner, "its base was lost, and an array waits for it");
			restore_schedule_retry();
		}
		owner = owner_find(base);
	}
	return owner;
}

/* A controller that has gone by itself is attached again, as after a start. */
static void retry_lost_controller(struct raid *array, const char *bdev_name)
{
	const struct object *owner = find_lost_owner(bdev_name);
	char root[KEY_SIZE];

	if (!is_made_by(owner, "bdev_nvme_attach_controller"))
		return;
	if (bdev_nvme_find(param_string(object_params(owner), "name"))) {
		raid_wake_at(array, runtime_control()->now + CONTROLLER_POLL);
		return;
	}
	object_for_each_child(path, key_root(owner->key, root)) {
		if (path->entry && !path->is_deleting)
			restore_set_pending(path, "it was lost, and an array waits for it");
	}
	restore_schedule_retry();
}

/* The descriptor of a device that was unplugged stays dead when the device returns. */
bool raid_reopen(struct raid_disk *disk)
{
	struct object *owner = owner_find(disk->bdev->name);

	if (!is_made_by(owner, "bdev_aio_create") && !is_made_by(owner, "bdev_uring_create"))
		return false;
	restore_set_pending(owner, "it could not be read, and an array waits for it");
	raid_suspend_users(disk->bdev, "its bdev could not be read");
	bdev_delete(disk->bdev, NULL, NULL);
	return true;
}

void raid_search(struct raid *array)
{
	const struct raid_record *record = array->has_record ? &array->record : array->file.record;
	char id[UUID_TEXT_SIZE];

	if (array->options.is_move || bdev_is_shutting_down())
		return;
	raid_for_each_slot(slot, array)
	{
		struct raid_member *member = &array->members[slot];

		if (member->disk || !member->name[0])
			continue;
		if (!bdev_find(member->name))
			retry_lost_controller(array, member->name);
		if (!member->must_search)
			continue;
		try_bdev(array, slot, bdev_find(member->name));
		/* A worker still has the file's record. */
		if (!array->file.is_loaded)
			continue;
		member->must_search = false;
		if (record && slot < record->member_count) {
			uuid_to_text(&record->entries[slot].id, id);
			try_bdev(array, slot, bdev_find(id));
		}
	}
}

/* A volume gets its alias a moment later. */
static void on_bdev_added(struct bdev *bdev)
{
	raid_for_each(array)
	{
		for (uint32_t slot = 0; array->file.is_loaded && slot < array->options.member_count; slot++)
			array->members[slot].must_search |=
				!bdev_find(array->members[slot].name) || is_wanted(array, slot, bdev);
		if (array->state != RAID_ONLINE || raid_members_in(array, RAID_MEMBER_FAULTY))
			raid_wake(array);
	}
}

static void on_bdev_removed(struct bdev *bdev)
{
	if (bdev->module != &raid_mirror_module && bdev->module != &raid_stripe_module)
		return;

	struct raid *array = bdev->user;

	array->state = RAID_STOPPING;
	raid_wake(array);
}

void raid_watch_bdevs(void)
{
	static struct bdev_notifier notifier = { .added = on_bdev_added, .removed = on_bdev_removed };

	bdev_register_notifier(&notifier);
}

/* By superblock */

static void end_examination(struct examination *examination)
{
	bdev_examine_done(examination->bdev);
	free(examination->iov.iov_base);
	free(examination);
}

static void array_settled(struct raid_waiter *waiter, struct raid *array)
{
	end_examination(container_of(waiter, struct examination, waiter));
}

static struct raid *find_array_of(const struct raid_record *record)
{
	raid_for_each(array)
	{
		const struct uuid *uuid = array->has_record ? &array->record.uuid : &array->options.uuid;

		if (array->options.has_superblock && !array->is_deleting &&
		    (uuid_is_zero(uuid) ? strcmp(array->name, record->name) == 0
					: uuid_equal(uuid, &record->uuid)))
			return array;
	}
	return NULL;
}

/* Returns false if there is no such array. */
static bool give_to_array(struct examination *examination)
{
	struct raid *array = find_array_of(&examination->record);
	struct error error;

	if (!array)
		return false;
	if (!examination->bdev->claim && !raid_attach(array, examination->bdev, true, &error))
		log_warning("array '%s': %s", array->name, error.message);
	examination->waiter.settled = array_settled;
	raid_wait(array, &examination->waiter);
	return true;
}

/* Another member's examination may have created the array first. */
static void array_created(struct call *call, int result)
{
	struct examination *examination = call->finished_context;

	if (give_to_array(examination))
		return;
	if (result < 0)
		log_warning("bdev '%s' is a member of an array '%s', which cannot be assembled: %s",
			    examination->bdev->name, examination->record.name, call->error.message);
	end_examination(examination);
}

/* The other members go by their IDs until they are found. */
static json_t *params_from(const struct examination *examination)
{
	const struct raid_record *record = &examination->record;
	json_t *names = json_array();
	char text[UUID_TEXT_SIZE];

	for (uint32_t slot = 0; slot < record->member_count; slot++) {
		uuid_to_text(&record->entries[slot].id, text);
		if (record->entries[slot].state == RAID_MEMBER_EMPTY)
			snprintf(text, sizeof(text), RAID_EMPTY_NAME "%u", slot);
		json_array_append_new(names,
				      json_string(slot == record->slot ? examination->bdev->name : text));
	}
	uuid_to_text(&record->uuid, text);
	return json_pack("{s:s, s:s, s:o, s:I, s:s, s:b}", "name", record->name, "raid_level",
			 raid_level_name(record->level), "base_bdevs", names, "strip_size_kb",
			 (json_int_t)((uint64_t)record->strip_size * record->block_size / KIB), "uuid", text,
			 "superblock", true);
}

bool raid_is_from_examination(const struct call *call)
{
	return call->finished == array_created;
}

/* The array becomes a saved object like any other. */
static void create_array(struct examination *examination)
{
	struct error error;
	json_t *params = params_from(examination);
	struct call *call =
		params ? call_new(registry_find("bdev_raid_create", &error), array_created, examination)
		       : NULL;

	if (call) {
		dispatch_call(call, params);
	} else {
		log_warning("there is no memory to assemble array '%s'", examination->record.name);
		end_examination(examination);
	}
	json_decref(params);
}

/* A host can write any superblock, but does not know the storage's ID. */
static int check_origin(const struct examination *examination, struct error *error)
{
	if (bdev_trusts_format(examination->bdev, &examination->record.storage_id))
		return 0;
	return error_set(
		error, -EXDEV,
		"its array superblock was made on another disk, or by a host that has used this one; "
		"if it is yours, assemble it with bdev_examine");
}

static void start_was_read(struct bdev_control_io *control_io)
{
	struct examination *examination = container_of(control_io, struct examination, control_io);
	struct bdev *bdev = examination->bdev;
	const char *foreign = control_io->io.status ? NULL : raid_foreign_array(examination->iov.iov_base);
	struct error error = { .code = -ENOENT };

	if (foreign)
		log_warning("bdev '%s' holds %s, which Heddle neither assembles nor overwrites", bdev->name,
			    foreign);
	if (control_io->io.status || foreign || !bdev_may_examine(bdev) || bdev_is_shutting_down() ||
	    raid_decode(examination->iov.iov_base, &examination->record, &error) < 0 ||
	    check_origin(examination, &error) < 0) {
		if (error.code != -ENOENT)
			log_warning("bdev '%s' is not assembled: %s", bdev->name, error.message);
		end_examination(examination);
	} else if (!give_to_array(examination)) {
		create_array(examination);
	}
}

void raid_examine(const struct bdev_examiner *examiner, struct bdev *bdev)
{
	bool may_be_member =
		!bdev->is_blank && !bdev->read_only && bdev->block_count * bdev->block_size > RAID_MAP_OFFSET;
	struct examination *examination = may_be_member ? calloc(1, sizeof(*examination)) : NULL;
	void *buffer = examination ? aligned_alloc(4 * KIB, RAID_MAP_OFFSET) : NULL;

	if (!buffer) {
		free(examination);
		bdev_examine_done(bdev);
		return;
	}
	examination->bdev = bdev;
	examination->iov = (struct iovec){ buffer, RAID_MAP_OFFSET };
	examination->control_io.io = (struct bdev_io){ .type = BDEV_IO_READ,
						       .iov_count = 1,
						       .block_count = RAID_MAP_OFFSET / bdev->block_size,
						       .iov = &examination->iov };
	bdev_submit_from_control(bdev, &examination->control_io, start_was_read);
}

/* Whether its saved object, or one that this waits for, has yet to end its first attempt. */
bool raid_is_untried(const char *bdev_name, unsigned int depth)
{
	const struct object *owner = owner_find(bdev_name);

	if (!owner || owner->state == OBJECT_ACTIVE || depth > RAID_MAX_DEPTH)
		return false;

	const char *base = dependency_base_name(owner->handler->kind, object_params(owner), 0);

	if (base && !bdev_find(base))
		return raid_is_untried(base, depth + 1);
	/* It has only waited for its base, which has appeared since. */
	return !owner->cause || (base && strstr(owner->cause, OBJECT_UNTRIED_CAUSE));
}
