/*
 * A timer scans the pending objects, and starts a call for each one whose parent and bases exist. The calls
 * do not wait for each other, so a slow or missing device delays only what depends on it. An object whose
 * base appears is tried at once, without a scan.
 */
#include "control/restore.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "bdev/examine.h"
#include "control/call.h"
#include "control/journal.h"
#include "control/owner.h"
#include "control/readiness.h"
#include "control/upgrade/successor.h"
#include "reactor/runtime.h"
#include "util/handover.h"
#include "util/log.h"
#include "util/text.h"

#define RETRY_INTERVAL (1 * SECOND)
#define SCAN_INTERVAL (100 * MILLISECOND) /* While some attempts are still running. */
#define EXAMINE_POLL_INTERVAL MILLISECOND /* In an upgrade, since hosts are waiting. */
#define STARTUP_TIMEOUT (2 * SECOND)

static struct {
	bool is_running;
	bool is_stopped;
	bool has_pending;
	struct list ready; /* Objects to try at once, since one of their bases has appeared. */
	struct task run_ready;
	unsigned int attempts;
	struct timer scan;
	uint64_t deadline;
	void (*done)(void); /* Set until the start may go on. */
} restore = { .ready = LIST_INITIALIZER(restore.ready) };

/* A module may not be loaded, or a later release may have written the entry. It is kept as it is. */
static const struct object_kind unknown_kind = { .section = "bdev", .stage = STAGE_BDEV };
static const struct handler unknown_handler = { .kind = &unknown_kind };

static void set_cause(struct object *object, const char *cause)
{
	char name[OBJECT_NAME_SIZE];

	assert(cause);
	if (object->cause && strcmp(object->cause, cause) == 0)
		return;
	log_limited(LOG_LEVEL_WARNING, "%s is pending: %s", key_describe(object->key, name), cause);
	free(object->cause);
	object->cause = strdup(cause);
}

void restore_set_pending(struct object *object, const char *cause)
{
	object_set_state(object, OBJECT_PENDING);
	restore.has_pending = true;
	set_cause(object, cause);
}

/* A setting is read where it applies and never run, so no attempt would find this. */
static void check_setting(const struct object *object, const struct method *method)
{
	struct error error;
	json_t *checked;

	if (schema_validate_saved(method, object_params(object), &checked, &error) < 0)
		log_warning("the saved %s applies in part only: %s", method->name, error.message);
	json_decref(checked);
}

static int load_entry(const char *key, json_t *entry, struct error *error)
{
	const char *method = param_string(entry, "method");
	struct error unknown;

	if (!method || !json_is_object(json_object_get(entry, "params")) || strlen(key) >= KEY_SIZE)
		return error_set(error, -EBADMSG, "entry '%s' is no call. The file was left as it is", key);

	const struct registration *found = registry_find(method, &unknown);
	bool is_known = found && found->handler->kind && found->handler->effect != EFFECT_DELETE;
	struct object *object = object_find(key); /* The discovery subsystem is there already. */
	struct dependencies *dependencies;

	if (!object)
		object = object_add(key, is_known ? found->handler : &unknown_handler);
	if (!object || dependencies_new(object->handler->kind, entry, &dependencies) < 0)
		return error_set_errno(error, -ENOMEM, "cannot load it");
	object->entry = json_incref(entry);
	object_set_dependencies(object, dependencies);
	object_set_state(object, object->handler->run ? OBJECT_PENDING : OBJECT_ACTIVE);
	restore.has_pending = true;
	if (!is_known)
		restore_set_pending(object, found ? "its method makes no object" : unknown.message);
	else if (object->state == OBJECT_ACTIVE)
		check_setting(object, found->method);
	return 0;
}

int restore_load(const json_t *entries, const char *directory, struct error *error)
{
	const char *key;
	json_t *entry;

	json_object_foreach((json_t *)entries, key, entry) {
		if (load_entry(key, entry, error) < 0)
			return error_prefix(error, "state file %s/" JOURNAL_FILE, directory);
	}
	return 0;
}

void restore_remove_object(struct object *object)
{
	const struct object *root = object_find_part(object->key, key_root_length(object->key));
	bool is_pending_part = object->state == OBJECT_PENDING && object != root;

	object_remove(object);
	if (is_pending_part && root && !root->is_deleting)
		readiness_update(root);
}

static void run_scan(struct timer *timer);

static void schedule_scan(uint64_t delay)
{
	struct reactor *reactor = runtime_control();

	if (restore.is_running &&
	    (!timer_is_running(&restore.scan) || reactor->now + delay < restore.scan.deadline))
		reactor_start_timer(reactor, &restore.scan, delay, run_scan);
}

/* One attempt */

