/*
 * volume backup and volume changes. The daemon copies. A backup file carries an extended attribute that says
 * which snapshot it holds, so that the next backup copies only the changes, and never onto the wrong data.
 */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "command.h"
#include "file_bdev.h"
#include "image.h"
#include "lvols.h"
#include "util/text.h"
#include "util/uuid.h"

/* "UUID MTIME" once a backup is whole, and "UUID incomplete" from the start of the next one. */
#define RECORD_NAME "user.heddle.snapshot"
#define RECORD_SIZE 128
#define INCOMPLETE "incomplete"

#define FIRST_POLL_MICROSECONDS 2000
#define LAST_POLL_MICROSECONDS 500000

#define SNAPSHOT_PARAM \
	PARAM_STRING("snapshot", NULL, "POOL/VOLUME@NAME, or another snapshot.", .traits = REQUIRED)

struct backup {
	struct client *client;
	json_t *snapshot;
	json_t *since; /* NULL for all of the data. */
	bool is_forced;
};

static int find_snapshots(struct backup *backup, const json_t *params, struct error *error)
{
	const char *since = param_string(params, "since");

	backup->snapshot = lvols_find_volume(backup->client, param_string(params, "snapshot"), error);
	if (!backup->snapshot)
		return error->code;
	if (!param_boolean(backup->snapshot, "is_read_only", false))
		return error_set(error, -EINVAL,
				 "%s may change meanwhile; use what 'heddlectl volume snapshot' makes",
				 param_string(backup->snapshot, "alias"));
	backup->since = since ? lvols_find_snapshot(backup->client, backup->snapshot, since, error) : NULL;
	return since && !backup->since ? error->code : 0;
}

static int with_snapshots(int (*run)(struct backup *backup, const json_t *params, struct error *error),
			  struct client *client, const json_t *params, struct error *error)
{
	struct backup backup = { .client = client, .is_forced = param_boolean(params, "force", false) };
	int result = find_snapshots(&backup, params, error);

	if (result == 0)
		result = run(&backup, params, error);
	json_decref(backup.snapshot);
	json_decref(backup.since);
	return result;
}

static int print_changes(struct backup *backup, const json_t *params, struct error *error)
{
	for (int64_t offset = 0; offset >= 0;) {
		json_t *page = client_query(backup->client, "heddle_lvol_get_changes",
					    json_pack("{s:s, s:s*, s:I}", "name",
						      param_string(backup->snapshot, "uuid"), "base_name",
						      param_string(backup->since, "uuid"), "offset", offset),
					    error);
		json_t *range;
		size_t i;

		if (!page)
			return error->code;
		json_array_foreach(json_object_get(page, "ranges"), i, range)
			printf("%" PRId64 " %" PRId64 " %s\n", param_number(range, "offset", 0),
			       param_number(range, "length", 0),
			       param_boolean(range, "is_zero", false) ? "zero" : "data");
		offset = param_number(page, "next_offset", -1);
		json_decref(page);
	}
	return 0;
}

static int changes(struct client *client, const json_t *params, struct error *error)
{
	return with_snapshots(print_changes, client, params, error);
}

static volatile sig_atomic_t is_interrupted;

static void note_interrupt(int number)
{
	is_interrupted = true;
}

/* So that the file's bdev does not stay behind. A second signal ends the program. */
static void catch_interrupts(bool catches)
{
	static const int numbers[] = { SIGINT, SIGTERM, SIGHUP };
	static struct sigaction before[ARRAY_SIZE(numbers)];
	const struct sigaction action = { .sa_handler = note_interrupt, .sa_flags = (int)SA_RESETHAND };

	for (size_t i = 0; i < ARRAY_SIZE(numbers); i++) {
		if (catches)
			sigaction(numbers[i], NULL, &before[i]);
		if (before[i].sa_handler != SIG_IGN)
			sigaction(numbers[i], catches ? &action : &before[i], NULL);
	}
}

/* Returns 1 while it goes on. */
static int check_copy(struct client *client, const json_t *operation, struct error *error)
{
	json_t *progress =
		client_query(client, "bdev_lvol_check_shallow_copy", json_deep_copy(operation), error);

	if (!progress)
		return error->code;

	const char *cause = param_string(progress, "error");
	int result = strcmp(param_string(progress, "state"), "in progress") == 0;

	if (isatty(STDERR_FILENO))
		fprintf(stderr, result ? "%3d%%\r" : "    \r",
			(int)(param_number(progress, "copied_clusters", 0) * 100 /
			      MAX(param_number(progress, "total_clusters", 0), 1)));
	if (!result && strcmp(param_string(progress, "state"), "complete") != 0)
		result = error_set(error, -EIO, "the backup is incomplete: %s",
				   cause ? cause : "it has failed");
	json_decref(progress);
	return result;
}

