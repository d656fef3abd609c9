/* A file bdev's life on the control thread: opened, rescanned and closed, each on a worker. */
#include "module/file/disk.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "reactor/runtime.h"
#include "util/log.h"

#define RETRY_PERIOD (20 * MILLISECOND)

/* So that a worker is back soon, and a huge command takes turns with the others. */
#define MAX_UNMAP_LENGTH GIB
#define MAX_FILL_LENGTH (16 * MIB)

struct rescan {
	struct work work;
	struct file_disk *disk;
	int result;
	uint64_t size;
	done_fn *done;
	void *context;
};

static struct list open_disks = LIST_INITIALIZER(open_disks);

static struct file_disk *disk_of_work(struct work *work)
{
	return container_of(work, struct file_disk, work);
}

static void open_on_worker(struct work *work)
{
	struct file_disk *disk = disk_of_work(work);
	const struct bdev_file_options *options = &disk->options;

	disk->open_result = file_rings_create(disk->engine, &disk->open_error);
	if (disk->open_result == 0)
		disk->open_result = file_open(&disk->handle, options, &disk->open_error);
	if (disk->open_result < 0)
		return;
	disk->bdev.uuid = options->uuid;

	int is_lasting = uuid_is_zero(&options->uuid) ? file_identify(&disk->handle, &disk->bdev.uuid) : 1;

	if (is_lasting < 0) {
		disk->open_result = error_set_errno(&disk->open_error, is_lasting, "cannot identify %s",
						    options->filename);
		close(disk->handle.fd);
		return;
	}
	if (!is_lasting)
		log_warning(
			"bdev '%s': %s has no lasting identity, so its UUID may change after a reboot, or "
			"come again for other data; give it a uuid",
			options->name, options->filename);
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
	close(disk->handle.fd);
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

json_t *file_disk_describe(const struct bdev *bdev)
{
	const struct bdev_file_options *options = &container_of(bdev, struct file_disk, bdev)->options;

	return json_pack("{s:{s:s, s:b, s:b, s:b, s:b}}", bdev_module_name(bdev), "filename",
			 options->filename, "block_size_override", options->block_size != 0, "readonly",
			 bdev->read_only, "fallocate", !options->no_fallocate, "nowait", options->nowait);
}

static void rescan_on_worker(struct work *work)
{
	struct rescan *rescan = container_of(work, struct rescan, work);

	rescan->result = file_read_size(&rescan->disk->handle, &rescan->size);
}

static int take_over_size(struct file_disk *disk, const struct rescan *rescan, struct error *error)
{
	struct bdev *bdev = &disk->bdev;
	const char *path = disk->options.filename;

	if (bdev_is_deleted(bdev))
		return error_set(error, -ENODEV, "bdev '%s' is being deleted", bdev->name);
	if (rescan->result < 0)
		return error_set_errno(error, rescan->result, "bdev '%s': cannot read the size of %s",
				       bdev->name, path);
	if (rescan->size >= bdev->block_size) {
		bdev_resize(bdev, rescan->size / bdev->block_size);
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

int bdev_file_rescan(struct bdev *bdev, done_fn *done, void *context, struct error *error)
{
	if (bdev->module->ops.submit != file_submit)
		return error_set(error, -ENODEV, "bdev %s has no file to look at: it is a %s bdev",
				 bdev->name, bdev_module_name(bdev));

	struct rescan *rescan = calloc(1, sizeof(*rescan));

	if (!rescan)
		return error_set_errno(error, -ENOMEM, "bdev '%s'", bdev->name);
	rescan->disk = container_of(bdev, struct file_disk, bdev);
	rescan->done = done;
	rescan->context = context;
	bdev_get(bdev);
	work_submit(runtime_control(), &rescan->work, rescan_on_worker, rescanned);
	return 0;
}