/* Whether more bdevs may be about to appear. */
static bool is_busy(void)
{
	return restore.attempts > 0 || bdev_is_examining();
}

static void queue_ready(struct object *object)
{
	if (object->state == OBJECT_ACTIVE || list_is_linked(&object->ready_link) || restore.is_stopped)
		return;
	object->next_attempt = 0;
	list_append(&restore.ready, &object->ready_link);
	reactor_defer(runtime_control(), &restore.run_ready);
}

static void wake_users_of_bdev(struct bdev *bdev)
{
	dependency_for_each_on_bdev(dependency, bdev)
		queue_ready(dependency->object);
}

/* A bdev can be used only once its owner is saved and active, which may be well after it was registered. */
static void wake_users_of_object(const struct object *object)
{
	for (struct bdev *bdev = NULL; (bdev = owner_next_bdev(object, bdev));)
		wake_users_of_bdev(bdev);
}

static void clear_cause(struct object *object)
{
	free(object->cause);
	object->cause = NULL;
}

static void attempt_finished(struct call *call, int result)
{
	struct object *object = object_find(call->key);
	/* A bdev wakes its users itself, so after the start it needs no scan at once. */
	bool is_urgent = restore.done || call->handler->kind->stage != STAGE_BDEV;
	char name[OBJECT_NAME_SIZE];

	assert(restore.attempts > 0);
	restore.attempts--;
	/* Paused hosts would get errors from what is left pending, so only a standstill ends their wait. */
	if (restore.done && result == 0 && !list_is_empty(&handover_incoming.items))
		restore.deadline = clock_now() + STARTUP_TIMEOUT;
	schedule_scan(restore.attempts == 0 && is_urgent ? 1 : SCAN_INTERVAL);
	if (!object)
		return;
	object->is_restoring = false;
	if (result < 0 && object->state == OBJECT_PENDING) {
		object->next_attempt = runtime_control()->now + RETRY_INTERVAL;
		set_cause(object, call->error.message);
	} else if (object->state == OBJECT_ACTIVE) {
		if (object->cause)
			log_notice("%s is restored", key_describe(object->key, name));
		clear_cause(object);
		wake_users_of_object(object);
	}
}

static void attempt_run_done(struct call *call, int result)
{
	struct object *object = object_find(call->key);

	assert(object && object->state == OBJECT_PENDING);
	if (result == 0)
		object_set_state(object, call->lacks_base ? OBJECT_WAITING : OBJECT_ACTIVE);
	call_finish(call, result);
}

/* The object may have been changed or deleted while the call waited for its locks. */
static void attempt_locked(struct task *granted)
{
	struct call *call = container_of(granted, struct call, locks.granted);
	const struct object_kind *kind = call->handler->kind;
	const struct object *object = object_find(call->key);
	size_t length;

	if (!object || object->state != OBJECT_PENDING || object->handler != call->handler) {
		call_finish(call, 0);
		return;
	}

	int result = schema_validate_saved(call->method, object_params(object), &call->params, &call->error);

	call->saved = json_incref(call->params);
	call->parent = object_params(object_find_parent(kind, call->key, &length));
	if (result == 0)
		result = owner_check_dependencies(kind, call->key, call->saved, &call->error);
	if (result < 0)
		call_finish(call, result);
	else
		call_run_step(call, call_run_function(call), attempt_run_done);
}

/* It needs no lock of a base: whoever deletes a base takes the locks of all that depend on it. */
static void attempt_lock(struct call *call)
{
	json_t *names = json_object();

	json_object_setn_new(names, call->key, key_root_length(call->key), json_true());
	if (call->handler->kind->shared_lock)
		json_object_set_new(names, call->handler->kind->shared_lock, json_true());

	int result = call_check_memory(call);

	if (result == 0)
		result = lock_set_acquire(&call->locks, names, attempt_locked);
	json_decref(names);
	if (result < 0)
		call_finish(call, error_set_errno(&call->error, result, "%s", call->method->name));
	else if (result == 0)
		attempt_locked(&call->locks.granted);
}

/* An object may start without an optional base, but only after that base has had its first attempt. */
static bool has_untried_optional_base(const struct object *object)
{
	for (size_t i = 0; object->dependencies && i < object->dependencies->count; i++) {
		const struct dependency *dependency = &object->dependencies->items[i];
		const struct object *owner =
			dependency->is_optional ? owner_find(dependency->bdev_name) : NULL;

		if (owner && owner->state == OBJECT_PENDING && !owner->cause &&
		    !successor_postpones(owner->key))
			return restore.done != NULL;
	}
	return false;
}

