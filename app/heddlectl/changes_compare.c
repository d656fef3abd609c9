/* How one object differs from what is wanted. */
#include <string.h>

#include "changes.h"
#include "schema/export.h"
#include "schema/words.h"
#include "util/text.h"

/* What the daemon finds out and saves. A file that leaves one out means whatever it is now. */
#define FOUND_PARAMS "uuid identity split_size_mb split_size_blocks"
#define FOUND_NVME_PARAMS "serial_number duplicate_ids uuid_source namespaces"

/* The first four are checks of the storage at its creation. The key has the addresses, in one spelling. */
#define IGNORED_PARAMS "identity namespaces force examine listen_address address"

bool changes_is_found(const json_t *object, const char *name)
{
	if (object_is(object, "bdev_nvme_attach_controller"))
		return words_find(FOUND_NVME_PARAMS, name) >= 0;
	return object_has(object, "is_bdev") && words_find(FOUND_PARAMS, name) >= 0;
}

static void normalize_users(const json_t *object, json_t *values)
{
	json_t *user;
	size_t i;

	if (!json_object_get(values, "loopback_users") && schema_is_export(object_params(object)))
		json_object_set_new(values, "loopback_users", json_array());
	json_array_foreach(json_object_get(values, "loopback_users"), i, user) {
		if (strcmp(json_string_value(user), "any") == 0)
			json_object_del(values, "loopback_users");
	}
}

static json_t *names_of_bases(const json_t *object)
{
	json_t *names = json_array();
	json_t *base;
	size_t i;

	json_array_foreach(json_object_get(object, "bases"), i, base)
		json_array_append(names, json_object_get(base, "name"));
	return names;
}

json_t *changes_values_of(const json_t *object)
{
	json_t *values = json_copy(json_object_get(object, "significant"));
	const char *level = param_string(object_params(object), "raid_level");
	char word[WORD_SIZE];

	json_object_update(values, json_object_get(json_object_get(object, "significant"), "namespace"));
	json_object_del(values, "namespace");
	for (const char *list = IGNORED_PARAMS; words_next(&list, word);)
		json_object_del(values, word);
	if (json_equal(json_object_get(values, "anagrpid"), json_object_get(values, "nsid")))
		json_object_del(values, "anagrpid");
	if (json_object_get(values, "base_bdevs"))
		json_object_set_new(values, "base_bdevs", names_of_bases(object));
	if (level && strncmp(level, "raid", strlen("raid")) == 0)
		json_object_set_new(values, "raid_level", json_string(level + strlen("raid")));
	if (object_is(object, "nvmf_create_subsystem"))
		normalize_users(object, values);
	return values;
}

json_t *changes_find_differences(const json_t *live, const json_t *wanted)
{
	json_t *before = changes_values_of(live);
	json_t *after = changes_values_of(wanted);
	json_t *differences = json_object();
	const char *name;
	json_t *value;

	json_object_foreach(after, name, value) {
		if (!json_equal(value, json_object_get(before, name)))
			json_object_set(differences, name, value);
	}
	json_object_foreach(before, name, value) {
		if (!json_object_get(after, name) && !changes_is_found(live, name))
			json_object_set_new(differences, name, json_null());
	}
	json_decref(before);
	json_decref(after);
	return differences;
}

static void append_value(char text[CHANGES_TEXT_SIZE], const json_t *value)
{
	char printed[CHANGES_TEXT_SIZE] = "";

	if (value && !json_is_null(value))
		json_dumpb(value, printed, sizeof(printed) - 1, JSON_ENCODE_ANY | JSON_COMPACT);
	text_append(text, CHANGES_TEXT_SIZE, *printed ? printed : "default");
}

bool changes_compare(const json_t *live, const json_t *wanted, char text[CHANGES_TEXT_SIZE])
{
	if (!object_is(wanted, object_method(live))) {
		snprintf(text, CHANGES_TEXT_SIZE, "%s -> %s", object_method(live), object_method(wanted));
		return true;
	}

	json_t *differences = changes_find_differences(live, wanted);
	json_t *before = changes_values_of(live);
	const char *name;
	json_t *value;

	text[0] = '\0';
	json_object_foreach(differences, name, value) {
		text_append(text, CHANGES_TEXT_SIZE, *text ? ", " : "");
		text_append(text, CHANGES_TEXT_SIZE, name);
		/* A loaded module's parameter may be a secret. */
		if (!schema_find(object_method(live)))
			continue;
		text_append(text, CHANGES_TEXT_SIZE, " ");
		append_value(text, json_object_get(before, name));
		text_append(text, CHANGES_TEXT_SIZE, " -> ");
		append_value(text, value);
	}
	json_decref(before);
	json_decref(differences);
	return *text;
}
