/* How full each pool is, and what its volumes are. */
#include "status_pools.h"

#include <errno.h>
#include <string.h>

#include "bdev_info.h"
#include "lvols.h"

static int64_t bytes_of(const json_t *pool, const char *clusters)
{
	return param_number(pool, clusters, 0) * param_number(pool, "cluster_size", 0);
}

static const char *state_of_pool(const json_t *pool)
{
	if (param_number(pool, "num_damaged_volumes", 0) > 0)
		return "damaged volumes";
	if (param_number(pool, "free_clusters", 0) == 0)
		return "full";
	return param_boolean(pool, "above_warning_level", false) ? "above warning level" : "ok";
}

static json_t *describe_pool(const json_t *pool, const json_t *base)
{
	json_int_t size = bytes_of(pool, "total_data_clusters");
	json_int_t available = bytes_of(pool, "free_clusters");
	json_int_t clusters = param_number(pool, "total_data_clusters", 0);
	json_int_t percent = (clusters - param_number(pool, "free_clusters", 0)) * 100 / MAX(clusters, 1);
	const char *filename = bdev_info_string(base, "filename");

	return json_pack(
		"{s:s, s:I, s:I, s:I, s:I, s:I, s:I, s:I, s:s, s:s, s:s}", "pool", param_string(pool, "name"),
		"size", size, "used", size - available, "free", available, "used_percent", percent,
		"warning_percent", param_number(pool, "warning_percent", 0), "provisioned",
		bytes_of(pool, "provisioned_clusters"), "volumes", param_number(pool, "num_volumes", 0),
		"state", state_of_pool(pool), "bdev", param_string(pool, "base_bdev"), "backend",
		filename ? filename : param_string(pool, "base_bdev"));
}

static int collect_pools(const struct status *status, json_t *rows, struct error *error)
{
	json_t *pools = client_list_if_offered(status->client, "bdev_lvol_get_lvstores", error);
	int result = pools ? 0 : error->code;
	json_t *pool;
	size_t i;

	json_array_foreach(pools, i, pool) {
		const json_t *base = json_object_get(status->bdevs, param_string(pool, "base_bdev"));

		if (json_array_append_new(rows, describe_pool(pool, base)) < 0)
			result = error_set_errno(error, -ENOMEM, "cannot keep the answers");
	}
	json_decref(pools);
	return result;
}

static const char *format_percent(const json_t *row, const char *member, char text[STATUS_CELL_SIZE])
{
	status_append(text, "%d%%", (int)param_number(row, member, 0));
	return text;
}

const struct status_section status_pools = {
	"pools",
	STATUS_COLUMNS({ "POOL", "pool", NULL }, { "SIZE", "size", status_format_size },
		       { "FREE", "free", status_format_size }, { "USE", "used_percent", format_percent },
		       { "WARN AT", "warning_percent", format_percent },
		       { "PROVISIONED", "provisioned", status_format_size }, { "VOLUMES", "volumes", NULL },
		       { "STATE", "state", NULL }, { "BACKEND", "backend", NULL }),
	.collect = collect_pools,
};

static int collect_unloaded(const struct status *status, json_t *rows, struct error *error)
{
	json_t *unloaded = client_list_if_offered(status->client, "heddle_lvol_get_unloaded", error);
	int result = unloaded ? 0 : error->code;

	if (unloaded && json_array_extend(rows, unloaded) < 0)
		result = error_set_errno(error, -ENOMEM, "cannot keep the answers");
	json_decref(unloaded);
	return result;
}

const struct status_section status_unloaded_pools = {
	"unloaded_pools",
	STATUS_COLUMNS({ "POOL NOT LOADED FROM", "base_bdev", NULL }, { "CAUSE", "cause", NULL }),
	.collect = collect_unloaded,
};

static const char *type_of(const json_t *volume)
{
	if (param_boolean(volume, "is_snapshot", false))
		return "snapshot";
	if (param_boolean(volume, "is_read_only", false))
		return "read-only";
	return param_boolean(volume, "is_thin_provisioned", false) ? "thin" : "thick";
}

