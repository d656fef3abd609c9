/* As in SPDK, an entry runs in the first phase that allows it, and otherwise in the file's order. */
#include "control/loader.h"

#include <string.h>

#include "control/dispatch.h"
#include "reactor/runtime.h"
#include "schema/config.h"
#include "schema/json_memory.h"
#include "util/log.h"

static struct {
	json_t *entries;
	bool ignores_errors;
	enum method_phase phase;
	size_t next;
	unsigned int problems;
	struct error first_problem;
	struct task task;
	done_fn *done;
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

/* Returns 1 for an entry that is to be run. */
static int check_entry(const json_t *entry, struct error *error)
{
	const struct registration *found = registry_find(param_string(entry, "method"), error);
	json_t *checked;

	if (!found || schema_validate(found->method, json_object_get(entry, "params"), &checked, error) < 0)
		return handle_failure(entry, found, error);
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
	loader.entries = NULL;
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
}
