/*
 * Whether a host may have written a disk, so that what looks like a volume store there may be the host's. A
 * file remembers that in an extended attribute. A device cannot, so there it is always assumed.
 */
#include "module/file/disk.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/xattr.h>

#include "reactor/runtime.h"
#include "util/log.h"

#define ATTRIBUTE "user.heddle.exported"

/* Inode numbers can be guessed, but generations are random. The other facts come and go with the kernel. */
static struct uuid derive_storage_id(const struct file_disk *disk)
{
	const char *facts = disk->options.identity;
	const char *generation = disk->handle.is_device ? NULL : strstr(facts, "generation:");
	char text[2 * BDEV_FILE_IDENTITY_SIZE];

	/* A device without an identifier is known only by its size and its place, which both may change. */
	if (strncmp(facts, "size:", strlen("size:")) == 0)
		return (struct uuid){ 0 };
	generation = generation ?: "";
	snprintf(text, sizeof(text), "%.*s %.*s", (int)strcspn(facts, " "), facts,
		 (int)strcspn(generation, " "), generation);
	return uuid_derive(text, strlen(text));
}

void file_recall_host_data(struct file_disk *disk)
{
	disk->bdev.storage_id = derive_storage_id(disk);
	disk->bdev.may_hold_host_data = disk->handle.is_device
						? !uuid_is_zero(&disk->bdev.storage_id)
						: fgetxattr(disk->handle.fd, ATTRIBUTE, NULL, 0) >= 0;
}

static void set_attribute(struct work *work)
{
	const struct file_disk *disk = container_of(work, struct file_disk, marking);

	if (fsetxattr(disk->handle.fd, ATTRIBUTE, "1", 1, 0) < 0 && errno != ENOTSUP)
		log_notice("bdev '%s': cannot note in %s that it holds a host's data: %s", disk->options.name,
			   disk->options.filename, strerror(errno));
}

static void attribute_was_set(struct work *work)
{
	bdev_put(&container_of(work, struct file_disk, marking)->bdev);
}

void file_note_host_data(struct bdev *bdev)
{
	struct file_disk *disk = container_of(bdev, struct file_disk, bdev);

	if (disk->handle.is_device || bdev->may_hold_host_data)
		return;
	bdev->may_hold_host_data = true;
	bdev_get(bdev);
	worker_pool_submit(disk->workers, runtime_control(), &disk->marking, set_attribute,
			   attribute_was_set);
}
