/*
 * The new process opens each disk while the old one still serves it, and the old one closes it after the
 * pause. Each disk's workers have the descriptor, and one that hangs may answer long after the upgrade was
 * given up.
 */
#include "module/file/handover.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "module/file/disk.h"
#include "util/feature.h"
#include "util/handover.h"
#include "util/text.h"

#define FILE_ITEM "file "

/* With the descriptor. The path follows it. */
struct file_record {
	struct uuid uuid;
	char identity[BDEV_FILE_IDENTITY_SIZE];
	uint32_t block_size;
	uint8_t is_uring;
	uint8_t read_only;
	uint8_t write_cache;
	uint8_t no_fallocate;
};

struct faults_record {
	uint8_t has_failed_sync;
	uint8_t has_shrunk;
	uint8_t is_replaced;
};

_Static_assert(HANDOVER_VERSION == 2 && sizeof(struct file_record) == 536 &&
		       sizeof(struct faults_record) == 3,
	       "a change of a record needs a new version");

struct request {
	struct list link; /* While its answer is wanted. */
	const struct file_disk *disk;
};

static struct {
	struct list requests;
	done_fn *done;
	void *context;
} preparation = { .requests = LIST_INITIALIZER(preparation.requests) };

static struct {
	unsigned int unanswered;
	done_fn *done;
	void *context;
} opening;

/* The old process */

static void forget_requests(void)
{
	while (list_pop(&preparation.requests, struct request, link))
		continue;
}

void file_close_late(void)
{
	file_disks_keep_open(false);
	file_disks_close_unused();
}

void file_upgrade_ended(void)
{
	forget_requests();
	file_close_late();
}

static void finish(const struct error *error)
{
	forget_requests();
	preparation.done(preparation.context, error);
}

/* The new process would take a file that is deleted or cut short as it finds it. */
static int add_file(const struct file_disk *disk, int fd, struct error *error)
{
	const struct bdev_file_options *options = &disk->options;
	size_t path_size = strlen(options->filename) + 1;

	if (fd < 0)
		return error_set_errno(error, fd, "bdev '%s': cannot pass its file on", disk->bdev.name);
	if (file_report_fault(disk, error) < 0)
		return error->code;

	struct file_record record = { .uuid = disk->bdev.uuid,
				      .block_size = options->block_size,
				      .is_uring = disk->uring != NULL,
				      .read_only = options->read_only,
				      .write_cache = options->write_cache,
				      .no_fallocate = options->no_fallocate };
	struct handover_item *item = handover_add(&handover_outgoing, NULL, sizeof(record) + path_size,
						  FILE_ITEM "%s", disk->bdev.name);

	if (!item)
		return error_set_errno(error, -ENOMEM, "bdev '%s'", disk->bdev.name);
	text_copy(record.identity, sizeof(record.identity), options->identity);
	memcpy(item->data, &record, sizeof(record));
	memcpy(item->data + sizeof(record), options->filename, path_size);
	item->fd = fd;
	item->is_early = true;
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
	file_disks_keep_open(is_last);
	for (struct bdev *bdev = bdev_first(); is_last && bdev; bdev = bdev_next(bdev)) {
		if (bdev->module->ops.submit == file_submit && ask_for_file(bdev, &error) < 0) {
			finish(&error);
			return;
		}
	}
	if (list_is_empty(&preparation.requests))
		finish(NULL);
}

void file_hand_over_faults(const struct file_disk *disk)
{
	/* Without a write cache, a failed sync has lost nothing that was acknowledged. */
	struct faults_record record = { disk->sync_error && disk->options.write_cache, disk->has_shrunk,
					disk->is_replaced };

	if (record.has_failed_sync || record.has_shrunk || record.is_replaced)
		handover_add(&handover_outgoing, &record, sizeof(record), "file-faults %s", disk->bdev.name);
}

/* The new process */

void file_take_over_faults(struct file_disk *disk)
{
	const struct faults_record *record = handover_record(
		handover_find(&handover_incoming, "file-faults %s", disk->options.name), sizeof(*record));

	if (!record)
		return;
	if (record->has_failed_sync && !disk->sync_error)
		file_inherit_failed_sync(disk);
	disk->has_shrunk = record->has_shrunk;
	disk->is_replaced = record->is_replaced;
}

/* The first failure is reported at once, since it ends the process. */
static void opened_early(void *unused, struct bdev *none, const struct error *error)
{
	if (--opening.unanswered == 0 || error)
		opening.done(opening.context, error);
}

static int open_early(struct handover_item *item, struct error *error)
{
	const struct file_record *record = (const struct file_record *)item->data;

	if (item->size <= sizeof(*record) || item->data[item->size - 1] != '\0' || item->fd <= 0 ||
	    record->identity[sizeof(record->identity) - 1] != '\0')
		return error_set(error, -EBADMSG, "it cannot read the record of an open file");

	struct bdev_file_options options = { .name = item->name + strlen(FILE_ITEM),
					     .filename = (const char *)(record + 1),
					     .block_size = record->block_size,
					     .uuid = record->uuid,
					     .is_saved = true,
					     .force = true,
					     .read_only = record->read_only,
					     .write_cache = record->write_cache,
					     .no_fallocate = record->no_fallocate,
					     .fd = handover_take_descriptor(item),
					     .is_early = true };

	text_copy(options.identity, sizeof(options.identity), record->identity);
	if (!record->is_uring)
		return bdev_aio_create(&options, opened_early, NULL, error);
	return BUILT_WITH_URING ? bdev_uring_create(&options, opened_early, NULL, error)
				: error_set(error, -ENOTSUP, MISSING_URING);
}

void file_open_early(done_fn *done, void *context)
{
	struct error error;
	int result = 0;

	opening = (typeof(opening)){ 1, done, context };
	list_for_each(struct handover_item, item, &handover_incoming.items, link) {
		if (result == 0 && handover_is_kind(item, FILE_ITEM)) {
			opening.unanswered++;
			result = open_early(item, &error);
		}
	}
	opened_early(NULL, NULL, result < 0 ? &error : NULL);
}
