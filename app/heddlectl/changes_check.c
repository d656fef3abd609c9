/*
 * What would make a step fail, as far as that shows without trying: it is checked against the objects that
 * there will be. The daemon checks each call again.
 */
#include <errno.h>
#include <string.h>
#include <sys/stat.h>

#include "changes.h"
#include "nvme/nqn.h"
#include "util/uuid.h"

#define MIN_BLOCK_SIZE 512

struct check {
	struct changes *changes;
	json_t *final;	  /* The objects that there will be, also by their roots. */
	json_t *created;  /* The keys of those that a step creates. */
	json_t *claims;	  /* {the name of a bdev: the first object that claims it} */
	json_t *moved;	  /* {the name of a bdev: the namespace that was moved away from it} */
	json_t *prefixes; /* An array with the starts of the names of the bdevs that are to come. */
	bool may_find_bdevs;
};

#define add_problem(check, ...) changes_add_problem((check)->changes, __VA_ARGS__)

static void add_final(struct check *check, json_t *object)
{
	const char *key = object_key(object);
	json_t *base;
	size_t i;

	json_object_set(check->final, key, object);
	if (!param_string(object, "parent"))
		json_object_setn(check->final, key, key_root_length(key), object);
	json_array_foreach(json_object_get(object, "bases"), i, base) {
		const json_t *other = json_object_get(check->claims, param_string(base, "name"));

		if (object_has(object, "claims_bases") && !other)
			json_object_set(check->claims, param_string(base, "name"), object);
		else if (object_has(object, "claims_bases") && json_object_get(check->created, key))
			add_problem(check, object, "bdev %s belongs to %s%s", param_string(base, "name"),
				    param_string(other, "object"),
				    param_string(other, "where") ? "" : ", which only --prune removes");
	}
}

/* A new bdev that nothing claims may turn out to hold a volume store or an array. */
static void note_new_bdev(struct check *check, const json_t *object)
{
	const char *name = strchr(object_key(object), '\t') + 1;

	if (object_has(object, "names_bdevs"))
		json_array_append_new(check->prefixes, json_stringn(name, strcspn(name, "\t")));
	if (!json_object_get(check->claims, name) && !object_is(object, "bdev_null_create") &&
	    !object_is(object, "bdev_malloc_create"))
		check->may_find_bdevs = true;
}

static void collect(struct check *check)
{
	const struct changes *changes = check->changes;
	const char *key;
	json_t *object;
	size_t i;

	json_array_foreach(changes->steps, i, object) {
		if (strcmp(param_string(object, "action"), "create") == 0)
			set_add(check->created, object_key(object));
	}
	json_object_foreach(changes->live, key, object) {
		json_t *wanted = json_object_get(changes->wanted, key);

		if (!json_object_get(changes->going, key))
			add_final(check, wanted ? wanted : object);
		if (param_string(object_fields(object), "moved_from"))
			json_object_set(check->moved, param_string(object_fields(object), "moved_from"),
					object);
	}
	json_object_foreach(check->created, key, object)
		add_final(check, json_object_get(changes->wanted, key));
	json_object_foreach(check->created, key, object) {
		if (object_has(json_object_get(changes->wanted, key), "is_bdev"))
			note_new_bdev(check, json_object_get(changes->wanted, key));
	}
}

static bool will_exist(const struct check *check, const json_t *base)
{
	const char *name = param_string(base, "name");
	bool has_owners = true;
	json_t *item;
	size_t i;

	json_array_foreach(json_object_get(base, "owners"), i, item)
		has_owners &= json_object_get(check->final, json_string_value(item)) != NULL;
	json_array_foreach(has_owners ? NULL : check->prefixes, i, item) {
		if (strncmp(name, json_string_value(item), json_string_length(item)) == 0)
			return true;
	}
	return has_owners || check->may_find_bdevs;
}

/* An object that stays as it is may have lost its key earlier. */
static void check_named(struct check *check, const json_t *object, bool is_touched)
{
	static const char *const names[][3] = {
		{ "psk", "key", "key" },
		{ "dhchap_key", "key", "key" },
		{ "dhchap_ctrlr_key", "key", "key" },
		{ "group", "qos_group", "group" },
	};
	char key[CHANGES_TEXT_SIZE];

	for (size_t i = 0; schema_find(param_string(object, "method")) && i < ARRAY_SIZE(names); i++) {
		const char *name = param_string(json_object_get(object, "significant"), names[i][0]);

		snprintf(key, sizeof(key), "%s\t%s", names[i][1], name ? name : "");
		if (name && !json_object_get(check->final, key) &&
		    (is_touched || json_object_get(check->changes->live, key)))
			add_problem(check, object, "the file lacks the %s that '%s' names", names[i][2],
				    names[i][0]);
	}
}

static void check_needs(struct check *check, const json_t *object)
{
	const json_t *params = object_params(object);
	const char *trtype = param_string(json_object_get(params, "listen_address"), "trtype");
	const char *parent = param_string(object, "parent");
	char key[CHANGES_TEXT_SIZE];
	json_t *base;
	size_t i;

	if (parent && !json_object_get(check->final, parent) && strcmp(parent, DISCOVERY_KEY) != 0)
		add_problem(check, object, "the file lacks its %s",
			    strstr(parent, "\tnamespace\t") ? "namespace" : "subsystem");
	json_array_foreach(json_object_get(object, "bases"), i, base) {
		if (!object_has(object, "waits_for_bases") && !will_exist(check, base))
			add_problem(check, object, "the file lacks bdev %s", param_string(base, "name"));
	}
	snprintf(key, sizeof(key), "transport\t%s", trtype ? trtype : "");
	if (trtype && !json_object_get(check->final, key))
		add_problem(check, object, "the file lacks nvmf_create_transport for %s", trtype);
}

