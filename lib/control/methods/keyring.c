/* Keys. The state holds their paths; the files are read again at each start. */
#include "control/methods/keyring.h"

#include <stdlib.h>
#include <string.h>

#include "control/call.h"
#include "control/object.h"
#include "control/result.h"
#include "nvmf/subsystem.h"
#include "reactor/runtime.h"
#include "reactor/worker.h"

struct reading {
	struct work work;
	struct call *call;
	const char *path;
	struct auth_key key;
	int result;
	struct error error;
};

static int make_key(struct call *call)
{
	const char *name = call_string(call, "name");

	if (secret_is_in(name))
		return error_set(&call->error, -EINVAL, "'name' must be a word of your choice, not the key");
	return call_set_key(call, "key\t%s", name);
}

static void read_key(struct work *work)
{
	struct reading *reading = container_of(work, struct reading, work);
	char text[SECRET_SIZE];

	reading->result = secret_read(reading->path, text, &reading->error);
	if (reading->result == 0 && auth_key_parse(&reading->key, text, AUTH_KEY_NONE, &reading->error) < 0)
		reading->result = error_prefix(&reading->error, "key file %s", reading->path);
	explicit_bzero(text, sizeof(text));
}

static void key_read(struct work *work)
{
	struct reading *reading = container_of(work, struct reading, work);
	struct call *call = reading->call;

	if (reading->result == 0)
		reading->result =
			keyring_add(param_string(call->saved, "name"), &reading->key, &reading->error);
	auth_key_wipe(&reading->key);
	call_done(call, reading->result < 0 ? &reading->error : NULL);
	free(reading);
}

static int add(struct call *call)
{
	const char *path = param_string(call->saved, "path");

	if (path[0] != '/')
		return error_set(&call->error, -EINVAL, "'path' must be the absolute path of a key's file");

	int result = keyring_take_over(param_string(call->saved, "name"), &call->error);

	if (result != -ENOENT)
		return result;

	struct reading *reading = calloc(1, sizeof(*reading));

	if (!reading)
		return error_set_errno(&call->error, -ENOMEM, "cannot read a key");
	reading->call = call;
	reading->path = path;
	work_submit_isolated(runtime_control(), &reading->work, read_key, key_read);
	return CALL_ASYNC;
}

static int destroy(struct call *call)
{
	keyring_remove(call_string(call, "name"));
	list_for_each(struct subsystem, subsystem, target_subsystems(), link)
		subsystem_close_refused(subsystem, NULL);
	return 0;
}

static const struct {
	const char *parameter;
	const char *previous;
	enum auth_key_type type;
	size_t text;
} uses[] = {
	{ "dhchap_key", "previous_dhchap_key", AUTH_KEY_DHCHAP, offsetof(struct key_texts, dhchap_key) },
	{ "dhchap_ctrlr_key", "previous_dhchap_ctrlr_key", AUTH_KEY_DHCHAP,
	  offsetof(struct key_texts, dhchap_ctrlr_key) },
	{ "psk", "previous_psk", AUTH_KEY_TLS, offsetof(struct key_texts, psk) },
};

static bool names_key(const struct object *object, const char *name, bool as_previous)
{
	for (size_t i = 0; i < ARRAY_SIZE(uses); i++) {
		const char *named = as_previous ? param_string(object_params(object), uses[i].previous)
						: param_string(object_params(object), uses[i].parameter);

		if (named && strcmp(named, name) == 0)
			return true;
	}
	return false;
}

/* A new key under the name of a removed one would let its owner in as the host that had the old one. */
static int check_add(struct call *call)
{
	char name[OBJECT_NAME_SIZE];

	object_for_each(object, STAGE_HOST) {
		if (!call->exists && names_key(object, call_string(call, "name"), true))
			return error_set(&call->error, -EBUSY,
					 "%s had a key of that name; choose another name, or call "
					 "heddle_revoke_previous_keys",
					 key_describe(object->key, name));
	}
	return 0;
}

static bool is_connected_with(const struct object *host, const char *name)
{
	const struct subsystem *subsystem = subsystem_find(param_string(object_params(host), "nqn"));

	return subsystem &&
	       subsystem_host_uses_key(subsystem, param_string(object_params(host), "host"), name);
}

