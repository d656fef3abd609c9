/* The commands `pool ...`: a volume store together with the bdev of its file. */
#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "bdev_info.h"
#include "command.h"
#include "file_bdev.h"
#include "image.h"
#include "lvols.h"
#include "status_pools.h"

#define POOL_PARAM PARAM_STRING("pool", NULL, "The pool's name or UUID.", .traits = REQUIRED)
#define FILE_PARAMS                                                                                        \
	PARAM_U32("block_size", NULL,                                                                      \
		  "The block size of the pool's volumes. Default: that of the storage."),                  \
		PARAM_BOOLEAN("write_cache", NULL,                                                         \
			      "Acknowledge writes before they are durable. A power failure on the target " \
			      "may lose them.")

typedef int pool_fn(struct client *client, const json_t *pool, const json_t *params, struct error *error);

static int with_pool(pool_fn *run, struct client *client, const json_t *params, struct error *error)
{
	json_t *pool = lvols_find_pool(client, param_string(params, "pool"), error);
	int result = pool ? run(client, pool, params, error) : error->code;

	json_decref(pool);
	return result;
}

/* Only the pool on this bdev, unless it is NULL. */
static int print_pools(struct client *client, const char *bdev, bool as_json, struct error *error)
{
	json_t *rows = status_collect_section(client, &status_pools, error);

	if (!rows)
		return error->code;

	json_t *shown = bdev ? json_pack("[O*]", lvols_pick(rows, "bdev", bdev)) : json_incref(rows);

	if (!status_print_section(&status_pools, shown, as_json))
		puts("There is no pool. 'heddlectl pool create POOL FILE --size SIZE' makes one.");
	json_decref(shown);
	json_decref(rows);
	return 0;
}

static int format(struct client *client, const char *bdev, const json_t *params, struct error *error)
{
	return client_call(client, "bdev_lvol_create_lvstore",
			   json_pack("{s:s, s:s, s:O*, s:O*, s:b}", "bdev_name", bdev, "lvs_name",
				     param_string(params, "pool"), "cluster_sz",
				     json_object_get(params, "cluster_size"), "force",
				     json_object_get(params, "force"), "only_if_blank", true),
			   NULL, error);
}

static int wait_for_examine(struct client *client, struct error *error)
{
	return client_call(client, "bdev_wait_for_examine", json_object(), NULL, error);
}

/* The pool that was found on a new bdev, as a new reference; or NULL. */
static json_t *find_examined(struct client *client, const char *bdev, struct error *error)
{
	json_t *pools = wait_for_examine(client, error) == 0
				? client_query(client, "bdev_lvol_get_lvstores", json_object(), error)
				: NULL;
	json_t *pool = json_incref(lvols_pick(pools, "base_bdev", bdev));

	if (pools && !pool)
		error_format(error, -ENOENT, "it holds no pool");
	json_decref(pools);
	return pool;
}

/* With --force, a pool that the file holds has been loaded, and is in the way. */
static int format_file(struct client *client, const struct disk *file, const json_t *params,
		       struct error *error)
{
	int result = file_bdev_add(client, file, params, error);

	if (result < 0)
		return result;

	json_t *old = find_examined(client, file->bdev, error);

	if (old)
		result = error_set(error, -EEXIST,
				   "%s holds the pool %s. Attach it with 'heddlectl pool attach', and then "
				   "use or delete it",
				   file->path, param_string(old, "name"));
	else
		result = format(client, file->bdev, params, error);
	json_decref(old);
	return result < 0 ? file_bdev_remove(client, file->bdev, result, error) : 0;
}

static int create_on_file(struct client *client, const json_t *params, struct error *error)
{
	uint64_t size = (uint64_t)param_number(params, "size", 0);
	struct disk file;

	if (file_bdev_name(&file, param_string(params, "storage"), error) < 0)
		return error->code;

	bool is_new = access(file.path, F_OK) < 0 && errno == ENOENT;

	if (is_new && !size)
		return error_set(error, -ENOENT, "there is no file or bdev '%s'; --size creates the file",
				 param_string(params, "storage"));
	if (!is_new && !param_boolean(params, "force", false) && file_bdev_check_blank(&file, error) < 0)
		return error_prefix(error, "attach an existing pool with 'heddlectl pool attach'");
	if (size &&
	    (is_new ? image_create(client, file.path, size, error) : image_grow(file.path, size, error)) < 0)
		return error->code;

	int result = format_file(client, &file, params, error);

	/* After a timeout the pool may yet be made. */
	if (result < 0 && result != -ETIMEDOUT && is_new)
		unlink(file.path);
	return result < 0 ? result : print_pools(client, file.bdev, false, error);
}

