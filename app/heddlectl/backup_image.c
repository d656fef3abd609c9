/* The attribute and the staged changes of a backup's image, and volume finish-backup. It needs no target. */
#include "backup_image.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/file.h>
#include <sys/sendfile.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "command.h"
#include "util/file.h"
#include "util/text.h"

/* "UUID MTIME" once a backup is whole, and "UUID incomplete" while the image is being written. */
#define RECORD_NAME "user.heddle.snapshot"
#define RECORD_SIZE 128
#define INCOMPLETE "incomplete"

#define DATA_SUFFIX ".heddle-data"
#define RANGES_SUFFIX ".heddle-ranges"

static void format_record(char record[RECORD_SIZE], const char *uuid, const struct stat *file)
{
	if (file)
		snprintf(record, RECORD_SIZE, "%s %jd.%09ld", uuid, (intmax_t)file->st_mtim.tv_sec,
			 file->st_mtim.tv_nsec);
	else
		snprintf(record, RECORD_SIZE, "%s " INCOMPLETE, uuid);
}

enum backup_state backup_image_state(const char *path, char uuid[UUID_TEXT_SIZE])
{
	char record[RECORD_SIZE] = "";
	char expected[RECORD_SIZE];
	struct stat status;

	if (stat(path, &status) < 0 || getxattr(path, RECORD_NAME, record, sizeof(record) - 1) < 0)
		return BACKUP_UNKNOWN;
	text_copy(uuid, UUID_TEXT_SIZE, record);
	format_record(expected, uuid, NULL);
	if (strcmp(record, expected) == 0)
		return BACKUP_INCOMPLETE;
	format_record(expected, uuid, &status);
	return strcmp(record, expected) == 0 ? BACKUP_WHOLE : BACKUP_CHANGED;
}

int backup_image_record(const char *path, const char *uuid, bool is_whole, struct error *error)
{
	char record[RECORD_SIZE];
	struct stat file;

	if (stat(path, &file) < 0)
		return error_set_errno(error, -errno, "cannot find %s", path);
	format_record(record, uuid, is_whole ? &file : NULL);
	if (!S_ISREG(file.st_mode))
		return 0;

	int fd = open(path, O_RDONLY | O_CLOEXEC);
	int result = 0;

	/* Synced, so that no loss of power leaves the old record on a changed image. */
	if (fd < 0 || (fsetxattr(fd, RECORD_NAME, record, strlen(record), 0) < 0 && errno != ENOTSUP) ||
	    fsync(fd) < 0)
		result = error_set_errno(error, -errno, "cannot note in %s what it holds", path);
	if (fd >= 0)
		close(fd);
	return result;
}

static int add_suffix(const char *path, const char *suffix, char joined[PATH_MAX], struct error *error)
{
	if (snprintf(joined, PATH_MAX, "%s%s", path, suffix) < PATH_MAX)
		return 0;
	return error_set_errno(error, -ENAMETOOLONG, "%s", path);
}

int backup_image_staging_path(const char *path, char staging[PATH_MAX], struct error *error)
{
	return add_suffix(path, DATA_SUFFIX, staging, error);
}

