/* A saved configuration will name the file, so its directory entry is synced too. */
#include "key_file.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "util/file.h"

static int write_key(int fd, const struct auth_key *key)
{
	char text[SECRET_SIZE];

	auth_key_format(key, text);

	ssize_t length = write(fd, text, strlen(text));
	int result = length < 0 || fsync(fd) < 0 ? -errno : 0;

	if (result == 0 && (size_t)length != strlen(text))
		result = -ENOSPC;
	explicit_bzero(text, sizeof(text));
	return result;
}

int key_file_create(const char *path, const struct auth_key *key, struct error *error)
{
	int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);

	if (fd < 0)
		return error_set_errno(error, -errno, "cannot create %s", path);

	int result = write_key(fd, key);

	close(fd);
	if (result == 0)
		result = file_sync_directory_of(path);
	if (result == 0)
		return 0;
	unlink(path);
	return error_set_errno(error, result, "cannot write %s", path);
}

bool key_file_holds(const char *path, const struct auth_key *key)
{
	char wanted[SECRET_SIZE];
	char found[SECRET_SIZE];
	struct error unused;

	auth_key_format(key, wanted);

	bool is_same = secret_read(path, found, &unused) == 0 && strcmp(found, wanted) == 0;

	explicit_bzero(wanted, sizeof(wanted));
	explicit_bzero(found, sizeof(found));
	return is_same;
}
