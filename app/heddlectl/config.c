/* Saving and loading the configuration. As in SPDK, the client does the work. */
#include "schema/config.h"

#include <errno.h>
#include <string.h>

#include "command.h"
#include "objects.h"
#include "undo.h"

static int print_json(json_t *value, const json_t *params, struct error *error)
{
	int64_t indent = method_number(&command_save_config.method, params, "indent");

	if (!value)
		return error->code;
	json_dumpf(value, stdout, indent > 0 ? JSON_INDENT(MIN(indent, JSON_MAX_INDENT)) : 0);
	putchar('\n');
	json_decref(value);
	return 0;
}

static json_t *fetch_section(struct client *client, const char *name, struct error *error)
{
	json_t *config =
		client_query(client, "framework_get_config", json_pack("{s:s}", "name", name), error);
	json_t *section = json_pack("{s:s, s:o}", "subsystem", name, "config", config);

	if (config && !section)
		error_format_errno(error, -ENOMEM, "cannot keep the configuration");
	return section;
}

static bool has_string(const json_t *array, const char *text)
{
	for (size_t i = 0; i < json_array_size(array); i++) {
		const char *item = json_string_value(json_array_get(array, i));

		if (item && text && strcmp(item, text) == 0)
			return true;
	}
	return false;
}

/* Adds to `wanted` what its members depend on. Each section comes after those. */
static int choose_sections(const json_t *known, json_t *wanted, struct error *error)
{
	bool wants_all = json_array_size(wanted) == 0;
	json_t *names = json_array();
	int result = 0;

	for (size_t i = json_array_size(known); i-- > 0;) {
		const json_t *section = json_array_get(known, i);

		json_array_append(names, json_object_get(section, "subsystem"));
		if (wants_all)
			json_array_append(wanted, json_object_get(section, "subsystem"));
		else if (has_string(wanted, param_string(section, "subsystem")))
			json_array_extend(wanted, json_object_get(section, "depends_on"));
	}
	for (size_t i = 0; result == 0 && i < json_array_size(wanted); i++) {
		const char *name = json_string_value(json_array_get(wanted, i));

		if (!has_string(names, name))
			result = error_set(error, -EINVAL,
					   "there is no subsystem '%s'; framework_get_subsystems lists them",
					   name);
	}
	json_decref(names);
	return result;
}

static int save_config(struct client *client, const json_t *params, struct error *error)
{
	json_t *known = client_query(client, "framework_get_subsystems", json_object(), error);
	json_t *wanted = json_array();
	json_t *sections = json_array();

	json_array_extend(wanted, json_object_get(params, "subsystems"));

	int result = known ? choose_sections(known, wanted, error) : error->code;

	if (result == 0)
		error_format_errno(error, -ENOMEM, "cannot keep the configuration");
	for (size_t i = 0; result == 0 && i < json_array_size(known); i++) {
		const char *name = param_string(json_array_get(known, i), "subsystem");

		if (has_string(wanted, name) &&
		    json_array_append_new(sections, fetch_section(client, name, error)) < 0)
			result = error->code;
	}
	if (result == 0)
		result = print_json(json_pack("{s:O}", "subsystems", sections), params, error);
	json_decref(sections);
	json_decref(wanted);
	json_decref(known);
	return result;
}

static int save_section(struct client *client, const json_t *params, struct error *error)
{
	return print_json(fetch_section(client, param_string(params, "name"), error), params, error);
}

static int name_entry_in_error(const json_t *entry, struct error *error)
{
	return error_prefix(error, "%s: %s", param_string(entry, "where"), param_string(entry, "method"));
}

/* Before anything is sent. A loaded module's parameters are the daemon's to check. */
static int check_entries(const json_t *entries, const json_t *offered, struct error *error)
{
	for (size_t i = 0; i < json_array_size(entries); i++) {
		const json_t *entry = json_array_get(entries, i);
		const struct method *method = schema_find(param_string(entry, "method"));
		json_t *checked = NULL;

		if (!has_string(offered, param_string(entry, "method"))) {
			error_format(error, -ENOSYS, "the target has no such method");
			return name_entry_in_error(entry, error);
		}
		if (method && schema_validate(method, json_object_get(entry, "params"), &checked, error) < 0)
			return name_entry_in_error(entry, error);
		json_decref(checked);
	}
	return 0;
}

static json_t *fetch_methods(struct client *client, bool only_current, struct error *error)
{
	return client_query(client, "rpc_get_methods",
			    json_pack("{s:b, s:b}", "current", only_current, "include_aliases", true), error);
}

