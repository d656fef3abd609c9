/*
 * An array's file in the state directory. It is laid out as the start of a member. Without a superblock it
 * has all of the array's metadata. With one it is only the witness, which hears of the members' states.
 * Without a state directory it is in memory, where it outlasts an upgrade.
 */
#include "module/raid/array.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "control/state.h"
#include "util/file.h"
#include "util/handover.h"
#include "util/log.h"

#define FILE_PREFIX "array-"

static struct raid *array_of(struct work *work)
{
	return container_of(work, struct raid, file.work);
}

bool raid_is_being_taken_over(const struct raid *array)
{
	return handover_find(&handover_incoming, "array %s", array->name);
}

void raid_prepare_upgrade(bool is_last, done_fn *done, void *context)
{
	raid_for_each(array)
	{
		if (!is_last || array->is_deleting || array->options.is_move)
			continue;

		struct handover_item *item =
			handover_add(&handover_outgoing, NULL, 0, "array %s", array->name);

		if (!array->file.path)
			handover_add_descriptor(&handover_outgoing, item, array->file.fd);
	}
	done(context, NULL);
}

static int open_in_memory(struct raid *array)
{
	array->file.fd = handover_take_descriptor(handover_find(&handover_incoming, "array %s", array->name));
	if (array->file.fd < 0)
		array->file.fd = memfd_create("array", MFD_CLOEXEC);
	return array->file.fd < 0 ? -errno : 0;
}

int raid_file_init(struct raid *array)
{
	struct uuid uuid = uuid_derive(array->name, strlen(array->name));
	char name[sizeof(FILE_PREFIX) + UUID_TEXT_SIZE] = FILE_PREFIX;

	array->file.fd = -1;
	if (array->options.is_move)
		return 0;
	uuid_to_text(&uuid, name + strlen(FILE_PREFIX));
	if (!state_directory())
		return raid_witness_init(array, name) ?: open_in_memory(array);
	return asprintf(&array->file.path, "%s/%s", state_directory(), name) < 0 ? -ENOMEM : 0;
}

static void work_done(struct work *work)
{
	struct raid *array = array_of(work);

	array->file.is_busy = false;
	array->file.is_loaded = true;
	raid_wake(array);
}

static void start_work(struct raid *array, void (*run)(struct work *work))
{
	array->file.is_busy = true;
	work_submit(runtime_control(), &array->file.work, run, work_done);
}

/* What lies beyond the end of the file reads as zeros. NULL after a failure, with errno set. */
static void *read_part(int fd, off_t offset, size_t length)
{
	void *data = calloc(1, length);

	if (data && pread(fd, data, length, offset) < 0) {
		free(data);
		return NULL;
	}
	return data;
}

static void load_from(struct raid_file *file, int fd)
{
	struct raid_record *record = calloc(1, sizeof(*record));
	void *copies = record ? read_part(fd, 0, RAID_MAP_OFFSET) : NULL;

	if (!copies) {
		error_format_errno(&file->error, -errno, "reading");
		free(record);
		return;
	}

	int copy = raid_decode(copies, record, &file->error);

	free(copies);
	if (copy < 0) {
		free(record);
		/* Its creation was cut short. */
		if (copy == -ENOENT)
			file->error.code = 0;
		return;
	}
	file->next_copy = copy == 0;
	file->record = record;
	file->has_valid_copies = true;
	if (record->has_missed_map && record->data_offset == 0)
		file->map = read_part(fd, RAID_MAP_OFFSET, raid_map_pages(record) * RAID_MAP_PAGE_SIZE);
}

static void load(struct work *work)
{
	struct raid_file *file = &array_of(work)->file;
	int fd = open(file->path, O_RDONLY | O_CLOEXEC);

	if (fd >= 0) {
		load_from(file, fd);
		close(fd);
	} else if (errno != ENOENT) {
		error_format_errno(&file->error, -errno, "opening");
	}
	if (file->error.code)
		error_prefix(&file->error, "its file %s", file->path);
}

static void load_witness(struct work *work)
{
	struct raid *array = array_of(work);
	int fd = raid_witness_open(array);

	if (fd >= 0) {
		load_from(&array->file, fd);
		close(fd);
	} else if (fd != -ENOENT) {
		error_format_errno(&array->file.error, fd, "opening");
	}
	if (array->file.error.code)
		log_warning("array '%s' starts without its file %s: %s", array->name,
			    array->file.witness_path, array->file.error.message);
}

