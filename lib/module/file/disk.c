/* A file bdev's life on the control thread: it is opened and closed on workers of its own. */
#include "module/file/disk.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <linux/magic.h>

#include "control/identity.h"
#include "reactor/descriptor.h"
#include "reactor/runtime.h"
#include "util/log.h"
#include "util/text.h"

#define RETRY_PERIOD (20 * MILLISECOND)

/* Less than a deletion may take, which waits for the opening. A stop waits less. */
#define OPEN_TIMEOUT (20 * SECOND)
#define OPEN_TIMEOUT_WHEN_STOPPING (1 * SECOND)

/* So that a worker is back soon, and a huge command takes turns with the others. */
#define MAX_UNMAP_LENGTH GIB
#define MAX_FILL_LENGTH (16 * MIB)

static struct list open_disks = LIST_INITIALIZER(open_disks);
static struct list abandoned_disks = LIST_INITIALIZER(abandoned_disks); /* Their opening still hangs. */

/* In an upgrade, disks are open without a bdev: before the pause in one process, and after it in the other.
 */
static struct list unused_disks = LIST_INITIALIZER(unused_disks);
static struct hash_table early_disks;
static bool stop_keeps_open;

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

/* The first check keeps us from locking a disk that is somebody else's. */
int file_open_checked(struct bdev_file_options *options, struct open_file *handle, struct uuid *uuid,
		      struct error *error)
{
	char found[BDEV_FILE_IDENTITY_SIZE];

