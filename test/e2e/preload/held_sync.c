/*
 * For LD_PRELOAD: an fdatasync() of a file in the directory SYNC_HELD_IN waits for as long as the file that
 * SYNC_HELD_BY names exists. One that waits makes the file that SYNC_SEEN_IN names.
 */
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
	return (int)syscall(SYS_fdatasync, fd);
}
