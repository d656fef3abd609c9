/* The commands `volume ...`, but for backup. What would pull data from under a host needs --force. */
#include <errno.h>
#include <string.h>
#include <time.h>

#include "command.h"
#include "lvols.h"
#include "status_pools.h"
#include "util/size.h"

#define MAX_NAME_LENGTH 63

#define VOLUME_PARAM PARAM_STRING("volume", NULL, "POOL/VOLUME, or its UUID.", .traits = REQUIRED)

typedef int volume_fn(struct client *client, const json_t *volume, const json_t *params, struct error *error);

static int with_volume(volume_fn *run, struct client *client, const json_t *params, struct error *error)
{
	json_t *volume = lvols_find_volume(client, param_string(params, "volume"), error);
	int result = volume ? run(client, volume, params, error) : error->code;

	json_decref(volume);
	return result;
}

/* A new name may repeat its pool, but cannot leave it. Returns the part after the pool, or NULL. */
static const char *name_within(const char *pool, const char *name, struct error *error)
{
	const char *slash = strchr(name, '/');

	if (!slash)
		return name;
	if (strncmp(name, pool, strlen(pool)) == 0 && name[strlen(pool)] == '/')
		return name + strlen(pool) + 1;
	error_format(error, -EXDEV,
		     "'%s' must be in pool %s; 'heddlectl volume backup' copies to another pool", name, pool);
	return NULL;
}

/* Someone who leaves the unit out means something else. */
static int check_size(const json_t *params, struct error *error)
{
	int64_t size = param_number(params, "size", 0);

	if (size < (int64_t)MIB)
		return error_set(error, -EINVAL, "a size of %d bytes is too small; give a unit, as in 20G",
				 (int)size);
	return 0;
}

static int create(struct client *client, const json_t *params, struct error *error)
{
	const char *alias = param_string(params, "volume");
	const char *slash = strchr(alias, '/');
	char name[ALIAS_SIZE];

	if (!slash)
		return error_set(error, -EINVAL, "name the pool too, as in POOL/%s", alias);
	snprintf(name, sizeof(name), "%.*s", (int)(slash - alias), alias);

	json_t *pool = check_size(params, error) == 0 ? lvols_find_pool(client, name, error) : NULL;

	if (!pool)
		return error->code;

	int result = client_call(client, "bdev_lvol_create",
				 json_pack("{s:s, s:s, s:I, s:b}", "lvs_name", param_string(pool, "name"),
					   "lvol_name", slash + 1, "size", param_number(params, "size", 0),
					   "thin_provision", !param_boolean(params, "thick", false)),
				 NULL, error);

	json_decref(pool);
	return result;
}

static int list(struct client *client, const json_t *params, struct error *error)
{
	const char *name = param_string(params, "pool");
	json_t *pool = name ? lvols_find_pool(client, name, error) : NULL;
	json_t *rows = name && !pool ? NULL : status_collect_section(client, &status_volumes, error);
	json_t *kept = json_array();
	int result = rows ? 0 : error->code;
	json_t *row;
	size_t i;

	json_array_foreach(rows, i, row) {
		if (!pool || strcmp(param_string(row, "pool"), param_string(pool, "name")) == 0)
			json_array_append(kept, row);
	}
	if (rows && !status_print_section(&status_volumes, kept, param_boolean(params, "json", false)))
		puts("There is no volume. 'heddlectl volume create POOL/VOLUME SIZE' makes one.");
	json_decref(kept);
	json_decref(rows);
	json_decref(pool);
	return result;
}

static int resize_found(struct client *client, const json_t *volume, const json_t *params,
			struct error *error)
{
	int64_t size = param_number(params, "size", 0);
	int64_t present = param_number(volume, "size", 0);
	json_t *pool = lvols_find_pool(client, lvols_pool_of(volume), error);
	int64_t cluster = param_number(pool, "cluster_size", 0);
	char text[SIZE_TEXT_SIZE];

	if (!pool)
		return error->code;
	json_decref(pool);
	/* The daemon rounds up to whole clusters. */
	if (size <= present - cluster && !param_boolean(params, "shrink", false))
		return error_set(
			error, -EINVAL,
			"%s has %s, and what lies beyond a smaller size is lost; --shrink allows that",
			param_string(volume, "alias"), size_format((uint64_t)present, text));
	return client_call(client, "bdev_lvol_resize",
			   json_pack("{s:s, s:I}", "name", param_string(volume, "alias"), "size", size), NULL,
			   error);
}

