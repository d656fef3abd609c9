/* Checking parameters against a descriptor, with messages that name the parameter and the cause. */
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "schema/schema.h"
#include "schema/words.h"
#include "util/text.h"

#define PATH_SIZE 160
#define DEFAULT_MAX_STRING 4095
#define NEAR_MISS 2

/* The check_ functions return a new reference, or NULL. They leave `error` alone if memory ran out. */
static json_t *check_object(const struct param *params, const json_t *object, const char *path, bool lenient,
			    struct error *error);

static const char *describe_type(const json_t *value)
{
	static const char *const names[] = {
		[JSON_OBJECT] = "an object",
		[JSON_ARRAY] = "an array",
		[JSON_STRING] = "a string",
		[JSON_INTEGER] = "a number",
		[JSON_REAL] = "a number with a fraction, or too large an exponent",
		[JSON_TRUE] = "true",
		[JSON_FALSE] = "false",
		[JSON_NULL] = "null",
	};

	return names[json_typeof(value)];
}

static json_t *wrong_type(const char *path, const char *wanted, const json_t *value, struct error *error)
{
	error_format(error, -EINVAL, "'%s' must be %s, not %s", path, wanted, describe_type(value));
	return NULL;
}

static json_t *check_string(const struct param *param, const json_t *value, const char *path,
			    struct error *error)
{
	const char *text = json_string_value(value);
	int64_t limit = param->maximum ? param->maximum : DEFAULT_MAX_STRING;
	char word[WORD_SIZE];

	if (json_is_integer(value) && (param->traits & NUMBER_TOO))
		return json_sprintf("%" JSON_INTEGER_FORMAT, json_integer_value(value));
	if (!text)
		return wrong_type(path, "a string", value, error);
	if ((int64_t)json_string_length(value) > limit)
		error_format(error, -EINVAL, "'%s' has %zu bytes; the limit is %" PRId64, path,
			     json_string_length(value), limit);
	else if (!text_is_printable(text))
		error_format(error, -EINVAL, "'%s' has a control character; remove it", path);
	else if (text[0] == '\0' && (param->traits & REQUIRED))
		error_format(error, -EINVAL, "'%s' must not be empty", path);
	else if (!param->choices)
		return json_string(text);
	else if (words_find(param->choices, text) >= 0)
		return json_string(words_at(param->choices, words_find(param->choices, text), word));
	else
		error_format(error, -EINVAL, "'%s' is '%.64s', but must be one of: %s", path, text,
			     param->choices);
	return NULL;
}

static json_t *check_integer(const struct param *param, const json_t *value, const char *path,
			     struct error *error)
{
	/* Scripts that divide write 131072.0. Up to 2^53 a double is exact. */
	double real = json_real_value(value);
	bool is_whole =
		json_is_real(value) && real > -0x1p53 && real < 0x1p53 && real == (double)(int64_t)real;
	int64_t number = is_whole ? (int64_t)real : json_integer_value(value);

	if (json_is_boolean(value) && (param->traits & BOOLEAN_TOO))
		return json_integer(json_is_true(value));
	if (!json_is_integer(value) && !is_whole)
		return wrong_type(path, "a whole number", value, error);
	if (number >= param->minimum && number <= param->maximum)
		return json_integer(number);
	error_format(error, -EINVAL, "'%s' is %" PRId64 ", but must be from %" PRId64 " to %" PRId64, path,
		     number, param->minimum, param->maximum);
	return NULL;
}

static json_t *check_array(const struct param *param, const json_t *array, const char *path,
			   struct error *error)
{
	if (!json_is_array(array))
		return wrong_type(path, "an array", array, error);

	json_t *checked = json_array();

	for (size_t i = 0; checked && i < json_array_size(array); i++) {
		const json_t *value = json_array_get(array, i);
		char inner[PATH_SIZE];

		snprintf(inner, sizeof(inner), "%s[%zu]", path, i);

		json_t *item = param->type == TYPE_STRINGS
				       ? check_string(param, value, inner, error)
				       : check_object(param->members, value, inner, false, error);

		if (json_array_append_new(checked, item) < 0) {
			json_decref(checked);
			return NULL;
		}
	}
	return checked;
}

static json_t *check_type(const struct param *param, const json_t *value, const char *path,
			  struct error *error)
{
	switch (param->type) {
	case TYPE_STRING:
		return check_string(param, value, path, error);
	case TYPE_BOOLEAN:
		if (!json_is_boolean(value))
			return wrong_type(path, "true or false", value, error);
		return json_boolean(json_is_true(value));
	case TYPE_INTEGER:
		return check_integer(param, value, path, error);
	case TYPE_OBJECT:
		if (!param->members && json_is_object(value))
			return json_deep_copy(value);
		return check_object(param->members, value, path, false, error);
	default:
		return check_array(param, value, path, error);
	}
}

