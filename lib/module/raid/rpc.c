/*
 * The methods for arrays. An array is saved as the call that creates it, whose `base_bdevs` say where to look
 * for its members. It is active from then on, with or without a bdev, and it depends on no other object.
 */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "control/bdev_kind.h"
#include "control/create.h"
#include "control/methods/params.h"
#include "control/module.h"
#include "control/object.h"
#include "control/owner.h"
#include "control/result.h"
#include "module/raid/array.h"
#include "module/raid/move.h"
#include "module/raid/rpc_call.h"
#include "module/raid/rpc_members.h"
#include "util/text.h"

#define MAX_STRIP_KB (GIB / KIB)

/* Creating */

static bool is_empty_name(const char *name)
{
	return strncmp(name, RAID_EMPTY_NAME, strlen(RAID_EMPTY_NAME)) == 0;
}

static const char *member_name(const struct call *call, uint32_t slot)
{
	const char *name =
		json_string_value(json_array_get(json_object_get(call->params, "base_bdevs"), slot));
	const struct bdev *bdev = bdev_find(name);

	return bdev ? bdev->name : name;
}

static int read_options(struct call *call, struct raid_options *options)
{
	const char *level = call_string(call, "raid_level");
	uint64_t strip_kb = (uint64_t)call_number(call, "strip_size_kb");
	size_t count = json_array_size(json_object_get(call->params, "base_bdevs"));
	struct error *error = &call->error;

	*options = (struct raid_options){
		.name = call->key + strlen(BDEV_KEY),
		.level = strchr(level, '0')   ? RAID_LEVEL_0
			 : strchr(level, '1') ? RAID_LEVEL_1
					      : RAID_LEVEL_CONCAT,
		.member_count = (uint32_t)count,
		.strip_bytes = (uint32_t)(strip_kb * KIB),
		.timeout = (uint64_t)call_number(call, "io_timeout_ms") * MILLISECOND,
		.has_superblock = call_boolean(call, "superblock"),
		.is_forced = call_boolean(call, "force"),
		.is_restoring = call->is_restoring,
		.is_repeated = call->is_restoring || call->is_from_file,
	};

	bool is_mirror = options->level == RAID_LEVEL_1;
	uint32_t most = is_mirror ? RAID_MAX_MIRROR_MEMBERS : RAID_MAX_MEMBERS;

	if (strchr(level, '5'))
		return error_set(error, -EINVAL, "there are no parity levels; use raid1, raid0 or concat");
	if (is_mirror && strip_kb)
		return error_set(error, -EINVAL, "a raid1 has no strips; leave out strip_size_kb");
	if (!is_mirror && (!IS_POWER_OF_TWO(strip_kb) || strip_kb > MAX_STRIP_KB))
		return error_set(error, -EINVAL, "strip_size_kb must be a power of two up to %lu, such as 64",
				 MAX_STRIP_KB);
	if (count < 1U + is_mirror || count > most)
		return error_set(error, -EINVAL, "a %s has from %d to %u members, but base_bdevs names %zu",
				 raid_level_name(options->level), 1 + is_mirror, most, count);
	return param_uuid(call->params, "uuid", &options->uuid, error);
}

static int check_member(struct call *call, const struct raid_options *options, uint32_t slot)
{
	const char *name = member_name(call, slot);
	const struct bdev *bdev = bdev_find(name);
	struct error *error = &call->error;

	if (!name[0] || strlen(name) >= BDEV_NAME_SIZE)
		return error_set(error, -EINVAL, "a member's name has from 1 to %d bytes",
				 BDEV_NAME_SIZE - 1);
	if (strcmp(name, options->name) == 0)
		return error_set(error, -EINVAL, "it cannot be its own member");
	for (uint32_t earlier = 0; earlier < slot; earlier++) {
		if (strcmp(name, member_name(call, earlier)) == 0)
			return error_set(error, -EINVAL, "base_bdevs names '%s' twice", name);
	}
	if (!bdev)
		return 0;
	if (raid_check_disk(NULL, bdev, error) < 0 || bdev_check_unclaimed(bdev, error) < 0)
		return error->code;
	return create_check_not_reserved(bdev->name, error);
}

