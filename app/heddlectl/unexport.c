/* unexport: stops serving a disk, and leaves its data. */
#include <errno.h>

#include "command.h"
#include "device_link.h"
#include "disk.h"
#include "plan.h"
#include "util/text.h"

/* Sets disk->bdev. `what` is the subsystem's NQN, the path that export was given, or the disk's path now. */
static int find_export(const json_t *config, const char *what, struct disk *disk, struct error *error)
{
	const json_t *namespace =
		find_call(config, &(size_t){ 0 }, "nvmf_subsystem_add_ns", NULL, "nqn", what);
	const json_t *bdev =
		find_bdev(config, param_string(json_object_get(namespace, "namespace"), "bdev_name"));

	if (!is_export(config, bdev)) {
		if (plan_absolute_path(what, disk->path, error) < 0)
			text_copy(disk->path, sizeof(disk->path), what);
		device_link(disk->path, disk->filename);
		name_bdev(disk);

		const json_t *named = find_bdev(config, disk->bdev);

		bdev = find_by_filename(config, disk);
		if (bdev && named && bdev != named)
			return error_set(
				error, -EINVAL,
				"%s was exported as bdev %s, but is the disk of bdev %s now; give the "
				"NQN that status shows for the one to remove",
				what, disk->bdev, param_string(bdev, "name"));
		bdev = bdev ? bdev : named;
	}
	if (!bdev)
		return error_set(error, -ENOENT, "%s was not exported by that name; status shows what is",
				 what);
	text_copy(disk->bdev, sizeof(disk->bdev), param_string(bdev, "name"));
	return 0;
}

/* A subsystem that was given more namespaces since then stays, with those. */
static int remove_export(struct client *client, const json_t *config, const char *bdev, struct error *error)
{
	const char *nqn = find_nqn(config, bdev);
	size_t namespaces = 0;

	for (size_t position = 0;
	     nqn && find_call(config, &position, "nvmf_subsystem_add_ns", NULL, "nqn", nqn);)
		namespaces++;
	if (namespaces == 1 &&
	    client_call(client, "nvmf_delete_subsystem", json_pack("{s:s}", "nqn", nqn), NULL, error) < 0)
		return error->code;
	return client_call(client, "bdev_aio_delete", json_pack("{s:s}", "name", bdev), NULL, error);
}

static int run_unexport(struct client *client, const json_t *params, struct error *error)
{
	struct disk disk;
	json_t *config;
	int result = fetch_config(client, &config, error);

	if (result == 0)
		result = find_export(config, param_string(params, "file"), &disk, error);
	if (result == 0)
		result = remove_export(client, config, disk.bdev, error);
	json_decref(config);
	return result;
}

static const struct param unexport_params[] = {
	PARAM_STRING("file", NULL, "What was exported, or its NQN.", .traits = REQUIRED),
	{ 0 },
};

const struct command command_unexport = {
	{ "unexport", .help = "Undo export. The data stays.", .positionals = "file",
	  .params = unexport_params },
	run_unexport,
};
