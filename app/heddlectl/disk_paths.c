/* A name that the target knows always comes first, so a script means the same in any folder. */
#include "disk_paths.h"

#include <string.h>
#include <sys/stat.h>

#include "disk.h"
#include "plan.h"
#include "schema/words.h"

#define BDEV_PARAMS \
	"bdev_name base_bdev base_bdevs base_bdev_name base_name delay_bdev_name dst_bdev_name names"

/* Those in which "name" is a bdev that exists. */
#define METHODS_ON_BDEVS                                                                          \
	"bdev_aio_delete bdev_aio_rescan bdev_uring_delete bdev_uring_rescan heddle_accept_disk " \
	"bdev_get_bdevs bdev_get_iostat bdev_reset_iostat bdev_set_qos_limit bdev_examine "       \
	"bdev_enable_histogram bdev_get_histogram"

/* The file of a pending disk may be missing. */
static bool may_be_path(const char *text, const char *marks)
{
	struct stat status;

	return strpbrk(text, marks) || (stat(text, &status) == 0 && !S_ISDIR(status.st_mode));
}

static bool succeeds(struct client *client, const char *method, const char *name, const char *value)
{
	struct error unused;

	return client_call(client, method, json_pack("{s:s}", name, value), NULL, &unused) == 0;
}

static void resolve_disk(struct client *client, json_t *value, bool wants_nqn)
{
	const char *typed = json_string_value(value);
	struct error unused;
	struct disk disk;

	if (!typed || !may_be_path(typed, wants_nqn ? "/" : "/.") ||
	    (wants_nqn ? succeeds(client, "nvmf_subsystem_get_listeners", "nqn", typed)
		       : succeeds(client, "bdev_get_bdevs", "name", typed)) ||
	    !client->stream)
		return;

	json_t *config = saved_fetch(client, &unused);

	if (config && disk_find_bdev(&disk, client, config, typed, &unused) == 0) {
		const char *nqn = param_string(saved_find_namespace(config, disk.bdev), "nqn");

		if (!wants_nqn || nqn)
			json_string_set(value, wants_nqn ? nqn : disk.bdev);
	}
	json_decref(config);
}

/* A file that is not here may be in the daemon's folder. */
static void make_absolute(json_t *value)
{
	const char *typed = json_string_value(value);
	char path[PATH_MAX];
	struct error unused;
	struct stat status;

	if (typed && typed[0] != '/' && stat(typed, &status) == 0 &&
	    plan_absolute_path(typed, path, &unused) == 0)
		json_string_set(value, path);
}

static bool takes_bdev(const char *method, const char *name)
{
	return words_find(BDEV_PARAMS, name) >= 0 ||
	       (strcmp(name, "name") == 0 && words_find(METHODS_ON_BDEVS, method) >= 0);
}

void disk_paths_resolve(struct client *client, const char *method, json_t *params)
{
	const struct method *known = schema_find(method);
	const char *name;
	json_t *value;

	if (!known)
		return;
	json_object_foreach(params, name, value) {
		if (strcmp(name, "filename") == 0 ||
		    (strcmp(name, "path") == 0 && strstr(known->name, "keyring_")))
			make_absolute(value);
		if (client->is_dry_run)
			continue;
		if (strcmp(name, "namespace") == 0)
			resolve_disk(client, json_object_get(value, "bdev_name"), false);
		else if (strcmp(name, "nqn") == 0 && strcmp(known->name, "nvmf_create_subsystem") != 0)
			resolve_disk(client, value, true);
		else if (takes_bdev(known->name, name))
			for (size_t i = 0; i < MAX(json_array_size(value), 1); i++)
				resolve_disk(client, json_is_array(value) ? json_array_get(value, i) : value,
					     false);
	}
}
