/*
 * An update is saved before it takes effect: update_start(), the save, update_saved(), the handler's `run`,
 * update_ran(). If `run` fails, the earlier entries are saved again.
 */
#include "control/update.h"

#include "control/commit.h"
#include "control/owner.h"
#include "control/restore.h"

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

int update_check(struct call *call, const struct object *object)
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

static void update_ran(struct call *call, int result)
{
	const char *key;
	json_t *entry;

	if (result == 0) {
		commit_apply(call);
		call_finish(call, 0);
		return;
	}
	call->rollback_cause = call->error;
	json_object_foreach(call->changes, key, entry)
		json_object_set(call->changes, key,
				object_find(key)->entry ? object_find(key)->entry : json_null());
	call_run_step(call, commit_save, commit_rollback_done);
}

static void update_saved(struct call *call, int result)
{
	struct object *object = object_find(call->key);
	struct error cause;

	if (result < 0) {
		commit_note_failure(call);
		commit_abort(call, result);
		return;
	}
	if (call->handler->run &&
	    owner_check_dependencies(call->handler->kind, call->key, call->saved, &cause) == -EAGAIN)
		restore_set_pending(object, cause.message);
	call_run_step(call, object->state == OBJECT_ACTIVE ? call_run_function(call) : NULL, update_ran);
}

void update_start(struct call *call)
{
	int result = commit_prepare(call);

	if (result < 0)
		call_finish(call, result);
	else
		call_run_step(call, commit_save, update_saved);
}