static int resize(struct client *client, const json_t *params, struct error *error)
{
	return check_size(params, error) < 0 ? error->code : with_volume(resize_found, client, params, error);
}

static int add_to_group(struct client *client, const char *name, const char *label, json_t *group,
			json_t *aliases, struct error *error)
{
	json_t *volume = lvols_find_volume(client, name, error);

	if (!volume)
		return error->code;

	int failed =
		json_array_append(json_object_get(group, "lvol_names"), json_object_get(volume, "alias")) |
		json_array_append_new(json_object_get(group, "snapshot_names"),
				      json_sprintf("%s@%s", param_string(volume, "name"), label)) |
		json_array_append_new(aliases, json_sprintf("%s@%s", param_string(volume, "alias"), label));

	json_decref(volume);
	return failed ? error_set_errno(error, -ENOMEM, "cannot make the request") : 0;
}

static int snapshot(struct client *client, const json_t *params, struct error *error)
{
	const json_t *volumes = json_object_get(params, "volumes");
	const char *label = param_string(params, "name");
	char now[sizeof("20000101T000000Z")];
	struct tm parts;
	int result = 0;

	if (label && strchr(label, '/'))
		return error_set(error, -EINVAL,
				 "the snapshot's name '%s' must not include a pool. Separate several volumes "
				 "with commas",
				 label);
	/* The short form fits behind a name such as Cinder's volume-UUID. */
	strftime(now, sizeof(now), "%Y%m%dT%H%M%SZ", gmtime_r(&(time_t){ time(NULL) }, &parts));

	json_t *group = json_pack("{s:[], s:[]}", "lvol_names", "snapshot_names");
	json_t *aliases = json_array();

	for (size_t i = 0; result == 0 && i < json_array_size(volumes); i++)
		result = add_to_group(client, json_string_value(json_array_get(volumes, i)),
				      label ? label + (label[0] == '@') : now, group, aliases, error);
	if (result == 0)
		result = client_call(client, "heddle_lvol_snapshot_group", json_incref(group), NULL, error);
	for (size_t i = 0; result == 0 && i < json_array_size(aliases); i++)
		puts(json_string_value(json_array_get(aliases, i)));
	json_decref(aliases);
	json_decref(group);
	return result;
}

static int clone_snapshot(struct client *client, const char *snapshot_name, const char *name,
			  struct error *error)
{
	return client_call(client, "bdev_lvol_clone",
			   json_pack("{s:s, s:s}", "snapshot_name", snapshot_name, "clone_name", name), NULL,
			   error);
}

/* Cuts a name that is too long, between two characters. */
static void shorten(char *name)
{
	size_t length = strnlen(name, MAX_NAME_LENGTH);

	while (length > 0 && (name[length] & 0xc0) == 0x80)
		length--;
	name[length] = '\0';
}

/* Only a snapshot can be cloned, so a volume gets one first. */
static int clone_found(struct client *client, const json_t *source, const json_t *params, struct error *error)
{
	const char *name = name_within(lvols_pool_of(source), param_string(params, "clone"), error);
	char alias[ALIAS_SIZE];
	struct error unused;

	if (!name)
		return error->code;
	if (param_boolean(source, "is_read_only", false))
		return clone_snapshot(client, param_string(source, "alias"), name, error);
	snprintf(alias, sizeof(alias), "%s/%s", lvols_pool_of(source), name);

	/* A snapshot makes a thick volume thin, so the likely failure is found before it. */
	json_t *taken = lvols_find_volume(client, alias, &unused);

	if (taken) {
		json_decref(taken);
		return error_set(error, -EEXIST, "volume %s exists already", alias);
	}
	snprintf(alias, sizeof(alias), "%s@%s", param_string(source, "alias"), name);
	shorten(alias + strlen(lvols_pool_of(source)) + 1);
	if (client_call(client, "bdev_lvol_snapshot",
			json_pack("{s:s, s:s}", "lvol_name", param_string(source, "alias"), "snapshot_name",
				  alias + strlen(lvols_pool_of(source)) + 1),
			NULL, error) < 0)
		return error_prefix(error, "cannot take the snapshot %s", alias);

	int result = clone_snapshot(client, alias, name, error);

	if (result < 0)
		client_call(client, "bdev_lvol_delete", json_pack("{s:s}", "name", alias), NULL, &unused);
	return result;
}

static int clone_volume(struct client *client, const json_t *params, struct error *error)
{
	return with_volume(clone_found, client, params, error);
}

static int revert_found(struct client *client, const json_t *volume, const json_t *params,
			struct error *error)
{
	json_t *wanted = lvols_find_snapshot(client, volume, param_string(params, "snapshot"), error);
	int result = wanted ? 0 : error->code;