static int copy(const struct backup *backup, const char *bdev, struct error *error)
{
	json_t *operation = client_query(
		backup->client, "heddle_lvol_start_copy_changes",
		json_pack("{s:s, s:s*, s:s}", "src_lvol_name", param_string(backup->snapshot, "uuid"),
			  "base_lvol_name", param_string(backup->since, "uuid"), "dst_bdev_name", bdev),
		error);
	int result = operation ? 1 : error->code;

	for (useconds_t pause = FIRST_POLL_MICROSECONDS; result > 0;
	     pause = MIN(2 * pause, LAST_POLL_MICROSECONDS)) {
		usleep(pause);
		result = is_interrupted ? error_set(error, -EINTR, "interrupted; the backup is incomplete")
					: check_copy(backup->client, operation, error);
	}
	json_decref(operation);
	return result;
}

static void format_record(char record[RECORD_SIZE], const char *uuid, const struct stat *file)
{
	if (file)
		snprintf(record, RECORD_SIZE, "%s %jd.%09ld", uuid, (intmax_t)file->st_mtim.tv_sec,
			 file->st_mtim.tv_nsec);
	else
		snprintf(record, RECORD_SIZE, "%s " INCOMPLETE, uuid);
}

/* Where the file takes no attribute, the next backup needs --since. */
static int write_record(const struct backup *backup, const char *path, bool is_complete, struct error *error)
{
	char record[RECORD_SIZE];
	struct stat file;

	if (stat(path, &file) < 0)
		return error_set_errno(error, -errno, "cannot find %s", path);
	format_record(record, param_string(backup->snapshot, "uuid"), is_complete ? &file : NULL);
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

/* Decides from a file's record what to copy. A file without one is taken at the user's word. */
static int choose_since(struct backup *backup, const struct disk *file, const struct stat *status,
			struct error *error)
{
	char record[RECORD_SIZE] = "";
	char expected[RECORD_SIZE];
	char uuid[UUID_TEXT_SIZE];
	struct error unused;

	if (getxattr(file->path, RECORD_NAME, record, sizeof(record) - 1) < 0)
		return backup->since ? 0 : file_bdev_check_blank(file, error);
	text_copy(uuid, sizeof(uuid), record);
	format_record(expected, uuid, NULL);
	/* It is of no use as it is, so all is copied again. */
	if (strcmp(record, expected) == 0 && !backup->since)
		return 0;
	format_record(expected, uuid, status);
	if (strcmp(record, expected) != 0)
		return error_set(error, -ESTALE,
				 "%s has changed since its last whole backup; --force copies all again",
				 file->path);
	if (backup->since && strcmp(param_string(backup->since, "uuid"), uuid) != 0)
		return error_set(error, -EINVAL, "%s holds another snapshot than %s; leave out --since",
				 file->path, param_string(backup->since, "alias"));
	if (!backup->since && !(backup->since = lvols_find_volume(backup->client, uuid, &unused)))
		return error_set(error, -ENODEV,
				 "%s holds snapshot %s, which is gone; --force copies all again", file->path,
				 uuid);
	return 0;
}

static int prepare_file(struct backup *backup, const struct disk *file, struct error *error)
{
	uint64_t size = (uint64_t)param_number(backup->snapshot, "size", 0);
	struct stat status;

	if (stat(file->path, &status) < 0)
		return backup->since ? error_set_errno(error, -errno,
						       "--since needs the earlier backup in %s", file->path)
				     : image_create(backup->client, file->path, size, error);
	if (!backup->is_forced && choose_since(backup, file, &status, error) < 0)
		return error->code;
	return S_ISREG(status.st_mode) && (uint64_t)status.st_size < size
		       ? image_grow(file->path, size, error)
		       : 0;
}

/* The copy ends with a flush, so the cache loses nothing. A pool in the image would be a host's. */
static int add_file(const struct backup *backup, const struct disk *file, struct error *error)
{
	json_t *source = file_bdev_query(backup->client, param_string(backup->snapshot, "uuid"), error);

	if (!source)
		return error->code;

	json_t *options = json_pack("{s:O, s:b, s:b}", "block_size", json_object_get(source, "block_size"),
				    "write_cache", true, "examine", false);
	int result = file_bdev_add(backup->client, file, options, error);

	json_decref(options);
	json_decref(source);
	return result;
}

/* What lies beyond a volume that has shrunk must not come back when it grows. */
static int cut_to_size(const struct backup *backup, const char *path, struct error *error)
{
	off_t size = param_number(backup->snapshot, "size", 0);
	struct stat file;

	if (stat(path, &file) == 0 && S_ISREG(file.st_mode) && file.st_size > size &&
	    truncate(path, size) < 0)
		return error_set_errno(error, -errno, "cannot cut %s to the snapshot's size", path);
	return 0;
}

static int copy_to_file(struct backup *backup, const char *path, struct error *error)
{
	struct disk file;

	if (file_bdev_name(&file, path, error) < 0)
		return error->code;

	json_t *user = file_bdev_query(backup->client, file.bdev, error);

	json_decref(user);
	if (user)
		return error_set(error, -EBUSY,
				 "%s is exported, or in use by a backup. If that was killed, run: heddlectl "
				 "bdev_aio_delete %s",
				 file.path, file.bdev);
	if (prepare_file(backup, &file, error) < 0 || add_file(backup, &file, error) < 0)
		return error->code;
	catch_interrupts(true);

	int result = write_record(backup, file.path, false, error);

	if (result == 0)
		result = copy(backup, file.bdev, error);
	result = file_bdev_remove(backup->client, file.bdev, result, error);
	catch_interrupts(false);
	if (result == 0)
		result = cut_to_size(backup, file.path, error);
	return result < 0 ? result : write_record(backup, file.path, true, error);
}

/* Only of a volume can it be known that it is empty. */
static int copy_to_bdev(const struct backup *backup, const json_t *bdev, struct error *error)
{
	const json_t *volume = json_object_get(json_object_get(bdev, "driver_specific"), "lvol");
	bool is_empty = param_number(volume, "num_allocated_clusters", 1) == 0 &&
			!param_boolean(volume, "clone", false) &&
			!param_boolean(volume, "esnap_clone", false);

	if (!backup->since && !backup->is_forced && !is_empty)
		return error_set(
			error, -EEXIST,
			"the destination may hold data; --since names the snapshot that it holds, and "
			"--force overwrites it");
	return copy(backup, param_string(bdev, "name"), error);
}

static int back_up_found(struct backup *backup, const json_t *params, struct error *error)
{
	const char *destination = param_string(params, "destination");
	json_t *bdev =
		access(destination, F_OK) == 0 ? NULL : file_bdev_query(backup->client, destination, error);
	int result = bdev ? copy_to_bdev(backup, bdev, error) : copy_to_file(backup, destination, error);

	json_decref(bdev);
	if (result == 0 && backup->since)
		printf("%s holds %s. Only the changes since %s were copied.\n", destination,
		       param_string(backup->snapshot, "alias"), param_string(backup->since, "alias"));
	else if (result == 0)
		printf("%s holds %s.\n", destination, param_string(backup->snapshot, "alias"));
	return result;
}

static int back_up(struct client *client, const json_t *params, struct error *error)
{
	return with_snapshots(back_up_found, client, params, error);
}

const struct command command_volume_changes = {
	{ "volume changes",
	  .help = "List the ranges in which a snapshot differs from another, as lines OFFSET LENGTH "
		  "data|zero, in bytes.",
	  .positionals = "snapshot",
	  .params = PARAMS(SNAPSHOT_PARAM,
			   PARAM_STRING("since", NULL, "The other snapshot. Default: an empty disk.")) },
	changes,
};

const struct command command_volume_backup = {
	{ "volume backup",
	  .help = "Copy a snapshot to a raw image or a bdev. An image that holds an earlier backup gets only "
		  "the changes.",
	  .positionals = "snapshot destination",
	  .params = PARAMS(
		  SNAPSHOT_PARAM,
		  PARAM_STRING("destination", NULL, "A path, a volume, or another bdev.", .traits = REQUIRED),
		  PARAM_STRING("since", NULL,
			       "The snapshot that the destination holds. Only what differs is copied."),
		  PARAM_BOOLEAN("force", NULL, "Overwrite the destination, whatever it holds.")) },
	back_up,
};
