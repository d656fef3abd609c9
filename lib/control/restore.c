/*
 * Objects are tried in waves, each as soon as what it stands on is there and without waiting for the others.
 * So a slow or missing device holds back only what needs it.
 */
#include "control/restore.h"

#include <stdlib.h>
#include <string.h>

#include "control/call.h"
#include "control/journal.h"
#include "reactor/runtime.h"
#include "target/subsystem.h"
#include "util/log.h"

#define RETRY_INTERVAL (1 * SECOND)
#define WAVE_INTERVAL (100 * MILLISECOND) /* While some attempts of the last one are still out. */
#define PATIENCE (2 * SECOND)

static struct {
	bool is_running;
	bool has_pending;
	unsigned int attempts;
	struct timer wave;
	uint64_t deadline;
	void (*settled)(void);
} restore;

/* A module may not be loaded, or a later release may have written the entry. It is kept as it is. */
static const struct kind unknown_kind = { .section = "bdev", .stage = STAGE_BDEV };
static const struct handler unknown_handler = { .kind = &unknown_kind };

static void set_cause(struct object *object, const char *cause)
{
	char name[OBJECT_NAME_SIZE];

	if (object->cause && strcmp(object->cause, cause) == 0)
		return;
	log_limited(LOG_LEVEL_WARNING, "%s is pending: %s", key_describe(object->key, name), cause);
	free(object->cause);
	object->cause = strdup(cause);
}

void restore_keep_pending(struct object *object, const char *cause)
{
	object->is_pending = restore.has_pending = true;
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

	if (!object)
		object = object_add(key, is_known ? found->handler : &unknown_handler);
	if (!object)
		return error_set_errno(error, -ENOMEM, "cannot load it");
	object->entry = json_incref(entry);
	object->is_pending = object->handler->run != NULL;
	restore.has_pending = true;
	if (!is_known)
		restore_keep_pending(object, found ? "its method makes no object" : unknown.message);
	else if (!object->is_pending)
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

/*
 * A host that found its subsystem without a namespace would delete that disk, and one without its key must
 * not get in. An address that is not up is no reason to close the others.
 */
static bool holds_back(const struct object *object, const struct subsystem *subsystem)
{
	return object->handler->kind->stage != STAGE_LISTENER ||
	       (list_is_empty(&subsystem->listeners) && !subsystem->is_discovery);
}

static struct subsystem *subsystem_of(const struct object *root)
{
	const char *nqn = root ? strchr(root->key, '\t') : NULL;

	return nqn && root->handler->kind->stage == STAGE_SUBSYSTEM ? subsystem_find(nqn + 1) : NULL;
}

void restore_update_readiness(void)
{
	restore.has_pending = false;
	for (enum stage stage = 0; stage < STAGES; stage++) {
		object_for_each(object, stage) {
			if (!object->is_pending)
				continue;

			struct object *root = object_find_part(object->key, key_root_length(object->key));
			const struct subsystem *subsystem = subsystem_of(root);

			restore.has_pending = true;
			if (subsystem && holds_back(object, subsystem))
				root->is_held = true;
		}
	}
	object_for_each(object, STAGE_SUBSYSTEM) {
		struct subsystem *subsystem = subsystem_of(object);

		if (subsystem && subsystem->is_ready == object->is_held)
			subsystem_set_ready(subsystem, !object->is_held);
		object->is_held = false;
	}
}

static void run_wave(struct timer *timer);

static void schedule_wave(uint64_t delay)
{
	struct reactor *reactor = runtime_control();

	if (restore.is_running &&
	    (!timer_is_running(&restore.wave) || reactor->now + delay < restore.wave.deadline))
		reactor_start_timer(reactor, &restore.wave, delay, run_wave);
}

static void attempt_finished(struct call *call, int result)
{
	struct object *object = object_find(call->key);
	char name[OBJECT_NAME_SIZE];

	restore.attempts--;
	schedule_wave(restore.attempts == 0 ? 1 : WAVE_INTERVAL);
	if (!object)
		return;
	object->is_restoring = false;
	if (result < 0 && object->is_pending) {
		object->next_attempt = runtime_control()->now + RETRY_INTERVAL;
		set_cause(object, call->error.message);
	} else if (object->cause && !object->is_pending) {
		log_notice("%s is restored", key_describe(object->key, name));
		free(object->cause);
		object->cause = NULL;
	}
}

/* An object that only waits for another's first attempt has nothing to report. */
static bool has_footing(struct object *object)
{
	struct error cause;

	if (change_check_footing(object->handler->kind, object->key, object_params(object), &cause) == 0)
		return true;
	if (!restore.settled || restore.attempts == 0)
		set_cause(object, cause.message);
	return false;
}

static bool attempt(struct object *object)
{
	struct error unused;

	if (!object->is_pending || object->is_restoring || !object->handler->run ||
	    object->next_attempt > runtime_control()->now || !has_footing(object))
		return false;

	struct call *call = call_new(registry_find(object->handler->method, &unused), attempt_finished, NULL);

	if (!call)
		return false;
	object->is_restoring = true;
	restore.attempts++;
	change_restore(call, object->key);
	return true;
}

static bool is_reading_keys(void)
{
	object_for_each(object, STAGE_KEY) {
		if (object->is_restoring)
			return true;
	}
	return false;
}

static void run_wave(struct timer *timer)
{
	bool has_tried = false;

	for (enum stage stage = 0; stage < STAGES; stage++) {
		object_for_each(object, stage)
			has_tried |= attempt(object);
		/* A controller attached before its keys are read would fail, and wait for a retry. */
		if (stage == STAGE_KEY && restore.settled && is_reading_keys() &&
		    runtime_control()->now < restore.deadline)
			break;
	}
	restore_update_readiness();
	if (restore.settled &&
	    ((!has_tried && restore.attempts == 0) || runtime_control()->now >= restore.deadline)) {
		void (*settled)(void) = restore.settled;

		restore.settled = NULL;
		settled();
	}
	if (restore.settled || restore.has_pending)
		schedule_wave(restore.settled ? WAVE_INTERVAL : RETRY_INTERVAL);
}

void restore_start(void (*settled)(void))
{
	restore.is_running = true;
	restore.settled = settled;
	restore.deadline = runtime_control()->now + PATIENCE;
	schedule_wave(1);
}

void restore_stop(void)
{
	restore.is_running = false;
	timer_stop(&restore.wave);
}

void restore_review(void)
{
	if (restore.has_pending)
		schedule_wave(WAVE_INTERVAL);
}

bool restore_has_pending(void)
{
	return restore.has_pending;
}
