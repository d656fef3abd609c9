/* Each size is synced, since the daemon may save what depends on it at once. */
#include "image.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "util/file.h"
#include "util/size.h"

static int find_daemon_user(struct client *client, struct ucred *daemon, struct error *error)
{
	/* Any call connects, and this one fails in a dry run. */
	json_t *answer = client_query(client, "rpc_get_methods", json_object(), error);

	if (!answer)
		return error->code;
	json_decref(answer);
	if (getsockopt(client->fd, SOL_SOCKET, SO_PEERCRED, daemon, &(socklen_t){ sizeof(*daemon) }) < 0)
		return error_set_errno(error, -errno, "cannot tell who listens on %s", client->socket);
	return 0;
}

static int set_size(int fd, const char *path, uint64_t size, struct error *error)
{
	char text[SIZE_TEXT_SIZE];

	size_format(size, text);
	if (ftruncate(fd, (off_t)size) < 0 || fsync(fd) < 0)
		return error_set_errno(error, -errno, "cannot give %s a size of %s", path, text);
	return 0;
}

static int sync_directory(const char *path, struct error *error)
{
	int result = file_sync_directory_of(path);

	return result < 0 ? error_set_errno(error, result, "cannot sync the folder of %s", path) : 0;
}

int image_create(struct client *client, const char *path, uint64_t size, struct error *error)
{
	struct ucred daemon = { 0 };
	int result = find_daemon_user(client, &daemon, error);

	if (result < 0)
		return result;

	int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);

	if (fd < 0)
		return error_set_errno(error, -errno, "cannot create %s", path);
	if (geteuid() == 0 && fchown(fd, daemon.uid, daemon.gid) < 0)
		result = error_set_errno(error, -errno, "cannot give %s to user %u", path, daemon.uid);
	if (result == 0)
		result = set_size(fd, path, size, error);
	if (result == 0)
		result = sync_directory(path, error);
	close(fd);
	if (result < 0)
		unlink(path);
	return result;
}

int image_grow(const char *path, uint64_t size, struct error *error)
{
	char text[SIZE_TEXT_SIZE];
	struct stat status;

	if (stat(path, &status) < 0)
		return error_set_errno(error, -errno, "cannot find %s", path);
	if (!S_ISREG(status.st_mode))
		return error_set(error, -EINVAL, "%s is no file; grow the device itself, and give no size",
				 path);
	if (size < (uint64_t)status.st_size)
		return error_set(error, -EINVAL, "%s has %s already, and would lose data if it shrank", path,
				 size_format((uint64_t)status.st_size, text));

	int fd = open(path, O_WRONLY | O_CLOEXEC);

	if (fd < 0)
		return error_set_errno(error, -errno, "cannot open %s", path);

	int result = set_size(fd, path, size, error);

	close(fd);
	return result;
}
