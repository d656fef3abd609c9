/* As in SPDK, an entry runs in the first phase that allows it, and otherwise in the file's order. */
#include "control/loader.h"

#include <string.h>

#include "bdev/examine.h"
#include "control/bdev_kind.h"
#include "control/dependency.h"
#include "control/dispatch.h"
#include "reactor/runtime.h"
#include "schema/config.h"
#include "schema/json_memory.h"
#include "util/log.h"

#define EXAMINE_POLL (2 * MILLISECOND)
#define EXAMINE_TIMEOUT (30 * SECOND)

static struct {
	json_t *entries;
	bool ignores_errors;
	enum method_phase phase;
	size_t next;
	unsigned int problems;
	struct error first_problem;
	struct task task;
	done_fn *done;
	json_t *bases; /* The names of the bdevs that its entries use. */
	struct timer wait;
	uint64_t deadline;
} loader;

/* --check goes on, so that one run shows every entry that is wrong. */
static int note_problem(const struct error *error)
{
	if (!calls_are_dry_run() || error->code == -ENOMEM)
		return error->code;
	if (loader.problems++ == 0)
		loader.first_problem = *error;
	if (loader.problems == 2)
		log_error("%s", loader.first_problem.message);
	if (loader.problems >= 2)
		log_error("%s", error->message);
	return 0;
}

static const struct error *sum_up(struct error *error)
{
	if (loader.phase == PHASE_STARTUP || loader.problems == 0)
		return NULL;
	*error = loader.first_problem;
	if (loader.problems > 1)
		error_format(error, error->code, "%u entries are wrong; some may follow from earlier ones",
			     loader.problems);
	return error;
}

/* Going on without a host's entry could admit that host without its key, if any host is allowed. */
static int handle_failure(const json_t *entry, const struct registration *found, struct error *error)
{
	const struct object_kind *kind = found ? found->handler->kind : NULL;

	if (found)
		error_prefix(error, "%s", found->method->name);
	error_prefix(error, "%s", param_string(entry, "where"));
	if (!loader.ignores_errors || (kind && kind->stage == STAGE_HOST))
		return note_problem(error);
	log_warning("%s; the entry is skipped", error->message);
	return 0;
}

static void note_bases(const struct object_kind *kind, const json_t *params)
{
	char text[UUID_TEXT_SIZE];
	struct uuid uuid;
	const char *name;

	for (size_t i = 0;
	     kind && kind->stage != STAGE_BDEV_SETTING && (name = dependency_base_name(kind, params, i));
	     i++) {
		if (uuid_from_text(&uuid, name)) {
			uuid_to_text(&uuid, text);
			name = text;
		}
		json_object_set_new(loader.bases, name, json_true());
	}
}

bool loader_will_use(const struct bdev *bdev)
{
	char uuid[UUID_TEXT_SIZE];

	uuid_to_text(&bdev->uuid, uuid);
	return json_object_get(loader.bases, bdev->name) || json_object_get(loader.bases, uuid) ||
	       (bdev->alias && json_object_get(loader.bases, bdev->alias));
}

/* Returns 1 for an entry that is to be run. */
static int check_entry(const json_t *entry, struct error *error)
{
	const struct registration *found = registry_find(param_string(entry, "method"), error);
	json_t *checked;

	if (!found || schema_validate(found->method, json_object_get(entry, "params"), &checked, error) < 0)
		return handle_failure(entry, found, error);
	note_bases(found->handler->kind, checked);
	json_decref(checked);

	/* These two would wait for the loading to end, so they are skipped. */
	return strcmp(found->method->name, "framework_start_init") != 0 &&
	       strcmp(found->method->name, "framework_wait_init") != 0;
}

int loader_open(const char *path, bool ignore_errors, struct error *error)
{
	unsigned int failures = json_memory_failures();
	int result = config_read(path, &loader.entries, error);

	loader.ignores_errors = ignore_errors;
	loader.bases = json_object();
	for (size_t i = 0; result >= 0 && i < json_array_size(loader.entries); i++) {
		result = check_entry(json_array_get(loader.entries, i), error);
		if (result == 0)
			json_array_set_new(loader.entries, i, json_null());
	}
	if (failures != json_memory_failures())
		return error_set_errno(error, -ENOMEM, "cannot read %s", path);
	return MIN(result, 0);
}

void loader_close(void)
{
	json_decref(loader.entries);
	json_decref(loader.bases);
	loader.entries = loader.bases = NULL;
}

static void entry_finished(struct call *call, int result)
{
	const struct registration found = { call->method, call->handler };

	if (!loader.done)
		return;
	if (result < 0 && handle_failure(call->finished_context, &found, &call->error) < 0)
		loader.done(NULL, &call->error);
	else
		reactor_defer(runtime_control(), &loader.task);
}

/* --check opens no disk, so it takes on trust what is named as a volume is. */
static void stand_in_for_volume(const char *name)
{
	struct uuid uuid;
	struct error unused;

	if (!uuid_from_text(&uuid, name) && !strchr(name, '/'))
		return;
	log_warning("bdev '%s' is taken to be a volume, which the check cannot look for", name);
	bdev_create_placeholder(name, 512, NULL, &unused);
}

/* A bdev that the entry needs may be about to be found on another. */
static bool must_wait(const struct handler *handler, const json_t *params)
{
	bool lacks_base = !handler->kind; /* A call that makes no object names none. */
	const char *name;

	for (size_t i = 0; handler->kind && (name = dependency_base_name(handler->kind, params, i)); i++) {
		if (!bdev_find(name) && calls_are_dry_run() && !handler->kind->waits_for_bases)
			stand_in_for_volume(name);
		lacks_base |= !bdev_find(name) && !handler->kind->waits_for_bases;
	}
	if (!lacks_base || !bdev_is_examining())
		return false;
	loader.deadline = loader.deadline ?: runtime_control()->now + EXAMINE_TIMEOUT;
	return runtime_control()->now < loader.deadline;
}

static void try_again(struct timer *timer)
{
	reactor_defer(runtime_control(), &loader.task);
}

static void run_next(struct task *task)
{
	struct error error;

	while (loader.next < json_array_size(loader.entries)) {
		json_t *entry = json_array_get(loader.entries, loader.next++);

		if (json_is_null(entry))
			continue;

		const struct registration *found = registry_find(param_string(entry, "method"), &error);

		if (method_allows(found->method, PHASE_STARTUP) != (loader.phase == PHASE_STARTUP))
			continue;
		if (must_wait(found->handler, json_object_get(entry, "params"))) {
			loader.next--;
			reactor_start_timer(runtime_control(), &loader.wait, EXAMINE_POLL, try_again);
			return;
		}

		struct call *call = call_new(found, entry_finished, entry);

		if (call) {
			call->is_from_file = true;
			dispatch_call(call, json_object_get(entry, "params"));
		} else {
			error_format_errno(&error, -ENOMEM, "%s", param_string(entry, "where"));
			loader.done(NULL, &error);
		}
		return;
	}
	if (loader.phase != PHASE_STARTUP)
		json_object_clear(loader.bases);
	loader.done(NULL, sum_up(&error));
}

void loader_run(enum method_phase phase, done_fn *done)
{
	loader.phase = phase;
	loader.next = 0;
	loader.done = done;
	loader.task.run = run_next;
	reactor_defer(runtime_control(), &loader.task);
}

void loader_stop(void)
{
	loader.done = NULL;
	task_cancel(&loader.task);
	timer_stop(&loader.wait);
}
