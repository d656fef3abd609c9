/* What the control thread asks of an open file's workers: its size, its successor, or a duplicate. */
#include "module/file/disk.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/statfs.h>
#include <unistd.h>

#include <linux/magic.h>

#include "reactor/descriptor.h"
#include "reactor/runtime.h"
#include "util/log.h"
#include "util/text.h"

struct rescan {
	struct work work;
	struct file_disk *disk;
	struct bdev_file_options options;
	struct open_file reopened; /* Its inode is 0 in a mere rescan. */
	struct error error;
	uint64_t size;
	bool may_shrink;
	done_fn *done;
	void *context;
};

struct duplication {
	struct work work;
	struct file_disk *disk;
	int fd;
	void (*done)(void *context, int fd);
	void *context;
};

static void rescan_on_worker(struct work *work)
{
	struct rescan *rescan = container_of(work, struct rescan, work);
	int result = file_read_size(&rescan->disk->handle, &rescan->size);

	if (result < 0)
		error_format_errno(&rescan->error, result, "cannot read the size of %s",
				   rescan->options.filename);
	else
		file_place_canary(rescan->disk, rescan->size);
	file_check(rescan->disk);
}

static void adopt(struct file_disk *disk, const struct open_file *new)
{
	disk->is_read_by_reactors = false;
	disk->may_map = new->is_local;
	file_place_canary(disk, new->size);
}

/* Reactors read the handle without a lock, so the new file takes the old one's descriptor and must fit it. */
static void reopen_on_worker(struct work *work)
{
	struct rescan *rescan = container_of(work, struct rescan, work);
	const struct open_file *old = &rescan->disk->handle;
	struct open_file *new = &rescan->reopened;
	const char *path = rescan->options.filename;
	struct uuid unused;
	struct error error;

	if (file_open_checked(&rescan->options, new, &unused, &error) < 0) {
		rescan->error = error;
		return;
	}
	if (new->is_device || old->is_device || new->direct != old->direct ||
	    new->memory_alignment > old->memory_alignment || new->length_alignment > old->length_alignment ||
	    new->can_deallocate < old->can_deallocate || (old->dsync_alignment && !new->dsync_alignment))
		error_format(&rescan->error, -EINVAL,
			     "%s is on another kind of storage now; restart the target, then accept it",
			     path);
	else if (dup3(new->fd, old->fd, O_CLOEXEC) < 0 ||
		 (old->sync_fd != old->fd && dup3(new->sync_fd, old->sync_fd, O_CLOEXEC) < 0))
		error_format_errno(&rescan->error, -errno, "cannot open %s", path);
	else
		adopt(rescan->disk, new);
	rescan->size = new->size;
	file_close(new);
}

static int take_over_size(struct file_disk *disk, const struct rescan *rescan, struct error *error)
{
	struct bdev *bdev = &disk->bdev;
	const char *path = disk->options.filename;

	if (bdev_is_deleted(bdev))
		return error_set(error, -ENODEV, "bdev '%s' is being deleted", bdev->name);
	if (rescan->error.code < 0)
		return error_set(error, rescan->error.code, "bdev '%s': %s", bdev->name,
				 rescan->error.message);
	if (rescan->reopened.inode) {
		disk->handle.device = rescan->reopened.device;
		disk->handle.inode = rescan->reopened.inode;
		memcpy(disk->options.identity, rescan->options.identity, sizeof(disk->options.identity));
	} else if (disk->is_replaced) {
		return file_report_fault(disk, error);
	}
	if (rescan->size >= bdev->block_size) {
		if (rescan->size / bdev->block_size < bdev->block_count && bdev->claim && !rescan->may_shrink)
			return error_set(error, -EBUSY,
					 "bdev '%s' is in use, and %s is smaller than it was. Hosts lose "
					 "what was at its end; to go on all the same, add --shrink",
					 bdev->name, path);
		bdev_resize(bdev, rescan->size / bdev->block_size);
		file_identity_resize(disk->options.identity, rescan->size);
		disk->has_shrunk = disk->is_replaced = false;
		return 0;
	}
	if (!disk->handle.is_device)
		return error_set(error, -EINVAL,
				 "bdev '%s': %s is now smaller than one block; delete the bdev", bdev->name,
				 path);
	log_warning("bdev '%s' is deleted, because %s is gone", bdev->name, path);
	bdev_delete(bdev, NULL, NULL);
	return 0;
}

static void finish(struct rescan *rescan, const struct error *error)
{
	struct file_disk *disk = rescan->disk;

	rescan->done(rescan->context, error);
	free(rescan);
	bdev_put(&disk->bdev);
}