	if (result == 0)
		result = client_call(client, "heddle_lvol_revert",
				     json_pack("{s:s, s:s, s:b}", "lvol_name", param_string(volume, "alias"),
					       "snapshot_name", param_string(wanted, "alias"), "force",
					       param_boolean(params, "force", false)),
				     NULL, error);
	json_decref(wanted);
	return result;
}

static int revert(struct client *client, const json_t *params, struct error *error)
{
	return with_volume(revert_found, client, params, error);
}

static int delete_found(struct client *client, const json_t *volume, const json_t *params,
			struct error *error)
{
	const char *alias = param_string(volume, "alias");
	char nqn[ALIAS_SIZE];

	if (lvols_find_export(client, volume, nqn, error) < 0)
		return error->code;
	if (*nqn)
		return error_set(error, -EBUSY, "%s is exported in %s; run 'heddlectl unexport %s' first",
				 alias, nqn, alias);
	if (lvols_check_unclaimed(client, volume, error) < 0)
		return error->code;
	/* The clones of a snapshot lose nothing, so only SPDK's clients need the refusal. */
	return client_call(client, "bdev_lvol_delete",
			   json_pack("{s:s, s:b}", "name", param_string(volume, "alias"), "force", true),
			   NULL, error);
}

static int delete_volume(struct client *client, const json_t *params, struct error *error)
{
	return with_volume(delete_found, client, params, error);
}

const struct command command_volume_create = {
	{ "volume create", .help = "Make a volume that reads as zeros. It takes space only as it is written.",
	  .positionals = "volume size",
	  .params = PARAMS(
		  PARAM_STRING("volume", NULL, "POOL/VOLUME.", .traits = REQUIRED),
		  PARAM_REQUIRED_SIZE("size", NULL, "Such as 20G. It is rounded up to whole clusters."),
		  PARAM_BOOLEAN("thick", NULL, "Reserve all of its space now.")) },
	create,
};

const struct command command_volume_list = {
	{ "volume list", .help = "List the volumes and snapshots.", .positionals = "pool",
	  .params = PARAMS(PARAM_STRING("pool", NULL, "Only those of this pool."),
			   PARAM_BOOLEAN("json", NULL, "Print an array, with sizes in bytes.")) },
	list,
};

const struct command command_volume_resize = {
	{ "volume resize", .help = "Change a volume's size. Connected hosts are told.",
	  .positionals = "volume size",
	  .params = PARAMS(
		  VOLUME_PARAM, PARAM_REQUIRED_SIZE("size", NULL, "Such as 40G."),
		  PARAM_BOOLEAN("shrink", NULL, "Allow a smaller size, and lose what lies beyond it.")) },
	resize,
};

const struct command command_volume_snapshot = {
	{ "volume snapshot", .help = "Take the snapshot POOL/VOLUME@NAME of each volume, all at one instant.",
	  .positionals = "volumes name",
	  .params = PARAMS(PARAM_STRINGS("volumes", NULL,
					 "POOL/VOLUME, or several of one pool with commas between.",
					 .traits = REQUIRED),
			   PARAM_STRING("name", NULL, "Default: the time in UTC.")) },
	snapshot,
};

const struct command command_volume_clone = {
	{ "volume clone",
	  .help = "Make a volume that starts with the data of a snapshot, and shares its space. If the "
		  "source is not a snapshot, the snapshot VOLUME@CLONE is taken first.",
	  .positionals = "volume clone",
	  .params = PARAMS(VOLUME_PARAM, PARAM_STRING("clone", NULL, "The new volume, in the same pool.",
						      .traits = REQUIRED)) },
	clone_volume,
};

const struct command command_volume_revert = {
	{ "volume revert",
	  .help = "Put a snapshot's data back into a volume, which keeps its identity and its export.",
	  .positionals = "volume snapshot",
	  .params = PARAMS(VOLUME_PARAM,
			   PARAM_STRING("snapshot", NULL,
					"The snapshot's full name, or only the NAME of POOL/VOLUME@NAME.",
					.traits = REQUIRED),
			   PARAM_BOOLEAN("force", NULL, "Revert even while hosts are connected.")) },
	revert,
};

const struct command command_volume_delete = {
	{ "volume delete",
	  .help = "Delete a volume or a snapshot that is not exported. Its snapshots and clones keep their "
		  "data.",
	  .positionals = "volume", .params = PARAMS(VOLUME_PARAM) },
	delete_volume,
};
