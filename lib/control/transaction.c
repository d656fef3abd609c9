/*
 * transaction_start() names the object, and take_locks() waits for every other call that may touch it. Then
 * check_and_start() checks the call, and passes it to create.c, update.c or delete.c.
 */
#include "control/transaction.h"

#include <string.h>

#include "control/cascade.h"
#include "control/create.h"
#include "control/delete.h"
#include "control/owner.h"
#include "control/update.h"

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
		return create_check(call, object);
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
	return update_check(call, object);
}

static void check_and_start(struct call *call)
{
	const struct handler *handler = call->handler;
	int result = check_object(call, object_find(call->key));

	/* SPDK says this of an unknown subsystem also where other failures are "internal". */
	if (result == -ENODEV && handler->code) {
		call->rpc_error_code = RPC_INVALID_PARAMS;
		call->spdk_message = "Invalid parameters";
	}
	call->changes = json_object();
	result = call_result_or_enomem(call, result);
	if (result == 0 && handler->check)
		result = call_result_or_enomem(call, handler->check(call));
	if (result != 0)
		call_finish(call, MIN(result, 0));
	else if (handler->effect == EFFECT_CREATE)
		create_start(call);
	else if (handler->effect == EFFECT_DELETE)
		delete_start(call);
	else
		update_start(call);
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
	const struct object_kind *kind = call->handler->kind;
	enum effect effect = call->handler->effect;
	bool may_create = effect == EFFECT_CREATE || effect == EFFECT_SET;
	json_t *names = json_object();
	const char *base;

	add_root(names, call->key);
	if ((may_create || kind->stage == STAGE_TRANSPORT) && kind->shared_lock)
		add_root(names, kind->shared_lock);
	for (size_t i = 0; may_create && (base = dependency_base_name(kind, call->params, i)); i++)
		add_bdev(names, base, effect);
	if (effect == EFFECT_DELETE || (effect == EFFECT_CREATE && object_find(call->key)))
		cascade_collect(call->key, NULL, names);
	return names;
}

/* It runs again when the locks are granted. If the call needs more by then, it queues again for all. */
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
		check_and_start(call);
}

void transaction_start(struct call *call)
{
	int result = call_result_or_enomem(call, call->handler->kind->make_key(call));

	if (result < 0) {
		call_finish(call, result);
		return;
	}
	if (call->handler->effect == EFFECT_DELETE)
		delete_start_timer(call);
	take_locks(&call->locks.granted);
}
