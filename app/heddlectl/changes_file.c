/* From a file's entries to the set of objects that it wants. */
#include <errno.h>
#include <string.h>

#include "changes.h"
#include "schema/words.h"

/* Files have these to make the loading wait. */
#define WAITING_METHODS "framework_start_init framework_wait_init bdev_wait_for_examine"

struct reading {
	struct changes *changes;
	json_t *taken;	    /* The keys that entries of the file have. */
	json_t *namespaces; /* The target's, by their bdevs' names. */
};

/* What a file may leave to the daemon */

static bool is_free(const struct reading *reading, const json_t *object)
{
	return object && !json_object_get(reading->taken, object_key(object));
}

static bool is_in_same_subsystem(const json_t *one, const json_t *other)
{
	return json_equal(json_object_get(one, "parent"), json_object_get(other, "parent"));
}

static void keep_nsid(struct reading *reading, json_t *object)
{
	json_t *fields = object_fields(object);
	const json_t *live = json_object_get(reading->namespaces, param_string(fields, "bdev_name"));

	if (is_free(reading, live) && is_in_same_subsystem(live, object)) {
		json_object_set(fields, "nsid", json_object_get(object_fields(live), "nsid"));
		set_add(reading->taken, object_key(live));
	}
}

/* The lowest that is free, as at a start from the file. */
static void choose_nsid(struct reading *reading, json_t *object)
{
	const char *parent = param_string(object, "parent");
	int64_t nsid = param_number(reading->taken, parent, 0); /* The last one that was chosen. */
	char key[CHANGES_TEXT_SIZE];

	do
		snprintf(key, sizeof(key), "%s\tnamespace\t%lld", parent, (long long)++nsid);
	while (json_object_get(reading->taken, key) ||
	       (json_object_get(reading->changes->live, key) && !reading->changes->prunes));
	json_object_set_new(object_fields(object), "nsid", json_integer(nsid));
	json_object_set_new(reading->taken, parent, json_integer(nsid));
}

/* The key of a listener ends with its port. */
static void keep_port(struct reading *reading, json_t *object)
{
	const char *key;
	json_t *live;

	json_object_foreach(reading->changes->live, key, live) {
		if (strncmp(key, object_key(object), strlen(object_key(object)) - strlen("0")) != 0 ||
		    !is_free(reading, live))
			continue;
		json_object_set(object_params(object), "listen_address",
				json_object_get(object_params(live), "listen_address"));
		set_add(reading->taken, key);
		return;
	}
}

static bool lacks_nsid(const json_t *object)
{
	return object_is(object, "nvmf_subsystem_add_ns") &&
	       param_number(object_fields(object), "nsid", 0) == 0;
}

static bool lacks_port(const json_t *object)
{
	const char *port = param_string(json_object_get(object_params(object), "listen_address"), "trsvcid");

	return object_is(object, "nvmf_subsystem_add_listener") && port && strcmp(port, "0") == 0;
}

/* An entry without an NSID or a port means the one that the target has, if it has one. Returns those entries.
 */
static json_t *fill_in(struct changes *changes, const json_t *described)
{
	struct reading reading = { changes, json_object(), json_object() };
	json_t *filled = json_array();
	const char *key;
	json_t *object;
	size_t i;

	json_object_foreach(changes->live, key, object) {
		if (object_is(object, "nvmf_subsystem_add_ns"))
			json_object_set(reading.namespaces, param_string(object_fields(object), "bdev_name"),
					object);
	}
	json_array_foreach(described, i, object) {
		if (lacks_nsid(object) || lacks_port(object))
			json_array_append(filled, object);
		else if (object_key(object))
			set_add(reading.taken, object_key(object));
	}
	json_array_foreach(filled, i, object)
		(lacks_port(object) ? keep_port : keep_nsid)(&reading, object);
	json_array_foreach(filled, i, object) {
		if (lacks_nsid(object))
			choose_nsid(&reading, object);
	}
	json_decref(reading.namespaces);
	json_decref(reading.taken);
	return filled;
}

static int describe_again(struct client *client, json_t *objects, struct error *error)
{
	json_t *described = objects_describe(client, objects, error);

	for (size_t i = 0; i < json_array_size(described); i++)
		json_object_update(json_array_get(objects, i), json_array_get(described, i));
	json_decref(objects);
	json_decref(described);
	return described ? 0 : error->code;
}

/* The entries */

/* An object of a module that is not loaded is pending, and save_config prints it all the same. */
static json_t *find_verbatim(const struct changes *changes, const json_t *entry)
{
	const char *key;
	json_t *live;

	json_object_foreach(changes->live, key, live) {
		if (object_is(live, param_string(entry, "method")) &&
		    json_equal(object_params(live), object_params(entry)))
			return live;
	}
	return NULL;
}

static bool is_effect(const json_t *object, const char *effect)
{
	return strcmp(param_string(object, "effect"), effect) == 0;
}

/* Later calls of a setter add to the earlier ones. */
static void merge(struct changes *changes, json_t *earlier, json_t *object)
{
	char unused[CHANGES_TEXT_SIZE];
	const char *name;
	json_t *value;

	if (is_effect(object, "set") && !object_is(object, "nvmf_subsystem_add_host")) {
		json_object_foreach(object_params(object), name, value)
			json_object_del(json_object_get(earlier, "significant"), name);
		json_object_update(json_object_get(earlier, "significant"),
				   json_object_get(object, "significant"));
		json_object_update(object_params(earlier), object_params(object));
	} else if (changes_compare(earlier, object, unused) ||
		   !object_is(object, "nvmf_discovery_add_referral")) {
		changes_add_problem(changes, object, "the file has it already, at %s",
				    param_string(earlier, "where"));
	}
}

static void add_entry(struct changes *changes, const json_t *entry, json_t *object)
{
	const char *method = param_string(entry, "method");
	const char *key = object_key(object);

	json_object_set(object, "where", json_object_get(entry, "where"));
	if (param_string(object, "error")) {
		json_t *live = find_verbatim(changes, entry);

		if (live)
			json_object_set(changes->wanted, object_key(live), live);
		else
			changes_add_problem(changes, object, "%s: %s", method, param_string(object, "error"));
	} else if (is_effect(object, "create") || is_effect(object, "set") ||
		   (object_is(object, "nvmf_subsystem_allow_any_host") && strcmp(key, DISCOVERY_KEY) == 0)) {
		if (json_object_get(changes->wanted, key))
			merge(changes, json_object_get(changes->wanted, key), object);
		else
			json_object_set(changes->wanted, key, object);
	} else if (words_find(WAITING_METHODS, param_string(object, "method")) < 0 &&
		   !(schema_find(method) && schema_find(method)->no_effect)) {
		changes_add_problem(changes, object,
				    "%s is an action, and the file must list objects as save_config does",
				    method);
	}
}

int changes_read_file(struct changes *changes, struct client *client, const json_t *entries,
		      struct error *error)
{
	json_t *described = objects_describe(client, entries, error);
	int result = described ? describe_again(client, fill_in(changes, described), error) : error->code;

	for (size_t i = 0; result == 0 && i < json_array_size(entries); i++)
		add_entry(changes, json_array_get(entries, i), json_array_get(described, i));
	json_decref(described);
	return result;
}
