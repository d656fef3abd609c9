/* Opening, measuring, growing and closing an image, on the threads of jobs. */
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>

#include "disk.h"

static int explain(struct fault *fault, int code, const char *action)
{
	bool is_denied = code == -EPERM || code == -EACCES;

	return fault_set(fault, code, "cannot %s: %s%s", action, strerror(-code),
			 is_denied ? "; the user needs the capabilities of 'profile rbd' on this pool" : "");
}

static int find_image(struct disk *disk, struct fault *fault)
{
	int result = rados_ioctx_create(disk->connection->rados, disk->pool_name, &disk->pool);

	if (result == -ENOENT)
		return fault_set(fault, result, "there is no such pool; `ceph osd pool ls` lists them");
	if (result < 0)
		return explain(fault, result, "open the pool");

	rbd_image_t image;

	/* Also to read: an image that is opened read-only hears of no change, such as a new size. */
	result = rbd_open(disk->pool, disk->image_name, &image, NULL);
	if (result == -EPERM && disk->is_read_only)
		result = rbd_open_read_only(disk->pool, disk->image_name, &image, NULL);
	if (result == -ENOENT)
		return fault_set(fault, result, "there is no such image; `rbd ls` lists them");
	if (result < 0)
		return explain(fault, result, "open the image");
	disk->image = image;
	return 0;
}

static int check_override(const rbd_config_option_t *option, struct fault *fault)
{
	const char *needed = connection_fixed_value(option->name);
	const char *level = option->source == RBD_CONFIG_SOURCE_POOL ? "pool" : "image";

	if (option->source == RBD_CONFIG_SOURCE_CONFIG || !needed || strcmp(option->value, needed) == 0)
		return 0;
	return fault_set(fault, -EINVAL,
			 "the %s sets %s to %s, but it must be %s for the data to be safe; "
			 "use `rbd config %s remove`",
			 level, option->name, option->value, needed, level);
}

/* Options that are stored with the pool or the image win over the connection's. */
static int check_overrides(struct disk *disk, struct fault *fault)
{
	rbd_config_option_t *options = NULL;
	int count = 0;
	int result;

	while ((result = rbd_config_image_list(disk->image, options, &count)) == -ERANGE) {
		free(options);
		options = calloc((size_t)count, sizeof(*options));
		if (!options)
			return fault_set(fault, -ENOMEM, "out of memory");
	}
	if (result < 0 || !options) {
		free(options);
		return result < 0 ? explain(fault, result, "read the image's options") : 0;
	}
	for (int i = 0; result >= 0 && i < count; i++)
		result = check_override(&options[i], fault);
	rbd_config_image_list_cleanup(options, count);
	free(options);
	return result;
}

/* The prefix of the objects' names outlasts a renaming, and a new image of the same name gets another. */
static int identify(struct disk *disk)
{
	char fsid[40];
	char prefix[64];
	int result = rados_cluster_fsid(disk->connection->rados, fsid, sizeof(fsid));

	if (result >= 0)
		result = rbd_get_block_name_prefix(disk->image, prefix, sizeof(prefix));
	if (result >= 0)
		snprintf(disk->identity, sizeof(disk->identity), "%s/%" PRId64 "/%s", fsid,
			 rados_ioctx_get_id(disk->pool), prefix);
	return result;
}

static int find_address(struct disk *disk)
{
	char *address = NULL;
	int result = rados_getaddrs(disk->connection->rados, &address);

	if (result >= 0 && address)
		snprintf(disk->address, sizeof(disk->address), "%s", address);
	free(address);
	return result;
}

static void note_update(void *user)
{
	const struct disk *disk = user;

	eventfd_write(disk->update_fd, 1);
}

int image_open(struct disk *disk, struct fault *fault)
{
	uint64_t features = 0;

	if (connection_establish(disk->connection, fault) < 0 || find_image(disk, fault) < 0 ||
	    check_overrides(disk, fault) < 0)
		return fault->code;

	int result = identify(disk);

	if (result >= 0)
		result = find_address(disk);
	if (result >= 0)
		result = rbd_get_features(disk->image, &features);
	if (result >= 0)
		result = rbd_update_watch(disk->image, &disk->watch_handle, note_update, disk);
	if (result < 0)
		return explain(fault, result, "examine the image");
	disk->is_watched = true;
	disk->has_exclusive_lock = features & RBD_FEATURE_EXCLUSIVE_LOCK;
	return disk->is_read_only ? 0 : fence_join(disk, fault);
}

int image_measure(struct disk *disk, uint64_t *bytes, struct fault *fault)
{
	int result = rbd_get_size(disk->image, bytes);

	if (result < 0)
		return explain(fault, result, "read the image's size");
	if (*bytes < disk->block_size)
		return fault_set(fault, -EINVAL,
				 "the image is smaller than one block; grow it with `rbd resize`");
	return 0;
}

static int ignore_progress(uint64_t done, uint64_t total, void *user)
{
	return 0;
}

int image_grow(struct disk *disk, uint64_t bytes, struct fault *fault)
{
	int result = rbd_resize2(disk->image, bytes, false, ignore_progress, NULL);

	if (result == -EINVAL)
		return fault_set(fault, result,
				 "new_size, in MiB, is less than the image has; it can only grow");
	return result < 0 ? explain(fault, result, "resize the image") : 0;
}

void image_close(struct disk *disk)
{
	fence_leave(disk);
	if (disk->is_watched)
		rbd_update_unwatch(disk->image, disk->watch_handle);
	if (disk->image)
		rbd_close(disk->image);
	if (disk->pool)
		rados_ioctx_destroy(disk->pool);
}
