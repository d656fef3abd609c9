/*
 * A move's switch. While the change is being saved, a crash may leave either side as the disk, so neither can
 * be dropped. If a write fails on one of them meanwhile, they differ. That write then stays in flight, which
 * keeps reads off its blocks, until the change has been taken back. It is also taken back to free the writes
 * that wait for a destination that is late. A save that fails may still be found by the next start. The
 * switch then goes on until a rewrite of the state has ruled that out.
 */
#include "module/raid/move_switch.h"

#include <stdlib.h>

#include "control/dispatch.h"
#include "control/owner.h"
#include "control/phase.h"
#include "control/restore.h"
#include "control/result.h"
#include "control/state.h"
#include "util/log.h"
#include "util/text.h"

#define REWRITE_INTERVAL (250 * MILLISECOND)

typedef void finished_fn(struct call *call, int result);

/* On a destination that hangs, it outlives the switch. */
struct switch_drain {
	struct bdev_drain drain;
	struct move_switch *change; /* NULL once nobody waits for it. */
};

static const char *const changed_fields[] = {
	"bdev_name", "moved_from", "uuid", "nguid", "eui64", "exclusive"
};

static void finish(struct move_switch *change)
{
	struct namespace *ns = change->redirect->ns;

	if (!change->is_saved)
		ns->options.is_exclusive = change->was_exclusive;
	if (change->is_in_doubt ||
	    (change->is_saved && (change->error->code || bdev_is_deleted(change->redirect->origin)))) {
		/* The saved state may say that the destination is the disk, so hosts must not go on with the
		 * source. A source that was deleted has taken the namespace with it. */
		const char *cause =
			change->error->code ? change->error->message : "the source of its move was deleted";
		struct object *object = object_find(change->key);

		namespace_discard(ns);
		if (object) {
			object->is_in_doubt = change->is_in_doubt;
			restore_set_pending(object, cause);
		}
		restore_schedule_retry();
	}
	json_decref(change->previous);
	change->done(change);
}

static void fail_to_save(struct move_switch *change, const struct error *cause, int code)
{
	*change->error = *cause;
	change->error->code = code;
	if (change->is_in_doubt)
		error_prefix(change->error, "the next start may serve either side");
	else if (change->is_saved)
		error_prefix(change->error,
			     "bdev '%s' has become the disk in spite of a fault during the switch",
			     change->destination_name);
	finish(change);
}

/* Takes over `params`. */
static void start_call(struct move_switch *change, const struct registration *registration, json_t *params,
		       finished_fn *finished)
{
	struct call *call = params ? call_new(registration, finished, change) : NULL;
	struct error error;

	if (call) {
		dispatch_call(call, params);
	} else {
		error_format_errno(&error, -ENOMEM, "cannot save the change");
		fail_to_save(change, &error, -ENOMEM);
	}
	json_decref(params);
}

static int name_source(struct call *call)
{
	const struct move_switch *change = call->finished_context;
	json_t *saved_ns = json_object_get(call->saved, "namespace");

	if (change->redirect->ns->state != NAMESPACE_LIVE)
		return error_set(&call->error, -ENODEV, "its namespace was removed");
	for (size_t i = 0; i < ARRAY_SIZE(changed_fields); i++) {
		json_t *value = json_object_get(change->previous, changed_fields[i]);

		if (!value)
			json_object_del(saved_ns, changed_fields[i]);
		else if (json_object_set(saved_ns, changed_fields[i], value) < 0)
			return error_set_errno(&call->error, -ENOMEM, "cannot save the change");
	}
	return 0;
}

static void put_bytes(json_t *object, const char *name, const uint8_t *bytes, size_t size)
{
	char text[2 * sizeof(struct uuid) + 1];

	text_from_bytes(text, bytes, size);
	put_string(object, name, text);
}

