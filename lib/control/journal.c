/*
 * A change costs one append and one fdatasync. The first line then learns the new length, and gets to the
 * disk in its own time: it never claims more than is there. So a bad line within that length is damage, and
 * one beyond it is a write that nobody was told had succeeded. A good line beyond it counts, so one whose
 * sync has failed must be removed.
 */
#include "control/journal.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "schema/json_memory.h"
#include "util/crc32c.h"
#include "util/file.h"
#include "util/log.h"

#define NEW_FILE JOURNAL_FILE ".new"
#define MAGIC "heddle-state "
#define VERSION 1
#define CHECKSUM_SIZE 9 /* Eight digits and a space. */
#define HEADER_SIZE (CHECKSUM_SIZE + sizeof(MAGIC "1 00000000000000000000\n") - 1)

/* The file is rewritten once it has this many records more than twice what it needs. */
#define SPARE_RECORDS 1000

struct journal {
	char *directory;
	int directory_fd;
	int fd; /* -1 while there is no file. */
	uint64_t length;
	size_t records;
	json_t *entries;
	json_t *unapplied; /* Changes that are in the file, but for want of memory not all in `entries`. */
	bool must_rewrite; /* What the file holds beyond `length` is not known. */
	bool is_in_doubt;  /* That may be a whole change whose write has failed. */
};

static int rewrite(struct journal *journal);

static int apply(struct journal *journal, json_t *change)
{
	const char *key;
	json_t *value;

	json_object_foreach(change, key, value) {
		if (json_is_null(value))
			json_object_del(journal->entries, key);
		else if (json_object_set(journal->entries, key, value) < 0)
			return -ENOMEM;
		journal->records++;
	}
	return 0;
}

/* The text after a line's checksum, without the newline; NULL if they do not agree. */
static const char *check_line(char *line, size_t length)
{
	char checksum[CHECKSUM_SIZE + 1];

	if (length <= CHECKSUM_SIZE || line[length - 1] != '\n')
		return NULL;
	line[length - 1] = '\0';
	snprintf(checksum, sizeof(checksum), "%08" PRIx32 " ",
		 crc32c(0, line + CHECKSUM_SIZE, length - 1 - CHECKSUM_SIZE));
	return memcmp(line, checksum, CHECKSUM_SIZE) == 0 ? line + CHECKSUM_SIZE : NULL;
}

static int damaged(const struct journal *journal, size_t line, const char *cause, struct error *error)
{
	return error_set(error, -EBADMSG,
			 "state file %s/" JOURNAL_FILE " is damaged at line %zu: %s. It was left as it is: "
			 "restore it from a backup, or move it away to start afresh",
			 journal->directory, line, cause);
}

static int unreadable(const struct journal *journal, int code, struct error *error)
{
	return error_set_errno(error, code, "cannot read state file %s/" JOURNAL_FILE, journal->directory);
}

static int read_header(const struct journal *journal, const char *text, uint64_t *promised,
		       struct error *error)
{
	char *rest;

	if (!text || strncmp(text, MAGIC, strlen(MAGIC)) != 0)
		return damaged(journal, 1, "the header is wrong", error);

	unsigned long version = strtoul(text + strlen(MAGIC), &rest, 10);

	if (version != VERSION)
		return error_set(error, -EPROTONOSUPPORT,
				 "state file %s/" JOURNAL_FILE " has format %lu, and this release reads "
				 "format %d. It was left as it is: run the release that wrote it",
				 journal->directory, version, VERSION);
	*promised = strtoull(rest, NULL, 10);
	return journal->length == HEADER_SIZE ? 0 : damaged(journal, 1, "the header is wrong", error);
}

/* Returns 1 at an unfinished write. */
static int read_change(struct journal *journal, const char *text, bool is_promised, size_t number,
		       struct error *error)
{
	json_t *change;

	if (!text)
		return is_promised ? damaged(journal, number, "its checksum is wrong", error) : 1;

	int result = json_memory_parse(text, strlen(text), 0, &change, NULL);

	if (result == -ENOMEM || apply(journal, change) < 0)
		result = unreadable(journal, -ENOMEM, error);
	else if (!json_is_object(change))
		result = damaged(journal, number, "it is no JSON object", error);
	json_decref(change);
	return result;
}