/* A script that creates the array at each start finds that its superblocks have done so. */
static bool is_assembled_already(const struct call *call, const struct raid_options *options)
{
	const struct raid *array = raid_of_call(call);

	if (!array || !array->is_found || !options->has_superblock ||
	    options->level != array->options.level || options->strip_bytes != array->options.strip_bytes ||
	    options->member_count != array->options.member_count ||
	    (!uuid_is_zero(&options->uuid) && !uuid_equal(&options->uuid, &array->options.uuid)))
		return false;
	raid_for_each_disk(disk, array)
	{
		bool is_named = false;

		raid_for_each_slot(slot, array) is_named |=
			strcmp(disk->bdev->name, member_name(call, slot)) == 0;
		if (!is_named)
			return false;
	}
	return true;
}

static int prefix_failure(struct call *call)
{
	return error_prefix(&call->error, "Failed to create RAID bdev %s: %s", call_string(call, "name"),
			    strerror(-call->error.code));
}

static int check_creation(struct call *call)
{
	struct raid_options options;

	if (read_options(call, &options) < 0)
		return prefix_failure(call);
	if (is_assembled_already(call, &options))
		return CALL_NO_CHANGE;
	if (bdev_check_name(options.name, &call->error) < 0)
		return prefix_failure(call);
	raid_for_each(array)
	{
		if (strcmp(array->name, options.name) == 0) {
			error_format(&call->error, -EEXIST,
				     "the array exists, or still waits for a member's I/O");
			return prefix_failure(call);
		}
	}
	for (uint32_t slot = 0; slot < options.member_count; slot++) {
		if (check_member(call, &options, slot) < 0)
			return prefix_failure(call);
	}
	return 0;
}

static void creation_undone(void *context, const struct error *unused)
{
	struct call *call = context;

	prefix_failure(call);
	call_done(call, &call->error);
}

static void created(struct call *call, struct raid *array)
{
	if (!array->refusal.code || call->is_restoring || array->is_found || array->is_deleting) {
		call_done(call, NULL);
		return;
	}
	call->error = array->refusal;
	raid_delete(array, creation_undone, call);
}

static void cancel_creation(struct call *call)
{
	struct raid *array = raid_of_call(call);

	if (array)
		array->is_cancelled = true;
}

static int create(struct call *call)
{
	struct raid_options options;
	struct raid_call *waiting =
		read_options(call, &options) < 0 ? NULL : raid_prepare_wait(call, created);
	struct raid *array = waiting ? raid_new(&options, &call->error) : NULL;

	if (!array) {
		free(waiting);
		return call->error.code;
	}
	raid_for_each_slot(slot, array)
	{
		if (!is_empty_name(member_name(call, slot)))
			text_copy(array->members[slot].name, BDEV_NAME_SIZE, member_name(call, slot));
		array->members[slot].must_search = true;
	}
	call->cancel = cancel_creation;
	array->is_found = raid_is_from_examination(call);
	raid_search(array);
	waiting->waiter.waits_for_members = options.is_repeated;
	return raid_start_wait(waiting, array);
}

static int create_placeholder(struct call *call)
{
	return bdev_create_placeholder(call_string(call, "name"), 512, NULL, &call->error);
}

/* Deleting */

static int make_existing_key(struct call *call)
{
	const char *name = param_resolve_bdev(call->params, "name");
	struct raid *array;

	if (call_set_key(call, BDEV_KEY "%s", name) < 0)
		return call->error.code;
	return object_find(call->key) ? 0 : raid_lookup(name, &array, &call->error);
}

