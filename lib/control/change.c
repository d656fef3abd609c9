/*
 * Calls that change the configuration. Each holds the locks of the objects that it may touch until its change
 * is both saved and made. A deletion gives them up before it waits for I/O, so it delays nobody.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "control/call.h"
#include "control/cascade.h"
#include "control/owner.h"
#include "control/restore.h"
#include "control/state.h"
#include "reactor/runtime.h"
#include "util/log.h"
#include "util/text.h"

#define DELETE_TIMEOUT_SECONDS 30

/* Saving */

/* Makes memory agree with call->changes, which are saved. It cannot fail. */
static void install(struct call *call)
{
	const char *key;
	json_t *entry;

	json_object_foreach(call->changes, key, entry) {
		struct object *object = object_find(key);

		if (json_is_null(entry)) {
			/* An object whose creation could not be saved has gone already. */
			if (object)
				restore_remove_object(object);
			continue;
		}
		json_decref(object->entry);
		object->entry = json_incref(entry);
		if (call->handler->effect == EFFECT_CREATE)
			object->handler = call->handler;
		if (strcmp(key, call->key) == 0) {
			object_set_dependencies(object, call->dependencies);
			call->dependencies = NULL;
		}
	}
	restore_schedule_retry();
}

/* The object gets its place now, so that nothing can fail once the change is saved. */
static int plan_entry(struct call *call)
{
	struct object *object = object_find(call->key);
	bool keeps_method = object && object->entry && call->handler->effect == EFFECT_CHANGE;
	const char *method = keeps_method ? param_string(object->entry, "method") : call->method->name;
	json_t *claimed = keeps_method ? json_object_get(object->entry, "claimed") : call->claimed;
	json_t *entry =
		json_pack("{s:s, s:O, s:O*}", "method", method, "params", call->saved, "claimed", claimed);

	json_object_set_new(call->changes, call->key, entry);
	if (call_check_memory(call) < 0)
		return call->error.code;
	if (dependencies_new(call->handler->kind, entry, &call->dependencies) < 0 ||
	    (!object && !object_add(call->key, call->handler)))
		return error_set_errno(&call->error, -ENOMEM, "%s", call->method->name);
	call->exists = object != NULL;
	call->has_new_object = !call->exists;
	return 0;
}

static void fail(struct call *call, int result)
{
	struct object *object = object_find(call->key);

	if (call->has_new_object && object)
		object_remove(object);
	call_finish(call, result);
}

static int save(struct call *call)
{
	state_save(call->changes, call_done, call);
	return CALL_ASYNC;
}

/* A full disk is not an invalid parameter, so the errno goes out whatever the method. */
static void note_unsaved(struct call *call)
{
	call->code = call->error.code;
	call->phrase = NULL;
	error_prefix(&call->error, "nothing was changed");
	log_limited(LOG_LEVEL_ERROR, "%s: %s", call->method->name, call->error.message);
}

/* The error that made it necessary is the one to report. */
static void rollback_done(struct call *call, int result)
{
	char name[OBJECT_NAME_SIZE];

	if (result < 0) {
		log_error("cannot take back a failed change of %s, so it and the saved state disagree: %s",
			  key_describe(call->key, name), call->error.message);
		error_prefix(&call->first_error, "the saved state may differ until this call is repeated");
	}
	call->error = call->first_error;
	fail(call, call->error.code);
}

/* Creating */

static void creation_saved(struct call *call, int result)
{
	if (result == 0) {
		install(call);
		/* What waited for the new bdevs exists by the time of the reply, and may need these locks. */
		lock_set_release(&call->locks);
		restore_note_created(object_find(call->key), call->lacks_base);
		call_finish(call, 0);
		return;
	}
	note_unsaved(call);
	call->first_error = call->error;
	call_run_step(call, call->handler->kind->destroy, rollback_done);
}

static void created(struct call *call, int result)
{
	if (result < 0) {
		call_finish(call, call_result_or_enomem(call, result));
		return;
	}
	result = call_result_or_enomem(call, call->handler->kind->identify(call));

	/* Only one that vanished by itself, with its device, can be created a second time. */
	if (result == 0 && object_find(call->key))
		cascade_collect(call->key, call->changes, NULL);
	if (result == 0)
		result = plan_entry(call);
	if (result < 0)
		creation_saved(call, result);
	else
		call_run_step(call, save, creation_saved);
}

/* An object that is not active yet would lose its bdev, and might get it back at the next start. */
static int check_not_reserved(const char *bdev_name, struct error *error)
{
	const struct bdev *bdev = bdev_find(bdev_name);
	char name[OBJECT_NAME_SIZE];

	if (!bdev || bdev->claim)
		return 0;
	dependency_for_each_on_bdev(dependency, bdev) {
		const struct object *user = dependency->object;

		if (user->state != OBJECT_ACTIVE && user->handler->kind->claims_bases)
			return error_set(error, -EBUSY,
					 "bdev %s belongs to %s, which is pending; remove that first",
					 bdev_name, key_describe(user->key, name));
	}
	return 0;
}

