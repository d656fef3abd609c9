/* diff and apply: making a running target match a file. */
#include <errno.h>
#include <string.h>

#include "changes.h"
#include "command.h"
#include "schema/config.h"
#include "schema/json_memory.h"
#include "undo.h"
#include "util/text.h"

static const char *plural(size_t count)
{
	return count == 1 ? "" : "s";
}

static void print_step(const json_t *step)
{
	const char *detail = param_string(step, "detail");
	char text[2 * CHANGES_TEXT_SIZE];
	char escaped[2 * CHANGES_TEXT_SIZE];

	snprintf(text, sizeof(text), "%s %s%s%s%s", param_string(step, "action"),
		 param_string(step, "object"), *detail ? ": " : "", detail,
		 object_has(step, "at_next_start") ? " (from the next start)" : "");
	text_escape(escaped, sizeof(escaped), text);
	puts(escaped);
}

static void print_changes(const struct changes *changes)
{
	size_t kept = json_array_size(changes->kept);

	for (size_t i = 0; i < json_array_size(changes->steps); i++)
		print_step(json_array_get(changes->steps, i));
	if (kept > 0)
		complain("the target has %zu more object%s than the file, such as %s; 'diff --prune' lists "
			 "them",
			 kept, plural(kept), json_string_value(json_array_get(changes->kept, 0)));
}

static int report_problems(const struct changes *changes, struct error *error)
{
	size_t count = json_array_size(changes->problems);

	for (size_t i = 0; i < count; i++)
		complain("%s", json_string_value(json_array_get(changes->problems, i)));
	return count ? error_set(error, -EINVAL, "%zu problem%s; nothing was changed", count, plural(count))
		     : 0;
}

static int plan(struct client *client, const json_t *params, const json_t *entries, struct changes *changes,
		struct error *error)
{
	json_t *state = client_query(client, "heddle_get_state", json_object(), error);

	if (!state)
		return error->code;
	changes->has_state = param_string(state, "state_directory");
	changes->prunes = param_boolean(params, "prune", false);
	json_decref(state);
	if (changes_read_file(changes, client, entries, error) < 0)
		return error->code;
	changes_plan(changes);
	changes_check(changes);
	if (json_memory_failures() > 0)
		return error_set_errno(error, -ENOMEM, "cannot compare the configurations");
	return report_problems(changes, error);
}

static int run_step(struct undo *undo, const json_t *step, struct error *error)
{
	int result = 0;
	const json_t *calls = json_object_get(step, "calls");

	for (size_t i = 0; result == 0 && i < json_array_size(calls); i++) {
		const json_t *call = json_array_get(calls, i);

		result = undo_call(undo, param_string(call, "method"), json_incref(object_params(call)),
				   error);
	}
	if (result < 0)
		return error_prefix(error, "cannot %s %s", param_string(step, "action"),
				    param_string(step, "object"));
	set_add(undo->keys, object_key(step));
	return 0;
}

static int run_steps(struct client *client, const json_t *fetched, const struct changes *changes,
		     struct error *error)
{
	struct undo undo;
	int result = 0;

	if (undo_begin(&undo, client, fetched, error) < 0)
		return error->code;
	for (size_t i = 0; result == 0 && i < json_array_size(changes->steps); i++)
		result = run_step(&undo, json_array_get(changes->steps, i), error);
	return undo_end(&undo, result);
}

static int compare(struct client *client, const json_t *params, bool applies, struct error *error)
{
	struct changes changes;
	json_t *entries;

	if (config_read(param_string(params, "file"), &entries, error) < 0)
		return error->code;

	objects_skip_examine(entries);

	json_t *fetched = objects_fetch(client, error);

	changes_init(&changes, fetched);

	int result = fetched ? plan(client, params, entries, &changes, error) : error->code;
	size_t count = json_array_size(changes.steps);

	if (result == 0 && applies)
		result = run_steps(client, fetched, &changes, error);
	if (result == 0)
		print_changes(&changes);
	if (result == 0 && !applies && count > 0)
		result = error_set(error, -EAGAIN, "apply would take %zu step%s", count, plural(count));
	changes_free(&changes);
	json_decref(fetched);
	json_decref(entries);
	return result;
}

static int run_diff(struct client *client, const json_t *params, struct error *error)
{
	return compare(client, params, false, error);
}

static int run_apply(struct client *client, const json_t *params, struct error *error)
{
	if (client->is_dry_run)
		return error_set(error, -EINVAL,
				 "--dry-run does not work with this command; use 'heddlectl diff' instead");
	return compare(client, params, true, error);
}

static const struct param parameters[] = {
	PARAM_STRING("file", NULL, "A configuration, as save_config prints it. - is standard input.",
		     .traits = REQUIRED),
	PARAM_BOOLEAN("prune", NULL, "Also remove the objects that the file lacks. Their data stays."),
	{ 0 },
};

const struct command command_diff = {
	{ "diff", .help = "Show what apply would change. The command fails if there is any difference.",
	  .positionals = "file", .params = parameters },
	run_diff,
};

const struct command command_apply = {
	{ "apply", .help = "Make the target match a file, with the fewest changes.", .positionals = "file",
	  .params = parameters },
	run_apply,
};
