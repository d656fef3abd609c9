/* Opening a file or block device for ourselves alone, and finding out what it can do. */
#include "module/file/disk.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/statfs.h>
#include <unistd.h>

#include <linux/fs.h>
#include <linux/magic.h>

#include "util/defaults.h"
#include "util/file.h"
#include "util/text.h"

#define SECTOR 512U
#define PAGE 4096U

/* STATX_DIO_READ_ALIGN and the place of stx_dio_read_offset_align, which headers before Linux 6.14 lack. */
#define DIO_READ_ALIGN 0x20000U
#define DIO_READ_ALIGN_OFFSET 0xb4

int file_read_size(const struct open_file *handle, uint64_t *size)
{
	struct stat status;

	if (handle->is_device)
		return ioctl(handle->fd, BLKGETSIZE64, size) < 0 ? -errno : 0;
	if (fstat(handle->fd, &status) < 0)
		return -errno;
	*size = (uint64_t)status.st_size;
	return 0;
}

static uint64_t disk_number(dev_t device, const char *attribute, uint64_t fallback)
{
	char line[32];
	uint64_t value;

	if (file_read_disk_attribute(device, attribute, line, sizeof(line)) &&
	    text_to_number(line, UINT64_MAX, &value))
		return value;
	return fallback;
}

static int refuse_opening(const struct bdev_file_options *options, int code, struct error *error)
{
	const char *remedy =
		code == -EACCES	 ? "; grant it to the user that the target runs as"
		: code == -EROFS ? "; set readonly, or if the target is a service, add it to ReadWritePaths="
				 : "";

	return error_set(error, code, "cannot open %s for %s: %s%s", options->filename,
			 options->read_only ? "reading" : "reading and writing", strerror(-code), remedy);
}

static int find(struct open_file *handle, const struct bdev_file_options *options, struct error *error)
{
	const char *path = options->filename;
	struct stat status;

	if ((options->fd > 0 ? fstat(options->fd, &status) : stat(path, &status)) < 0)
		return error_set_errno(error, -errno, "cannot open %s", path);
	if (!S_ISREG(status.st_mode) && !S_ISBLK(status.st_mode))
		return error_set(error, -EINVAL, "%s is neither a regular file nor a block device", path);
	handle->is_device = S_ISBLK(status.st_mode);
	handle->has_name = !handle->is_device && status.st_nlink > 0;
	handle->device = handle->is_device ? status.st_rdev : status.st_dev;
	handle->inode = handle->is_device ? 0 : status.st_ino;
	return 0;
}

int bdev_file_identify(const char *path, char identity[BDEV_FILE_IDENTITY_SIZE], struct error *error)
{
	const struct bdev_file_options options = { .filename = path, .read_only = true };
	struct open_file handle = { .fd = -1 };
	struct uuid unused;

	if (find(&handle, &options, error) < 0)
		return error->code;
	handle.fd = open(path, O_RDONLY | O_CLOEXEC);
	if (handle.fd < 0)
		return refuse_opening(&options, -errno, error);

	int result = file_identify(&handle, &options, identity, &unused, error);

	close(handle.fd);
	return result;
}

static void find_file_system(struct open_file *handle)
{
	struct statfs status;
	uint32_t type = !handle->is_device && fstatfs(handle->fd, &status) == 0 ? (uint32_t)status.f_type : 0;

	handle->file_system = type;
	handle->is_local = type == EXT4_SUPER_MAGIC || type == XFS_SUPER_MAGIC || type == BTRFS_SUPER_MAGIC ||
			   type == TMPFS_MAGIC;
}

/* O_EXCL and the locks last as long as any I/O on the descriptor, even past the end of the process. */
static int open_exclusively(struct open_file *handle, const struct bdev_file_options *options,
			    struct error *error)
{
	const char *path = options->filename;

	if (find(handle, options, error) < 0)
		return error->code;

	int flags = (options->read_only ? O_RDONLY : O_RDWR) | (handle->is_device ? O_EXCL : 0) | O_CLOEXEC;

	handle->fd = options->fd > 0 ? fcntl(options->fd, F_DUPFD_CLOEXEC, 0) : open(path, flags);
	if (handle->fd < 0 && errno == EBUSY)
		return error_set(
			error, -EBUSY,
			"%s is in use: it is mounted, swapped on, held by LVM or md, or served by another "
			"target; free it first",
			path);
	if (handle->fd < 0)
		return refuse_opening(options, -errno, error);
	find_file_system(handle);
	return file_lock(handle, options, error);
}

static int examine_device(struct open_file *handle, const struct bdev_file_options *options,
			  struct error *error)
{
	const char *path = options->filename;
	unsigned int sector = 0;
	int read_only = 0;

	if (ioctl(handle->fd, BLKSSZGET, &sector) < 0 || ioctl(handle->fd, BLKROGET, &read_only) < 0 ||
	    ioctl(handle->fd, BLKPBSZGET, &handle->physical_block_size) < 0)
		return error_set_errno(error, -errno, "cannot examine %s", path);
	if (read_only && !options->read_only)
		return error_set(error, -EROFS, "%s is read-only; set readonly", path);
	handle->block_size = options->block_size ? options->block_size : sector;
	if (handle->block_size < sector)
		return error_set(error, -EINVAL, "%s has blocks of %u bytes, so block_size cannot be %u",
				 path, sector, handle->block_size);
	handle->memory_alignment = handle->length_alignment = sector;
	/* The kernel makes an FUA of it, which it drops if there is no cache, or turns into shared flushes.
	 */
	handle->dsync_alignment = sector;
	handle->can_deallocate = disk_number(handle->device, "queue/discard_max_bytes", 0) > 0;
	return 0;
}