/* Of a parameter with a refusal, whose type is checked. */
static json_t *check_harmless(const struct param *param, json_t *value, const char *path, struct error *error)
{
	const char *text = json_string_value(value);
	char word[WORD_SIZE];

	if (json_is_false(value) || (json_is_integer(value) && json_integer_value(value) == 0))
		return json_incref(value);
	if (!text || !param->harmless)
		error_format(error, -ENOTSUP, "'%s' is not supported: %s", path, param->refusal);
	else if (words_find(param->harmless, text) < 0)
		error_format(error, -ENOTSUP, "'%s' is '%.64s', but must be one of: %s; %s", path, text,
			     param->harmless, param->refusal);
	else
		return json_string(words_at(param->harmless, words_find(param->harmless, text), word));
	return NULL;
}

static json_t *check_value(const struct param *param, const json_t *value, const char *path,
			   struct error *error)
{
	json_t *typed = check_type(param, value, path, error);

	if (!typed || !param->refusal)
		return typed;

	json_t *checked = check_harmless(param, typed, path, error);

	json_decref(typed);
	return checked;
}

static int check_name(const struct param *params, const char *name, const char *prefix, bool lenient,
		      struct error *error)
{
	struct suggestion suggestion = { .typed = name };

	if (schema_find_param(params, name))
		return 0;
	params_for_each(param, params) {
		if (param->old_name && strcmp(param->old_name, name) == 0)
			return 0;
		/* Ignoring a misplaced no_auto_visible would show a disk to every host. */
		if (param->type == TYPE_OBJECT && schema_find_param(param->members, name))
			return error_set(error, -EINVAL, "'%s%s' belongs inside '%s'", prefix, name,
					 param->name);
		suggestion_offer(&suggestion, param->name);
	}
	if (suggestion.best && (!lenient || suggestion.distance <= NEAR_MISS))
		return error_set(error, -EINVAL, "there is no parameter '%s%s'; did you mean '%s'?", prefix,
				 name, suggestion.best);
	return lenient ? 0 : error_set(error, -EINVAL, "there is no parameter '%s%.64s'", prefix, name);
}

static int check_member(const struct param *param, const json_t *value, const char *prefix, json_t *checked,
			struct error *error)
{
	char path[PATH_SIZE];

	snprintf(path, sizeof(path), "%s%s", prefix, param->name);
	if (value && !json_is_null(value))
		return json_object_set_new(checked, param->name, check_value(param, value, path, error));
	return param->traits & REQUIRED ? error_set(error, -EINVAL, "'%s' is missing", path) : 0;
}

static json_t *check_object(const struct param *params, const json_t *object, const char *path, bool lenient,
			    struct error *error)
{
	char prefix[PATH_SIZE];
	const char *name;
	json_t *value;

	if (object && !json_is_object(object))
		return wrong_type(*path ? path : "params", "an object", object, error);
	snprintf(prefix, sizeof(prefix), "%s%s", path, *path ? "." : "");
	json_object_foreach((json_t *)object, name, value) {
		if (check_name(params, name, prefix, lenient, error) < 0)
			return NULL;
	}

	json_t *checked = json_object();

	params_for_each(param, params) {
		value = json_object_get(object, param->name);
		if (!value && param->old_name)
			value = json_object_get(object, param->old_name);
		if (check_member(param, value, prefix, checked, error) < 0) {
			json_decref(checked);
			return NULL;
		}
	}
	return checked;
}

static int validate(const struct param *known, const json_t *params, bool lenient, json_t **checked,
		    struct error *error)
{
	bool absent = json_is_null(params) || (json_is_array(params) && json_array_size(params) == 0);

	error->code = 0;
	*checked = check_object(known, absent ? NULL : params, "", lenient, error);
	if (*checked)
		return 0;
	return error->code ? error->code : error_set_errno(error, -ENOMEM, "cannot check the parameters");
}

int schema_validate(const struct method *method, const json_t *params, json_t **checked, struct error *error)
{
	return validate(method->params, params, method->ignores_unknown, checked, error);
}

int schema_validate_saved(const struct method *method, const json_t *params, json_t **checked,
			  struct error *error)
{
	return validate(method->params, params, false, checked, error);
}
