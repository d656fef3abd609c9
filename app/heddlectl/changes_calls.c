/* The calls that change, create or remove one object. */
#include <string.h>

#include "changes.h"
#include "schema/words.h"

#define DHCHAP_PARAMS "dhchap_key dhchap_ctrlr_key"
#define PREVIOUS_PARAMS "previous_psk previous_dhchap_key previous_dhchap_ctrlr_key"

/* Takes over `params`. */
static void calls_add(json_t *calls, const char *method, json_t *params)
{
	json_array_append_new(calls, json_pack("{s:s, s:o}", "method", method, "params", params));
}

/* Changing in place */

static bool has_any(const json_t *object, const char *names)
{
	char word[WORD_SIZE];

	while (words_next(&names, word)) {
		if (json_object_get(object, word))
			return true;
	}
	return false;
}

static bool has_only(json_t *object, const char *names)
{
	const char *name;
	json_t *unused;

	json_object_foreach(object, name, unused) {
		if (words_find(names, name) < 0)
			return false;
	}
	return true;
}

/* A new object with some of its parameters. */
static json_t *pick(const json_t *object, const char *names)
{
	json_t *params = json_object();
	char word[WORD_SIZE];

	while (words_next(&names, word)) {
		if (json_object_get(object_params(object), word))
			json_object_set(params, word, json_object_get(object_params(object), word));
	}
	return params;
}

/* The value that means the same as leaving the parameter out, or NULL if there is none. */
static json_t *default_value(const json_t *object, const char *name)
{
	const struct method *method = schema_find(object_method(object));
	const struct param *param = method ? schema_find_param(method->params, name) : NULL;

	if (strcmp(name, "anagrpid") == 0)
		return json_incref(json_object_get(object_fields(object), "nsid"));
	if (strcmp(name, "loopback_users") == 0)
		return json_pack("[s]", "any");
	if (param && param->type == TYPE_BOOLEAN)
		return json_boolean(param->default_value);
	if (param && param->type == TYPE_INTEGER)
		return json_integer(param->default_value);
	if (param && param->type == TYPE_STRING && (param->default_string || !param->choices))
		return json_string(param->default_string ? param->default_string : "");
	return param && param->type == TYPE_STRINGS ? json_array() : NULL;
}

/* A setter keeps what it is not given, so a new object with `params`, and the defaults that are due. */
static json_t *with_defaults(const json_t *live, json_t *params, json_t *differences)
{
	json_t *whole = json_copy(params);
	const char *name;
	json_t *value;

	json_object_foreach(differences, name, value) {
		json_t *fallback = json_is_null(value) ? default_value(live, name) : NULL;

		if (fallback)
			json_object_set_new(whole, name, fallback);
	}
	return whole;
}

static json_t *required_params(const json_t *object)
{
	const struct method *method = schema_find(object_method(object));
	json_t *params = json_object();

	params_for_each(param, method ? method->params : NULL) {
		if (param->traits & REQUIRED)
			json_object_set(params, param->name,
					json_object_get(object_params(object), param->name));
	}
	return params;
}

static void add_setting_deletion(const json_t *live, json_t *calls)
{
	calls_add(calls, "heddle_delete_setting",
		  json_pack("{s:s, s:o}", "method", object_method(live), "params", required_params(live)));
}

static void add_setter(const json_t *object, json_t *params, json_t *calls)
{
	if (object_has(object, "only_at_start"))
		calls_add(calls, "heddle_set_for_next_start",
			  json_pack("{s:s, s:o}", "method", object_method(object), "params", params));
	else
		calls_add(calls, object_method(object), params);
}

static bool update_setting(const json_t *live, const json_t *wanted, json_t *differences, json_t *calls)
{
	if (object_has(live, "is_only_saved")) {
		add_setting_deletion(live, calls);
		add_setter(wanted, json_incref(object_params(wanted)), calls);
	} else {
		add_setter(wanted, with_defaults(live, object_params(wanted), differences), calls);
	}
	return true;
}

json_t *changes_update_transport(const json_t *live, const json_t *wanted)
{
	json_t *differences = changes_find_differences(live, wanted);
	json_t *calls = json_array();

	calls_add(calls, "heddle_set_for_next_start",
		  json_pack("{s:s, s:o}", "method", object_method(live), "params",
			    with_defaults(live, object_params(wanted), differences)));
	json_decref(differences);
	return calls;
}

static bool is_same_value(const json_t *one, const json_t *other)
{
	return one == other || json_equal(one, other);
}

