/* These entries are not checked yet, so a member of the wrong type is left for that check. */
#include "schema/older.h"

#include <errno.h>
#include <string.h>
#include <strings.h>

#include "schema/schema.h"
#include "util/defaults.h"

static bool is_call_of(const json_t *entry, const char *name)
{
	const struct method *method = schema_find(name);

	return method && method_has_name(method, param_string(entry, "method"));
}

static bool has_text(const json_t *object, const char *name, const char *text)
{
	return param_string(object, name) && strcasecmp(param_string(object, name), text) == 0;
}

/* From 23.05 to 24.05, psk was the path of a key's file. That path becomes the key's name too. */
static int add_key_of_path(json_t *converted, json_t *keys, const json_t *entry)
{
	const json_t *params = json_object_get(entry, "params");
	const char *path = param_string(params, "psk");

	if (is_call_of(entry, "keyring_file_add_key") && param_string(params, "name"))
		return json_object_set(keys, param_string(params, "name"), json_true());
	if (!path || path[0] != '/' || json_object_get(keys, path))
		return 0;
	return json_object_set(keys, path, json_true()) |
	       json_array_append_new(converted,
				     json_pack("{s:s, s:{s:s, s:s}, s:O}", "method", "keyring_file_add_key",
					       "params", "name", path, "path", path, "where",
					       json_object_get(entry, "where")));
}

static int add_keys_of_paths(json_t *entries)
{
	json_t *converted = json_array();
	json_t *keys = json_object();
	int result = 0;
	json_t *entry;
	size_t i;

	json_array_foreach(entries, i, entry) {
		result |= add_key_of_path(converted, keys, entry);
		result |= json_array_append(converted, entry);
	}
	json_array_clear(entries);
	result |= json_array_extend(entries, converted);
	json_decref(converted);
	json_decref(keys);
	return result;
}

/* A running target skips the file's start-up settings, but its listeners must demand TLS all the same. */
static int secure_listeners(json_t *entries)
{
	bool is_default = false;
	int result = 0;
	json_t *entry;
	size_t i;

	json_array_foreach(entries, i, entry) {
		if (is_call_of(entry, "sock_set_default_impl"))
			is_default = has_text(json_object_get(entry, "params"), "impl_name", "ssl");
	}
	json_array_foreach(entries, i, entry) {
		json_t *params = json_object_get(entry, "params");

		if (is_default && is_call_of(entry, "nvmf_subsystem_add_listener") &&
		    !param_string(params, "sock_impl") &&
		    has_text(json_object_get(params, "listen_address"), "trtype", "TCP"))
			result |= json_object_set(params, "secure_channel", json_true());
	}
	return result;
}

static int fit_namespace(json_t *subsystem, const json_t *namespace)
{
	json_int_t highest =
		MAX(param_number(subsystem, "max_namespaces", 0), SUBSYSTEM_DEFAULT_MAX_NAMESPACES);
	json_int_t nsid = param_number(namespace, "nsid", 0);

	return subsystem && nsid > highest
		       ? json_object_set_new(subsystem, "max_namespaces", json_integer(nsid))
		       : 0;
}

/* Up to 20.10, a subsystem without max_namespaces had no limit. */
static int lift_namespace_limits(json_t *entries)
{
	json_t *unlimited = json_object();
	int result = unlimited ? 0 : -1;
	json_t *entry;
	size_t i;

	json_array_foreach(entries, i, entry) {
		json_t *params = json_object_get(entry, "params");
		const char *nqn = param_string(params, "nqn");

		if (nqn && is_call_of(entry, "nvmf_create_subsystem") &&
		    !json_object_get(params, "max_namespaces"))
			result |= json_object_set(unlimited, nqn, params);
		else if (nqn && is_call_of(entry, "nvmf_subsystem_add_ns"))
			result |= fit_namespace(json_object_get(unlimited, nqn),
						json_object_get(params, "namespace"));
	}
	json_decref(unlimited);
	return result;
}

int older_files_convert(json_t *entries)
{
	return add_keys_of_paths(entries) || secure_listeners(entries) || lift_namespace_limits(entries)
		       ? -ENOMEM
		       : 0;
}
