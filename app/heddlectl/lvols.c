/* The lists are searched here, so that a message can speak of pools and volumes and name the next command. */
#include "lvols.h"

#include <errno.h>
#include <string.h>

#include "schema/words.h"
#include "util/text.h"

json_t *lvols_pick(const json_t *entries, const char *member, const char *value)
{
	json_t *entry;
	size_t i;

	json_array_foreach(entries, i, entry) {
		const char *found = param_string(entry, member);

		if (found && value && strcmp(found, value) == 0)
			return entry;
	}
	return NULL;
}

const char *lvols_pool_of(const json_t *volume)
{
	return param_string(json_object_get(volume, "lvs"), "name");
}

static json_t *pick_named(const json_t *entries, const char *member, const char *name)
{
	json_t *entry = lvols_pick(entries, member, name);

	return entry ? entry : lvols_pick(entries, "uuid", name);
}

/* Takes over `entries`. */
static json_t *find_in(json_t *entries, const char *member, const char *noun, const char *name,
		       struct error *error)
{
	json_t *found = json_incref(pick_named(entries, member, name));
	struct suggestion suggestion = { .typed = name };
	const json_t *bare = lvols_pick(entries, "name", name);

	for (size_t i = 0; !found && i < json_array_size(entries); i++)
		suggestion_offer(&suggestion, param_string(json_array_get(entries, i), member));
	if (!found && (bare || suggestion.best))
		error_format(error, -ENODEV, "there is no %s '%s'; did you mean '%s'?", noun, name,
			     bare ? param_string(bare, member) : suggestion.best);
	else if (!found && entries)
		error_format(error, -ENODEV, "there is no %s '%s'; 'heddlectl %s list' shows them", noun,
			     name, noun);
	json_decref(entries);
	return found;
}

json_t *lvols_find_pool(struct client *client, const char *name, struct error *error)
{
	return find_in(client_query(client, "bdev_lvol_get_lvstores", json_object(), error), "name", "pool",
		       name, error);
}

json_t *lvols_find_volume(struct client *client, const char *name, struct error *error)
{
	return find_in(client_query(client, "bdev_lvol_get_lvols", json_object(), error), "alias", "volume",
		       name, error);
}

json_t *lvols_find_snapshot(struct client *client, const json_t *volume, const char *name,
			    struct error *error)
{
	json_t *volumes = client_query(client, "bdev_lvol_get_lvols", json_object(), error);
	const char *alias = param_string(volume, "alias");
	const char *at = param_boolean(volume, "is_read_only", false) ? strrchr(alias, '@') : NULL;
	char own[ALIAS_SIZE];
	char other[ALIAS_SIZE];

	snprintf(own, sizeof(own), "%.*s@%s", (int)(at ? (size_t)(at - alias) : strlen(alias)), alias,
		 name + (name[0] == '@'));
	snprintf(other, sizeof(other), "%s/%s", lvols_pool_of(volume), name);
	if (!strchr(name, '/') && !pick_named(volumes, "alias", name))
		name = !pick_named(volumes, "alias", own) && pick_named(volumes, "alias", other) ? other
												 : own;
	return find_in(volumes, "alias", "volume", name, error);
}

json_t *lvols_exports(const json_t *subsystems)
{
	json_t *exports = json_object();
	json_t *subsystem, *namespace;
	size_t i, j;

	json_array_foreach(subsystems, i, subsystem) {
		json_array_foreach(json_object_get(subsystem, "namespaces"), j, namespace) {
			if (json_object_set(exports, param_string(namespace, "bdev_name"),
					    json_object_get(subsystem, "nqn")) < 0) {
				json_decref(exports);
				return NULL;
			}
		}
	}
	return exports;
}

int lvols_find_export(struct client *client, const json_t *volume, char nqn[ALIAS_SIZE], struct error *error)
{
	json_t *subsystems = client_query(client, "nvmf_get_subsystems", json_object(), error);

	if (!subsystems)
		return error->code;

	json_t *exports = lvols_exports(subsystems);
	const char *found = param_string(exports, param_string(volume, "uuid"));
	int result = exports ? 0 : error_set_errno(error, -ENOMEM, "cannot keep the answers");

	text_copy(nqn, ALIAS_SIZE, found ? found : "");
	json_decref(exports);
	json_decref(subsystems);
	return result;
}

static bool belongs_to(const json_t *bdev, const char *uuid)
{
	const json_t *volume = json_object_get(json_object_get(bdev, "driver_specific"), "lvol");

	return volume && (strcmp(param_string(bdev, "uuid"), uuid) == 0 ||
			  strcmp(param_string(volume, "lvol_store_uuid"), uuid) == 0);
}

int lvols_check_unclaimed(struct client *client, const json_t *owner, struct error *error)
{
	json_t *bdevs = client_query(client, "bdev_get_bdevs", json_object(), error);
	int result = bdevs ? 0 : error->code;

	for (size_t i = 0; result == 0 && i < json_array_size(bdevs); i++) {
		const json_t *bdev = json_array_get(bdevs, i);
		const char *alias = json_string_value(json_array_get(json_object_get(bdev, "aliases"), 0));

		if (param_boolean(bdev, "claimed", false) && belongs_to(bdev, param_string(owner, "uuid")))
			result = error_set(
				error, -EBUSY,
				"%s is in use by a pool, another bdev or a backup; remove that first",
				alias ?: param_string(bdev, "name"));
	}
	json_decref(bdevs);
	return result;
}
