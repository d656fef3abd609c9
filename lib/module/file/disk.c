/* A file bdev's life on the control thread: opened, rescanned and closed, each on a worker. */
#include "module/file/disk.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "control/identity.h"
#include "reactor/runtime.h"
#include "util/log.h"
#include "util/text.h"

#define RETRY_PERIOD (20 * MILLISECOND)

/* So that a worker is back soon, and a huge command takes turns with the others. */
#define MAX_UNMAP_LENGTH GIB
#define MAX_FILL_LENGTH (16 * MIB)

struct rescan {
	struct work work;
	struct file_disk *disk;
	struct bdev_file_options options;
	struct open_file reopened; /* Its inode is 0 in a mere rescan. */
	struct error error;
	uint64_t size;
	done_fn *done;
	void *context;
};

static struct list open_disks = LIST_INITIALIZER(open_disks);

static struct file_disk *disk_of_work(struct work *work)
{
	return container_of(work, struct file_disk, work);
}

static int check_identity(const struct bdev_file_options *options, const char *found, struct error *error)
{
	if (file_identity_matches(options->identity, found))
		return 0;
	return identity_report_mismatch(options->name, options->filename, options->identity, found,
					options->is_saved, error);
}

/* Fills in options->identity. The first check keeps us from locking a disk that is somebody else's. */
static int open_checked(struct bdev_file_options *options, struct open_file *handle, struct uuid *uuid,
			struct error *error)
{
	char found[BDEV_FILE_IDENTITY_SIZE];

	if (options->identity[0] && (bdev_file_identify(options->filename, found, error) < 0 ||
				     check_identity(options, found, error) < 0))
		return error->code;
	if (file_open(handle, options, error) < 0)
		return error->code;
	if (file_identify(handle, options, found, uuid, error) < 0 ||
	    check_identity(options, found, error) < 0) {
		file_close(handle);
		return error->code;
	}
	/* What was saved stays, since it may have a fact that this kernel does not report. */
	if (!options->identity[0])
		memcpy(options->identity, found, sizeof(found));
	return 0;
}

static void open_on_worker(struct work *work)
{
	struct file_disk *disk = disk_of_work(work);
	struct bdev_file_options *options = &disk->options;

	disk->open_result = file_rings_create(disk->engine, &disk->open_error);
	if (disk->open_result == 0)
		disk->open_result = open_checked(options, &disk->handle, &disk->bdev.uuid, &disk->open_error);
	if (disk->open_result < 0)
		return;
	if (!uuid_is_zero(&options->uuid))
		disk->bdev.uuid = options->uuid;
	options->force = disk->handle.may_tear;
	if (!disk->handle.direct)
		log_notice("bdev '%s': %s takes no direct I/O of %u bytes, so it goes through the page cache",
			   options->name, options->filename, disk->handle.block_size);
}

/* Hosts may leave without a flush. */
void file_disk_destroy(void *user)
{
	const struct file_disk *disk = user;

	if (disk->open_result == 0 && !disk->options.read_only && fdatasync(disk->handle.fd) < 0)
		log_error("bdev '%s': cannot sync %s: %s", disk->options.name, disk->options.filename,
			  strerror(errno));
	file_close(&disk->handle);
}

static void close_on_worker(struct work *work)
{
	file_disk_destroy(disk_of_work(work));
}

