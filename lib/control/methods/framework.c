/* The daemon's own methods: what it offers, its start, its configuration and its log. */
#include "control/methods/framework.h"

#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "control/call.h"
#include "control/object.h"
#include "control/phase.h"
#include "control/result.h"
#include "schema/descriptor.h"
#include "schema/methods/methods.h"
#include "schema/words.h"
#include "util/log.h"
#include "util/text.h"

#define SPDK_MAJOR 26
#define SPDK_MINOR 5
#define MAX_LOG_FLAGS 256

/* In the order of loading, each with what it depends on. */
static const char *const sections[][2] = {
	{ "scheduler", "" },
	{ "keyring", "" },
	{ "iobuf", "" },
	{ "sock", "" },
	{ "accel", "iobuf" },
	{ "bdev", "accel keyring sock iobuf" },
	{ "nvmf", "bdev keyring sock" },
};

static struct {
	char name[WORD_SIZE + 1];
	bool is_set;
} log_flags[MAX_LOG_FLAGS];

static int get_methods(struct call *call)
{
	bool only_current = call_boolean(call, "current");
	bool with_aliases = call_boolean(call, "include_aliases");

	call_return(call, json_array());
	for (const struct registration *entry = registry_all(); entry->method; entry++) {
		const struct method *method = entry->method;

		if (!phase_allows_method(method) || (only_current && !method_allows(method, phase_current())))
			continue;
		json_array_append_new(call->result, json_string(method->name));
		if (with_aliases && method->old_name)
			json_array_append_new(call->result, json_string(method->old_name));
	}
	return 0;
}

static int get_descriptor(struct call *call)
{
	const struct registration *found = registry_find(call_string(call, "name"), &call->error);

	return found ? call_return(call, descriptor_to_json(found->method)) : call->error.code;
}

/* Clients choose their calls by the fields, so those give the release of SPDK that is followed. */
static int get_version(struct call *call)
{
	return call_return(
		call,
		json_pack("{s:o, s:{s:i, s:i, s:i, s:s}}", "version",
			  json_sprintf("Heddle " HEDDLE_BUILD_VERSION " (methods of SPDK v%d.%02d)",
				       SPDK_MAJOR, SPDK_MINOR),
			  "fields", "major", SPDK_MAJOR, "minor", SPDK_MINOR, "patch", 0, "suffix", ""));
}

static int kill_instance(struct call *call)
{
	static const int signals[] = { SIGINT, SIGTERM, SIGQUIT, SIGHUP, SIGKILL, SIGUSR1 };
	const char *name = call_string(call, "sig_name");

	log_notice("a client asks for %s", name);
	kill(getpid(), signals[words_find(SIGNAL_NAMES, name)]);
	return 0;
}

static int get_sections(struct call *call)
{
	char word[WORD_SIZE];

	call_return(call, json_array());
	for (size_t i = 0; i < ARRAY_SIZE(sections); i++) {
		json_t *needed = json_array();

		for (const char *list = sections[i][1]; words_next(&list, word);)
			json_array_append_new(needed, json_string(word));
		json_array_append_new(call->result, json_pack("{s:s, s:o}", "subsystem", sections[i][0],
							      "depends_on", needed));
	}
	return 0;
}

static json_t *show_as_saved(const struct object *object)
{
	json_t *entry = json_copy(object->entry);

	json_object_del(entry, "claimed");
	return entry;
}

/* Checking puts the parameters in the descriptor's order, whichever calls they were gathered from. */
static json_t *show_entry(const struct object *object)
{
	const char *name = param_string(object->entry, "method");
	struct error unused;
	const struct registration *found = registry_find(name, &unused);
	json_t *params;

	if (!found || schema_validate_saved(found->method, object_params(object), &params, &unused) < 0)
		return show_as_saved(object);
	return json_pack("{s:s, s:o}", "method", name, "params", params);
}

static int get_config(struct call *call)
{
	const char *name = call_string(call, "name");
	bool is_known = false;

	for (size_t i = 0; i < ARRAY_SIZE(sections); i++)
		is_known |= strcmp(sections[i][0], name) == 0;
	if (!is_known)
		return error_set(&call->error, -EINVAL,
				 "there is no subsystem '%s'; framework_get_subsystems lists them", name);
	call_return(call, json_array());
	for (enum stage stage = 0; stage < STAGES; stage++) {
		object_for_each(object, stage) {
			if (object->entry && strcmp(object->handler->kind->section, name) == 0)
				json_array_append_new(call->result, show_entry(object));
		}
	}
	return 0;
}

static json_t *describe_pending(const struct object *object)
{
	char name[OBJECT_NAME_SIZE];
	char cause[2 * ERROR_MESSAGE_SIZE];

	text_escape(cause, sizeof(cause), object->cause ? object->cause : OBJECT_UNTRIED_CAUSE);

	json_t *described =
		json_pack("{s:s, s:s}", "object", key_describe(object->key, name), "cause", cause);

	json_object_update_new(described, show_as_saved(object));
	return described;
}

static int get_pending(struct call *call)
{
	call_return(call, json_array());
	for (enum stage stage = 0; stage < STAGES; stage++) {
		object_for_each(object, stage) {
			if (object->state == OBJECT_PENDING && object->entry)
				json_array_append_new(call->result, describe_pending(object));
		}
	}
	return 0;
}

static int set_level(struct call *call)
{
	log_set_level((enum log_level)words_find(LOG_LEVELS, call_string(call, "level")));
	return 0;
}

static int get_level(struct call *call)
{
	return call_return(call, json_string(log_level_name(log_get_level())));
}

static int change_flag(struct call *call)
{
	const char *name = call_string(call, "flag");
	bool is_all = strcmp(name, "all") == 0;

	for (size_t i = 0; i < MAX_LOG_FLAGS; i++) {
		if (!log_flags[i].name[0] && !is_all)
			text_copy(log_flags[i].name, sizeof(log_flags[i].name), name);
		if (!is_all && strcmp(log_flags[i].name, name) != 0)
			continue;
		log_flags[i].is_set = strcmp(call->method->name, "log_set_flag") == 0;
		if (!is_all)
			break;
	}
	return 0;
}

static int get_flags(struct call *call)
{
	call_return(call, json_object());
	for (size_t i = 0; i < MAX_LOG_FLAGS && log_flags[i].name[0]; i++)
		put_boolean(call->result, log_flags[i].name, log_flags[i].is_set);
	return 0;
}

const struct handler framework_handlers[] = {
	{ "rpc_get_methods", .run = get_methods },
	{ "heddle_get_descriptor", .run = get_descriptor, FAILS_AS_INVALID },
	{ "spdk_get_version", .run = get_version },
	{ "spdk_kill_instance", .run = kill_instance },
	{ "framework_start_init", .run = phase_start_init },
	{ "framework_wait_init", .run = phase_wait_init },
	{ "framework_get_subsystems", .run = get_sections },
	{ "framework_get_config", .run = get_config, FAILS_AS_INVALID },
	{ "heddle_get_pending", .run = get_pending },
	{ "log_set_level", .run = set_level },
	{ "log_get_level", .run = get_level },
	{ "log_set_print_level", .run = set_level },
	{ "log_get_print_level", .run = get_level },
	{ "log_set_flag", .run = change_flag },
	{ "log_clear_flag", .run = change_flag },
	{ "log_get_flags", .run = get_flags },
	{ 0 },
};