/* nvmf_subsystem_set_keys makes the keys that it replaces the previous ones. */
static bool has_previous_after_change(const json_t *live, const json_t *wanted, const json_t *differences)
{
	char previous[WORD_SIZE];

	for (const char *list = PREVIOUS_PARAMS; words_next(&list, previous);) {
		const char *present = previous + strlen("previous_");
		bool changes = has_any(differences, strcmp(present, "psk") == 0 ? present : DHCHAP_PARAMS);

		if (!is_same_value(json_object_get(object_params(wanted), previous),
				   json_object_get(object_params(live), changes ? present : previous)))
			return false;
	}
	return true;
}

static bool update_host(const json_t *live, const json_t *wanted, json_t *differences, json_t *calls)
{
	bool keeps_previous = has_any(object_params(wanted), PREVIOUS_PARAMS);
	bool has_new_keys = has_any(differences, "psk " DHCHAP_PARAMS);

	if (json_is_null(json_object_get(differences, "psk")) ||
	    json_is_null(json_object_get(differences, "dhchap_key")) ||
	    (keeps_previous && !has_previous_after_change(live, wanted, differences)))
		return false;
	if (!keeps_previous && has_any(object_params(live), PREVIOUS_PARAMS))
		calls_add(calls, "heddle_revoke_previous_keys", pick(wanted, "nqn host"));
	if (has_new_keys)
		calls_add(calls, "nvmf_subsystem_set_keys", pick(wanted, "nqn host psk " DHCHAP_PARAMS));
	if (has_new_keys && !keeps_previous)
		calls_add(calls, "heddle_revoke_previous_keys", pick(wanted, "nqn host"));
	return true;
}

static const char *state_of_group(const json_t *listener, int64_t group)
{
	json_t *entry;
	size_t i;

	json_array_foreach(json_object_get(object_params(listener), "ana_states"), i, entry) {
		if (param_number(entry, "ana_group", 0) == group)
			return param_string(entry, "ana_state");
	}
	return method_string(schema_find(object_method(listener)), object_params(listener), "ana_state");
}

static void add_ana_state(const json_t *wanted, int64_t group, json_t *calls)
{
	json_t *params = pick(wanted, "nqn listen_address");

	json_object_set_new(params, "ana_state", json_string(state_of_group(wanted, group)));
	if (group)
		json_object_set_new(params, "anagrpid", json_integer(group));
	calls_add(calls, "nvmf_subsystem_listener_set_ana_state", params);
}

/* Group 0 stands for all, and setting that sets every other. */
static bool update_listener(const json_t *live, const json_t *wanted, json_t *differences, json_t *calls)
{
	bool sets_all = json_object_get(differences, "ana_state");
	const json_t *sides[] = { wanted, live };

	if (!has_only(differences, "ana_state ana_states"))
		return false;
	if (sets_all)
		add_ana_state(wanted, 0, calls);
	for (size_t side = 0; side < ARRAY_SIZE(sides); side++) {
		const json_t *groups = json_object_get(object_params(sides[side]), "ana_states");

		for (size_t i = 0; i < json_array_size(groups); i++) {
			int64_t group = param_number(json_array_get(groups, i), "ana_group", 0);
			const char *now = sets_all ? state_of_group(wanted, 0) : state_of_group(live, group);

			if (strcmp(now, state_of_group(wanted, group)) != 0)
				add_ana_state(wanted, group, calls);
		}
	}
	return true;
}

static bool update_null(const json_t *live, const json_t *wanted, json_t *differences, json_t *calls)
{
	int64_t blocks = param_number(differences, "num_blocks", 0);
	int64_t per_mebibyte = (int64_t)MIB / MAX(param_number(object_params(live), "block_size", 0), 1);

	if (!has_only(differences, "num_blocks") || blocks % MAX(per_mebibyte, 1) != 0 ||
	    blocks < param_number(object_params(live), "num_blocks", 0))
		return false;
	calls_add(calls, "bdev_null_resize",
		  json_pack("{s:s, s:I}", "name", param_string(object_params(live), "name"), "new_size",
			    (json_int_t)(blocks / MAX(per_mebibyte, 1))));
	return true;
}

static bool update_delay(const json_t *live, const json_t *wanted, json_t *differences, json_t *calls)
{
	const char *name;
	json_t *value;

	if (!has_only(differences, "avg_read_latency p99_read_latency avg_write_latency p99_write_latency"))
		return false;
	json_object_foreach(differences, name, value)
		calls_add(calls, "bdev_delay_update_latency",
			  json_pack("{s:s, s:s%, s:O}", "delay_bdev_name",
				    param_string(object_params(live), "name"), "latency_type", name,
				    strlen(name) - strlen("_latency"), "latency_us", value));
	return true;
}