/* What hosts know of the disk no longer follows from its bdev. */
static int name_destination(struct call *call)
{
	struct move_switch *change = call->finished_context;
	struct namespace *ns = change->redirect->ns;
	json_t *saved_ns = json_object_get(call->saved, "namespace");
	char uuid[UUID_TEXT_SIZE];

	if (ns->state != NAMESPACE_LIVE)
		return error_set(&call->error, -ENODEV, "its namespace was removed");
	if (owner_check_bdev(change->destination_name, &call->error) < 0)
		return call->error.code;
	json_decref(change->previous);
	change->previous = json_deep_copy(saved_ns);
	if (!change->previous)
		return error_set_errno(&call->error, -ENOMEM, "cannot save the change");
	if (!param_string(saved_ns, "moved_from"))
		json_object_set(saved_ns, "moved_from", json_object_get(saved_ns, "bdev_name"));
	put_string(saved_ns, "bdev_name", change->destination->name);
	uuid_to_text(&ns->options.uuid, uuid);
	put_string(saved_ns, "uuid", uuid);
	put_bytes(saved_ns, "nguid", ns->options.nguid, sizeof(ns->options.nguid));
	put_bytes(saved_ns, "eui64", ns->options.eui64, sizeof(ns->options.eui64));
	ns->options.is_exclusive |= !ns->bdev->shared && change->destination->shared;
	if (ns->options.is_exclusive)
		put_boolean(saved_ns, "exclusive", true);
	return 0;
}

static int name_other_side(struct call *call)
{
	const struct move_switch *change = call->finished_context;

	return change->is_saved ? name_source(call) : name_destination(call);
}

static const char *find_failure(const struct raid *array)
{
	const struct raid_disk *destination = array->members[DESTINATION].disk;

	/* The mirror reports a write only when the source has answered it too. */
	if ((array->failed_members & RAID_BIT(DESTINATION)) || (destination && destination->has_failed_write))
		return "the destination has failed a write";
	return array->failed_members & RAID_BIT(SOURCE) ? "the source has failed a write" : NULL;
}

static bool has_fault(const struct raid *array)
{
	return find_failure(array) || (array->late_members & RAID_BIT(DESTINATION));
}

static void destination_drained(struct bdev_drain *drain)
{
	struct switch_drain *own = container_of(drain, struct switch_drain, drain);

	if (own->change) {
		own->change->drain = NULL;
		raid_wake(own->change->array);
	}
	free(own);
}

/*
 * A write that hangs may not be late yet when the change is saved. This is a step of the change, so that no
 * stop, upgrade or other change comes in between. The mirror's watchdog ends it after the shorter limit. The
 * drain itself gets the longer one, since it waits on each reactor in turn.
 */
static int wait_for_destination(struct call *call)
{
	struct move_switch *change = call->finished_context;
	struct raid *array = change->array;

	if (change->is_saved || !array->timeout || has_fault(array))
		return 0;
	change->drain = malloc(sizeof(*change->drain));
	if (!change->drain)
		return 0;
	change->drain->change = change;
	change->call = call;
	change->deadline = runtime_control()->now + array->options.timeout;
	raid_wake_at(array, change->deadline);
	bdev_drain_stack(NULL, change->destination, &change->drain->drain, destination_drained);
	return CALL_ASYNC;
}

void move_switch_advance(struct move_switch *change)
{
	struct raid *array = change->array;
	struct call *call = change->call;

	if (!call)
		return;
	if (change->drain && !has_fault(array)) {
		if (runtime_control()->now < change->deadline) {
			raid_wake_at(array, change->deadline);
			return;
		}
		array->late_members |= RAID_BIT(DESTINATION);
	}
	if (change->drain)
		change->drain->change = NULL;
	change->drain = NULL;
	change->call = NULL;
	call_done(call, NULL);
}

/* It is a change like any other of the namespace, under the same locks, but no client can ask for it. */
static void change_namespace(struct move_switch *change, finished_fn *finished)
{
	static struct handler handler = { .effect = EFFECT_CHANGE,
					  .check = name_other_side,
					  .run = wait_for_destination };
	static struct method method = { .name = "the move" };
	struct error unused;

	method.params = schema_find("nvmf_subsystem_remove_ns")->params;
	handler.kind = registry_find("nvmf_subsystem_add_ns", &unused)->handler->kind;
	start_call(change, &(struct registration){ &method, &handler },
		   json_pack("{s:s, s:I}", "nqn", change->nqn, "nsid", (json_int_t)change->nsid), finished);
}