static void check_number(struct check *check, const json_t *object, const json_t *values, const char *name,
			 int64_t highest)
{
	if (param_number(values, name, 0) > highest)
		add_problem(check, object, "'%s' is above the subsystem's max_namespaces, %lld", name,
			    (long long)highest);
}

static void check_in_subsystem(struct check *check, const json_t *object, const json_t *subsystem)
{
	const json_t *values = json_object_get(object, "significant");
	int64_t highest = method_number(schema_find("nvmf_create_subsystem"), subsystem, "max_namespaces");
	json_t *group;
	size_t i;

	check_number(check, object, object_fields(object), "nsid", highest);
	check_number(check, object, object_fields(object), "anagrpid", highest);
	json_array_foreach(json_object_get(values, "ana_states"), i, group)
		check_number(check, object, group, "ana_group", highest);
	if ((json_object_get(values, "ana_state") || json_object_get(values, "ana_states")) &&
	    !param_boolean(subsystem, "ana_reporting", false))
		add_problem(check, object, "it has an ANA state, so its subsystem needs ana_reporting");
	if (param_boolean(values, "secure_channel", false) &&
	    param_boolean(subsystem, "allow_any_host", false) &&
	    json_object_get(check->created, object_key(object)))
		add_problem(check, object,
			    "secure_channel admits only hosts that have a psk; turn allow_any_host off");
}

/* Only the daemon's user need be able to look, so any other failure proves nothing. */
static void check_path(struct check *check, const json_t *object, const char *path)
{
	struct stat status;

	if (path && path[0] != '/')
		add_problem(check, object, "the path %s must be absolute", path);
	else if (path && stat(path, &status) < 0 && (errno == ENOENT || errno == ENOTDIR))
		add_problem(check, object, "%s does not exist", path);
}

static void check_values(struct check *check, const json_t *object)
{
	const json_t *fields = object_fields(object);
	const char *nqn = param_string(fields, object_is(object, "nvmf_create_subsystem") ? "nqn" : "host");
	int64_t block_size = param_number(fields, "block_size", 0);
	struct error error;

	if (!schema_find(param_string(object, "method")))
		return;
	if (nqn && nvme_nqn_check(nqn, &error) < 0)
		add_problem(check, object, "%s", error.message);
	if (param_string(fields, "uuid") &&
	    !uuid_from_text(&(struct uuid){ 0 }, param_string(fields, "uuid")))
		add_problem(check, object, "'uuid' must be a UUID such as uuidgen prints");
	if (block_size && (block_size < MIN_BLOCK_SIZE || !IS_POWER_OF_TWO(block_size)))
		add_problem(check, object, "'block_size' must be a power of two from %d", MIN_BLOCK_SIZE);
	if (param_string(fields, "dhchap_ctrlr_key") && !param_string(fields, "dhchap_key"))
		add_problem(check, object, "'dhchap_ctrlr_key' needs 'dhchap_key' too");
	check_path(check, object,
		   param_string(fields, object_is(object, "keyring_file_add_key") ? "path" : "filename"));
}

/* The disk that `heddlectl move` has left has the same UUID, and the data of that time. */
static void check_not_moved(struct check *check, const json_t *object)
{
	const json_t *wanted = object_fields(object);
	const char *name = param_string(wanted, "bdev_name");
	const json_t *moved = name ? json_object_get(check->moved, name) : NULL;

	if (moved && !param_string(wanted, "moved_from"))
		add_problem(
			check, object,
			"its disk was moved from bdev %s to %s, so hosts would get old data; bring the file "
			"up to date from save_config",
			name, param_string(object_fields(moved), "bdev_name"));
}

static void check_object(struct check *check, const json_t *object)
{
	const char *key = param_string(object, "parent");
	const json_t *parent = key ? json_object_get(check->final, key) : NULL;

	check_needs(check, object);
	check_values(check, object);
	check_not_moved(check, object);
	if (object_is(parent, "nvmf_create_subsystem"))
		check_in_subsystem(check, object, object_params(parent));
	if (object_is(parent, "nvmf_subsystem_add_ns") &&
	    !param_boolean(object_fields(parent), "no_auto_visible", false))
		add_problem(check, object, "every host sees its namespace, which lacks no_auto_visible");
}

void changes_check(struct changes *changes)
{
	struct check check = { changes,	      json_object(), json_object(),
			       json_object(), json_object(), .prefixes = json_array() };
	const char *key;
	json_t *object;

	collect(&check);
	json_object_foreach(changes->wanted, key, object) {
		bool is_touched =
			json_object_get(check.created, key) || json_object_get(changes->updates, key);

		check_named(&check, object, is_touched);
		if (is_touched)
			check_object(&check, object);
	}
	json_decref(check.prefixes);
	json_decref(check.moved);
	json_decref(check.claims);
	json_decref(check.created);
	json_decref(check.final);
}