/*
 * Lines beyond the promised length may be only in memory, and hosts are about to count on them. Their sync
 * may also have failed, which only a rewrite makes good. A full disk has no room for that.
 */
static int make_stable(struct journal *journal, struct error *error)
{
	int result = rewrite(journal);

	if (result == -ENOSPC || result == -EDQUOT)
		result = fdatasync(journal->fd) < 0 ? -errno : 0;
	if (result == 0)
		return 0;
	return error_set_errno(error, result, "cannot write state file %s/" JOURNAL_FILE, journal->directory);
}

static int read_lines(struct journal *journal, FILE *file, struct error *error)
{
	uint64_t promised = HEADER_SIZE;
	size_t number = 0;
	char *line = NULL;
	size_t size = 0;
	int result = 0;

	for (ssize_t length; result == 0 && (length = getline(&line, &size, file)) > 0;) {
		const char *text = check_line(line, (size_t)length);

		if (++number > 1)
			result = read_change(journal, text, journal->length < promised, number, error);
		if (result == 0)
			journal->length += (uint64_t)length;
		if (number == 1)
			result = read_header(journal, text, &promised, error);
	}
	free(line);
	if (result < 0)
		return result;
	if (result == 0 && !feof(file))
		return unreadable(journal, errno == ENOMEM ? -ENOMEM : -EIO, error);
	if (journal->length < promised)
		return damaged(journal, number + 1, "its end is missing", error);
	journal->must_rewrite = result > 0;
	if (journal->must_rewrite)
		log_notice("state file %s/" JOURNAL_FILE " ends in a change that was never acknowledged; "
			   "that is left out",
			   journal->directory);
	return journal->length > promised ? make_stable(journal, error) : 0;
}

static int read_file(struct journal *journal, struct error *error)
{
	journal->fd = openat(journal->directory_fd, JOURNAL_FILE, O_RDWR | O_CLOEXEC);
	if (journal->fd < 0 && errno == ENOENT)
		return 0;

	int copy = journal->fd < 0 ? -1 : dup(journal->fd);
	FILE *file = copy < 0 ? NULL : fdopen(copy, "r");

	if (!file) {
		error_format_errno(error, -errno, "cannot open state file %s/" JOURNAL_FILE,
				   journal->directory);
		if (copy >= 0)
			close(copy);
		return error->code;
	}

	int result = read_lines(journal, file, error);

	fclose(file);
	return result;
}

