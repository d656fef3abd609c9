/*
 * A file that changes under its bdev. A write would grow a truncated file again, and what was cut off would
 * then read as zeros. What is written to a deleted file is gone at the next start.
 */
#include "module/file/disk.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>

#include "util/log.h"

int file_report_fault(const struct file_disk *disk, struct error *error)
{
	enum file_fault fault = disk->fault;
	char method[32] = "heddle_accept_disk";

	if (fault == FILE_INTACT)
		return 0;
	if (fault == FILE_SHRUNK)
		snprintf(method, sizeof(method), "bdev_%s_rescan", disk->engine->module.name);
	return error_set(error, -ENODATA,
			 "bdev '%s' fails all I/O, because %s %s. To go on with what is there now, run: "
			 "heddlectl %s '%s'",
			 disk->bdev.name, disk->options.filename,
			 fault == FILE_SHRUNK ? "has shrunk" : "was deleted or replaced", method,
			 disk->bdev.name);
}

/* It asks only for what the kernel has in memory, so it does not wait for a file server. */
static enum file_fault find_fault(const struct file_disk *disk)
{
	const struct open_file *handle = &disk->handle;
	uint64_t size = disk->bdev.block_count * handle->block_size;
	struct statx status;

	if (statx(handle->fd, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_SIZE | STATX_NLINK, &status) < 0)
		return FILE_INTACT;
	if (handle->has_name && (status.stx_mask & STATX_NLINK) && status.stx_nlink == 0)
		return FILE_UNLINKED;
	return (status.stx_mask & STATX_SIZE) && status.stx_size < size ? FILE_SHRUNK : FILE_INTACT;
}

/* A block device refuses by itself what lies beyond its end. */
int file_check(struct file_disk *disk)
{
	if (disk->handle.is_device)
		return 0;

	enum file_fault known = disk->fault;
	enum file_fault found = find_fault(disk);
	struct error error;

	if (likely(known == FILE_INTACT && found == FILE_INTACT))
		return 0;
	if (found > known && atomic_compare_exchange_strong(&disk->fault, &known, found) &&
	    file_report_fault(disk, &error) < 0)
		log_error("%s", error.message);
	return -ENODATA;
}
