/* The steps that creations, updates and deletions share. */
#include "control/commit.h"

#include <assert.h>
#include <string.h>

#include "control/restore.h"
#include "control/state.h"
#include "util/log.h"

int commit_prepare(struct call *call)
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

int commit_save(struct call *call)
{
	assert(lock_set_is_held(&call->locks));
	state_save(call->changes, call_done, call);
	return CALL_ASYNC;
}

void commit_apply(struct call *call)
{
	const char *key;
	json_t *entry;

	assert(lock_set_is_held(&call->locks));
	json_object_foreach(call->changes, key, entry) {
		struct object *object = object_find(key);

		if (json_is_null(entry)) {
			/* An object whose creation could not be saved has gone already. */
			if (object)
				restore_remove_object(object);
			continue;
		}
		assert(object);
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

void commit_note_failure(struct call *call)
{
	call->rpc_error_code = call->error.code;
	call->spdk_message = NULL;
	error_prefix(&call->error, "nothing was changed%s",
		     state_is_in_doubt() ? ", but until a save succeeds, a restart may apply the change"
					 : "");
	log_limited(LOG_LEVEL_ERROR, "%s: %s", call->method->name, call->error.message);
}

void commit_abort(struct call *call, int result)
{
	struct object *object = object_find(call->key);

	if (call->has_new_object && object)
		object_remove(object);
	call_finish(call, result);
}

void commit_rollback_done(struct call *call, int result)
{
	char name[OBJECT_NAME_SIZE];

	if (result < 0) {
		log_error("cannot take back a failed change of %s, so it and the saved state disagree: %s",
			  key_describe(call->key, name), call->error.message);
		error_prefix(&call->rollback_cause, "the saved state may differ until this call is repeated");
	}
	call->error = call->rollback_cause;
	commit_abort(call, call->error.code);
}

static void restored_saved(void *context, const struct error *error)
{
	struct call *call = context;
	char name[OBJECT_NAME_SIZE];

	if (error)
		log_warning("cannot save the identity of %s: %s", key_describe(call->key, name),
			    error->message);
	else
		commit_apply(call);
	call_done(call, NULL);
}

void commit_restored(struct call *call)
{
	call->changes = json_object();
	if (commit_prepare(call) < 0)
		restored_saved(call, &call->error);
	else
		state_save(call->changes, restored_saved, call);
}