static void record_on_worker(struct work *work)
{
	file_record_shrinking(container_of(work, struct rescan, work)->disk);
}

static void recorded(struct work *work)
{
	finish(container_of(work, struct rescan, work), NULL);
}

static void rescanned(struct work *work)
{
	struct rescan *rescan = container_of(work, struct rescan, work);
	struct file_disk *disk = rescan->disk;
	struct error error;

	if (take_over_size(disk, rescan, &error) < 0)
		finish(rescan, &error);
	else if (disk->handle.is_device)
		finish(rescan, NULL);
	else
		worker_pool_submit(disk->workers, runtime_control(), work, record_on_worker, recorded);
}

/*
 * On a common worker, which has the main table. It frees a replaced file on tmpfs. A reactor may be about to
 * read it, so the number stays taken, by something that cannot be read.
 */
static void drop_first_file(struct work *work)
{
	const struct file_disk *disk = container_of(work, struct rescan, work)->disk;
	int fd = open("/", O_PATH | O_CLOEXEC);

	if (fd < 0)
		return;
	dup3(fd, disk->reactor_fd, O_CLOEXEC);
	close(fd);
}

static void reopened(struct work *work)
{
	const struct file_disk *disk = container_of(work, struct rescan, work)->disk;

	if (disk->handle.file_system == TMPFS_MAGIC && !disk->is_read_by_reactors)
		work_submit(runtime_control(), work, drop_first_file, rescanned);
	else
		rescanned(work);
}

static int start_rescan(struct bdev *bdev, const char *identity, bool may_shrink, done_fn *done,
			void *context, struct error *error)
{
	struct rescan *rescan = calloc(1, sizeof(*rescan));

	if (!rescan)
		return error_set_errno(error, -ENOMEM, "bdev '%s'", bdev->name);
	rescan->disk = container_of(bdev, struct file_disk, bdev);
	rescan->options = rescan->disk->options;
	if (identity)
		text_copy(rescan->options.identity, sizeof(rescan->options.identity), identity);
	rescan->may_shrink = may_shrink;
	rescan->done = done;
	rescan->context = context;
	bdev_get(bdev);
	worker_pool_submit(rescan->disk->workers, runtime_control(), &rescan->work,
			   identity ? reopen_on_worker : rescan_on_worker, identity ? reopened : rescanned);
	return 0;
}

static int check_is_file(const struct bdev *bdev, struct error *error)
{
	if (bdev->module->ops.submit != file_submit)
		return error_set(error, -ENODEV, "bdev %s has no file to look at: it is a %s bdev",
				 bdev->name, bdev_module_name(bdev));
	return 0;
}

int bdev_file_rescan(struct bdev *bdev, bool may_shrink, done_fn *done, void *context, struct error *error)
{
	return check_is_file(bdev, error) < 0 ? error->code
					      : start_rescan(bdev, NULL, may_shrink, done, context, error);
}

int bdev_file_reopen(struct bdev *bdev, const char *identity, done_fn *done, void *context,
		     struct error *error)
{
	return start_rescan(bdev, identity, true, done, context, error);
}

static void duplicate_on_worker(struct work *work)
{
	struct duplication *duplication = container_of(work, struct duplication, work);
	const struct open_file *handle = &duplication->disk->handle;
	struct statfs unused;

	/* These ask the storage, so one that hangs while it is idle shows here, and not while hosts wait. */
	file_check(duplication->disk);
	fstatfs(handle->fd, &unused);
	/* An empty write changes nothing, not even a time stamp, but waits while the file system is frozen.
	 */
	if (!handle->is_device && !duplication->disk->options.read_only)
		(void)!pwrite(handle->fd, "", 0, 0);
	descriptor_send(handle->fd, &duplication->fd);
}

static void duplicated(struct work *work)
{
	struct duplication *duplication = container_of(work, struct duplication, work);

	descriptors_receive();
	duplication->done(duplication->context, duplication->fd);
	bdev_put(&duplication->disk->bdev);
	free(duplication);
}

int bdev_file_dup(struct bdev *bdev, void (*done)(void *context, int fd), void *context, struct error *error)
{
	if (check_is_file(bdev, error) < 0)
		return error->code;

	struct duplication *duplication = malloc(sizeof(*duplication));
	struct file_disk *disk = container_of(bdev, struct file_disk, bdev);

	if (!duplication)
		return error_set_errno(error, -ENOMEM, "bdev '%s'", bdev->name);
	*duplication = (struct duplication){ .disk = disk, .done = done, .context = context };
	bdev_get(bdev);
	worker_pool_submit(disk->workers, runtime_control(), &duplication->work, duplicate_on_worker,
			   duplicated);
	return 0;
}