static int sync_parent(int directory_fd)
{
	int parent = openat(directory_fd, "..", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	int result = parent < 0 || fsync(parent) < 0 ? -errno : 0;

	if (parent >= 0)
		close(parent);
	return result;
}

static int lock_directory(int fd, const char *path, struct error *error)
{
	if (flock(fd, LOCK_EX | LOCK_NB) == 0)
		return 0;
	if (errno != EWOULDBLOCK)
		return error_set_errno(error, -errno, "cannot lock state directory %s", path);
	return error_set(error, -EBUSY, "state directory %s is in use by another target; give each its own",
			 path);
}

static int open_directory(struct journal *journal, struct error *error)
{
	const char *path = journal->directory;
	bool is_new = mkdir(path, 0700) == 0;
	int result = is_new || errno == EEXIST ? 0 : -errno;

	if (result == 0) {
		journal->directory_fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
		if (journal->directory_fd < 0 || faccessat(AT_FDCWD, path, W_OK, AT_EACCESS) < 0)
			result = -errno;
	}
	if (result == 0 && is_new)
		result = sync_parent(journal->directory_fd);
	if (result < 0)
		return error_set_errno(error, result, "cannot use %s as the state directory", path);
	return lock_directory(journal->directory_fd, path, error);
}

int journal_open(const char *directory, struct journal **opened, struct error *error)
{
	struct journal *journal = calloc(1, sizeof(*journal));
	int result;

	if (!journal)
		return error_set_errno(error, -ENOMEM, "cannot read the state");
	journal->directory_fd = journal->fd = -1;
	journal->directory = strdup(directory);
	journal->entries = json_object();
	if (!journal->directory || !journal->entries)
		result = error_set_errno(error, -ENOMEM, "cannot read the state");
	else if ((result = open_directory(journal, error)) == 0)
		result = read_file(journal, error);
	if (result < 0)
		journal_close(journal);
	else
		*opened = journal;
	return result;
}

void journal_close(struct journal *journal)
{
	if (journal->fd >= 0)
		close(journal->fd);
	if (journal->directory_fd >= 0)
		close(journal->directory_fd);
	json_decref(journal->entries);
	json_decref(journal->unapplied);
	free(journal->directory);
	free(journal);
}

const json_t *journal_entries(const struct journal *journal)
{
	return journal->fd >= 0 ? journal->entries : NULL;
}

bool journal_is_in_doubt(const struct journal *journal)
{
	return journal->is_in_doubt;
}

static int write_line(int fd, uint64_t *offset, const char *text)
{
	/* Not asprintf(): without memory, that of glibc 2.36 can write one byte past its buffer. */
	size_t size = text ? strlen(text) + sizeof("01234567 \n") : 0;
	char *line = text ? malloc(size) : NULL;
	int result = 0;

	if (!line)
		return -ENOMEM;

	int length = snprintf(line, size, "%08" PRIx32 " %s\n", crc32c(0, text, strlen(text)), text);

	for (ssize_t done = 0, step; result == 0 && done < length; done += step) {
		step = pwrite(fd, line + done, (size_t)(length - done), (off_t)*offset + done);
		result = step < 0 ? -errno : 0;
	}
	free(line);
	*offset += (uint64_t)length;
	return result;
}

static int write_header(int fd, uint64_t length)
{
	char text[HEADER_SIZE];

	snprintf(text, sizeof(text), MAGIC "%d %020" PRIu64, VERSION, length);
	return write_line(fd, &(uint64_t){ 0 }, text);
}

static int write_change(int fd, uint64_t *offset, const json_t *change)
{
	char *text = json_memory_print(change);
	int result = write_line(fd, offset, text);

	free(text);
	return result;
}

static int write_entries(int fd, uint64_t *length, json_t *entries)
{
	const char *key;
	json_t *value;

	json_object_foreach(entries, key, value) {
		json_t *change = json_pack("{s:O}", key, value);
		int result = write_change(fd, length, change);

		json_decref(change);
		if (result < 0)
			return result;
	}
	return write_header(fd, *length);
}

/* Puts a file that holds just `entries` in the old one's place. */
static int rewrite(struct journal *journal)
{
	int directory = journal->directory_fd;
	uint64_t length = HEADER_SIZE;
	int fd = openat(directory, NEW_FILE, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, 0600);

	if (fd < 0)
		return -errno;

	int result = write_entries(fd, &length, journal->entries);

	if (result == 0 && (fsync(fd) < 0 || renameat(directory, NEW_FILE, directory, JOURNAL_FILE) < 0))
		result = -errno;
	if (result < 0) {
		unlinkat(directory, NEW_FILE, 0);
		close(fd);
		return result;
	}
	if (journal->fd >= 0)
		close(journal->fd);
	journal->fd = fd;
	journal->length = length;
	journal->records = json_object_size(journal->entries);
	journal->must_rewrite = fsync(directory) < 0;
	journal->is_in_doubt &= journal->must_rewrite;
	return journal->must_rewrite ? -errno : 0;
}

/* Doing it again does no harm. */
static int apply_all(struct journal *journal, const json_t *changes)
{
	int result = 0;

	for (size_t i = 0; result == 0 && i < json_array_size(changes); i++)
		result = apply(journal, json_array_get(changes, i));
	return result;
}

/* The file appears with its first changes in it, or not at all: an empty one would count as a state. */
static int write_first(struct journal *journal, const json_t *changes)
{
	int result = apply_all(journal, changes);

	if (result == 0)
		result = rewrite(journal);
	if (result == 0)
		return 0;
	if (journal->fd >= 0) {
		unlinkat(journal->directory_fd, JOURNAL_FILE, 0);
		close(journal->fd);
		journal->fd = -1;
	}
	json_object_clear(journal->entries);
	return result;
}

static int append(struct journal *journal, const json_t *changes)
{
	uint64_t length = journal->length;
	bool has_whole_line = false;
	int result = 0;

	for (size_t i = 0; result == 0 && i < json_array_size(changes); i++) {
		result = write_change(journal->fd, &length, json_array_get(changes, i));
		has_whole_line |= result == 0;
	}

	/* After a failed sync, Linux no longer knows which of the file's pages are on the disk. */
	if (result == 0 && fdatasync(journal->fd) < 0) {
		result = -errno;
		journal->must_rewrite = true;
	}
	if (result < 0) {
		if (ftruncate(journal->fd, (off_t)journal->length) < 0 || fdatasync(journal->fd) < 0) {
			journal->must_rewrite = true;
			journal->is_in_doubt = has_whole_line;
		}
		if (journal->must_rewrite)
			rewrite(journal);
		return result;
	}
	journal->length = length;
	journal->must_rewrite = write_header(journal->fd, length) < 0;
	if (apply_all(journal, changes) < 0)
		journal->unapplied = json_incref((json_t *)changes);
	return 0;
}

/* Somebody may have removed or replaced it. */
static bool is_in_place(const struct journal *journal)
{
	struct stat opened;
	struct stat named;

	return fstat(journal->fd, &opened) == 0 &&
	       fstatat(journal->directory_fd, JOURNAL_FILE, &named, 0) == 0 &&
	       opened.st_ino == named.st_ino && (uint64_t)opened.st_size == journal->length;
}

static int catch_up(struct journal *journal)
{
	if (apply_all(journal, journal->unapplied) < 0)
		return -ENOMEM;
	json_decref(journal->unapplied);
	journal->unapplied = NULL;
	return 0;
}

static int write_next(struct journal *journal, const json_t *changes)
{
	if (catch_up(journal) < 0)
		return -ENOMEM;
	if (!is_in_place(journal))
		journal->must_rewrite = true;
	if (journal->must_rewrite ||
	    journal->records > 2 * json_object_size(journal->entries) + SPARE_RECORDS) {
		int result = rewrite(journal);

		if (result < 0 && journal->must_rewrite)
			return result;
	}
	return append(journal, changes);
}

/* The next start reads the directory that has the path, which may no longer be the one that is open. */
static int follow_directory(struct journal *journal, struct error *error)
{
	const char *path = journal->directory;
	struct stat opened;
	struct stat named;

	if (fstat(journal->directory_fd, &opened) < 0 || stat(path, &named) < 0)
		return error_set_errno(error, -errno, "cannot write state file %s/" JOURNAL_FILE, path);
	if (file_is_same(&opened, &named))
		return 0;

	int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	int result = fd < 0 ? -errno : sync_parent(fd);

	result = result < 0 ? error_set_errno(error, result, "cannot use %s as the state directory", path)
			    : lock_directory(fd, path, error);
	if (result < 0) {
		if (fd >= 0)
			close(fd);
		return result;
	}
	log_warning("state directory %s was replaced; the configuration is written into the new one", path);
	close(journal->directory_fd);
	journal->directory_fd = fd;
	journal->must_rewrite = true;
	return 0;
}

int journal_write(struct journal *journal, const json_t *changes, struct error *error)
{
	if (follow_directory(journal, error) < 0)
		return error->code;

	int result = journal->fd < 0 ? write_first(journal, changes) : write_next(journal, changes);

	if (result < 0)
		return error_set_errno(error, result, "cannot write state file %s/" JOURNAL_FILE,
				       journal->directory);
	return 0;
}

/* Nothing was ever saved, and an empty file would count as a state. */
static int check_empty(const struct journal *journal)
{
	if (faccessat(journal->directory_fd, JOURNAL_FILE, F_OK, 0) == 0)
		return -EEXIST;
	return faccessat(AT_FDCWD, journal->directory, W_OK, AT_EACCESS) < 0 ? -errno : 0;
}

int journal_rewrite(struct journal *journal, struct error *error)
{
	if (follow_directory(journal, error) < 0)
		return error->code;

	int result = journal->fd < 0 ? check_empty(journal) : catch_up(journal) ?: rewrite(journal);

	if (result < 0)
		return error_set_errno(error, result, "cannot write state file %s/" JOURNAL_FILE,
				       journal->directory);
	return 0;
}
