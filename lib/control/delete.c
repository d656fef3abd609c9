/*
 * A deletion is saved before it takes effect: delete_start(), the save, delete_saved(), the kind's `destroy`,
 * delete_destroyed(). It releases its locks before `destroy` waits for I/O, so it delays no other call.
 */
#include "control/delete.h"

#include <assert.h>
#include <string.h>

#include "control/cascade.h"
#include "control/commit.h"
#include "control/object.h"
#include "reactor/runtime.h"
#include "util/log.h"

/* The caller gets an error. A deletion that has begun goes on, since what a backend holds cannot be freed. */
static void delete_timed_out(struct timer *timer)
{
	struct call *call = container_of(timer, struct call, timer);
	bool has_begun = call->changes != NULL;
	const char *format =
		!has_begun ? "%s is not deleted: after %d s an earlier call on it still waits for its storage"
		: lock_set_is_held(&call->locks)
			? "%s is not deleted yet: after %d s the state directory has not taken the change; "
			  "the deletion goes on if it does"
			: "%s is deleted, but after %d s a backend still has I/O in flight for it; its "
			  "writes may yet land, and it stays in use until that ends";
	char name[OBJECT_NAME_SIZE];

	call->rpc_error_code = error_set(&call->error, -ETIMEDOUT, format, key_describe(call->key, name),
					 DELETE_TIMEOUT_SECONDS);
	call->spdk_message = NULL;
	log_warning("%s", call->error.message);
	if (has_begun)
		call_reply(call, call->rpc_error_code);
	else
		call_finish(call, call->rpc_error_code);
}

void delete_start_timer(struct call *call)
{
	reactor_start_timer(runtime_control(), &call->timer, DELETE_TIMEOUT_SECONDS * SECOND,
			    delete_timed_out);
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

static void delete_destroyed(struct call *call, int result)
{
	char name[OBJECT_NAME_SIZE];

	if (call->has_replied)
		log_notice("the deletion of %s has ended", key_describe(call->key, name));
	call_finish(call, result);
}

static void delete_saved(struct call *call, int result)
{
	const struct object *object = object_find(call->key);
	bool is_live = !object || object->state == OBJECT_ACTIVE;

	if (result < 0) {
		mark_deleting(call, false);
		commit_note_failure(call);
		call_finish(call, result);
		return;
	}
	commit_apply(call);
	lock_set_release(&call->locks);
	call_run_step(call, is_live ? call->handler->kind->destroy : NULL, delete_destroyed);
}

void delete_start(struct call *call)
{
	assert(lock_set_is_held(&call->locks));
	cascade_collect(call->key, call->changes, NULL);

	int result = call_check_memory(call);

	if (result == 0 && json_object_size(call->changes) == 0 && !call->handler->may_be_absent)
		result = object_report_missing(call->key, strlen(call->key), &call->error);
	if (result < 0 || json_object_size(call->changes) == 0) {
		call_finish(call, result);
		return;
	}
	mark_deleting(call, true);
	call_run_step(call, commit_save, delete_saved);
}