int backup_image_lock(const char *path, struct error *error)
{
	int fd = open(path, O_WRONLY | O_NONBLOCK | O_CLOEXEC);

	if (fd < 0)
		return error_set_errno(error, -errno, "cannot open %s", path);
	if (flock(fd, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK)
		return fd;
	close(fd);
	return error_set(error, -EBUSY, "%s is in use by a target or by another backup", path);
}

int backup_image_commit(const char *path, const char *uuid, const char *ranges, struct error *error)
{
	char ranges_path[PATH_MAX];

	if (add_suffix(path, RANGES_SUFFIX, ranges_path, error) < 0 ||
	    file_replace(ranges_path, ranges, strlen(ranges), error) < 0)
		return error->code;
	return backup_image_record(path, uuid, false, error);
}

/* Returns 0 or a negative errno. The staging file has zeros too, for an image that takes no holes. */
static int apply_range(int image, int data, const json_t *range)
{
	off_t offset = param_number(range, "offset", 0);
	off_t end;

	if (__builtin_add_overflow(offset, param_number(range, "length", 0), &end))
		return -EINVAL;
	if (param_boolean(range, "is_zero", false) &&
	    fallocate(image, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, offset, end - offset) == 0)
		return 0;
	if (lseek(image, offset, SEEK_SET) < 0)
		return -errno;
	while (offset < end) {
		ssize_t count = sendfile(image, data, &offset, (size_t)(end - offset));

		if (count <= 0 && (count == 0 || errno != EINTR))
			return count == 0 ? -ENODATA : -errno;
	}
	return 0;
}

static int apply_pages(int image, int data, FILE *pages)
{
	int result = 0;

	for (int next; result == 0 && (next = getc(pages)) != EOF;) {
		ungetc(next, pages);

		json_t *page = json_loadf(pages, JSON_DISABLE_EOF_CHECK, NULL);
		const json_t *ranges = json_object_get(page, "ranges");

		result = json_is_array(ranges) ? 0 : -EBADMSG;
		for (size_t i = 0; result == 0 && i < json_array_size(ranges); i++)
			result = apply_range(image, data, json_array_get(ranges, i));
		json_decref(page);
	}
	return ferror(pages) ? -EIO : result;
}

/* What lies beyond a volume that has shrunk must not come back when it grows. */
static int apply(int image, const char *data_path, off_t size, FILE *pages)
{
	int data = open(data_path, O_RDONLY | O_CLOEXEC);

	if (data < 0)
		return -errno;
	rewind(pages);

	int result = lseek(data, 0, SEEK_END) != size ? -EBADMSG : 0;

	if (result == 0)
		result = ftruncate(image, size) < 0 ? -errno : apply_pages(image, data, pages);
	if (result == 0 && fsync(image) < 0)
		result = -errno;
	close(data);
	return result;
}

/* Without extended attributes, the ranges alone say so. */
static bool is_committed(const char *path, const char *uuid)
{
	char recorded[UUID_TEXT_SIZE];

	if (getxattr(path, RECORD_NAME, NULL, 0) < 0 && errno == ENOTSUP)
		return true;
	return backup_image_state(path, recorded) == BACKUP_INCOMPLETE && strcmp(recorded, uuid) == 0;
}

static int apply_if_committed(const char *path, int fd, const char *data_path, FILE *pages,
			      struct error *error)
{
	json_t *first = json_loadf(pages, JSON_DISABLE_EOF_CHECK, NULL);
	const char *uuid = param_string(first, "uuid");
	bool applies = uuid && is_committed(path, uuid);
	int result = applies ? apply(fd, data_path, param_number(first, "size", -1), pages)
		     : uuid  ? 0
			     : -EBADMSG;

	if (result < 0)
		error_format_errno(error, result,
				   "%s is incomplete until 'heddlectl volume finish-backup' has applied %s",
				   path, data_path);
	else if (applies)
		result = backup_image_record(path, uuid, true, error) ?: 1;
	json_decref(first);
	return result;
}

int backup_image_finish(const char *path, int fd, struct error *error)
{
	char ranges_path[PATH_MAX];
	char data_path[PATH_MAX];

	if (add_suffix(path, RANGES_SUFFIX, ranges_path, error) < 0 ||
	    add_suffix(path, DATA_SUFFIX, data_path, error) < 0)
		return error->code;

	FILE *pages = fopen(ranges_path, "re");
	int result = 0;

	if (pages) {
		result = apply_if_committed(path, fd, data_path, pages, error);
		fclose(pages);
	} else if (errno != ENOENT) {
		return error_set_errno(error, -errno, "cannot open %s", ranges_path);
	}
	if (result >= 0 && ((pages && unlink(ranges_path) < 0) || (unlink(data_path) < 0 && errno != ENOENT)))
		return error_set_errno(error, -errno, "cannot remove the staged changes of %s", path);
	return result;
}

static int finish_backup(struct client *client, const json_t *params, struct error *error)
{
	const char *path = param_string(params, "image");
	char uuid[UUID_TEXT_SIZE];
	int fd = backup_image_lock(path, error);

	if (fd < 0)
		return fd;

	int result = backup_image_finish(path, fd, error);
	enum backup_state state = backup_image_state(path, uuid);

	close(fd);
	if (result < 0)
		return result;
	if (state == BACKUP_INCOMPLETE)
		return error_set(error, -ENODATA, "the first backup into %s was interrupted; make it again",
				 path);
	printf(result ? "%s holds the later snapshot.\n" : "%s has no changes to apply.\n", path);
	return 0;
}

const struct command command_volume_finish_backup = {
	{ "volume finish-backup",
	  .help = "Finish an interrupted backup by applying the changes staged beside the image. No target "
		  "is needed.",
	  .positionals = "image",
	  .params = PARAMS(PARAM_STRING("image", NULL, "The backup's file.", .traits = REQUIRED)) },
	finish_backup,
};
