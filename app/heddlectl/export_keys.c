/* The keys of an export's hosts: given by name, given as files, or made. */
#include <errno.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "command.h"
#include "export.h"
#include "key_file.h"
#include "plan.h"
#include "state_folder.h"
#include "util/text.h"

#define KEY_NAME_SIZE 64

static int add_to_keyring(struct export *export, const char *name, const char *path, struct error *error)
{
	json_t *params = json_pack("{s:s, s:s}", "name", name, "path", path);
	int result = undo_call(&export->undo, "keyring_file_add_key", json_incref(params), error);

	/* The next host may be given the same file. */
	if (result == 0)
		json_array_append_new(export->config, json_pack("{s:s, s:O}", "method",
								"keyring_file_add_key", "params", params));
	json_decref(params);
	return result;
}

/* A name is never used twice, since a host may still have an earlier key as its previous one. */
static void name_key(char name[KEY_NAME_SIZE], const char *use)
{
	struct uuid uuid = uuid_random();
	char digits[UUID_TEXT_SIZE];

	uuid_to_text(&uuid, digits);
	snprintf(name, KEY_NAME_SIZE, EXPORT_KEY_PREFIX "%.*s-%.8s",
		 (int)(strstr(use, "_key") ? strlen(use) - strlen("_key") : strlen(use)), use, digits);
}

static int use_given(struct export *export, json_t *host, const char *use, struct error *error)
{
	const char *given = param_string(export->params, use);
	char name[KEY_NAME_SIZE];
	char path[PATH_MAX];
	struct stat status;

	if (secret_is_in(given))
		return error_set(error, -EINVAL,
				 "give the key's file or its name in the keyring, not the key");
	if (!saved_find(export->config, "keyring_file_add_key", "name", given) && stat(given, &status) == 0) {
		if (plan_absolute_path(given, path, error) < 0)
			return error->code;
		given = param_string(saved_find(export->config, "keyring_file_add_key", "path", path),
				     "name");
		name_key(name, use);
		if (!given && add_to_keyring(export, name, path, error) < 0)
			return error->code;
	}
	json_object_set_new(host, use, json_string(given ? given : name));
	return 0;
}

static int write_key(struct export *export, const char *name, const struct auth_key *key, char path[PATH_MAX],
		     struct error *error)
{
	const char *given = param_string(export->params, "key_dir");
	char folder[PATH_MAX];

	if (!given && !*export->state_folder)
		return error_set(
			error, -EINVAL,
			"the target has no --state-dir in which to keep a new key; give --key-dir a folder");
	if (given && plan_absolute_path(given, folder, error) < 0)
		return error->code;
	if (!given)
		snprintf(folder, sizeof(folder), "%s/keys", export->state_folder);
	snprintf(path, PATH_MAX, "%s/%s", folder, name);
	state_folder_enter(given ? folder : export->state_folder);

	int result = mkdir(folder, 0700) < 0 && errno != EEXIST
			     ? error_set_errno(error, -errno, "cannot create %s", folder)
			     : key_file_create(path, key, error);

	state_folder_leave();
	if (result == 0)
		json_array_append_new(export->made_files, json_string(path));
	return result;
}

/* nvme-cli and nvme-stas keep one key for a host, so it gets the one that it has in another subsystem. */
static const char *find_own_key(const struct export *export, const json_t *host, const char *use)
{
	const char *found = param_string(host, use);

	saved_for_each(other, found ? NULL : export->config, "nvmf_subsystem_add_host", "host",
		       param_string(host, "host")) {
		if (param_string(other, use))
			found = param_string(other, use);
	}
	return found;
}

static int make_key(struct export *export, json_t *host, const char *use, struct error *error)
{
	enum auth_key_type type = strcmp(use, "psk") == 0 ? AUTH_KEY_TLS : AUTH_KEY_DHCHAP;
	const char *own = find_own_key(export, host, use);
	char name[KEY_NAME_SIZE];
	char path[PATH_MAX] = "NEW_FILE";
	struct auth_key key;

	if (own) {
		json_object_set_new(host, use, json_string(own));
		return 0;
	}
	name_key(name, use);

	int result = auth_key_generate(&key, type, type == AUTH_KEY_TLS, 0, error);

	if (result == 0 && !export->client->is_dry_run)
		result = write_key(export, name, &key, path, error);
	auth_key_wipe(&key);
	if (result < 0 || add_to_keyring(export, name, path, error) < 0)
		return error->code;
	json_object_set_new(host, use, json_string(name));
	return 0;
}

int export_choose_keys(struct export *export, json_t *host, struct error *error)
{
	bool is_two_way = export_has(export, "dhchap_two_way");
	const struct {
		const char *use;
		bool is_made;
	} keys[] = {
		{ "dhchap_key", export_has(export, "dhchap") || is_two_way },
		{ "dhchap_ctrlr_key", is_two_way },
		{ "psk", export_has(export, "tls") },
	};
	int result = 0;

	for (size_t i = 0; result == 0 && i < ARRAY_SIZE(keys); i++) {
		if (export_has(export, keys[i].use))
			result = use_given(export, host, keys[i].use, error);
		else if (keys[i].is_made)
			result = make_key(export, host, keys[i].use, error);
	}
	return result;
}
