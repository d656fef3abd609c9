/*
 * A mirror with neither a superblock nor a state directory is made anew at each start. A file beside the RPC
 * socket tells it which members it had, and which of them were stale. It is only a witness: without it the
 * mirror starts all the same. All but the first function block.
 */
#include "module/raid/array.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "control/control.h"
#include "util/file.h"
#include "util/log.h"

int raid_witness_init(struct raid *array, const char *file_name)
{
	if (!raid_is_mirror(array) || array->options.has_superblock || !control_socket() ||
	    asprintf(&array->file.witness_path, "%s.%s", control_socket(), file_name) >= 0)
		return 0;
	array->file.witness_path = NULL;
	return -ENOMEM;
}

int raid_witness_open(const struct raid *array)
{
	int fd = open(array->file.witness_path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
	struct stat status;

	if (fd < 0)
		return errno == ELOOP || errno == EACCES ? -ENOENT : -errno;

	int result = fstat(fd, &status) < 0 ? -errno : fd;

	/* Anybody may create files in the socket's usual directory. */
	if (result >= 0 && (!S_ISREG(status.st_mode) || status.st_uid != geteuid()))
		result = -ENOENT;
	if (result < 0)
		close(fd);
	return result;
}

void raid_witness_save(const struct raid *array, const void *copy, size_t length)
{
	struct error error;

	if (file_replace(array->file.witness_path, copy, length, &error) == 0)
		return;
	raid_witness_remove(array);
	log_limited(LOG_LEVEL_WARNING,
		    "array '%s' will not know at its next start which member is stale, so give the target a "
		    "--state-dir: %s",
		    array->name, error.message);
}

void raid_witness_remove(const struct raid *array)
{
	unlink(array->file.witness_path);
}
