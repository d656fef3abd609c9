/*
 * A creation runs before it is saved, since it can fail: create_start(), the handler's `run`,
 * create_run_done(), the save, create_saved(). If the save fails, the kind's `destroy` rolls the creation
 * back.
 */
#include "control/create.h"

#include "bdev/examine.h"
#include "control/cascade.h"
#include "control/commit.h"
#include "control/owner.h"
#include "control/phase.h"
#include "control/restore.h"
#include "reactor/runtime.h"

#define EXAMINE_POLL (200 * MICROSECOND)
#define EXAMINE_WAIT (2 * SECOND) /* A disk that hangs must not hold the answer back. */

/* An object that is not active yet would lose its bdev, and might get it back at the next start. */
int create_check_not_reserved(const char *bdev_name, struct error *error)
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
	const struct object_kind *kind = call->handler->kind;
	int result = owner_check_dependencies(kind, call->key, call->saved, &call->error);
	const char *base;

	if (result == -ENODEV && kind->waits_for_bases)
		return 0;
	for (size_t i = 0;
	     result == 0 && kind->claims_bases && (base = dependency_base_name(kind, call->saved, i)); i++)
		result = create_check_not_reserved(base, &call->error);
	return result;
}

int create_check(struct call *call, const struct object *object)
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

static void answer(struct call *call)
{
	call_finish(call, 0);
}

static void answer_when_examined(struct timer *timer)
{
	struct call *call = container_of(timer, struct call, timer);

	if (bdev_is_examining() && runtime_control()->now < call->deadline)
		reactor_start_timer(runtime_control(), timer, EXAMINE_POLL, answer_when_examined);
	else
		answer(call);
}

/* SPDK's scripts use a store's volumes right after creating its base. The loader of a file waits itself. */
static void finish_creation(struct call *call)
{
	if (!call->handler->awaits_examine || phase_state() == DAEMON_LOADING) {
		answer(call);
		return;
	}
	call->deadline = runtime_control()->now + EXAMINE_WAIT;
	call->cancel = answer;
	answer_when_examined(&call->timer);
}

static void create_saved(struct call *call, int result)
{
	if (result == 0) {
		commit_apply(call);
		/* What waited for the new bdevs exists by the time of the reply, and may need these locks. */
		lock_set_release(&call->locks);
		restore_note_created(object_find(call->key), call->lacks_base);
		finish_creation(call);
		return;
	}
	commit_note_failure(call);
	call->rollback_cause = call->error;
	call_run_step(call, call->handler->kind->destroy, commit_rollback_done);
}

static void create_run_done(struct call *call, int result)
{
	if (result < 0) {
		call_finish(call, call_result_or_enomem(call, result));
		return;
	}
	result = call_result_or_enomem(call, call->handler->kind->make_key(call));

	/* Only one that vanished by itself, with its device, can be created a second time. */
	if (result == 0 && object_find(call->key))
		cascade_collect(call->key, call->changes, NULL);
	if (result == 0)
		result = commit_prepare(call);
	if (result < 0)
		create_saved(call, result);
	else
		call_run_step(call, commit_save, create_saved);
}

void create_start(struct call *call)
{
	call_run_step(call, call_run_function(call), create_run_done);
}
