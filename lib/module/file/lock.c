/* Keeping other programs off a file or device. flock() and fcntl() do not see each other, so it takes both.
 */
#include "module/file/disk.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/vfs.h>

#include <linux/magic.h>

#include "util/file.h"
#include "util/text.h"

/*
 * QEMU takes a shared lock on one byte for each thing that it does, or forbids others to do. A reader that
 * locked the whole file would keep out a QEMU that only reads, too.
 */
enum {
	QEMU_READS = 100,
	QEMU_FORBIDS_WRITING = 201,
	QEMU_FORBIDS_RESIZING = 203,
};

struct loop_search {
	char path[PATH_MAX];
	struct stat status;
	bool is_local;
	char *name;
};

static bool lock_range(int fd, short type, off_t start, off_t length)
{
	struct flock lock = { .l_type = type, .l_whence = SEEK_SET, .l_start = start, .l_len = length };

	return fcntl(fd, F_OFD_SETLK, &lock) == 0;
}

/* There flock() is a lock on the whole byte range, which would stand in the way of our own. */
static bool is_on_smb(int fd)
{
	struct statfs status;

	return fstatfs(fd, &status) == 0 &&
	       ((uint32_t)status.f_type == CIFS_SUPER_MAGIC || (uint32_t)status.f_type == SMB2_SUPER_MAGIC);
}

static bool take_locks(const struct open_file *handle, bool read_only)
{
	int fd = handle->fd;

	/* On a device, flock() would only keep udev from it. */
	if (!handle->is_device && !is_on_smb(fd) && flock(fd, (read_only ? LOCK_SH : LOCK_EX) | LOCK_NB) < 0)
		return false;
	if (!read_only)
		return lock_range(fd, F_WRLCK, 0, 0);
	return lock_range(fd, F_RDLCK, QEMU_READS, 1) && lock_range(fd, F_RDLCK, QEMU_FORBIDS_WRITING, 1) &&
	       lock_range(fd, F_RDLCK, QEMU_FORBIDS_RESIZING, 1);
}

/* Another file may be on a file system that hangs, so it is looked at only if its name allows a match. */
static bool is_same(const char *backing, const char *path, const struct stat *own, bool is_local)
{
	struct stat status;

	if (own->st_nlink == 1 && strcmp(basename(backing), basename(path)) != 0)
		return false;

	int result = file_stat_cached(backing, &status);

	/* The loop device keeps its path in memory. Only a file server would be asked, and we are on none. */
	if (result == -EAGAIN && is_local)
		return strcmp(backing, path) == 0;
	return (result == 0 || stat(backing, &status) == 0) && file_is_same(own, &status);
}

static int check_loop(const char *device, void *context)
{
	struct loop_search *search = context;
	char attribute[PATH_MAX];
	char backing[PATH_MAX];

	snprintf(attribute, sizeof(attribute), "%s/loop/backing_file", device);

	int code = text_read_line(backing, sizeof(backing), attribute);

	if (code < 0)
		return file_error_may_pass(code) ? code : 0;
	text_copy(search->name, NAME_MAX, basename(device));
	return is_same(backing, search->path, &search->status, search->is_local) ? -EBUSY : 0;
}

/* A loop device takes no lock. Returns -EBUSY, and its name, if one has the file. */
static int find_loop(const struct open_file *handle, const char *filename, char name[NAME_MAX])
{
	struct loop_search search = { .is_local = handle->is_device || handle->is_local, .name = name };

	if (fstat(handle->fd, &search.status) < 0)
		return -errno;
	if (!realpath(filename, search.path))
		return errno == ENOENT ? 0 : -errno;

	int result = file_for_each("/sys/block", "loop", check_loop, &search);

	return result == -EBUSY || file_error_may_pass(result) ? result : 0;
}

int file_lock(const struct open_file *handle, const struct bdev_file_options *options, struct error *error)
{
	const char *path = options->filename;
	char loop[NAME_MAX] = "";

	if (!take_locks(handle, options->read_only)) {
		if (errno != EWOULDBLOCK && errno != EACCES)
			return error_set_errno(error, -errno, "cannot lock %s", path);
		return error_set(
			error, -EBUSY,
			"%s is locked by another process, such as QEMU or another target; stop that first",
			path);
	}

	int result = options->read_only || options->is_early ? 0 : find_loop(handle, path, loop);

	if (result == -EBUSY)
		return error_set(error, result,
				 "%s is in use by /dev/%s; unmount that, and detach it with losetup -d", path,
				 loop);
	return result < 0 ? error_set_errno(error, result, "cannot tell whether %s is in use", path) : 0;
}