/* Returns whether the object's state has changed, or a call is now trying to change it. */
static bool attempt(struct object *object)
{
	const struct object_kind *kind = object->handler->kind;
	char name[OBJECT_NAME_SIZE];
	struct error cause;

	if (object->state == OBJECT_ACTIVE || object->is_restoring || !object->handler->run ||
	    object->next_attempt > runtime_control()->now || successor_postpones(object->key) ||
	    has_untried_optional_base(object))
		return false;
	if (successor_awaits_closing(object->key)) {
		restore_set_pending(object, "the process before the upgrade has not finished closing it");
		return false;
	}

	int result = owner_check_dependencies(kind, object->key, object_params(object), &cause);

	if (result == -ENODEV && kind->waits_for_bases) {
		if (object->state == OBJECT_WAITING)
			return false;
		log_warning("%s waits for its base: %s", key_describe(object->key, name), cause.message);
		object_set_state(object, OBJECT_WAITING);
		clear_cause(object);
		return true;
	}
	object_set_state(object, OBJECT_PENDING);
	restore.has_pending = true;

	struct call *call =
		result < 0 ? NULL
			   : call_new(registry_find(object->handler->method, &cause), attempt_finished, NULL);

	if (!call) {
		/* An object that only waits for another's first attempt has nothing to report. */
		if (result < 0 && (!restore.done || !is_busy()))
			set_cause(object, cause.message);
		schedule_scan(RETRY_INTERVAL);
		return false;
	}
	object->is_restoring = call->is_restoring = true;
	restore.attempts++;
	text_copy(call->key, sizeof(call->key), object->key);
	attempt_lock(call);
	return true;
}

/* Objects whose base has appeared */

static void run_ready(struct task *task)
{
	for (struct object *object; (object = list_pop(&restore.ready, struct object, ready_link));)
		attempt(object);
}

static void all_examined(void)
{
	if (restore.done)
		schedule_scan(1);
}

void restore_init(void)
{
	static struct bdev_notifier notifier = { .added = wake_users_of_bdev };

	restore.run_ready.run = run_ready;
	bdev_register_notifier(&notifier);
	bdev_on_all_examined(all_examined);
}

void restore_note_created(struct object *object, bool lacks_base)
{
	if (lacks_base) {
		/* The base may have appeared while the creation was being saved. */
		object_set_state(object, OBJECT_WAITING);
		queue_ready(object);
	} else {
		wake_users_of_object(object);
	}
	if (!restore.is_stopped)
		run_ready(NULL);
}

/* All pending objects */

static bool is_any_pending(void)
{
	for (enum stage stage = 0; stage < STAGES; stage++) {
		object_for_each(object, stage) {
			if (object->state == OBJECT_PENDING)
				return true;
		}
	}
	return false;
}

static bool is_reading_keys(void)
{
	object_for_each(object, STAGE_KEY) {
		if (object->is_restoring)
			return true;
	}
	return false;
}

static void run_scan(struct timer *timer)
{
	bool has_tried = false;

	for (enum stage stage = 0; stage < STAGES; stage++) {
		object_for_each(object, stage)
			has_tried |= object->state == OBJECT_PENDING && attempt(object);
		/* A controller attached before its keys are read would fail, and wait for a retry. */
		if (stage == STAGE_KEY && restore.done && is_reading_keys() &&
		    runtime_control()->now < restore.deadline)
			break;
	}
	bool is_shown = true;

	object_for_each(object, STAGE_SUBSYSTEM)
		is_shown &= readiness_update(object);
	restore.has_pending = is_any_pending() || !is_shown;
	if (restore.done && ((!has_tried && !is_busy()) || runtime_control()->now >= restore.deadline)) {
		void (*done)(void) = restore.done;

		bool has_postponed = successor_is_taking_over() && restore.has_pending;

		restore.done = NULL;
		done();
		if (has_postponed)
			schedule_scan(1);
	}
	if (restore.done && restore.attempts == 0 && !list_is_empty(&handover_incoming.items))
		schedule_scan(EXAMINE_POLL_INTERVAL);
	else if (restore.done || restore.has_pending)
		schedule_scan(restore.done ? SCAN_INTERVAL : RETRY_INTERVAL);
}

void restore_start(void (*done)(void))
{
	restore.is_running = true;
	restore.done = done;
	restore.deadline = runtime_control()->now + STARTUP_TIMEOUT;
	schedule_scan(1);
}

void restore_stop(void)
{
	restore.is_running = false;
	restore.is_stopped = true;
	task_cancel(&restore.run_ready);
	timer_stop(&restore.scan);
}

void restore_suspend(bool is_suspended)
{
	restore.is_running = !is_suspended && !restore.is_stopped;
	timer_stop(&restore.scan);
	restore_schedule_retry();
}

void restore_schedule_retry(void)
{
	if (restore.has_pending)
		schedule_scan(SCAN_INTERVAL);
}

bool restore_has_pending(void)
{
	return restore.has_pending;
}
