/*
 * Files whose I/O is a copy from or to the page cache. A worker does many such copies in a row, which is
 * cheaper than any queue of the kernel's. A file on tmpfs is memory, like a RAM disk, and reading it takes no
 * lock. So a reactor reads it itself.
 */
#include "module/file/disk.h"

#include <limits.h>

#include <linux/magic.h>

#include "util/file.h"

/* Whatever is unusual is left to the workers, whose check decides. */
static bool looks_intact(const struct file_disk *disk)
{
	struct stat status;

	return disk->is_read_by_reactors && !disk->has_shrunk && !disk->is_replaced &&
	       file_stat_cached(disk->options.filename, &status) == 0 &&
	       status.st_dev == disk->first_device && status.st_ino == disk->first_inode &&
	       (uint64_t)status.st_size >= disk->bdev.block_count * disk->bdev.block_size &&
	       !file_has_lost_canary(disk);
}

bool file_read_on_reactor(struct bdev_io *io)
{
	struct file_channel *own = file_channel_of(io->channel);
	const struct file_disk *disk = file_disk_of(io);
	uint64_t now = io->channel->reactor->now;

	/* Once for all the reads of a pass. */
	if (own->checked_at != now) {
		own->checked_at = now;
		own->looks_intact = looks_intact(disk);
	}
	if (!own->looks_intact || io->iov_count > IOV_MAX ||
	    (uint64_t)preadv(disk->reactor_fd, io->iov, io->iov_count, (off_t)bdev_io_offset(io)) !=
		    bdev_io_length(io))
		return false;
	bdev_io_complete(io, NVME_STATUS_SUCCESS);
	return true;
}

/* Whatever does not end whole is done again, beside others, by file_transfer(). */
static void copy_on_worker(struct bdev_io **ios, unsigned int count, int *results)
{
	struct file_disk *disk = file_disk_of(ios[0]);
	const struct open_file *handle = &disk->handle;
	int read_flags = handle->file_system == TMPFS_MAGIC ? 0 : RWF_NOWAIT;
	int fault = file_check(disk);

	for (unsigned int i = 0; i < count; i++) {
		const struct bdev_io *io = ios[i];
		off_t offset = (off_t)bdev_io_offset(io);
		ssize_t moved = 0;

		if (!fault)
			moved = io->type == BDEV_IO_READ
					? preadv2(handle->fd, io->iov, io->iov_count, offset, read_flags)
					: pwritev(handle->fd, io->iov, io->iov_count, offset);
		results[i] = (int)MAX(moved, 0);
	}
}

static void copied(struct bdev_io *io, int result)
{
	file_ring_finish(io, result);
}

void file_submit_cached(struct bdev_io **ios, unsigned int count)
{
	static const struct file_batch_ops ops = { .run = copy_on_worker, .done = copied };

	for (unsigned int i = 0; i < count; i++)
		file_batch_add(ios[i], &ops);
	file_batches_start(file_channel_of(ios[0]->channel));
}
