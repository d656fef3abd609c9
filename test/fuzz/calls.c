/* What validation lets through keeps every promise of its descriptor, and passes again unchanged. */
#include "calls.h"

#include "fuzz.h"
#include "nvme/transport_id.h"
#include "schema/nvme.h"
#include "schema/words.h"
#include "util/text.h"

static void check_members(const struct param *params, const json_t *object);

static void check_string(const struct param *param, const json_t *value)
{
	require(json_is_string(value) && text_is_printable(json_string_value(value)));
	require(!param->maximum || (int64_t)json_string_length(value) <= param->maximum);
	require(!param->choices || strstr(param->choices, json_string_value(value)));
}

static void check_value(const struct param *param, const json_t *value)
{
	if (param->type == TYPE_STRING) {
		check_string(param, value);
	} else if (param->type == TYPE_BOOLEAN) {
		require(json_is_boolean(value) && !(param->refusal && json_is_true(value)));
	} else if (param->type == TYPE_INTEGER) {
		require(json_is_integer(value) && !(param->refusal && json_integer_value(value)));
		require(json_integer_value(value) >= param->minimum);
		require(json_integer_value(value) <= param->maximum);
	} else if (param->type == TYPE_OBJECT) {
		check_members(param->members, value);
	} else {
		require(json_is_array(value));
		for (size_t i = 0; i < json_array_size(value); i++) {
			if (param->type == TYPE_STRINGS)
				check_string(param, json_array_get(value, i));
			else
				check_members(param->members, json_array_get(value, i));
		}
	}
}

static void check_members(const struct param *params, const json_t *object)
{
	size_t known = 0;

	require(json_is_object(object));
	params_for_each(param, params) {
		const json_t *value = json_object_get(object, param->name);

		require(value || !(param->traits & REQUIRED));
		if (value)
			check_value(param, value);
		known += value != NULL;
	}
	require(!params || known == json_object_size(object));
}

/* No value may turn into another key of the transport string. */
static void check_attach(const json_t *params)
{
	char text[SCHEMA_NVME_TRANSPORT_SIZE];
	struct nvme_transport_id id;
	struct error error;

	schema_nvme_options(NULL, params, &(struct heddle_connect_options){ 0 });
	if (succeeded(schema_nvme_transport(params, text, &error), &error) &&
	    succeeded(nvme_transport_id_parse(&id, text, &error), &error))
		require(id.nsid == 0 && !id.subnqn[0] && !id.hostnqn[0]);
}

json_t *check_call(const struct method *method, const json_t *params, struct error *error)
{
	json_t *checked;
	json_t *again;

	if (!succeeded(schema_validate(method, params, &checked, error), error))
		return NULL;
	check_members(method->params, checked);

	/* The saved state holds the checked form, and is validated when it is loaded. */
	require(schema_validate(method, checked, &again, error) == 0 && json_equal(checked, again));
	json_decref(again);
	if (method_has_name(method, "bdev_nvme_attach_controller"))
		check_attach(checked);
	if (method_has_name(method, "bdev_nvme_set_options"))
		schema_nvme_options(checked, NULL, &(struct heddle_connect_options){ 0 });
	return checked;
}

void check_entries(const json_t *entries)
{
	struct error error;

	require(json_is_array(entries));
	for (size_t i = 0; i < json_array_size(entries); i++) {
		const json_t *entry = json_array_get(entries, i);

		require(param_string(entry, "method") && param_string(entry, "where"));

		const struct method *method = schema_find(param_string(entry, "method"));

		if (method)
			json_decref(check_call(method, json_object_get(entry, "params"), &error));
	}
}
