/* The daemon names the objects, so this works for kinds that heddlectl has never heard of. */
#include "objects.h"

#include <errno.h>
#include <string.h>

#include "schema/words.h"

/* A request may have 1 MiB. */
#define REQUEST_SIZE (256 * KIB)

#define KEY_PARAMS \
	"psk dhchap_key dhchap_ctrlr_key previous_psk previous_dhchap_key previous_dhchap_ctrlr_key"

json_t *objects_fetch(struct client *client, struct error *error)
{
	json_t *answer = client_query(client, "heddle_get_objects", json_object(), error);
	json_t *set = json_object();
	json_t *object;
	size_t i;

	json_array_foreach(json_object_get(answer, "objects"), i, object)
		json_object_set(set, object_key(object), object);
	json_object_set_new(answer, "objects", set);
	return answer;
}

/* The daemon would refuse the whole request for one entry of the wrong shape. */
static json_t *as_call(const json_t *entry)
{
	json_t *params = json_object_get(entry, "params");

	return json_pack("{s:s, s:O*}", "method", param_string(entry, "method"), "params",
			 json_is_object(params) ? params : NULL);
}

json_t *objects_describe(struct client *client, const json_t *entries, struct error *error)
{
	json_t *described = json_array();

	for (size_t next = 0; next < json_array_size(entries);) {
		json_t *calls = json_array();

		for (size_t size = 0; size < REQUEST_SIZE && next < json_array_size(entries); next++) {
			json_t *call = as_call(json_array_get(entries, next));

			size += json_dumpb(call, NULL, 0, JSON_COMPACT);
			json_array_append_new(calls, call);
		}

		json_t *answer = client_query(client, "heddle_get_objects",
					      json_pack("{s:o}", "config", calls), error);

		json_array_extend(described, json_object_get(answer, "objects"));
		if (answer && json_array_size(described) != next)
			error_format_errno(error, -ENOMEM, "cannot keep the configuration");
		json_decref(answer);
		if (json_array_size(described) != next) {
			json_decref(described);
			return NULL;
		}
	}
	return described;
}

void objects_skip_examine(json_t *entries)
{
	json_t *used = json_object();
	json_t *entry;
	size_t i;

	json_array_foreach(entries, i, entry) {
		const json_t *members = json_object_get(object_params(entry), "base_bdevs");

		for (size_t slot = 0; json_is_string(json_array_get(members, slot)); slot++)
			set_add(used, json_string_value(json_array_get(members, slot)));
		if (object_is(entry, "nvmf_subsystem_add_ns") &&
		    param_string(object_fields(entry), "bdev_name"))
			set_add(used, param_string(object_fields(entry), "bdev_name"));
	}
	json_array_foreach(entries, i, entry) {
		const struct method *method =
			param_string(entry, "method") ? schema_find(param_string(entry, "method")) : NULL;
		const char *name = param_string(object_params(entry), "name");

		if (method && schema_find_param(method->params, "examine") && name &&
		    json_object_get(used, name) && !json_object_get(object_params(entry), "examine"))
			json_object_set_new(object_params(entry), "examine", json_false());
	}
	json_decref(used);
}

bool object_is(const json_t *object, const char *method)
{
	return param_string(object, "method") && strcmp(param_string(object, "method"), method) == 0;
}

json_t *object_fields(const json_t *object)
{
	json_t *inner = json_object_get(object_params(object), "namespace");

	return json_is_object(inner) ? inner : object_params(object);
}

json_t *object_needs(const json_t *object)
{
	const json_t *params = object_params(object);
	const char *trtype = param_string(json_object_get(params, "listen_address"), "trtype");
	json_t *needs = json_array();
	char word[WORD_SIZE];
	json_t *base;
	size_t i;

	if (param_string(object, "parent"))
		json_array_append(needs, json_object_get(object, "parent"));
	json_array_foreach(json_object_get(object, "bases"), i, base)
		json_array_extend(needs, json_object_get(base, "owners"));
	for (const char *list = KEY_PARAMS; words_next(&list, word);) {
		if (param_string(params, word))
			json_array_append_new(needs, json_sprintf("key\t%s", param_string(params, word)));
	}
	if (trtype)
		json_array_append_new(needs, json_sprintf("transport\t%s", trtype));
	return needs;
}