void raid_file_load(struct raid *array)
{
	if (array->file.path || (array->file.witness_path && !raid_is_being_taken_over(array))) {
		start_work(array, array->file.path ? load : load_witness);
		return;
	}
	if (raid_is_being_taken_over(array))
		load_from(&array->file, array->file.fd);
	work_done(&array->file.work);
}

static int write_durably(int fd, const void *data, size_t length, size_t offset)
{
	ssize_t written = pwrite(fd, data, length, (off_t)offset);

	if (written >= 0 && (size_t)written < length)
		return -ENOSPC;
	return written < 0 || fdatasync(fd) < 0 ? -errno : 0;
}

/* All its space is taken now, so that a full file system cannot fail a write later. */
static int open_for_writing(struct raid *array)
{
	struct raid_file *file = &array->file;
	size_t pages = array->options.has_superblock ? 0 : raid_map_pages(&array->save.record);

	file->fd = open(file->path, O_WRONLY | O_CREAT | O_CLOEXEC | (file->has_valid_copies ? 0 : O_TRUNC),
			0600);
	if (file->fd < 0)
		return -errno;

	int result = -posix_fallocate(file->fd, 0, (off_t)(RAID_MAP_OFFSET + pages * RAID_MAP_PAGE_SIZE));

	return result < 0 ? result : file_sync_directory(state_directory());
}

static int write_record(struct raid *array)
{
	const struct raid_save *save = &array->save;
	struct raid_file *file = &array->file;
	char *copy = calloc(1, RAID_COPY_SIZE);
	int result = copy ? 0 : -ENOMEM;

	if (result == 0 && file->fd < 0)
		result = open_for_writing(array);
	if (result == 0 && save->map_end && !array->options.has_superblock)
		result = write_durably(file->fd, save->map + save->map_start, save->map_end - save->map_start,
				       RAID_MAP_OFFSET + save->map_start);

	size_t length = result == 0 ? raid_encode(&save->record, 0, copy) : 0;

	if (result == 0)
		result = write_durably(file->fd, copy, length, file->next_copy * RAID_COPY_SIZE);
	if (result == 0 && file->saves_witness && save->saves_states)
		raid_witness_save(array, copy, length);
	free(copy);
	return result;
}

static void close_file(struct raid_file *file)
{
	if (file->fd >= 0)
		close(file->fd);
	file->fd = -1;
}

static int remove_file(struct raid_file *file)
{
	return unlink(file->path) < 0 && errno != ENOENT ? -errno : file_sync_directory(state_directory());
}

static void save(struct work *work)
{
	struct raid *array = array_of(work);
	struct raid_file *file = &array->file;
	int result = write_record(array);

	if (result == 0) {
		file->next_copy ^= 1;
		file->has_valid_copies = true;
		return;
	}
	if (!file->path) {
		error_format_errno(&file->error, result, "cannot keep it in memory");
		return;
	}
	close_file(file);
	/* No witness is better than one that is out of date. */
	if (array->options.has_superblock && remove_file(file) == 0)
		log_warning("array '%s' will start only with all its members: cannot write %s: %s",
			    array->name, file->path, strerror(-result));
	else
		error_format_errno(&file->error, result, "cannot write %s", file->path);
}

void raid_file_save(struct raid *array)
{
	bool outlasts_process = array->file.record != NULL;

	raid_for_each_disk(disk, array) outlasts_process |= !raid_is_in_ram(disk->bdev);
	array->file.saves_witness |= array->file.witness_path && outlasts_process;
	start_work(array, save);
}

static void close_for_good(struct work *work)
{
	struct raid_file *file = &array_of(work)->file;

	close_file(file);
	if (file->is_unwanted && file->path)
		remove_file(file);
	else if (file->is_unwanted)
		raid_witness_remove(array_of(work));
	free(file->path);
	free(file->witness_path);
	file->path = file->witness_path = NULL;
}

void raid_file_close(struct raid *array, bool removes)
{
	array->file.is_unwanted = removes;
	if (array->file.path || array->file.witness_path)
		start_work(array, close_for_good);
	else
		close_file(&array->file);
}