static int check_removal(struct call *call)
{
	const char *name = call_string(call, "name");
	char user[OBJECT_NAME_SIZE];

	for (enum stage stage = 0; call->exists && stage < STAGES; stage++) {
		object_for_each(object, stage) {
			if (names_key(object, name, false))
				return error_set(
					&call->error, -EBUSY,
					"key %s is in use by %s; give that another key, or remove it", name,
					key_describe(object->key, user));
			if (stage == STAGE_HOST && names_key(object, name, true) &&
			    is_connected_with(object, name))
				return error_set(
					&call->error, -EBUSY,
					"key %s is in use by a connection of %s; give the host its new "
					"key, or call heddle_revoke_previous_keys",
					name, key_describe(object->key, user));
		}
	}
	return 0;
}

int keys_read(struct call *call, struct key_texts *texts)
{
	if (call_string(call, "dhchap_ctrlr_key") && !call_string(call, "dhchap_key"))
		return error_set(&call->error, -EINVAL, "'dhchap_ctrlr_key' needs 'dhchap_key' too");
	for (size_t i = 0; i < ARRAY_SIZE(uses); i++) {
		const char *name = call_string(call, uses[i].parameter);
		const struct keyring_entry *entry =
			name ? keyring_get(name, uses[i].type, &call->error) : NULL;

		if (name && !entry && strchr(name, '/'))
			return error_set(&call->error, call->error.code,
					 "'%s' must name a key, not a file: %s", uses[i].parameter,
					 call->error.message);
		if (name && !entry)
			return error_prefix(&call->error, "'%s'", uses[i].parameter);
		if (entry && texts)
			auth_key_format(&entry->key, (char *)texts + uses[i].text);
	}
	return 0;
}

void keys_replace(json_t *saved, const json_t *params)
{
	for (size_t i = 0; i < ARRAY_SIZE(uses); i++) {
		json_t *name = json_object_get(params, uses[i].parameter);

		if (name)
			json_object_set(saved, uses[i].parameter, name);
		else if (uses[i].type == AUTH_KEY_DHCHAP)
			json_object_del(saved, uses[i].parameter);
	}
}

/* {name: how many hosts and paths use it} */
static json_t *count_users(void)
{
	json_t *counts = json_object();

	for (enum stage stage = 0; stage < STAGES; stage++) {
		object_for_each(object, stage) {
			for (size_t i = 0; i < ARRAY_SIZE(uses); i++) {
				const char *name = param_string(object_params(object), uses[i].parameter);

				if (name)
					put_number(counts, name, (uint64_t)param_number(counts, name, 0) + 1);
			}
		}
	}
	return counts;
}

static int get_keys(struct call *call)
{
	json_t *users = count_users();

	call_return(call, json_array());
	object_for_each(object, STAGE_KEY) {
		const char *name = param_string(object_params(object), "name");

		if (name && keyring_find(name))
			json_array_append_new(call->result,
					      json_pack("{s:s, s:s, s:b, s:b, s:I, s:s}", "name", name,
							"module", "keyring_file", "removed", false, "probed",
							false, "refcnt",
							(json_int_t)param_number(users, name, 0) + 1, "path",
							param_string(object_params(object), "path")));
	}
	json_decref(users);
	return 0;
}

int keys_read_algorithms(const json_t *params, unsigned int *hashes, unsigned int *groups,
			 struct error *error)
{
	char digests[SCHEMA_LIST_SIZE] = "";
	char dhgroups[SCHEMA_LIST_SIZE] = "";

	*hashes = json_object_get(params, "dhchap_digests") ? 0 : AUTH_ALL_HASHES;
	*groups = json_object_get(params, "dhchap_dhgroups") ? 0 : AUTH_ALL_GROUPS;
	if (param_join(params, "dhchap_digests", digests, error) < 0 ||
	    param_join(params, "dhchap_dhgroups", dhgroups, error) < 0 ||
	    (digests[0] && auth_parse_hashes(digests, hashes, error) < 0))
		return error->code;
	return dhgroups[0] ? auth_parse_groups(dhgroups, groups, error) : 0;
}

static const struct object_kind kind = { "keyring", STAGE_KEY, .make_key = make_key, .destroy = destroy };

const struct handler keyring_handlers[] = {
	{ "keyring_file_add_key", EFFECT_CREATE, &kind, .check = check_add, .run = add, .dry_run = add },
	{ "keyring_file_remove_key", EFFECT_DELETE, &kind, .check = check_removal },
	{ "keyring_get_keys", .run = get_keys },
	{ 0 },
};
