/*
 * volume backup and volume changes. The daemon copies. Only the changes are copied if the destination is
 * known to hold an earlier snapshot: by what an image has recorded, or by a comparison.
 */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "backup_image.h"
#include "command.h"
#include "file_bdev.h"
#include "image.h"
#include "lvols.h"
#include "module/lvol/format.h"

#define FIRST_POLL_MICROSECONDS 2000
#define LAST_POLL_MICROSECONDS 500000

#define SNAPSHOT_PARAM \
	PARAM_STRING("snapshot", NULL, "POOL/VOLUME@NAME, or another snapshot.", .traits = REQUIRED)

struct backup {
	struct client *client;
	json_t *snapshot;
	json_t *since; /* NULL for all of the data. */
	bool is_forced;
	bool verifies; /* That the destination holds `since`. */
};

static int find_snapshots(struct backup *backup, const json_t *params, struct error *error)
{
	const char *since = param_string(params, "since");

	backup->snapshot = lvols_find_volume(backup->client, param_string(params, "snapshot"), error);
	if (!backup->snapshot)
		return error->code;
	if (!param_boolean(backup->snapshot, "is_read_only", false))
		return error_set(error, -EINVAL,
				 "%s may change while it is read; take a snapshot with 'heddlectl volume "
				 "snapshot', and name that",
				 param_string(backup->snapshot, "alias"));
	backup->since = since ? lvols_find_snapshot(backup->client, backup->snapshot, since, error) : NULL;
	return since && !backup->since ? error->code : 0;
}

static int with_snapshots(int (*run)(struct backup *backup, const json_t *params, struct error *error),
			  struct client *client, const json_t *params, struct error *error)
{
	struct backup backup = { .client = client, .is_forced = param_boolean(params, "force", false) };
	int result = find_snapshots(&backup, params, error);

	backup.verifies = backup.since && !backup.is_forced && param_boolean(params, "verify", true);
	if (result == 0)
		result = run(&backup, params, error);
	json_decref(backup.snapshot);
	json_decref(backup.since);
	return result;
}

static int for_each_page(const struct backup *backup, int (*visit)(const json_t *page, FILE *stream),
			 FILE *stream, struct error *error)
{
	for (int64_t offset = 0; offset >= 0;) {
		json_t *page = client_query(backup->client, "heddle_lvol_get_changes",
					    json_pack("{s:s, s:s*, s:I}", "name",
						      param_string(backup->snapshot, "uuid"), "base_name",
						      param_string(backup->since, "uuid"), "offset", offset),
					    error);

		if (!page)
			return error->code;

		int result = visit(page, stream);

		offset = param_number(page, "next_offset", -1);
		json_decref(page);
		if (result < 0)
			return error_set_errno(error, -ENOMEM, "cannot list the changes");
	}
	return 0;
}

static int print_page(const json_t *page, FILE *stream)
{
	json_t *range;
	size_t i;

	json_array_foreach(json_object_get(page, "ranges"), i, range)
		fprintf(stream, "%" PRId64 " %" PRId64 " %s\n", param_number(range, "offset", 0),
			param_number(range, "length", 0),
			param_boolean(range, "is_zero", false) ? "zero" : "data");
	return 0;
}