static const char *state_of_volume(const json_t *volume)
{
	if (param_boolean(volume, "is_damaged", false))
		return "damaged";
	if (param_boolean(volume, "is_degraded", false))
		return "parent missing";
	return param_boolean(volume, "is_copying", false) ? "copying" : "ok";
}

static json_t *describe_volume(const json_t *volume, const json_t *pools, const json_t *exports)
{
	const json_t *pool = lvols_pick(pools, "name", lvols_pool_of(volume));
	const char *uuid = param_string(volume, "uuid");

	return json_pack("{s:s, s:s, s:s, s:I, s:I, s:s, s:s*, s:I, s:s, s:s*}", "volume",
			 param_string(volume, "alias"), "pool", lvols_pool_of(volume), "bdev", uuid, "size",
			 param_number(volume, "size", 0), "used",
			 param_number(volume, "num_allocated_clusters", 0) *
				 param_number(pool, "cluster_size", 0),
			 "type", type_of(volume), "parent", param_string(volume, "parent"), "created",
			 param_number(volume, "creation_time", 0), "state", state_of_volume(volume), "nqn",
			 param_string(exports, uuid));
}

static int collect_volumes(const struct status *status, json_t *rows, struct error *error)
{
	json_t *pools = client_list_if_offered(status->client, "bdev_lvol_get_lvstores", error);
	json_t *volumes = pools ? client_list_if_offered(status->client, "bdev_lvol_get_lvols", error) : NULL;
	json_t *exports = lvols_exports(status->subsystems);
	int result = volumes ? 0 : error->code;
	json_t *volume;
	size_t i;

	json_array_foreach(volumes, i, volume) {
		if (!exports || json_array_append_new(rows, describe_volume(volume, pools, exports)) < 0)
			result = error_set_errno(error, -ENOMEM, "cannot keep the answers");
	}
	json_decref(exports);
	json_decref(volumes);
	json_decref(pools);
	return result;
}

const struct status_section status_volumes = {
	"volumes",
	STATUS_COLUMNS({ "VOLUME", "volume", NULL }, { "SIZE", "size", status_format_size },
		       { "USED", "used", status_format_size }, { "TYPE", "type", NULL },
		       { "PARENT", "parent", NULL }, { "STATE", "state", NULL },
		       { "EXPORTED IN", "nqn", NULL }),
	.collect = collect_volumes,
};

/* doctor */

static void check_pool(struct exam *exam, const json_t *pool)
{
	static const char remedy[] =
		"grow it with 'heddlectl pool grow', delete volumes or snapshots, or run "
		"fstrim on the hosts";
	json_t *row = describe_pool(pool, NULL);
	const char *name = param_string(pool, "name");
	int percent = (int)param_number(row, "used_percent", 0);
	int level = (int)param_number(pool, "warning_percent", 0);
	int damaged = (int)param_number(pool, "num_damaged_volumes", 0);

	if (param_number(pool, "free_clusters", 0) == 0)
		exam_problem(exam, "pools", remedy, "pool %s is full, so writes that need space fail", name);
	else if (param_boolean(pool, "above_warning_level", false))
		exam_problem(exam, "pools", remedy, "pool %s is %d%% full, and its warning level is %d%%",
			     name, percent, level);
	else
		exam_pass("pools", "pool %s is %d%% full", name, percent);
	if (damaged > 0)
		exam_problem(
			exam, "pools",
			"'heddlectl volume list' names them; delete them, and restore them from a backup",
			"pool %s has %d damaged volume%s", name, damaged, damaged > 1 ? "s" : "");
	json_decref(row);
}

void check_pools(struct exam *exam, struct client *client)
{
	struct error unused;
	json_t *pools = client_query(client, "bdev_lvol_get_lvstores", json_object(), &unused);
	json_t *unloaded = client_query(client, "heddle_lvol_get_unloaded", json_object(), &unused);
	json_t *entry;
	size_t i;

	json_array_foreach(pools, i, entry)
		check_pool(exam, entry);
	json_array_foreach(unloaded, i, entry)
		exam_problem(exam, "pools", "fix the cause and add the bdev again, or delete the bdev",
			     "the pool on %s is not loaded: %s", param_string(entry, "base_bdev"),
			     param_string(entry, "cause"));
	json_decref(unloaded);
	json_decref(pools);
}