/* A hole past the end changes no data. A full file system may have no room even for that. */
static bool can_punch_holes(const struct open_file *handle)
{
	return fallocate(handle->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
			 (off_t)ROUND_UP(handle->size, MIB), PAGE) == 0 ||
	       errno == ENOSPC || errno == EDQUOT;
}

/* Whether the disk beneath a file makes one write durable without flushing a whole cache. */
static bool has_cheap_fua(const struct open_file *handle)
{
	char mode[32];

	return disk_number(handle->device, "queue/fua", 0) ||
	       (file_read_disk_attribute(handle->device, "queue/write_cache", mode, sizeof(mode)) &&
		strcmp(mode, "write through") == 0);
}

static int examine_file(struct open_file *handle, const struct bdev_file_options *options,
			struct error *error)
{
	struct statx status = { 0 };

	/* Never by what lies below: the blocks of a disk must not change when its file moves. */
	handle->block_size = options->block_size ? options->block_size : BDEV_FILE_DEFAULT_BLOCK_SIZE;
	if (statx(handle->fd, "", AT_EMPTY_PATH, STATX_DIOALIGN | DIO_READ_ALIGN, &status) < 0 &&
	    file_error_may_pass(-errno))
		return error_set_errno(error, -errno, "cannot examine %s", options->filename);
	handle->physical_block_size = status.stx_blksize >= PAGE ? PAGE : SECTOR;
	if (status.stx_mask & STATX_DIOALIGN) {
		handle->memory_alignment = status.stx_dio_mem_align;
		handle->length_alignment = status.stx_dio_offset_align;
	} else {
		handle->length_alignment =
			(uint32_t)disk_number(handle->device, "queue/logical_block_size", SECTOR);
		handle->memory_alignment = handle->length_alignment;
	}
	/* With shared extents XFS asks more of writes, but itself takes smaller ones through the page cache.
	 */
	if (status.stx_mask & DIO_READ_ALIGN)
		memcpy(&handle->length_alignment, (char *)&status + DIO_READ_ALIGN_OFFSET, sizeof(uint32_t));
	/* Such a write would be synced in the thread that submits it. */
	if (has_cheap_fua(handle) && IS_POWER_OF_TWO(status.stx_blksize))
		handle->dsync_alignment = status.stx_blksize;
	handle->can_deallocate = !options->read_only && !options->no_fallocate && can_punch_holes(handle);
	return 0;
}

/* A page is allowed on any storage: SPDK's scripts name it, and nvmet gives it to every file. */
static uint32_t max_block_size(const struct open_file *handle)
{
	return MAX((uint32_t)disk_number(handle->device, "queue/physical_block_size", PAGE), PAGE);
}

static int examine(struct open_file *handle, const struct bdev_file_options *options, struct error *error)
{
	int result = file_read_size(handle, &handle->size);

	if (result < 0)
		return error_set_errno(error, result, "cannot read the size of %s", options->filename);
	if ((handle->is_device ? examine_device : examine_file)(handle, options, error) < 0)
		return error->code;
	if (handle->size < handle->block_size)
		return error_set(
			error, -EINVAL,
			"%s is smaller than one block of %u bytes; give a file its size with truncate -s",
			options->filename, handle->block_size);
	handle->may_tear = handle->block_size > PAGE && handle->block_size > max_block_size(handle);
	if (handle->may_tear && !options->force)
		return error_set(
			error, -EINVAL,
			"a loss of power could tear a block of %u bytes on %s, though hosts rely on whole "
			"blocks; give a block_size of at most %u, or set force",
			handle->block_size, options->filename, max_block_size(handle));

	handle->direct =
		IS_POWER_OF_TWO(handle->memory_alignment) && IS_POWER_OF_TWO(handle->length_alignment) &&
		handle->length_alignment <= handle->block_size && fcntl(handle->fd, F_SETFL, O_DIRECT) == 0;
	handle->queues_io = handle->direct && (handle->is_device || handle->file_system == EXT4_SUPER_MAGIC ||
					       handle->file_system == XFS_SUPER_MAGIC);
	handle->is_cached = handle->is_local && (!handle->direct || handle->file_system == TMPFS_MAGIC);
	if (!handle->direct)
		handle->memory_alignment = handle->length_alignment = 1;
	if (!handle->direct || options->write_cache || options->read_only)
		handle->dsync_alignment = 0;
	return 0;
}

/* A failed write-back is reported once to each open file, and a write with RWF_DSYNC could take that report.
 */
static void open_for_syncs(struct open_file *handle)
{
	char path[48];

	handle->sync_fd = handle->fd;
	if (!handle->dsync_alignment || handle->is_device)
		return;
	snprintf(path, sizeof(path), "/proc/thread-self/fd/%d", handle->fd);

	int fd = open(path, O_RDWR | O_CLOEXEC);

	if (fd >= 0)
		handle->sync_fd = fd;
	else
		handle->dsync_alignment = 0;
}

void file_close(const struct open_file *handle)
{
	if (handle->sync_fd != handle->fd)
		close(handle->sync_fd);
	close(handle->fd);
}

int file_open(struct open_file *handle, const struct bdev_file_options *options, struct error *error)
{
	*handle = (struct open_file){ .fd = -1 };

	int result = open_exclusively(handle, options, error);

	if (result == 0)
		result = examine(handle, options, error);
	if (result == 0)
		open_for_syncs(handle);
	if (result < 0 && handle->fd >= 0) {
		close(handle->fd);
		handle->fd = -1;
	}
	return result;
}