static void describe(struct file_disk *disk)
{
	const struct open_file *handle = &disk->handle;
	struct bdev *bdev = &disk->bdev;

	bdev->user = disk;
	bdev->block_size = handle->block_size;
	bdev->physical_block_size =
		IS_POWER_OF_TWO(handle->physical_block_size) ? handle->physical_block_size : 0;
	bdev->block_count = handle->size / handle->block_size;
	bdev->numa_node = -1;
	bdev->read_only = disk->options.read_only;
	bdev->io_types = BDEV_IO_BIT(BDEV_IO_READ) | (handle->is_device ? 0 : BDEV_SEEK_TYPES);
	if (bdev->read_only)
		return;
	bdev->write_cache = true;
	bdev->allows_write_cache = disk->options.write_cache;
	bdev->native_fua = true;
	bdev->serialize_overlap = true;
	bdev->io_types |= BDEV_IO_BIT(BDEV_IO_WRITE) | BDEV_IO_BIT(BDEV_IO_FLUSH);
	/* A copy may share extents, which thins a file just as a hole does. */
	if (disk->options.no_fallocate)
		return;
	bdev->io_types |= BDEV_IO_BIT(BDEV_IO_WRITE_ZEROES) |
			  (handle->is_device ? 0 : BDEV_IO_BIT(BDEV_IO_COPY)) |
			  (handle->can_deallocate ? BDEV_IO_BIT(BDEV_IO_UNMAP) : 0);
	bdev->unmapped_reads_zeros = handle->can_deallocate && !handle->is_device;
	bdev->limits.max_blocks[BDEV_IO_UNMAP] = MAX_UNMAP_LENGTH / handle->block_size;
	bdev->limits.max_blocks[BDEV_IO_WRITE_ZEROES] = MAX_FILL_LENGTH / handle->block_size;
	bdev->limits.max_blocks[BDEV_IO_COPY] = MAX_FILL_LENGTH / handle->block_size;
}

static void creation_failed(struct work *work)
{
	struct file_disk *disk = disk_of_work(work);

	disk->created(disk->context, NULL, &disk->open_error);
	free(disk);
	bdev_work_end();
}

static void register_disk(struct file_disk *disk)
{
	describe(disk);
	file_offloads_init(disk);
	disk->open_result = bdev_register(&disk->bdev, &disk->engine->module, disk->options.name, NULL,
					  &disk->open_error);
	if (disk->open_result < 0) {
		work_submit(runtime_control(), &disk->work, close_on_worker, creation_failed);
		return;
	}
	list_append(&open_disks, &disk->link);
	disk->created(disk->context, &disk->bdev, NULL);
	bdev_work_end();
}

/* A bdev of our own will not let go, so there is no point in waiting. */
static bool is_held_by_us(struct file_disk *disk)
{
	list_for_each(struct file_disk, other, &open_disks, link) {
		if (other->handle.device == disk->handle.device &&
		    other->handle.inode == disk->handle.inode) {
			error_format(&disk->open_error, -EBUSY,
				     "%s is in use by bdev '%s'; delete that first", disk->options.filename,
				     other->bdev.name);
			return true;
		}
	}
	return false;
}

static void start_opening(struct timer *retry);

static void opened(struct work *work)
{
	struct file_disk *disk = disk_of_work(work);
	struct reactor *control = runtime_control();

	if (disk->open_result == 0) {
		register_disk(disk);
	} else if (disk->open_result == -EBUSY && !is_held_by_us(disk) && control->now < disk->give_up_at &&
		   !bdev_is_shutting_down()) {
		/* A target that was killed holds the file until its last write has landed. */
		reactor_start_timer(control, &disk->retry, RETRY_PERIOD, start_opening);
	} else {
		error_prefix(&disk->open_error, "bdev '%s'", disk->options.name);
		creation_failed(work);
	}
}

static void start_opening(struct timer *retry)
{
	work_submit(runtime_control(), &container_of(retry, struct file_disk, retry)->work, open_on_worker,
		    opened);
}

int file_disk_create(const struct file_engine *engine, const struct bdev_file_options *options,
		     bdev_created_fn *created, void *context, struct error *error)
{
	size_t name_size = strlen(options->name) + 1;
	size_t filename_size = strlen(options->filename) + 1;

	if (bdev_check_name(options->name, error) < 0 ||
	    (options->block_size && bdev_check_block_size(options->name, options->block_size, error) < 0))
		return error->code;

	struct file_disk *disk = calloc(1, sizeof(*disk) + name_size + filename_size);

	if (!disk)
		return error_set_errno(error, -ENOMEM, "bdev '%s'", options->name);
	disk->engine = engine;
	disk->options = *options;
	disk->options.name = memcpy(disk->texts, options->name, name_size);
	disk->options.filename = memcpy(disk->texts + name_size, options->filename, filename_size);
	disk->give_up_at =
		clock_now() + (options->lock_wait ? options->lock_wait : BDEV_FILE_DEFAULT_LOCK_WAIT);
	disk->created = created;
	disk->context = context;
	bdev_work_begin();
	start_opening(&disk->retry);
	return 0;
}