static int check_bases(struct call *call)
{
	const struct kind *kind = call->handler->kind;
	int result = owner_check_dependencies(kind, call->key, call->saved, &call->error);
	const char *base;

	if (result == -ENODEV && kind->waits_for_bases)
		return 0;
	for (size_t i = 0;
	     result == 0 && kind->claims_bases && (base = dependency_base_name(kind, call->saved, i)); i++)
		result = check_not_reserved(base, &call->error);
	return result;
}

static int check_creation(struct call *call, const struct object *object)
{
	char name[OBJECT_NAME_SIZE];

	if (object && object->state == OBJECT_WAITING)
		return error_set(&call->error, -EEXIST, "%s already waits for its base",
				 key_describe(call->key, name));
	if (object && object->state == OBJECT_PENDING) {
		object_report_pending(object, &call->error);
		return error_set(&call->error, -EEXIST, "%s. Delete it first to make another in its place",
				 call->error.message);
	}
	if (object && calls_are_dry_run())
		return error_set(&call->error, -EEXIST, "%s exists already", key_describe(call->key, name));
	call->saved = json_incref(call->params);
	return check_bases(call);
}

/* Setting and changing */

static void update_ran(struct call *call, int result)
{
	const char *key;
	json_t *entry;

	if (result == 0) {
		install(call);
		call_finish(call, 0);
		return;
	}
	call->first_error = call->error;
	json_object_foreach(call->changes, key, entry)
		json_object_set(call->changes, key,
				object_find(key)->entry ? object_find(key)->entry : json_null());
	call_run_step(call, save, rollback_done);
}

static void update_saved(struct call *call, int result)
{
	struct object *object = object_find(call->key);
	struct error cause;

	if (result < 0) {
		note_unsaved(call);
		fail(call, result);
		return;
	}
	if (call->handler->run &&
	    owner_check_dependencies(call->handler->kind, call->key, call->saved, &cause) == -EAGAIN)
		restore_set_pending(object, cause.message);
	call_run_step(call, object->state == OBJECT_ACTIVE ? call_run_function(call) : NULL, update_ran);
}

/* A later release's parameters cannot be checked, and must not be lost. */
static json_t *take_unknown(const struct method *method, json_t *saved)
{
	json_t *unknown = json_object();
	const char *name;
	json_t *value;
	void *next;

	json_object_foreach_safe(saved, next, name, value) {
		if (schema_find_param(method->params, name))
			continue;
		json_object_set(unknown, name, value);
		json_object_del(saved, name);
	}
	return unknown;
}

static int check_update(struct call *call, const struct object *object)
{
	call->saved = object_params(object) ? json_deep_copy(object_params(object)) : json_object();
	if (call->handler->effect == EFFECT_CHANGE)
		return 0;

	/* In the descriptor's order, so that the result does not depend on the order of the calls. */
	json_t *merged = call->saved;
	json_t *unknown = take_unknown(call->method, merged);

	json_object_update(merged, call->params);

	int result = schema_validate(call->method, merged, &call->saved, &call->error);

	json_object_update_new(call->saved, unknown);
	json_decref(merged);
	if (result == 0)
		result = owner_check_dependencies(call->handler->kind, call->key, call->saved, &call->error);
	return result == -EAGAIN ? 0 : result;
}

/* Deleting */

static void log_late_completion(struct call *call, int result)
{
	char name[OBJECT_NAME_SIZE];

	log_notice("the deletion of %s has ended", key_describe(call->key, name));
}

/* What a backend holds cannot be freed, so the deletion goes on. Only its caller is let go. */
static void delete_timed_out(struct timer *timer)
{
	struct call *call = container_of(timer, struct call, timer);
	char name[OBJECT_NAME_SIZE];

	call->code =
		error_set(&call->error, -ETIMEDOUT,
			  "%s is deleted, but after %d s a backend still has I/O of it; its writes may yet "
			  "land, and it stays in use until that ends",
			  key_describe(call->key, name), DELETE_TIMEOUT_SECONDS);
	call->phrase = NULL;
	log_warning("%s", call->error.message);
	call->finished(call, call->code);
	call->finished = log_late_completion;
}

static void mark_deleting(const struct call *call, bool is_deleting)
{
	const char *key;
	json_t *unused;

	json_object_foreach(call->changes, key, unused) {
		struct object *object = object_find(key);

		if (object)
			object->is_deleting = is_deleting;
	}
}

static void deletion_saved(struct call *call, int result)
{
	const struct object *object = object_find(call->key);
	bool is_live = !object || object->state == OBJECT_ACTIVE;

	if (result < 0) {
		mark_deleting(call, false);
		note_unsaved(call);
		call_finish(call, result);
		return;
	}
	install(call);
	lock_set_release(&call->locks);
	reactor_start_timer(runtime_control(), &call->timer, DELETE_TIMEOUT_SECONDS * SECOND,
			    delete_timed_out);
	call_run_step(call, is_live ? call->handler->kind->destroy : NULL, call_finish);
}