static int create(struct client *client, const json_t *params, struct error *error)
{
	const char *storage = param_string(params, "storage");
	json_t *bdev = file_bdev_query(client, storage, error);
	const char *name = param_string(bdev, "name");
	int result;

	if (!bdev)
		return error->code == -ENODEV ? create_on_file(client, params, error) : error->code;
	if (access(storage, F_OK) == 0)
		result = error_set(error, -EINVAL,
				   "'%s' is both a file and a bdev; write ./%s, or the bdev's UUID", storage,
				   storage);
	else if (json_object_get(params, "size") || json_object_get(params, "block_size") ||
		 json_object_get(params, "write_cache"))
		result = error_set(error, -EINVAL,
				   "'%s' is a bdev, but --size, --block-size and --write-cache are for files",
				   storage);
	else if ((result = format(client, name, params, error)) == 0)
		result = print_pools(client, name, false, error);
	json_decref(bdev);
	return result;
}

static int list(struct client *client, const json_t *params, struct error *error)
{
	return print_pools(client, NULL, param_boolean(params, "json", false), error);
}

static int grow_found(struct client *client, const json_t *pool, const json_t *params, struct error *error)
{
	const char *name = param_string(pool, "base_bdev");
	json_t *base = file_bdev_query(client, name, error);
	const char *filename = bdev_info_string(base, "filename");
	bool is_uring = json_object_get(json_object_get(base, "driver_specific"), "uring");
	int result = base ? 0 : error->code;

	if (result == 0 && json_object_get(params, "size"))
		result = filename ? image_grow(filename, (uint64_t)param_number(params, "size", 0), error)
				  : error_set(error, -EINVAL, "bdev %s is no file; grow it, and give no size",
					      name);
	if (result == 0 && filename)
		result = client_call(client, is_uring ? "bdev_uring_rescan" : "bdev_aio_rescan",
				     json_pack("{s:s}", "name", name), NULL, error);
	json_decref(base);
	if (result == 0)
		result = client_call(client, "bdev_lvol_grow_lvstore",
				     json_pack("{s:s}", "lvs_name", param_string(pool, "name")), NULL, error);
	return result < 0 ? result : print_pools(client, name, false, error);
}

static int grow(struct client *client, const json_t *params, struct error *error)
{
	return with_pool(grow_found, client, params, error);
}

static int warn_found(struct client *client, const json_t *pool, const json_t *params, struct error *error)
{
	return client_call(client, "heddle_lvol_set_warning_level",
			   json_pack("{s:s, s:O}", "lvs_name", param_string(pool, "name"), "percent",
				     json_object_get(params, "percent")),
			   NULL, error);
}

static int warn(struct client *client, const json_t *params, struct error *error)
{
	return with_pool(warn_found, client, params, error);
}

/* Puts the daemon's cause into `error`, if it has seen a pool that it could not load. Returns whether. */
static bool explain_unloaded(struct client *client, const char *bdev, struct error *error)
{
	struct error unused;
	json_t *unloaded = client_query(client, "heddle_lvol_get_unloaded", json_object(), &unused);
	const char *cause = param_string(lvols_pick(unloaded, "base_bdev", bdev), "cause");

	if (cause)
		error_format(error, -EINVAL, "%s", cause);
	json_decref(unloaded);
	return cause != NULL;
}

static int attach(struct client *client, const json_t *params, struct error *error)
{
	struct disk file;

	if (file_bdev_name(&file, param_string(params, "file"), error) < 0 ||
	    file_bdev_add(client, &file, params, error) < 0)
		return error->code;

	json_t *pool = find_examined(client, file.bdev, error);

	/* A pool that was copied onto a disk is loaded only on request, since a host could have written it.
	 */
	if (!pool && explain_unloaded(client, file.bdev, error) &&
	    client_call(client, "bdev_examine", json_pack("{s:s}", "name", file.bdev), NULL, error) == 0)
		pool = find_examined(client, file.bdev, error);
	if (pool) {
		json_decref(pool);
		return print_pools(client, file.bdev, false, error);
	}
	explain_unloaded(client, file.bdev, error);
	return file_bdev_remove(client, file.bdev, error_prefix(error, "%s", file.path), error);
}

static int check_unexported(struct client *client, const json_t *pool, struct error *error)
{
	json_t *rows = status_collect_section(client, &status_volumes, error);
	int result = rows ? 0 : error->code;

	for (size_t i = 0; result == 0 && i < json_array_size(rows); i++) {
		const json_t *row = json_array_get(rows, i);

		if (param_string(row, "nqn") &&
		    strcmp(param_string(row, "pool"), param_string(pool, "name")) == 0)
			result = error_set(error, -EBUSY, "%s is exported; unexport the pool's volumes first",
					   param_string(row, "volume"));
	}
	json_decref(rows);
	return result;
}