/* Calls a method that has the creation's names for its parameters, and takes those from `differences`. */
static void use_changer(const char *method, json_t *names, json_t *values, json_t *differences, json_t *calls)
{
	json_t *params = json_object();
	bool is_useful = false;
	bool is_possible = true;
	json_t *is_required;
	const char *name;

	json_object_foreach(names, name, is_required) {
		json_t *value = json_object_get(values, name);

		is_useful |= json_object_get(differences, name) != NULL;
		is_possible &= value || (!json_is_true(is_required) && !json_object_get(differences, name));
		if (value)
			json_object_set(params, name, value);
	}
	if (is_useful && is_possible) {
		calls_add(calls, method, json_incref(params));
		json_object_foreach(names, name, is_required)
			json_object_del(differences, name);
	}
	json_decref(params);
}

static bool update_by_names(json_t *changers, const json_t *wanted, json_t *differences, json_t *calls)
{
	json_t *given = changes_values_of(wanted);
	json_t *values = with_defaults(wanted, given, differences);
	const char *method;
	json_t *names;

	json_object_foreach(changers, method, names)
		use_changer(method, names, values, differences, calls);
	json_decref(values);
	json_decref(given);
	return json_object_size(differences) == 0;
}

static const struct {
	const char *method;
	bool (*update)(const json_t *live, const json_t *wanted, json_t *differences, json_t *calls);
} updaters[] = {
	{ "nvmf_subsystem_add_host", update_host },
	{ "nvmf_subsystem_add_listener", update_listener },
	{ "bdev_null_create", update_null },
	{ "bdev_delay_create", update_delay },
};

static bool is_setting(const json_t *object)
{
	return strcmp(param_string(object, "effect"), "set") == 0;
}

static bool add_update(const struct changes *changes, const json_t *live, const json_t *wanted,
		       json_t *differences, json_t *calls)
{
	for (size_t i = 0; i < ARRAY_SIZE(updaters); i++) {
		if (object_is(live, updaters[i].method))
			return updaters[i].update(live, wanted, differences, calls);
	}
	if (is_setting(live))
		return update_setting(live, wanted, differences, calls);
	return update_by_names(json_object_get(changes->changers, object_method(live)), wanted, differences,
			       calls);
}

json_t *changes_update(const struct changes *changes, const json_t *live, const json_t *wanted)
{
	json_t *differences = changes_find_differences(live, wanted);
	json_t *calls = json_array();
	bool is_possible = object_is(wanted, object_method(live)) &&
			   add_update(changes, live, wanted, differences, calls);

	json_decref(differences);
	if (is_possible)
		return calls;
	json_decref(calls);
	return NULL;
}

/* Removing and creating */

/* A required parameter that is not part of the key is itself a choice. */
bool changes_is_idle(const json_t *object)
{
	const struct method *method = schema_find(object_method(object));
	const char *name;
	json_t *value;

	if (!method || !is_setting(object) || param_string(object, "parent") ||
	    (!object_has(object, "is_only_saved") && json_array_size(json_object_get(object, "bases")) == 0))
		return false;
	json_object_foreach(json_object_get(object, "significant"), name, value) {
		const struct param *param = schema_find_param(method->params, name);

		if (!param || !(param->traits & REQUIRED) || !json_is_string(value) ||
		    !strstr(object_key(object), json_string_value(value)))
			return false;
	}
	return true;
}

bool changes_remove(const json_t *live, json_t *calls)
{
	if (json_object_get(live, "deletion")) {
		json_array_append(calls, json_object_get(live, "deletion"));
		return true;
	}
	if (!is_setting(live))
		return false;

	json_t *required = required_params(live);
	json_t *lifted = json_object();
	const char *name;
	json_t *value;

	json_object_foreach(json_object_get(live, "significant"), name, value) {
		if (!json_object_get(required, name))
			json_object_set_new(lifted, name, json_null());
	}
	if (object_is(live, "bdev_nvme_set_multipath_policy"))
		calls_add(calls, object_method(live),
			  json_pack("{s:s, s:s}", "name", param_string(required, "name"), "policy",
				    "active_passive"));
	else if (!object_has(live, "is_only_saved") && json_object_size(lifted) > 0)
		calls_add(calls, object_method(live), with_defaults(live, required, lifted));
	add_setting_deletion(live, calls);
	json_decref(lifted);
	json_decref(required);
	return true;
}

/* Hosts keep a disk that is made anew on the same storage. */
void changes_create(const json_t *live, const json_t *wanted, json_t *calls)
{
	const json_t *filename = json_object_get(object_params(wanted), "filename");
	json_t *params = json_copy(object_params(wanted));
	char unused[CHANGES_TEXT_SIZE];
	const char *name;
	json_t *value;

	if (live && (json_equal(filename, json_object_get(object_params(live), "filename")) ||
		     !changes_compare(live, wanted, unused))) {
		json_object_foreach(object_params(live), name, value) {
			if (changes_is_found(live, name) &&
			    (!json_object_get(params, name) || strcmp(name, "identity") == 0))
				json_object_set(params, name, value);
		}
	}
	add_setter(wanted, params, calls);
}
