/* Small files, read whole and replaced durably, and the entries of a directory. */
#include "util/file.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include <linux/openat2.h>

#include "util/text.h"

static ssize_t read_all(int fd, char *buffer, size_t size)
{
	size_t done = 0;

	while (done < size) {
		ssize_t step = read(fd, buffer + done, size - done);

		if (step == 0)
			break;
		if (step < 0 && errno != EINTR)
			return -errno;
		done += step > 0 ? (size_t)step : 0;
	}
	return (ssize_t)done;
}

int file_read(const char *path, size_t limit, char **text, size_t *length, struct error *error)
{
	int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);

	if (fd < 0)
		return error_set_errno(error, -errno, "cannot open %s", path);

	char *buffer = malloc(limit + 1);
	ssize_t result = buffer ? read_all(fd, buffer, limit + 1) : -ENOMEM;

	close(fd);
	if (result < 0 || (size_t)result > limit) {
		free(buffer);
		return error_set_errno(error, result < 0 ? (int)result : -EFBIG, "cannot read %s", path);
	}
	buffer[result] = '\0';
	*text = buffer;
	*length = (size_t)result;
	return 0;
}

static int write_durably(const char *path, const char *data, size_t length)
{
	int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, 0600);
	int result = 0;

	if (fd < 0)
		return -errno;
	for (size_t done = 0; result == 0 && done < length;) {
		ssize_t step = write(fd, data + done, length - done);

		if (step < 0 && errno != EINTR)
			result = -errno;
		done += step > 0 ? (size_t)step : 0;
	}
	if (result == 0 && fsync(fd) < 0)
		result = -errno;
	close(fd);
	return result;
}

static const char *directory_of(const char *path, char copy[PATH_MAX])
{
	text_copy(copy, PATH_MAX, path);
	return dirname(copy);
}

int file_replace(const char *path, const void *data, size_t length, struct error *error)
{
	char name[PATH_MAX];
	int directory = open(directory_of(path, name), O_RDONLY | O_DIRECTORY | O_CLOEXEC);

	if (directory < 0)
		return error_set_errno(error, -errno, "cannot open the directory of %s", path);

	int result = -ENAMETOOLONG;

	if ((size_t)snprintf(name, sizeof(name), "%s.new", path) < sizeof(name)) {
		result = write_durably(name, data, length);
		if (result == 0 && (rename(name, path) < 0 || fsync(directory) < 0))
			result = -errno;
		if (result < 0)
			unlink(name);
	}
	close(directory);
	return result < 0 ? error_set_errno(error, result, "cannot write %s", path) : 0;
}

int file_sync_directory(const char *directory)
{
	int fd = open(directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	int result = fd < 0 || fsync(fd) < 0 ? -errno : 0;

	if (fd >= 0)
		close(fd);
	return result;
}

int file_sync_directory_of(const char *path)
{
	char copy[PATH_MAX];

	return file_sync_directory(directory_of(path, copy));
}

int file_check_replaceable(const char *path, struct error *error)
{
	char copy[PATH_MAX];

	if (access(directory_of(path, copy), W_OK | X_OK) < 0)
		return error_set_errno(error, -errno, "cannot write into the directory of %s", path);
	return 0;
}

int file_for_each(const char *directory, const char *prefix, int (*visit)(const char *path, void *context),
		  void *context)
{
	DIR *stream = opendir(directory);
	char path[PATH_MAX];
	int result = 0;

	if (!stream)
		return -errno;
	for (const struct dirent *entry; result == 0 && (entry = readdir(stream));) {
		if (entry->d_name[0] != '.' && strncmp(entry->d_name, prefix, strlen(prefix)) == 0) {
			snprintf(path, sizeof(path), "%s/%s", directory, entry->d_name);
			result = visit(path, context);
		}
	}
	closedir(stream);
	return result;
}

int file_stat_cached(const char *path, struct stat *status)
{
	struct open_how how = { .flags = O_PATH | O_CLOEXEC, .resolve = RESOLVE_CACHED };
	int fd = (int)syscall(SYS_openat2, AT_FDCWD, path, &how, sizeof(how));
	unsigned int wanted = STATX_TYPE | STATX_INO | STATX_SIZE;
	struct statx found = { 0 };

	if (fd < 0)
		return -errno;

	int result = statx(fd, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, wanted, &found) < 0 ? -errno : 0;

	close(fd);
	*status = (struct stat){ .st_mode = found.stx_mode,
				 .st_size = (off_t)found.stx_size,
				 .st_ino = found.stx_ino,
				 .st_dev = makedev(found.stx_dev_major, found.stx_dev_minor),
				 .st_rdev = makedev(found.stx_rdev_major, found.stx_rdev_minor) };
	return result;
}

bool file_is_same(const struct stat *one, const struct stat *other)
{
	if (S_ISBLK(one->st_mode))
		return S_ISBLK(other->st_mode) && one->st_rdev == other->st_rdev;
	return one->st_dev == other->st_dev && one->st_ino == other->st_ino;
}

bool file_error_may_pass(int code)
{
	return code == -ENOMEM || code == -EMFILE || code == -ENFILE || code == -EIO;
}
