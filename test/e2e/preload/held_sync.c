/*
 * For LD_PRELOAD: an fdatasync() of a file in the directory SYNC_HELD_IN waits for as long as the file that
 * SYNC_HELD_BY names exists. One that waits makes the file that SYNC_SEEN_IN names.
 *
 * While the file that SYNC_FAILED_BY names exists, every sync and truncation in that directory fails. If it
 * is not empty, the next fdatasync() still succeeds, and empties it.
 */
#include <errno.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#define POLL_MICROSECONDS 1000

static bool is_in(int fd, const char *directory)
{
	char link[32], path[PATH_MAX] = "";

	snprintf(link, sizeof(link), "/proc/self/fd/%d", fd);
	return readlink(link, path, sizeof(path) - 1) > 0 && strncmp(path, directory, strlen(directory)) == 0;
}

static bool fails(int fd)
{
	const char *directory = getenv("SYNC_HELD_IN");
	const char *failure = getenv("SYNC_FAILED_BY");

	if (!directory || !failure || access(failure, F_OK) < 0 || !is_in(fd, directory))
		return false;
	errno = EIO;
	return true;
}

static bool is_spared(void)
{
	const char *failure = getenv("SYNC_FAILED_BY");
	struct stat status;

	return failure && stat(failure, &status) == 0 && status.st_size > 0 && truncate(failure, 0) == 0;
}

__attribute__((visibility("default"))) int fsync(int fd)
{
	return fails(fd) ? -1 : (int)syscall(SYS_fsync, fd);
}

/* With 64-bit offsets, the C library's header gives it the name that the target calls. */
__attribute__((visibility("default"))) int ftruncate(int fd, off_t length)
{
	return fails(fd) ? -1 : (int)syscall(SYS_ftruncate, fd, length);
}

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): the C library's are reserved. */
__attribute__((visibility("default"))) int fdatasync(int fd)
{
	const char *directory = getenv("SYNC_HELD_IN");
	const char *hold = getenv("SYNC_HELD_BY");
	const char *seen = getenv("SYNC_SEEN_IN");

	while (directory && hold && seen && access(hold, F_OK) == 0 && is_in(fd, directory)) {
		mknod(seen, S_IFREG | S_IRUSR, 0);
		usleep(POLL_MICROSECONDS);
	}
	return fails(fd) && !is_spared() ? -1 : (int)syscall(SYS_fdatasync, fd);
}