static int send_entry(struct undo *undo, const json_t *entry, struct error *error)
{
	const char *method = param_string(entry, "method");
	json_t *params = json_object_get(entry, "params");

	if (strcmp(method, "framework_start_init") == 0 || strcmp(method, "framework_wait_init") == 0 ||
	    undo_call(undo, method, params ? json_incref(params) : json_object(), error) == 0)
		return 0;
	return name_entry_in_error(entry, error);
}

/* Sends the entries that the target takes now, and sets them to null. Returns 1 in its start-up phase. */
static int send_allowed(struct client *client, json_t *entries, struct error *error)
{
	json_t *allowed = fetch_methods(client, true, error);
	int result = allowed ? has_string(allowed, "framework_start_init") : error->code;
	struct undo undo;

	if (result >= 0 && undo_begin(&undo, client, NULL, error) < 0)
		result = error->code;
	if (result < 0) {
		json_decref(allowed);
		return result;
	}
	for (size_t i = 0; result >= 0 && i < json_array_size(entries); i++) {
		const json_t *entry = json_array_get(entries, i);

		if (!has_string(allowed, param_string(entry, "method")))
			continue;
		if (send_entry(&undo, entry, error) < 0)
			result = error->code;
		json_array_set_new(entries, i, json_null());
	}
	json_decref(allowed);
	return undo_end(&undo, result);
}

static int load_entries(struct client *client, json_t *entries, bool starts_target, struct error *error)
{
	json_t *offered = fetch_methods(client, false, error);
	int result = offered ? check_entries(entries, offered, error) : error->code;

	json_decref(offered);
	objects_skip_examine(entries);
	if (result == 0)
		result = send_allowed(client, entries, error);
	if (result == 1 && starts_target &&
	    (result = client_call(client, "framework_start_init", json_object(), NULL, error)) == 0)
		result = send_allowed(client, entries, error);
	for (size_t i = 0; result >= 0 && i < json_array_size(entries); i++) {
		const json_t *entry = json_array_get(entries, i);
		const char *name = param_string(entry, "method");

		if (name && !(schema_find(name) && schema_find(name)->no_effect))
			complain("%s: %s is skipped: the target is not in the phase that takes it",
				 param_string(entry, "where"), name);
	}
	return MIN(result, 0);
}

static const char *input_path(const json_t *params)
{
	return param_string(params, "json_conf") ? param_string(params, "json_conf") : "-";
}

static int load_config(struct client *client, const json_t *params, struct error *error)
{
	json_t *entries;
	int result = config_read(input_path(params), &entries, error);

	if (result == 0)
		result = load_entries(client, entries, true, error);
	json_decref(entries);
	return result;
}

static int load_section(struct client *client, const json_t *params, struct error *error)
{
	json_t *entries = json_array();
	json_t *section;
	int result = config_read_json(input_path(params), &section, error);

	if (result == 0)
		result = config_add_section(entries, section, "the section", error);
	if (result == 0)
		result = load_entries(client, entries, false, error);
	json_decref(section);
	json_decref(entries);
	return result;
}

#define PARAM_INDENT                                                                                  \
	PARAM_I32("indent", "-i", "Spaces per level. A value below 1 prints everything on one line.", \
		  DEFAULT_VALUE(2))
#define PARAM_FILE PARAM_STRING("json_conf", "-j", "The file. Default: standard input.")

static const struct param save_params[] = {
	PARAM_INDENT,
	PARAM_STRINGS("subsystems", "-s", "Only these sections, and what they depend on."),
	HINT_BOOLEAN("with_batches", NULL),
	{ 0 },
};

static const struct param save_section_params[] = {
	PARAM_STRING("name", "-n", "The section.", .traits = REQUIRED),
	PARAM_INDENT,
	HINT_BOOLEAN("with_batches", NULL),
	{ 0 },
};

static const struct param load_params[] = { PARAM_FILE, HINT_SWITCH("include_aliases", "-i"), { 0 } };

const struct command command_save_config = {
	{ "save_config", .help = "Print the configuration, for load_config or nvmf_tgt -c.",
	  .params = save_params },
	save_config,
};

const struct command command_load_config = {
	{ "load_config", .help = "Load a saved configuration into the target.", .params = load_params },
	load_config,
};

const struct command command_save_subsystem_config = {
	{ "save_subsystem_config", .help = "Print one section of the configuration.",
	  .params = save_section_params },
	save_section,
};

const struct command command_load_subsystem_config = {
	{ "load_subsystem_config", .help = "Load one saved section into the target.", .params = load_params },
	load_section,
};
