/* Reading a key without leaving a copy in a buffer of the C library. */
#include "util/secret.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

bool secret_is_in(const char *text)
{
	return strstr(text, "DHHC-1:") || strstr(text, "NVMeTLSkey-1:");
}

static int read_checked(int fd, const char *path, char text[SECRET_SIZE], struct error *error)
{
	struct stat status;

	if (fstat(fd, &status) < 0)
		return error_set_errno(error, -errno, "cannot examine key file %s", path);
	if (!S_ISREG(status.st_mode))
		return error_set(error, -EINVAL, "key file %s is not a regular file", path);
	if (status.st_mode & (S_IRWXG | S_IRWXO))
		return error_set(error, -EPERM, "key file %s is open to others (mode %04o); use chmod 600",
				 path, status.st_mode & ALLPERMS);
	if (status.st_uid != geteuid())
		return error_set(error, -EPERM, "key file %s belongs to user %u, not to %u; use chown", path,
				 status.st_uid, geteuid());
	if (status.st_size >= SECRET_SIZE)
		return error_set(error, -EFBIG, "key file %s is too long; it must hold one key only", path);
	if (read(fd, text, SECRET_SIZE - 1) < 0)
		return error_set_errno(error, -errno, "cannot read key file %s", path);
	return text[0] ? 0 : error_set(error, -EINVAL, "key file %s is empty", path);
}

int secret_read(const char *path, char text[SECRET_SIZE], struct error *error)
{
	memset(text, 0, SECRET_SIZE);
	if (!path)
		return 0;
	if (secret_is_in(path))
		return error_set(error, -EINVAL,
				 "give the path of a file that holds the key, not the key itself");

	int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);

	if (fd < 0)
		return error_set_errno(error, -errno, "cannot open key file %s", path);

	int result = read_checked(fd, path, text, error);

	close(fd);
	return result;
}