	if (options->identity[0] && options->fd <= 0 &&
	    (bdev_file_identify(options->filename, found, error) < 0 ||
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

static void prepare_on_worker(struct work *work)
{
	struct file_disk *disk = disk_of_work(work);
	int fd = disk->options.fd > 0 ? disk->options.fd : -1;

	if (file_rings_create(disk->engine, &disk->open_error) == 0)
		disk->workers = worker_pool_create(fd, &disk->open_error);
	if (!disk->workers && fd >= 0)
		close(fd);
}

static void close_inherited(struct file_disk *disk)
{
	if (disk->options.fd > 0)
		close(disk->options.fd);
	disk->options.fd = 0;
}

static void close_on_worker(struct work *work)
{
	struct file_disk *disk = disk_of_work(work);

	if (disk->engine->close_disk)
		disk->engine->close_disk(disk);
	if (disk->bdev.name[0]) {
		file_check_for_closing(disk);
		file_sync_for_closing(disk);
	}
	file_remove_canary(disk);
	if (disk->is_open)
		file_close(&disk->handle);
	close_inherited(disk);
}

static int open_disk(struct file_disk *disk)
{
	struct bdev_file_options *options = &disk->options;

	if (file_open_checked(options, &disk->handle, &disk->bdev.uuid, &disk->open_error) < 0)
		return disk->open_error.code;
	disk->is_open = true;
	close_inherited(disk);
	if (!uuid_is_zero(&options->uuid))
		disk->bdev.uuid = options->uuid;
	options->force = disk->handle.may_tear;
	if (!disk->handle.direct)
		log_notice("bdev '%s': %s takes no direct I/O of %u bytes, so it goes through the page cache",
			   options->name, options->filename, disk->handle.block_size);
	if (disk->handle.queues_io && !disk->handle.is_device)
		worker_pool_join_reactors(disk->workers);
	disk->may_map = disk->handle.is_local;
	disk->is_read_by_reactors = disk->handle.file_system == TMPFS_MAGIC;
	disk->first_device = disk->handle.device;
	disk->first_inode = disk->handle.inode;
	file_place_canary(disk, disk->handle.size);
	file_recall_failed_sync(disk);
	file_recall_shrinking(disk);
	file_recall_host_data(disk);
	return disk->engine->open_disk(disk, &disk->open_error);
}

static void open_on_worker(struct work *work)
{
	struct file_disk *disk = disk_of_work(work);

	disk->open_result = open_disk(disk);
	if (!atomic_exchange(&disk->is_awaited, false)) {
		close_on_worker(work);
	} else if (disk->open_result == 0) {
		if (disk->handle.is_device || disk->is_read_by_reactors)
			descriptor_send(disk->handle.fd, &disk->reactor_fd);
		if (disk->worker_wake_fd >= 0)
			descriptor_send(disk->worker_wake_fd, &disk->wake_fd);
	}
}

static void close_in_main_table(const struct file_disk *disk)
{
	if (disk->reactor_fd >= 0)
		close(disk->reactor_fd);
	if (disk->wake_fd >= 0)
		close(disk->wake_fd);
}

/* The workers' descriptors are closed last, since the last close of a device may wait. */
static void start_closing(struct file_disk *disk, void (*done)(struct work *work))
{
	close_in_main_table(disk);
	worker_pool_submit(disk->workers, runtime_control(), &disk->work, close_on_worker, done);
}

static void close_and_free_on_worker(struct work *work)
{
	close_on_worker(work);
	free(disk_of_work(work));
}

void file_disks_close_unused(void)
{
	for (struct file_disk *disk; (disk = list_pop(&unused_disks, struct file_disk, link));) {
		struct worker_pool *workers = disk->workers;

		if (disk->options.is_early)
			hash_remove(&early_disks, &disk->by_name);
		close_in_main_table(disk);
		worker_pool_submit(workers, NULL, &disk->work, close_and_free_on_worker, NULL);
		worker_pool_release(workers);
	}
}

void file_disks_keep_open(bool keeps_open)
{
	stop_keeps_open = keeps_open;
}

/*
 * The block layer frees the disk, so a copy keeps what is open. It has no bdev, and so is not synced: that
 * could take the report of a failed write-back from the next process, which shares the open file.
 */
static bool keep_open(struct file_disk *disk)
{
	struct file_disk *rest = malloc(sizeof(*rest));

	if (!rest)
		return false;
	memcpy(rest, disk, sizeof(*rest));
	rest->bdev.name[0] = '\0';
	list_append(&unused_disks, &rest->link);
	return true;
}

static void closed(struct work *work)
{
	worker_pool_release(disk_of_work(work)->workers);
	bdev_closed(&disk_of_work(work)->bdev);
}

void file_disk_close(void *user)
{
	struct file_disk *disk = user;

	list_remove(&disk->link);
	disk->is_deleted_for_good = !bdev_is_shutting_down();
	if (stop_keeps_open && !disk->is_deleted_for_good) {
		file_hand_over_faults(disk);
		if (keep_open(disk)) {
			bdev_closed(&disk->bdev);
			return;
		}
	}
	start_closing(disk, closed);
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
	bdev->skips_examine = disk->options.skips_examine;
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

static void report_failure(struct file_disk *disk, const struct error *error)
{
	if (disk->workers)
		worker_pool_release(disk->workers);
	disk->created(disk->context, NULL, error);
	bdev_work_end();
}

static void creation_failed(struct work *work)
{
	struct file_disk *disk = disk_of_work(work);

	report_failure(disk, &disk->open_error);
	free(disk);
}

static void register_disk(struct file_disk *disk)
{
	describe(disk);
	file_take_over_faults(disk);
	file_offloads_init(disk);
	if (bdev_register(&disk->bdev, &disk->engine->module, disk->options.name, NULL, &disk->open_error) <
	    0) {
		start_closing(disk, creation_failed);
		return;
	}
	list_append(&open_disks, &disk->link);
	disk->created(disk->context, &disk->bdev, NULL);
	bdev_work_end();
}

static void keep_for_creation(struct file_disk *disk)
{
	list_append(&unused_disks, &disk->link);
	hash_add_string(&early_disks, &disk->by_name, disk->options.name);
	disk->created(disk->context, NULL, NULL);
	bdev_work_end();
}

static void register_early_disk(struct message *message)
{
	register_disk(container_of(message, struct file_disk, work.message));
}

/* It was opened with the options that the old process had from the same saved call. */
static void use_early_disk(struct file_disk *disk, const struct bdev_file_options *options)
{
	list_remove(&disk->link);
	hash_remove(&early_disks, &disk->by_name);
	disk->options.is_early = false;
	disk->options.skips_examine = options->skips_examine;
	disk->options.nowait = options->nowait;
	disk->options.state_directory = options->state_directory;
	bdev_work_begin();
	reactor_send(runtime_control(), &disk->work.message, register_early_disk);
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

static void receive_descriptors(struct file_disk *disk)
{
	descriptors_receive();

	int code = MIN(disk->handle.is_device || disk->is_read_by_reactors ? disk->reactor_fd : 0,
		       disk->worker_wake_fd >= 0 ? disk->wake_fd : 0);

	if (code < 0)
		disk->open_result =
			error_set_errno(&disk->open_error, code, "cannot open %s", disk->options.filename);
}

static void start_opening(struct timer *timer);

static void opened(struct work *work)
{
	struct file_disk *disk = disk_of_work(work);
	struct reactor *control = runtime_control();

	timer_stop(&disk->timer);
	if (list_is_linked(&disk->link)) {
		list_remove(&disk->link);
		free(disk);
		return;
	}
	if (disk->open_result == 0)
		receive_descriptors(disk);
	if (disk->open_result == 0) {
		(disk->options.is_early ? keep_for_creation : register_disk)(disk);
	} else if (disk->open_result == -EBUSY && !disk->is_open && !is_held_by_us(disk) &&
		   control->now < disk->give_up_at && !bdev_is_shutting_down()) {
		/* A target that was killed holds the file until its last write has landed. */
		reactor_start_timer(control, &disk->timer, RETRY_PERIOD, start_opening);
	} else {
		error_prefix(&disk->open_error, "bdev '%s'", disk->options.name);
		start_closing(disk, creation_failed);
	}
}

static int report_hung(const struct bdev_file_options *options, struct error *error)
{
	return error_set(
		error, -ETIMEDOUT,
		"bdev '%s': cannot open %s: its storage does not answer, or its file system is frozen",
		options->name, options->filename);
}

/* The opening cannot be cancelled. It is left to close what it finds, so that calls need not wait for it. */
static void watch_opening(struct timer *timer)
{
	struct file_disk *disk = container_of(timer, struct file_disk, timer);
	struct reactor *control = runtime_control();
	struct error error;

	if (!bdev_is_shutting_down() && control->now < disk->opening_since + OPEN_TIMEOUT) {
		reactor_start_timer(control, timer, OPEN_TIMEOUT_WHEN_STOPPING, watch_opening);
	} else if (atomic_exchange(&disk->is_awaited, false)) {
		list_append(&abandoned_disks, &disk->link);
		report_hung(&disk->options, &error);
		report_failure(disk, &error);
	}
}

static void start_opening(struct timer *timer)
{
	struct file_disk *disk = container_of(timer, struct file_disk, timer);

	disk->is_awaited = true;
	disk->opening_since = runtime_control()->now;
	reactor_start_timer(runtime_control(), timer, OPEN_TIMEOUT_WHEN_STOPPING, watch_opening);
	worker_pool_submit(disk->workers, runtime_control(), &disk->work, open_on_worker, opened);
}

static void prepared(struct work *work)
{
	struct file_disk *disk = disk_of_work(work);

	if (disk->workers) {
		start_opening(&disk->timer);
		return;
	}
	error_prefix(&disk->open_error, "bdev '%s'", disk->options.name);
	creation_failed(work);
}

int file_disk_create(const struct file_engine *engine, const struct bdev_file_options *options,
		     bdev_created_fn *created, void *context, struct error *error)
{
	size_t name_size = strlen(options->name) + 1;
	size_t filename_size = strlen(options->filename) + 1;

	if (bdev_check_name(options->name, error) < 0 ||
	    (options->block_size && bdev_check_block_size(options->name, options->block_size, error) < 0))
		return error->code;
	/* Another attempt would only add a thread to the one that waits. */
	list_for_each(struct file_disk, other, &abandoned_disks, link) {
		if (strcmp(other->options.filename, options->filename) == 0)
			return report_hung(options, error);
	}

	struct file_disk *disk =
		hash_entry(hash_find_string(&early_disks, options->name), struct file_disk, by_name);

	if (disk) {
		disk->created = created;
		disk->context = context;
		use_early_disk(disk, options);
		return 0;
	}
	disk = calloc(1, sizeof(*disk) + name_size + filename_size);
	if (!disk)
		return error_set_errno(error, -ENOMEM, "bdev '%s'", options->name);
	disk->engine = engine;
	disk->reactor_fd = disk->wake_fd = disk->worker_wake_fd = -1;
	pthread_mutex_init(&disk->canary.lock, NULL);
	disk->options = *options;
	disk->options.name = memcpy(disk->texts, options->name, name_size);
	disk->options.filename = memcpy(disk->texts + name_size, options->filename, filename_size);
	disk->give_up_at =
		clock_now() + (options->lock_wait ? options->lock_wait : BDEV_FILE_DEFAULT_LOCK_WAIT);
	disk->created = created;
	disk->context = context;
	bdev_work_begin();
	work_submit(runtime_control(), &disk->work, prepare_on_worker, prepared);
	return 0;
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