void file_disk_stop(void *user)
{
	list_remove(&((struct file_disk *)user)->link);
}

const struct bdev_file_options *bdev_file_options(const struct bdev *bdev)
{
	return &container_of(bdev, struct file_disk, bdev)->options;
}

json_t *file_disk_describe(const struct bdev *bdev)
{
	const struct bdev_file_options *options = bdev_file_options(bdev);
	struct error fault;
	char escaped[2 * ERROR_MESSAGE_SIZE];
	bool has_fault = file_report_fault(container_of(bdev, struct file_disk, bdev), &fault) < 0;

	/* The message may be cut within a character. */
	text_escape(escaped, sizeof(escaped), has_fault ? fault.message : "");
	return json_pack("{s:{s:s, s:b, s:b, s:b, s:b, s:s*}}", bdev_module_name(bdev), "filename",
			 options->filename, "block_size_override", options->block_size != 0, "readonly",
			 bdev->read_only, "fallocate", !options->no_fallocate, "nowait", options->nowait,
			 "fault", has_fault ? escaped : NULL);
}

static void rescan_on_worker(struct work *work)
{
	struct rescan *rescan = container_of(work, struct rescan, work);
	int result = file_read_size(&rescan->disk->handle, &rescan->size);

	if (result < 0)
		error_format_errno(&rescan->error, result, "cannot read the size of %s",
				   rescan->options.filename);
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

	if (open_checked(&rescan->options, new, &unused, &error) < 0) {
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
	} else if (disk->fault == FILE_UNLINKED) {
		return file_report_fault(disk, error);
	}
	if (rescan->size >= bdev->block_size) {
		bdev_resize(bdev, rescan->size / bdev->block_size);
		file_identity_resize(disk->options.identity, rescan->size);
		disk->fault = FILE_INTACT;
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

static void rescanned(struct work *work)
{
	struct rescan *rescan = container_of(work, struct rescan, work);
	struct file_disk *disk = rescan->disk;
	struct error error;

	rescan->done(rescan->context, take_over_size(disk, rescan, &error) < 0 ? &error : NULL);
	free(rescan);
	bdev_put(&disk->bdev);
}

static int start_rescan(struct bdev *bdev, const char *identity, done_fn *done, void *context,
			struct error *error)
{
	struct rescan *rescan = calloc(1, sizeof(*rescan));

	if (!rescan)
		return error_set_errno(error, -ENOMEM, "bdev '%s'", bdev->name);
	rescan->disk = container_of(bdev, struct file_disk, bdev);
	rescan->options = rescan->disk->options;
	if (identity)
		text_copy(rescan->options.identity, sizeof(rescan->options.identity), identity);
	rescan->done = done;
	rescan->context = context;
	bdev_get(bdev);
	work_submit(runtime_control(), &rescan->work, identity ? reopen_on_worker : rescan_on_worker,
		    rescanned);
	return 0;
}

int bdev_file_rescan(struct bdev *bdev, done_fn *done, void *context, struct error *error)
{
	if (bdev->module->ops.submit != file_submit)
		return error_set(error, -ENODEV, "bdev %s has no file to look at: it is a %s bdev",
				 bdev->name, bdev_module_name(bdev));
	return start_rescan(bdev, NULL, done, context, error);
}

int bdev_file_reopen(struct bdev *bdev, const char *identity, done_fn *done, void *context,
		     struct error *error)
{
	return start_rescan(bdev, identity, done, context, error);
}
