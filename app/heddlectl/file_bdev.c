/* Such a bdev is an ordinary aio bdev, which the state directory keeps. */
#include "file_bdev.h"

#include <errno.h>
#include <string.h>

#include "device_link.h"
#include "plan.h"

/* As far as the signatures of btrfs, md, LVM and ZFS reach. */
#define CHECKED_BYTES MIB

int file_bdev_name(struct disk *file, const char *path, struct error *error)
{
	*file = (struct disk){ 0 };
	if (plan_absolute_path(path, file->path, error) < 0)
		return error->code;
	device_link(file->path, file->filename);
	name_bdev(file);
	return 0;
}

int file_bdev_add(struct client *client, const struct disk *file, const json_t *options, struct error *error)
{
	return client_call(client, "bdev_aio_create",
			   json_pack("{s:s, s:s, s:O*, s:O*, s:O*}", "name", file->bdev, "filename",
				     file->filename, "block_size", json_object_get(options, "block_size"),
				     "write_cache", json_object_get(options, "write_cache"), "examine",
				     json_object_get(options, "examine")),
			   NULL, error);
}

int file_bdev_remove(struct client *client, const char *bdev, int result, struct error *error)
{
	struct error unused;
	int removed = client_call(client, "bdev_aio_delete", json_pack("{s:s}", "name", bdev), NULL,
				  result < 0 ? &unused : error);

	return result < 0 ? result : removed;
}

json_t *file_bdev_query(struct client *client, const char *name, struct error *error)
{
	json_t *bdevs = client_query(client, "bdev_get_bdevs", json_pack("{s:s}", "name", name), error);
	json_t *bdev = json_incref(json_array_get(bdevs, 0));

	if (bdevs && !bdev)
		error_format(error, -ENODEV, "there is no bdev '%s'", name);
	json_decref(bdevs);
	return bdev;
}

int file_bdev_check_blank(const struct disk *file, struct error *error)
{
	static const char zeros[4 * KIB];
	FILE *stream = fopen(file->path, "re");
	char block[sizeof(zeros)];
	bool is_blank = true;
	int result = 0;

	for (size_t done = 0, length; stream && is_blank && done < CHECKED_BYTES &&
				      (length = fread(block, 1, sizeof(block), stream)) > 0;
	     done += length)
		is_blank = memcmp(block, zeros, length) == 0;
	if (!stream || ferror(stream))
		result = error_set_errno(error, -errno,
					 "cannot see whether %s holds data, so only --force uses it",
					 file->path);
	else if (!is_blank)
		result = error_set(error, -EEXIST, "%s holds data, which --force overwrites", file->path);
	if (stream)
		fclose(stream);
	return result;
}