static int plan_deletion(struct call *call)
{
	cascade_collect(call->key, call->changes, NULL);
	if (call_check_memory(call) < 0)
		return call->error.code;
	mark_deleting(call, true);
	if (json_object_size(call->changes) > 0)
		return 0;
	return call->handler->may_be_absent
		       ? CALL_NO_CHANGE
		       : object_report_missing(call->key, strlen(call->key), &call->error);
}

/* With the locks held */

static int check_object(struct call *call, const struct object *object)
{
	const struct handler *handler = call->handler;
	size_t length;
	const struct object *parent = object_find_parent(handler->kind, call->key, &length);
	char name[OBJECT_NAME_SIZE];

	call->exists = object != NULL;
	call->parent = object_params(parent);
	if (length && !parent)
		return object_report_missing(call->key, length, &call->error);
	if (handler->effect == EFFECT_CREATE)
		return check_creation(call, object);
	/* Nobody here knows what its parameters mean, so it can only be deleted. */
	if (object && object_is_unknown(object) && handler->effect != EFFECT_DELETE)
		return object_report_pending(object, &call->error);
	if (object && !object_is_unknown(object) && object->handler->kind != handler->kind)
		return error_set(&call->error, -ENODEV, "%s is of another kind: %s made it",
				 key_describe(call->key, name), object->handler->method);
	if (handler->effect == EFFECT_DELETE) {
		call->saved = json_incref((json_t *)object_params(object));
		return 0;
	}
	if (handler->effect == EFFECT_CHANGE && !object)
		return object_report_missing(call->key, strlen(call->key), &call->error);
	return check_update(call, object);
}

static void change(struct call *call)
{
	const struct handler *handler = call->handler;
	int result = check_object(call, object_find(call->key));

	/* SPDK says this of an unknown subsystem also where other failures are "internal". */
	if (result == -ENODEV && handler->code) {
		call->code = RPC_INVALID_PARAMS;
		call->phrase = "Invalid parameters";
	}
	call->changes = json_object();
	result = call_result_or_enomem(call, result);
	if (result == 0 && handler->check)
		result = call_result_or_enomem(call, handler->check(call));
	if (result == 0 && handler->effect != EFFECT_CREATE)
		result = handler->effect == EFFECT_DELETE ? plan_deletion(call) : plan_entry(call);
	if (result != 0)
		call_finish(call, MIN(result, 0));
	else if (handler->effect == EFFECT_CREATE)
		call_run_step(call, call_run_function(call), created);
	else
		call_run_step(call, save, handler->effect == EFFECT_DELETE ? deletion_saved : update_saved);
}

/* Locking */

static void add_root(json_t *names, const char *key)
{
	json_object_setn_new(names, key, key_root_length(key), json_true());
}

/* A creation on a pending bdev fails at once, so it need not wait for a slow attempt to restore that. */
static void add_bdev(json_t *names, const char *bdev_name, enum effect effect)
{
	const struct object *owner = owner_find(bdev_name);
	char key[KEY_SIZE];

	if (owner && owner->state == OBJECT_PENDING && effect == EFFECT_CREATE)
		return;
	owner_key(bdev_name, key);
	add_root(names, key);
}

static json_t *locks_needed(const struct call *call)
{
	const struct kind *kind = call->handler->kind;
	enum effect effect = call->handler->effect;
	bool may_create = effect == EFFECT_CREATE || effect == EFFECT_SET;
	json_t *names = json_object();
	const char *base;

	add_root(names, call->key);
	if (may_create && kind->shared_lock)
		add_root(names, kind->shared_lock);
	for (size_t i = 0; may_create && (base = dependency_base_name(kind, call->params, i)); i++)
		add_bdev(names, base, effect);
	if (effect == EFFECT_DELETE || (effect == EFFECT_CREATE && object_find(call->key)))
		cascade_collect(call->key, NULL, names);
	return names;
}

/* What a call needs can grow while it waits. Then it queues again, for all of it. */
static void take_locks(struct task *granted)
{
	struct call *call = container_of(granted, struct call, locks.granted);
	json_t *names = locks_needed(call);
	int result = call_check_memory(call);

	if (result == 0 && !lock_set_covers(&call->locks, names)) {
		lock_set_release(&call->locks);
		result = lock_set_acquire(&call->locks, names, take_locks);
	}
	json_decref(names);
	if (result < 0)
		call_finish(call, error_set_errno(&call->error, result, "%s", call->method->name));
	else if (result == 0)
		change(call);
}

void change_start(struct call *call)
{
	int result = call_result_or_enomem(call, call->handler->kind->identify(call));

	if (result < 0)
		call_finish(call, result);
	else
		take_locks(&call->locks.granted);
}