/* A rollback clears the superblocks that the creation wrote. */
static int destroy(struct call *call)
{
	struct raid *array = raid_of_call(call);

	if (!array)
		return bdev_kind_destroy(call);
	array->is_forgotten = true;
	array->clears_superblocks = call->handler->effect == EFFECT_CREATE
					    ? array->is_fresh
					    : param_boolean(call->params, "clear_sb", false);
	raid_delete(array, call_done, call);
	return CALL_ASYNC;
}

/* The rest */

static int get_arrays(struct call *call)
{
	const char *category = call_string(call, "category");

	call_return(call, json_array());
	raid_for_each(array)
	{
		if (array->is_deleting || array->options.is_move ||
		    (strcmp(category, "all") != 0 && strcmp(category, raid_state_name(array)) != 0))
			continue;

		json_t *object = json_pack("{s:s}", "name", array->name);

		json_object_update_new(object, raid_describe(array));
		json_array_append_new(call->result, object);
	}
	return 0;
}

static int start_scrub(struct call *call)
{
	struct raid *array;

	if (raid_lookup(call_string(call, "name"), &array, &call->error) < 0)
		return call->error.code;
	return raid_start_scrub(array, call_boolean(call, "repair"), &call->error);
}

static int stop_scrub(struct call *call)
{
	struct raid *array;

	if (raid_lookup(call_string(call, "name"), &array, &call->error) < 0)
		return call->error.code;
	if (array->scrub.targets)
		raid_stop_scrub(array, "stopped");
	return 0;
}

static int make_options_key(struct call *call)
{
	return call_set_key(call, RAID_OPTIONS_KEY);
}

static int check_options(struct call *call)
{
	if (call_number(call, "process_window_size_kb") != 0)
		return 0;
	return error_set(&call->error, -EINVAL, "process_window_size_kb must not be 0");
}

/* Each method has another parameter for the array. */
static int make_key(struct call *call)
{
	call_fn *const *own = call->handler->context;

	return own ? (*own)(call) : bdev_kind_make_key(call);
}

static const struct object_kind kind = {
	.section = "bdev", .stage = STAGE_BDEV, .make_key = make_key, .destroy = destroy, .holds_data = true
};
static const struct object_kind options_kind = { "bdev", STAGE_SETTING, .make_key = make_options_key };

#define KEY_FROM(function)            \
	.context = (call_fn *const[]) \
	{                             \
		function              \
	}

static const struct handler handlers[] = {
	{ "bdev_raid_create", EFFECT_CREATE, &kind, .check = check_creation, .run = create,
	  .dry_run = create_placeholder },
	{ "bdev_raid_delete", EFFECT_DELETE, &kind, KEY_FROM(make_existing_key) },
	{ "bdev_raid_add_base_bdev", EFFECT_CHANGE, &kind, .check = raid_check_addition,
	  .run = raid_run_addition, KEY_FROM(raid_make_addition_key) },
	{ "bdev_raid_remove_base_bdev", EFFECT_CHANGE, &kind, .check = raid_check_removal,
	  .run = raid_run_removal, KEY_FROM(raid_make_removal_key) },
	{ "bdev_raid_get_bdevs", .run = get_arrays },
	{ "bdev_raid_set_options", EFFECT_SET, &options_kind, .check = check_options },
	{ "heddle_raid_start", .run = raid_start_from },
	{ "heddle_raid_start_scrub", .run = start_scrub },
	{ "heddle_raid_stop_scrub", .run = stop_scrub },
	{ "heddle_start_move", .run = move_start },
	{ "heddle_cancel_move", .run = move_cancel },
	{ "heddle_get_moves", .run = move_list },
	{ 0 },
};

static void shut_down(void)
{
	moves_forget();
	raid_delete_all();
}

struct module module_raid = { .handlers = handlers,
			      .examiner = { .examine = raid_examine, .is_busy = raid_is_any_starting },
			      .print_metrics = raid_print_metrics,
			      .prepare_upgrade = raid_prepare_upgrade,
			      .shut_down = shut_down };
