/* A parameter without a default in its descriptor counts as 0, false or empty when it is left out. */
#include "schema/significant.h"

#include <string.h>

#include "schema/words.h"
#include "util/text.h"
#include "util/uuid.h"

/* For these, 0 or an empty list is not the same as leaving them out. */
#define ZERO_IS_A_CHOICE \
	"ctrlr_loss_timeout_sec max_discard_size_kib max_write_zeroes_size_kib loopback_users"

static bool is_default(const struct param *param, const json_t *value)
{
	json_int_t number = json_integer_value(value);

	if ((param->traits & REQUIRED) || words_find(ZERO_IS_A_CHOICE, param->name) >= 0)
		return false;
	switch (param->type) {
	case TYPE_STRING:
		return strcmp(json_string_value(value), param->default_string ? param->default_string : "") ==
		       0;
	case TYPE_BOOLEAN:
		return json_is_true(value) == (param->default_value != 0);
	case TYPE_INTEGER:
		return number == param->default_value || (number == 0 && param->zero_is_default);
	case TYPE_OBJECT:
		return json_object_size(value) == 0;
	default:
		return json_array_size(value) == 0;
	}
}

static json_t *respell(const struct param *param, json_t *value)
{
	const char *given = json_string_value(value);
	size_t size = strcmp(param->name, "eui64") == 0 ? sizeof(uint64_t) : sizeof(struct uuid);
	char text[UUID_TEXT_SIZE];
	struct uuid uuid;

	if (!given || words_find("uuid nguid eui64", param->name) < 0 ||
	    !text_to_bytes(given, uuid.bytes, size))
		return json_incref(value);
	if (strcmp(param->name, "uuid") == 0)
		uuid_to_text(&uuid, text);
	else
		text_from_bytes(text, uuid.bytes, size);
	return json_string(text);
}

static json_t *significant_members(const struct param *members, const json_t *params)
{
	json_t *kept = json_object();

	params_for_each(param, members) {
		json_t *value = json_object_get(params, param->name);

		if (!value || (param->traits & NO_EFFECT) || param->refusal)
			continue;
		value = param->type == TYPE_OBJECT && param->members
				? significant_members(param->members, value)
				: respell(param, value);
		if (value && !is_default(param, value))
			json_object_set(kept, param->name, value);
		json_decref(value);
	}
	return kept;
}

/* A loaded module's descriptors have no defaults, so there every parameter counts. */
json_t *schema_significant(const struct method *method, const json_t *params)
{
	if (method != schema_find(method->name))
		return json_deep_copy(params);
	return method->no_effect ? json_object() : significant_members(method->params, params);
}
