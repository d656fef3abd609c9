/* A path may have changed since the export, or lead to another disk by now. */
#include "disk.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "device_link.h"
#include "plan.h"
#include "util/file.h"
#include "util/text.h"
#include "util/uuid.h"

/* The file's name, and digits that depend on its whole path. Saved configurations have it, so it never
 * changes. */
void name_bdev(struct disk *disk)
{
	char digits[UUID_TEXT_SIZE];
	struct uuid uuid = uuid_derive(disk->path, strlen(disk->path));

	uuid_to_text(&uuid, digits);
	snprintf(disk->bdev, sizeof(disk->bdev), "%.40s-%.8s", basename(disk->path), digits);
	for (char *letter = disk->bdev; *letter; letter++) {
		bool is_plain = isalnum((unsigned char)*letter) || strchr(PLAIN_PUNCTUATION, *letter);

		*letter = is_plain ? (char)tolower((unsigned char)*letter) : '_';
	}
}

static bool find_by_name(struct disk *disk, struct client *client, const json_t *config, const char *name)
{
	struct error unused;
	json_t *bdevs = client_query(client, "bdev_get_bdevs", json_pack("{s:s}", "name", name), &unused);
	const char *found = param_string(json_array_get(bdevs, 0), "name");

	/* One that is pending is not listed. */
	if (!found && (saved_find_namespace(config, name) || saved_find_file(config, "name", name, NULL)))
		found = name;
	if (found)
		text_copy(disk->bdev, sizeof(disk->bdev), found);
	disk->has_bdev = found;
	json_decref(bdevs);
	return disk->has_bdev;
}

static bool is_same_file(const char *one, const char *other)
{
	struct stat first, second;

	return strcmp(one, other) == 0 ||
	       (stat(one, &first) == 0 && stat(other, &second) == 0 && file_is_same(&first, &second));
}

/* It looks at no other disk's path, since that file system may hang. */
static const json_t *find_by_filename(const json_t *config, const struct disk *disk)
{
	char real[PATH_MAX];
	const char *const filenames[] = { disk->path, disk->filename, realpath(disk->path, real) };
	const json_t *bdev = NULL;

	for (size_t i = 0; !bdev && i < ARRAY_SIZE(filenames); i++)
		bdev = saved_find_file(config, "filename", filenames[i], NULL);
	return bdev;
}

int disk_find(struct disk *disk, struct client *client, const json_t *config, const char *typed,
	      struct error *error)
{
	struct stat status;
	bool exists = stat(typed, &status) == 0;

	*disk = (struct disk){ 0 };
	if (config && (!exists || S_ISDIR(status.st_mode)) && find_by_name(disk, client, config, typed))
		return 0;
	if (plan_absolute_path(typed, disk->path, error) < 0) {
		if (!saved_find_file(config, "filename", typed, NULL))
			return error->code;
		text_copy(disk->path, sizeof(disk->path), typed);
	}
	device_link(disk->path, disk->filename);
	name_bdev(disk);

	const json_t *named = saved_find_file(config, "name", disk->bdev, NULL);
	const json_t *bdev = find_by_filename(config, disk);

	if (named && named != bdev &&
	    (bdev || (exists && !is_same_file(disk->path, param_string(named, "filename")))))
		disk->former = named;
	if (bdev)
		text_copy(disk->bdev, sizeof(disk->bdev), param_string(bdev, "name"));
	disk->has_bdev = bdev || named;
	return 0;
}

int disk_find_bdev(struct disk *disk, struct client *client, const json_t *config, const char *typed,
		   struct error *error)
{
	if (disk_find(disk, client, config, typed, error) < 0 || !disk->has_bdev)
		return error_set(error, -ENOENT, "%s was not exported, and is no bdev; status shows what is",
				 typed);
	if (disk->former && strcmp(param_string(disk->former, "name"), disk->bdev) != 0)
		return error_set(
			error, -EINVAL,
			"%s was exported as bdev %s, but is the disk of bdev %s now; give the bdev that "
			"you mean",
			typed, param_string(disk->former, "name"), disk->bdev);
	return 0;
}
