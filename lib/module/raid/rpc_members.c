/* The methods for the members of an array. */
#include "module/raid/rpc_members.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "control/bdev_kind.h"
#include "control/create.h"
#include "control/methods/params.h"
#include "control/owner.h"
#include "module/raid/rpc_call.h"
#include "util/text.h"

/* Puts the members' names into the saved call, with another in one slot. */
static void save_names(struct call *call, const struct raid *array, uint32_t changed,
		       const char *changed_name)
{
	json_t *names = json_array();

	raid_for_each_slot(slot, array)
	{
		const char *name = slot == changed ? changed_name : array->members[slot].name;

		json_array_append_new(names,
				      name[0] ? json_string(name) : json_sprintf(RAID_EMPTY_NAME "%u", slot));
	}
	json_object_set_new(call->saved, "base_bdevs", names);
}

/* Its own slot, or else an empty one, or else one whose member is lost. */
static uint32_t choose_slot(const struct raid *array, const char *name)
{
	uint32_t chosen = raid_slot_named(array, name);

	if (chosen != RAID_NO_SLOT)
		return chosen;
	raid_for_each_slot(slot, array)
	{
		if (!array->members[slot].name[0] && !array->members[slot].disk)
			return slot;
		if (!array->members[slot].disk && array->state == RAID_ONLINE && chosen == RAID_NO_SLOT)
			chosen = slot;
	}
	return chosen;
}

int raid_check_addition(struct call *call)
{
	struct error *error = &call->error;
	struct raid *array;
	struct bdev *bdev;

	if (raid_lookup(call->key + strlen(BDEV_KEY), &array, error) < 0 ||
	    bdev_lookup(call_string(call, "base_bdev"), &bdev, error) < 0 ||
	    raid_check_disk(array, bdev, error) < 0)
		return error->code;

	const struct raid_disk *held = raid_disk_of(bdev);
	uint32_t slot = choose_slot(array, bdev->name);

	if (held && (held->is_removed || held->is_released || held->is_forgotten))
		return error_set(error, -EAGAIN, "array '%s' is still letting go of bdev '%s'; try again",
				 held->array->name, bdev->name);
	/* It may have come back by itself a moment ago. */
	if (held && held->array == array) {
		if (raid_is_member(held))
			return CALL_NO_CHANGE;
	} else if (bdev_check_unclaimed(bdev, error) < 0 ||
		   create_check_not_reserved(bdev->name, error) < 0) {
		return error->code;
	}
	if (slot == RAID_NO_SLOT || array->members[slot].disk)
		return error_set(error, -EINVAL, "array '%s' has no free slot; remove a member first",
				 array->name);
	if (array->has_record && raid_check_fit(&array->record, slot, bdev, error) < 0)
		return error->code;
	save_names(call, array, slot, bdev->name);
	return 0;
}

static void added(struct call *call, struct raid *array)
{
	const struct raid_call *waiting = call->context;
	const struct bdev *bdev = bdev_find(call_string(call, "base_bdev"));
	uint32_t slot = bdev ? raid_slot_named(array, bdev->name) : RAID_NO_SLOT;

	if (slot == RAID_NO_SLOT || raid_disk_of(bdev) || !array->refusal.code) {
		call_done(call, NULL);
		return;
	}
	text_copy(array->members[slot].name, BDEV_NAME_SIZE, waiting->earlier_name);
	call_done(call, &array->refusal);
}

int raid_run_addition(struct call *call)
{
	struct raid *array = raid_of_call(call);
	struct bdev *bdev;

	if (bdev_lookup(call_string(call, "base_bdev"), &bdev, &call->error) < 0)
		return call->error.code;

	uint32_t slot = choose_slot(array, bdev->name);
	struct raid_disk *disk = raid_disk_of(bdev);

	if (slot == RAID_NO_SLOT)
		return error_set(&call->error, -EINVAL, "array '%s' has no free slot any more", array->name);

	struct raid_call *waiting = raid_prepare_wait(call, added);

	if (waiting && (!disk || disk->array != array || disk->is_released))
		disk = raid_attach(array, bdev, true, &call->error);
	if (!waiting || !disk) {
		free(waiting);
		return call->error.code;
	}
	array->refusal.code = 0;
	text_copy(waiting->earlier_name, BDEV_NAME_SIZE, array->members[slot].name);
	if (strcmp(waiting->earlier_name, bdev->name) != 0)
		raid_release_named(array, waiting->earlier_name);
	text_copy(array->members[slot].name, BDEV_NAME_SIZE, bdev->name);
	if (!raid_is_member(disk)) {
		disk->slot = slot;
		disk->is_added = array->state == RAID_ONLINE;
		disk->is_forced = call_boolean(call, "force");
		disk->read_at = 0;
	}
	return raid_start_wait(waiting, array);
}