/* Returns 1 if the pool lies on an aio bdev, and 0 if on another. */
static int check_removable(struct client *client, const json_t *pool, struct error *error)
{
	json_t *base =
		check_unexported(client, pool, error) == 0 && lvols_check_unclaimed(client, pool, error) == 0
			? file_bdev_query(client, param_string(pool, "base_bdev"), error)
			: NULL;
	int result =
		base ? json_object_get(json_object_get(base, "driver_specific"), "aio") != NULL : error->code;

	json_decref(base);
	return result;
}

static int detach_found(struct client *client, const json_t *pool, const json_t *params, struct error *error)
{
	const char *base = param_string(pool, "base_bdev");
	int result = check_removable(client, pool, error);

	if (result == 0)
		return error_set(
			error, -EINVAL,
			"the pool lies on bdev %s; delete that bdev to detach the pool, which keeps its data",
			base);
	return result < 0 ? result : file_bdev_remove(client, base, 0, error);
}

static int detach(struct client *client, const json_t *params, struct error *error)
{
	return with_pool(detach_found, client, params, error);
}

static int delete_found(struct client *client, const json_t *pool, const json_t *params, struct error *error)
{
	int volumes = (int)param_number(pool, "num_volumes", 0);
	int is_on_file = check_removable(client, pool, error);

	if (is_on_file < 0)
		return is_on_file;
	if (volumes > 0 && !param_boolean(params, "force", false))
		return error_set(error, -ENOTEMPTY, "pool %s has %d volume%s, which --force deletes for good",
				 param_string(pool, "name"), volumes, volumes > 1 ? "s" : "");

	int result = client_call(client, "bdev_lvol_delete_lvstore",
				 json_pack("{s:s}", "lvs_name", param_string(pool, "name")), NULL, error);

	return result == 0 && is_on_file ? file_bdev_remove(client, param_string(pool, "base_bdev"), 0, error)
					 : result;
}

static int delete_pool(struct client *client, const json_t *params, struct error *error)
{
	return with_pool(delete_found, client, params, error);
}

const struct command command_pool_create = {
	{ "pool create", .help = "Make a pool for volumes in a file, on a block device or on a bdev.",
	  .positionals = "pool storage",
	  .params = PARAMS(
		  PARAM_STRING("pool", NULL, "Its name.", .traits = REQUIRED),
		  PARAM_STRING("storage", NULL, "A path, or the name of a bdev.", .traits = REQUIRED),
		  PARAM_SIZE("size", NULL, "Create or grow the file, as a sparse one, to this size."),
		  PARAM_SIZE("cluster_size", NULL, "The unit in which volumes take space. Default: 4M."),
		  FILE_PARAMS, PARAM_BOOLEAN("force", NULL, "Use storage that holds other data.")) },
	create,
};

const struct command command_pool_list = {
	{ "pool list", .help = "List the pools, and how full they are.",
	  .params = PARAMS(PARAM_BOOLEAN("json", NULL, "Print an array, with sizes in bytes.")) },
	list,
};

const struct command command_pool_grow = {
	{ "pool grow", .help = "Grow a pool to fill its storage, while the pool is in use.",
	  .positionals = "pool size",
	  .params = PARAMS(POOL_PARAM, PARAM_SIZE("size", NULL, "First grow its file to this size.")) },
	grow,
};

const struct command command_pool_warn = {
	{ "pool warn", .help = "Set how full a pool may get before status, doctor and the alerts warn.",
	  .positionals = "pool percent",
	  .params = PARAMS(POOL_PARAM,
			   PARAM_U8("percent", NULL, "The warning level, in percent. A new pool has 80.",
				    .traits = REQUIRED)) },
	warn,
};

const struct command command_pool_attach = {
	{ "pool attach", .help = "Serve the pool that a file or a block device holds.", .positionals = "file",
	  .params = PARAMS(PARAM_STRING("file", NULL, "Its path.", .traits = REQUIRED), FILE_PARAMS) },
	attach,
};

const struct command command_pool_detach = {
	{ "pool detach", .help = "Stop serving a pool and close its file. The volumes stay in the file.",
	  .positionals = "pool", .params = PARAMS(POOL_PARAM) },
	detach,
};

const struct command command_pool_delete = {
	{ "pool delete", .help = "Erase a pool from its storage. The file itself is not deleted.",
	  .positionals = "pool",
	  .params = PARAMS(POOL_PARAM, PARAM_BOOLEAN("force", NULL, "Delete its volumes too.")) },
	delete_pool,
};
