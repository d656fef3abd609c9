/* The list of built-in methods, and finding things in descriptors and parameters. */
#include "schema/schema.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "schema/methods/methods.h"

#define MODULE_GROUP(name) { schema_##name##_title, schema_##name##_methods },

const struct method_group schema_groups[] = {
	{ "Block devices of any kind", schema_bdev_methods },
	BUILT_BDEV_MODULES(MODULE_GROUP) /* Each entry ends with its comma. */
	{ "Rate limits", schema_qos_methods },
	{ "Transports and discovery", schema_transport_methods },
	{ "Subsystems", schema_subsystem_methods },
	{ "Keys", schema_keyring_methods },
	{ "The daemon", schema_framework_methods },
	{ "Counters and tracing", schema_observation_methods },
	{ "SPDK's tuning calls", schema_tuning_methods },
	{ 0 },
};

bool method_has_name(const struct method *method, const char *name)
{
	return strcmp(method->name, name) == 0 || (method->old_name && strcmp(method->old_name, name) == 0);
}

const struct method *schema_find_in(const struct method *methods, const char *name)
{
	for (const struct method *method = methods; method->name; method++) {
		if (method_has_name(method, name))
			return method;
	}
	return NULL;
}

const struct method *schema_find(const char *name)
{
	const struct method *method = NULL;

	for (const struct method_group *group = schema_groups; group->title && !method; group++)
		method = schema_find_in(group->methods, name);
	return method;
}

const struct param *schema_find_param(const struct param *params, const char *name)
{
	params_for_each(param, params) {
		if (strcmp(param->name, name) == 0)
			return param;
	}
	return NULL;
}

const char *param_string(const json_t *params, const char *name)
{
	return json_string_value(json_object_get(params, name));
}

int64_t param_number(const json_t *params, const char *name, int64_t fallback)
{
	const json_t *value = json_object_get(params, name);

	return value ? json_integer_value(value) : fallback;
}

bool param_boolean(const json_t *params, const char *name, bool fallback)
{
	const json_t *value = json_object_get(params, name);

	return value ? json_is_true(value) : fallback;
}

static const struct param *find_nested(const struct param *params, const char *name)
{
	const struct param *found = schema_find_param(params, name);

	params_for_each(param, params) {
		if (!found)
			found = find_nested(param->members, name);
	}
	return found;
}

/* A helper that serves several methods may read what only some of them take. */
static const struct param *described(const struct method *method, const char *name)
{
	static const struct param none;
	const struct param *param = find_nested(method->params, name);

	return param ? param : &none;
}

const char *method_string(const struct method *method, const json_t *params, const char *name)
{
	const char *text = param_string(params, name);

	return text ? text : described(method, name)->default_string;
}

int64_t method_number(const struct method *method, const json_t *params, const char *name)
{
	const struct param *param = described(method, name);
	int64_t number = param_number(params, name, param->default_value);

	return number == 0 && param->zero_is_default ? param->default_value : number;
}

bool method_boolean(const struct method *method, const json_t *params, const char *name)
{
	return param_boolean(params, name, described(method, name)->default_value);
}

const char *param_help(const struct param *param, char text[PARAM_HELP_SIZE])
{
	const char *value = param->default_string;
	char number[sizeof("-9223372036854775808")];

	if (!param->has_default)
		return param->help;
	snprintf(number, sizeof(number), "%" PRId64, param->default_value);
	if (param->type == TYPE_BOOLEAN)
		value = param->default_value ? "true" : "false";
	snprintf(text, PARAM_HELP_SIZE, "%s%s%s%s: %s.", param->help ? param->help : "",
		 param->help ? " " : "", param->traits & REQUIRED ? "Until it is set" : "Default",
		 param->zero_is_default ? ", and for 0" : "", value ? value : number);
	return text;
}

int param_join(const json_t *params, const char *name, char text[SCHEMA_LIST_SIZE], struct error *error)
{
	const json_t *list = json_object_get(params, name);

	if (!list)
		return 0;
	text[0] = '\0';
	for (size_t i = 0; i < json_array_size(list); i++) {
		const char *choice = json_string_value(json_array_get(list, i));
		size_t length = strlen(text);

		if (!strstr(text, choice))
			snprintf(text + length, SCHEMA_LIST_SIZE - length, "%s%s", length ? "," : "", choice);
	}
	return text[0] ? 0 : error_set(error, -EINVAL, "'%s' is empty; leave it out to allow all", name);
}
