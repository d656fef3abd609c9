/* Small files, read whole and replaced durably, and the entries of a directory. All of this blocks. */
#pragma once

#include <stdbool.h>
#include <sys/stat.h>

#include "util/error.h"

/* *text is terminated, and the caller's to free. -EFBIG beyond `limit` bytes. */
int file_read(const char *path, size_t limit, char **text, size_t *length, struct error *error);

/* Through PATH.new, mode 0600. After a crash or power loss the file is whole: the old or the new. */
int file_replace(const char *path, const void *data, size_t length, struct error *error);

/* Make the entries of a directory durable, or those of the directory that has `path`. 0 or a negative errno.
 */
int file_sync_directory(const char *directory);
int file_sync_directory_of(const char *path);

/* Fails if file_replace() is bound to, because the directory is missing or cannot be written. */
int file_check_replaceable(const char *path, struct error *error);

/*
 * Calls `visit` with the path of each entry of `directory` whose name starts with `prefix`, until it returns
 * other than 0, and returns that. This stands in for glob(), which in glibc frees twice when memory runs out.
 */
int file_for_each(const char *directory, const char *prefix, int (*visit)(const char *path, void *context),
		  void *context);

/*
 * The exception: this does not wait for storage. It is stat() from what the kernel has in memory, and fills
 * in the mode, size, inode and device numbers. Returns 0, -EAGAIN if a file system would have to be asked, or
 * another errno.
 */
int file_stat_cached(const char *path, struct stat *status);

/* Whether both are the same file, or nodes of the same block device. */
bool file_is_same(const struct stat *one, const struct stat *other);

/* Whether the next attempt may not meet this failure. It then says nothing of the file: use no default. */
bool file_error_may_pass(int code);
