/* Syncs: how commands share them, and how a failed one is remembered. */
#include "module/file/disk.h"

#include <errno.h>
#include <limits.h>
#include <string.h>
#include <unistd.h>

#include "util/file.h"
#include "util/log.h"

#define MAX_SYNC_DELAY MILLISECOND
#define REMEDY "repair the storage, then delete the bdev and create it again with the same uuid"

/*
 * Hosts outlive a restart. With a write cache, a Flush that succeeded then would vouch for writes that were
 * acknowledged and lost, so an empty file in the state directory records the failure.
 */
static bool name_record(const struct file_disk *disk, char path[PATH_MAX])
{
	return disk->options.write_cache && file_name_record(disk, "failed-sync", path);
}

void file_inherit_failed_sync(struct file_disk *disk)
{
	disk->sync_error = -EIO;
	log_error("bdev '%s': a sync of %s failed before this start. Writes may be lost, so whatever needs "
		  "a sync still fails; " REMEDY,
		  disk->options.name, disk->options.filename);
}

void file_recall_failed_sync(struct file_disk *disk)
{
	char path[PATH_MAX];

	if (!name_record(disk, path))
		return;
	if (!disk->options.is_saved)
		unlink(path);
	else if (access(path, F_OK) == 0)
		file_inherit_failed_sync(disk);
}

/* The kernel reports a failed write-back once and drops the data: a later success would be a lie. */
static void sync_or_fail(struct file_disk *disk)
{
	char path[PATH_MAX];
	struct error error;
	int code;

	do
		code = fdatasync(disk->handle.sync_fd) < 0 ? errno : 0;
	while (code == EINTR);
	if (code == 0)
		return;
	disk->sync_error = code == ENOSPC || code == EDQUOT ? -code : -EIO;
	log_error(
		"bdev '%s': cannot sync %s: %s. Writes may be lost, so whatever needs a sync fails from now "
		"on; " REMEDY,
		disk->bdev.name, disk->options.filename, strerror(code));
	if (name_record(disk, path) && file_replace(path, "", 0, &error) < 0)
		log_error("bdev '%s': a restart will forget the failed sync: %s", disk->bdev.name,
			  error.message);
}

/* Hosts may leave without a flush. */
void file_sync_for_closing(struct file_disk *disk)
{
	char path[PATH_MAX];

	if (!disk->options.read_only)
		sync_or_fail(disk);
	if (disk->is_deleted_for_good && disk->sync_error && name_record(disk, path))
		unlink(path);
}

/* Syncs run one at a time, so any that began after the flush came has ended, and has done its work. */
static int sync_on_worker(struct bdev_io *io)
{
	struct file_disk *disk = file_disk_of(io);

	if (file_check(disk) < 0)
		return -ENODATA;
	if (!disk->sync_error && disk->syncs_begun == io->scratch.number) {
		disk->syncs_begun++;
		sync_or_fail(disk);
	}
	return disk->sync_error;
}

static void start_sync(struct timer *delay)
{
	struct file_channel *own = container_of(delay, struct file_channel, sync_delay);
	struct bdev_io *io = own->leading_flush = list_pop(&own->next_flushes, struct bdev_io, link);

	timer_stop(delay);
	if (!io)
		return;
	list_append_all(&own->following_flushes, &own->next_flushes);
	io->scratch.number = own->syncs_at_last_flush;
	bdev_offload(&file_disk_of(io)->syncs, io);
}

/* A sync costs a disk more than many writes, and one that began now would miss those that are about to end.
 */
static void plan_sync(struct file_channel *own)
{
	if (own->leading_flush || list_is_empty(&own->next_flushes) || timer_is_running(&own->sync_delay))
		return;
	own->awaited_writes = own->writes_to_sync;
	if (own->awaited_writes == 0)
		start_sync(&own->sync_delay);
	else
		reactor_start_timer(own->channel->reactor, &own->sync_delay, MAX_SYNC_DELAY, start_sync);
}

static void sync_done(struct bdev_io *io, int result)
{
	struct file_channel *own = file_channel_of(io->channel);

	for (; io; io = list_pop(&own->following_flushes, struct bdev_io, link))
		bdev_io_complete_errno(io, result);
	own->leading_flush = NULL;
	plan_sync(own);
}

void file_complete_after_sync(struct bdev_io *io)
{
	struct file_channel *own = file_channel_of(io->channel);

	own->syncs_at_last_flush = file_disk_of(io)->syncs_begun;
	list_append(&own->next_flushes, &io->link);
	plan_sync(own);
}

void file_end_write_to_sync(struct bdev_io *io, bool is_whole)
{
	struct file_channel *own = file_channel_of(io->channel);
	bool is_awaited = timer_is_running(&own->sync_delay);

	own->writes_to_sync--;
	if (is_whole)
		file_complete_after_sync(io);
	if (is_awaited && --own->awaited_writes == 0)
		start_sync(&own->sync_delay);
}

void file_syncs_init(struct file_disk *disk)
{
	file_offload_init(disk, &disk->syncs, 1, sync_on_worker, sync_done);
}
