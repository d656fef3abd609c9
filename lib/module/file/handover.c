/* Each disk's workers have the descriptor, and one that hangs may answer long after the upgrade was given up.
 */
#include "module/file/handover.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "module/file/disk.h"
#include "util/handover.h"

struct request {
	struct list link; /* While its answer is wanted. */
	const struct file_disk *disk;
};

static struct {
	struct list requests;
	done_fn *done;
	void *context;
} preparation = { .requests = LIST_INITIALIZER(preparation.requests) };

void file_upgrade_ended(void)
{
	while (list_pop(&preparation.requests, struct request, link))
		continue;
}

static void finish(const struct error *error)
{
	file_upgrade_ended();
	preparation.done(preparation.context, error);
}

/* The new process would not know of a fault, and would serve a file that is deleted or cut short. */
static int add_file(const struct file_disk *disk, int fd, struct error *error)
{
	if (fd < 0)
		return error_set_errno(error, fd, "bdev '%s': cannot pass its file on", disk->bdev.name);
	if (file_report_fault(disk, error) < 0)
		return error->code;
	if (disk->sync_error && disk->options.write_cache && !disk->options.state_directory)
		return error_set(error, -EIO,
				 "bdev '%s' has had a failed sync, which only a state directory passes on; "
				 "delete it first",
				 disk->bdev.name);

	struct handover_item *item = handover_add(&handover_outgoing, NULL, 0, "file %s", disk->bdev.name);

	if (!item)
		return error_set_errno(error, -ENOMEM, "bdev '%s'", disk->bdev.name);
	item->fd = fd;
	item->is_lock = true;
	return 0;
}

static void duplicated(void *context, int fd)
{
	struct request *request = context;
	bool is_wanted = list_is_linked(&request->link);
	struct error error;
	int result = is_wanted ? add_file(request->disk, fd, &error) : -ECANCELED;

	list_remove_if_linked(&request->link);
	free(request);
	if (result < 0 && fd >= 0)
		close(fd);
	if (is_wanted && (result < 0 || list_is_empty(&preparation.requests)))
		finish(result < 0 ? &error : NULL);
}

static int ask_for_file(struct bdev *bdev, struct error *error)
{
	struct request *request = malloc(sizeof(*request));

	if (!request)
		return error_set_errno(error, -ENOMEM, "bdev '%s'", bdev->name);
	if (bdev_file_dup(bdev, duplicated, request, error) < 0) {
		free(request);
		return error->code;
	}
	request->disk = container_of(bdev, struct file_disk, bdev);
	list_append(&preparation.requests, &request->link);
	return 0;
}

void file_prepare_upgrade(bool is_last, done_fn *done, void *context)
{
	struct error error;

	preparation.done = done;
	preparation.context = context;
	for (struct bdev *bdev = bdev_first(); is_last && bdev; bdev = bdev_next(bdev)) {
		if (bdev->module->ops.submit == file_submit && ask_for_file(bdev, &error) < 0) {
			finish(&error);
			return;
		}
	}
	if (list_is_empty(&preparation.requests))
		finish(NULL);
}

int file_take_over(const char *name)
{
	int fd = handover_take_descriptor(handover_find(&handover_incoming, "file %s", name));

	return MAX(fd, 0);
}