static int print_changes(struct backup *backup, const json_t *params, struct error *error)
{
	return for_each_page(backup, print_page, stdout, error);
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

static int copy(const struct backup *backup, const char *bdev, bool only_compares, struct error *error)
{
	json_t *operation = client_query(backup->client, "heddle_lvol_start_copy_changes",
					 json_pack("{s:s, s:s*, s:s, s:b, s:b}", "src_lvol_name",
						   param_string(backup->snapshot, "uuid"), "base_lvol_name",
						   param_string(backup->since, "uuid"), "dst_bdev_name", bdev,
						   "compare_only", only_compares, "force", backup->is_forced),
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

/* Decides from a file's record what to copy. */
static int choose_since(struct backup *backup, const struct disk *file, struct error *error)
{
	char uuid[UUID_TEXT_SIZE];
	enum backup_state state = backup_image_state(file->path, uuid);
	struct error unused;

	if (state == BACKUP_UNKNOWN)
		return backup->since ? 0 : file_bdev_check_blank(file, error);
	/* It is of no use as it is, so all is copied again. */
	if (state == BACKUP_INCOMPLETE && !backup->since)
		return 0;
	if (state != BACKUP_WHOLE)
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
	backup->verifies = false;
	return 0;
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

static int copy_through_bdev(const struct backup *backup, const struct disk *file, bool only_compares,
			     struct error *error)
{
	if (add_file(backup, file, error) < 0)
		return error->code;
	return file_bdev_remove(backup->client, file->bdev, copy(backup, file->bdev, only_compares, error),
				error);
}

/*
 * Before an image is touched. The daemon refuses a store or an array that `held` does not have too, and a
 * copy of a snapshot's changes since itself is only that check.
 */
static int check_signature(const struct backup *backup, json_t *held, const struct disk *file,
			   struct error *error)
{
	static char header[LVOL_HEADER_SIZE];
	const struct backup no_changes = { .client = backup->client, .snapshot = held, .since = held };

	if (backup->is_forced)
		return 0;

	int fd = open(file->path, O_RDONLY | O_CLOEXEC);
	ssize_t length = fd < 0 ? -1 : pread(fd, header, sizeof(header), 0);
	int code = -errno;

	if (fd >= 0)
		close(fd);
	if (length < 0)
		return error_set_errno(error, code, "cannot read %s", file->path);

	enum lvol_signature found = lvol_find_signature(header, (size_t)length);

	if (found == LVOL_FOUND_NOTHING || copy_through_bdev(&no_changes, file, false, error) == 0)
		return 0;
	return error_prefix(error, "%s %s, which --force overwrites", file->path,
			    lvol_describe_signature(found));
}

/* For a device, and for a file that holds no backup yet. */
static int copy_in_place(const struct backup *backup, const struct disk *file, struct error *error)
{
	const char *uuid = param_string(backup->snapshot, "uuid");
	off_t size = param_number(backup->snapshot, "size", 0);
	struct stat status;

	if (stat(file->path, &status) < 0)
		return error_set_errno(error, -errno, "cannot find %s", file->path);

	bool is_file = S_ISREG(status.st_mode);

	if (is_file && check_signature(backup, backup->snapshot, file, error) < 0)
		return error->code;
	if ((is_file && status.st_size < size && image_grow(file->path, (uint64_t)size, error) < 0) ||
	    backup_image_record(file->path, uuid, false, error) < 0 ||
	    copy_through_bdev(backup, file, false, error) < 0)
		return error->code;
	if (is_file && status.st_size > size && truncate(file->path, size) < 0)
		return error_set_errno(error, -errno, "cannot cut %s to the snapshot's size", file->path);
	return backup_image_record(file->path, uuid, true, error);
}

static int dump_page(const json_t *page, FILE *stream)
{
	return json_dumpf(page, stream, JSON_COMPACT);
}

/* A whole copy lists only the snapshot's data, so it begins by zeroing the image. */
static int commit_changes(const struct backup *backup, const char *path, struct error *error)
{
	const char *uuid = param_string(backup->snapshot, "uuid");
	json_int_t size = param_number(backup->snapshot, "size", 0);
	json_t *first = json_pack("{s:s, s:I, s:[{s:i, s:I, s:b}]}", "uuid", uuid, "size", size, "ranges",
				  "offset", 0, "length", backup->since ? 0 : size, "is_zero", true);
	char *text = NULL;
	size_t length;
	FILE *stream = open_memstream(&text, &length);
	bool has_memory = stream && first && dump_page(first, stream) == 0;
	int result = has_memory ? for_each_page(backup, dump_page, stream, error) : 0;

	if ((stream && fclose(stream) != 0) || !has_memory || !text)
		result = error_set_errno(error, -ENOMEM, "cannot list the changes");
	else if (result == 0)
		result = backup_image_commit(path, uuid, text, error);
	json_decref(first);
	free(text);
	return result;
}

static int copy_through_staging(const struct backup *backup, const char *path, int lock,
				const struct disk *staging, struct error *error)
{
	uint64_t size = (uint64_t)param_number(backup->snapshot, "size", 0);
	struct error unused;

	if (image_create(backup->client, staging->path, size, error) < 0)
		return error->code;
	if (copy_through_bdev(backup, staging, false, error) < 0) {
		backup_image_finish(path, lock, &unused);
		return error_prefix(error, "%s is unchanged", path);
	}
	return commit_changes(backup, path, error) ?: MIN(0, backup_image_finish(path, lock, error));
}

/* Under the lock, since another backup may just have changed what the image holds. */
static int update_image(struct backup *backup, const struct disk *file, const struct disk *staging,
			bool *is_done, struct error *error)
{
	char uuid[UUID_TEXT_SIZE];
	int lock = backup_image_lock(file->path, error);

	if (lock < 0)
		return lock;

	int result = backup_image_finish(file->path, lock, error);

	if (result >= 0)
		result = backup->is_forced ? 0 : choose_since(backup, file, error);

	enum backup_state state = backup_image_state(file->path, uuid);

	*is_done = backup->since || state == BACKUP_WHOLE || state == BACKUP_CHANGED;
	if (result == 0 && *is_done)
		result = copy_through_staging(backup, file->path, lock, staging, error);
	close(lock);
	return result;
}

static int write_file(struct backup *backup, const struct disk *file, const struct disk *staging,
		      struct error *error)
{
	uint64_t size = (uint64_t)param_number(backup->snapshot, "size", 0);
	char uuid[UUID_TEXT_SIZE];
	bool is_done = false;
	struct stat status;
	int result = 0;

	if (stat(file->path, &status) < 0) {
		if (backup->since)
			return error_set_errno(error, -errno, "--since needs the earlier backup in %s",
					       file->path);
		return image_create(backup->client, file->path, size, error)
			       ?: copy_in_place(backup, file, error);
	}
	if (backup->since && backup_image_state(file->path, uuid) == BACKUP_UNKNOWN) {
		if (backup->verifies)
			result = copy_through_bdev(backup, file, true, error);
		else if (S_ISREG(status.st_mode)) /* The daemon will see only the staging file. */
			result = check_signature(backup, backup->since, file, error);
	}
	if (result < 0)
		return result;
	if (S_ISREG(status.st_mode))
		result = update_image(backup, file, staging, &is_done, error);
	else if (!backup->is_forced)
		result = choose_since(backup, file, error);
	return result < 0 || is_done ? result : copy_in_place(backup, file, error);
}

static int name_unused(struct client *client, struct disk *file, const char *path, struct error *error)
{
	if (file_bdev_name(file, path, error) < 0)
		return error->code;

	json_t *user = file_bdev_query(client, file->bdev, error);

	json_decref(user);
	if (!user)
		return 0;
	return error_set(error, -EBUSY,
			 "%s is exported, or in use by a backup. If that backup was killed, run: heddlectl "
			 "bdev_aio_delete %s",
			 file->path, file->bdev);
}

static int copy_to_file(struct backup *backup, const char *path, struct error *error)
{
	char staging_path[PATH_MAX];
	struct disk staging;
	struct disk file;

	if (name_unused(backup->client, &file, path, error) < 0 ||
	    backup_image_staging_path(file.path, staging_path, error) < 0 ||
	    name_unused(backup->client, &staging, staging_path, error) < 0)
		return error->code;
	catch_interrupts(true);

	int result = write_file(backup, &file, &staging, error);

	catch_interrupts(false);
	return result;
}

/* Only of a volume can it be known that it is empty. */
static int copy_to_bdev(const struct backup *backup, const json_t *bdev, struct error *error)
{
	struct error unused;
	json_t *volume = lvols_find_volume(backup->client, param_string(bdev, "name"), &unused);
	bool is_empty = param_boolean(volume, "is_empty", false);

	json_decref(volume);
	if (!backup->since && !backup->is_forced && !is_empty)
		return error_set(
			error, -EEXIST,
			"the destination may hold data; --since names the snapshot that it holds, and "
			"--force overwrites it");
	if (backup->verifies && copy(backup, param_string(bdev, "name"), true, error) < 0)
		return error->code;
	return copy(backup, param_string(bdev, "name"), false, error);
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
		  PARAM_BOOLEAN("verify", NULL,
				"Read the destination to verify that it holds the --since snapshot, unless "
				"an earlier backup recorded that.",
				DEFAULT_VALUE(true)),
		  PARAM_BOOLEAN("force", NULL, "Overwrite the destination, whatever it holds.")) },
	back_up,
};