int raid_make_addition_key(struct call *call)
{
	struct raid *array;

	if (raid_lookup(call_string(call, "raid_bdev"), &array, &call->error) < 0)
		return call->error.code;
	return call_set_key(call, BDEV_KEY "%s", array->name);
}

int raid_make_removal_key(struct call *call)
{
	const char *name = param_resolve_bdev(call->params, "name");

	raid_for_each(array)
	{
		if (!array->is_deleting && !array->options.is_move &&
		    raid_slot_named(array, name) != RAID_NO_SLOT)
			return call_set_key(call, BDEV_KEY "%s", array->name);
	}
	return error_set(&call->error, -ENODEV,
			 "Failed to remove base bdev from raid bdev: bdev '%s' is no member of an array",
			 name);
}

static int find_removed(struct call *call, struct raid **array, uint32_t *slot)
{
	int result = raid_lookup(call->key + strlen(BDEV_KEY), array, &call->error);

	if (result < 0)
		return result;
	*slot = raid_slot_named(*array, call_string(call, "name"));
	if (*slot == RAID_NO_SLOT)
		return error_set(&call->error, -ENODEV, "bdev '%s' is no member of array '%s' any more",
				 call_string(call, "name"), (*array)->name);
	if (raid_is_mirror(*array) && (*array)->state == RAID_ONLINE && !raid_can_drop(*array, *slot) &&
	    raid_members_in(*array, RAID_MEMBER_RECOVERING))
		return error_set(
			&call->error, -EBUSY,
			"bdev '%s' is the only member of array '%s' that has all data; wait for the rebuild",
			call_string(call, "name"), (*array)->name);
	return 0;
}

int raid_check_removal(struct call *call)
{
	struct raid *array;
	uint32_t slot = RAID_NO_SLOT;

	if (find_removed(call, &array, &slot) < 0)
		return call->error.code;
	save_names(call, array, slot, "");
	return 0;
}

static void removed(struct call *call, struct raid *array)
{
	call_done(call, NULL);
}

int raid_run_removal(struct call *call)
{
	struct raid *array;
	uint32_t slot = RAID_NO_SLOT;
	struct raid_call *waiting =
		find_removed(call, &array, &slot) < 0 ? NULL : raid_prepare_wait(call, removed);

	if (!waiting)
		return call->error.code;
	raid_remove_member(array, slot);
	return raid_start_wait(waiting, array);
}

static void started(struct call *call, struct raid *array)
{
	if (array->state != RAID_ONLINE)
		error_format(&call->error, -EINVAL, "array '%s' cannot start: %s", array->name, array->cause);
	array->chosen = NULL;
	call_done(call, array->state == RAID_ONLINE ? NULL : &call->error);
}

int raid_start_from(struct call *call)
{
	struct error *error = &call->error;
	struct raid *array;
	struct bdev *bdev;

	if (raid_lookup(call_string(call, "name"), &array, error) < 0 ||
	    bdev_lookup(call_string(call, "base_bdev"), &bdev, error) < 0)
		return error->code;

	struct raid_disk *disk = raid_disk_of(bdev);

	if (!raid_is_mirror(array))
		return error_set(error, -EINVAL, "array '%s' is no mirror, and needs all its members",
				 array->name);
	if (array->state != RAID_CONFIGURING)
		return error_set(error, -EALREADY, "array '%s' has started", array->name);
	if (!disk || disk->array != array || disk->is_released || disk->state != RAID_DISK_READY)
		return error_set(error, -EINVAL, "bdev '%s' is no member of array '%s', or cannot be read",
				 bdev->name, array->name);

	struct raid_call *waiting = raid_prepare_wait(call, started);

	if (!waiting)
		return error->code;
	array->chosen = disk;
	waiting->waiter.waits_for_members = true;
	return raid_start_wait(waiting, array);
}