static void end_unsaved(struct move_switch *change)
{
	/* A destination that is only late has every write, so hosts can go on with it. */
	if (change->is_saved && !change->is_in_doubt && !find_failure(change->array) &&
	    !bdev_is_deleted(change->destination))
		finish(change);
	else
		fail_to_save(change, &change->save_error, -EIO);
}

static void rewrite_again(struct timer *timer);

static void state_rewritten(void *context, const struct error *unused)
{
	struct call *call = context;
	const struct move_switch *change = call->finished_context;

	if (state_is_in_doubt() && phase_state() != DAEMON_STOPPING &&
	    change->redirect->ns->state == NAMESPACE_LIVE)
		reactor_start_timer(runtime_control(), &call->timer, REWRITE_INTERVAL, rewrite_again);
	else
		call_done(call, NULL);
}

static void rewrite_again(struct timer *timer)
{
	state_rewrite(state_rewritten, container_of(timer, struct call, timer));
}

static int rewrite_until_settled(struct call *call)
{
	state_rewrite(state_rewritten, call);
	return CALL_ASYNC;
}

static void rewrites_ended(struct call *call, int result)
{
	struct move_switch *change = call->finished_context;

	change->is_in_doubt = state_is_in_doubt();
	end_unsaved(change);
}

/* The rewrites are a call, so that no upgrade comes in between. It takes no locks, so a removal can. */
static void save_failed(struct move_switch *change, const struct error *cause)
{
	static const struct handler handler = { .effect = EFFECT_NONE, .run = rewrite_until_settled };
	static struct method method = { .name = "the move" };

	change->save_error = *cause;
	change->is_in_doubt = state_is_in_doubt();
	if (!change->is_in_doubt) {
		end_unsaved(change);
		return;
	}
	log_error("%s: the next start may serve either side, so both stay in use until the state is saved",
		  change->array->owner);
	method.params = schema_find("heddle_get_moves")->params;
	start_call(change, &(struct registration){ &method, &handler }, json_object(), rewrites_ended);
}

static void source_saved(struct call *call, int result)
{
	struct move_switch *change = call->finished_context;
	const char *failure = find_failure(change->array);

	if (result < 0) {
		save_failed(change, &call->error);
		return;
	}
	if (failure)
		error_format(change->error, -EIO, "%s during the switch", failure);
	change->is_saved = false;
	finish(change);
}

static void destination_saved(struct call *call, int result)
{
	struct move_switch *change = call->finished_context;

	text_copy(change->key, sizeof(change->key), call->key);
	if (result < 0) {
		save_failed(change, &call->error);
		return;
	}
	change->is_saved = true;
	if (bdev_is_deleted(change->destination)) {
		error_format(change->error, -ENODEV, "bdev '%s' was deleted just as it became the disk",
			     change->destination_name);
	} else if (has_fault(change->array)) {
		log_notice("%s: the switch is being taken back, since %s", change->array->owner,
			   find_failure(change->array) ?: "the destination is late");
		change_namespace(change, source_saved);
		return;
	}
	finish(change);
}

static void limits_saved(struct call *call, int result)
{
	if (result < 0)
		fail_to_save(call->finished_context, &call->error, -EIO);
	else
		change_namespace(call->finished_context, destination_saved);
}

void move_switch_start(struct move_switch *change)
{
	struct raid *array = change->array;
	char key[KEY_SIZE];
	struct error unused;

	array->pinned_members = RAID_BIT(SOURCE) | RAID_BIT(DESTINATION);
	array->failed_members = array->late_members = 0;
	array->is_switching = true;
	change->was_exclusive = change->redirect->ns->options.is_exclusive;
	snprintf(key, sizeof(key), "limits\t%s", change->redirect->origin->name);
	if (!object_saved_params(key)) {
		change_namespace(change, destination_saved);
		return;
	}

	json_t *limits = json_deep_copy(object_saved_params(key));

	if (json_object_set_new(limits, "name", json_string(change->destination->name)) < 0) {
		json_decref(limits);
		limits = NULL;
	}
	start_call(change, registry_find("bdev_set_qos_limit", &unused), limits, limits_saved);
}
