/*
 * The bdevs that an array holds. It claims them itself, and not as the bases of stack.h, because it holds
 * them also while it has no bdev, and because a disk that hangs may outlive that bdev.
 */
#include "module/raid/array.h"

#include <errno.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "bdev/stack.h"
#include "util/cache_line.h"
#include "util/crc32c.h"
#include "util/log.h"
#include "util/text.h"

#define BUFFER_ALIGNMENT (4 * KIB)
#define MIN_BACKOFF SECOND
#define MAX_BACKOFF (64 * SECOND)
#define MAX_LAYERS 32U

struct raid_disk_io {
	struct bdev_control_io control_io;
	struct iovec iov;
	struct raid_disk *disk; /* NULL once nobody waits for it. */
};

/* Metadata */

static void io_ended(struct bdev_control_io *control_io)
{
	struct raid_disk_io *io = container_of(control_io, struct raid_disk_io, control_io);
	struct raid_disk *disk = io->disk;

	if (disk) {
		disk->io = NULL;
		disk->io_status = control_io->io.status;
		raid_wake(disk->array);
	}
	if (disk && control_io->io.type == BDEV_IO_SEEK_DATA && !disk->io_status)
		disk->hole_size = (uint64_t)control_io->io.skipped_blocks * disk->bdev->block_size;
	if (disk && control_io->io.type == BDEV_IO_READ && !disk->io_status)
		disk->data = io->iov.iov_base;
	else
		free(io->iov.iov_base);
	free(io);
}

static void submit(struct raid_disk *disk, struct bdev *bdev, enum bdev_io_type type, uint64_t offset,
		   const void *data, size_t length)
{
	static const uint8_t flags[BDEV_IO_TYPES] = {
		[BDEV_IO_WRITE] = BDEV_IO_FUA, [BDEV_IO_WRITE_ZEROES] = BDEV_IO_FUA | BDEV_IO_MAY_DEALLOCATE
	};
	uint32_t block_size = bdev->block_size;
	bool has_data = type == BDEV_IO_READ || type == BDEV_IO_WRITE;
	size_t size = has_data ? ROUND_UP(length, MAX(block_size, BUFFER_ALIGNMENT)) : length;
	struct raid_disk_io *io = calloc(1, sizeof(*io));
	void *buffer = io && has_data ? aligned_alloc(BUFFER_ALIGNMENT, size) : NULL;

	assert(!disk->io && offset % block_size == 0);
	free(disk->data);
	disk->data = NULL;
	disk->hole_size = 0;
	if (!io || (has_data && !buffer)) {
		free(io);
		disk->io_status = NVME_STATUS_INTERNAL_ERROR;
		raid_wake(disk->array);
		return;
	}
	if (buffer)
		memset(buffer, 0, size);
	if (buffer && data)
		memcpy(buffer, data, length);
	/* A disk may be smaller than the place of a superblock, or end within a page. */
	if (type == BDEV_IO_READ && offset < bdev->block_count * block_size)
		size = MIN(size, bdev->block_count * block_size - offset);
	io->disk = disk;
	io->iov = (struct iovec){ buffer, size };
	io->control_io.io = (struct bdev_io){ .type = type,
					      .flags = flags[type],
					      .iov_count = has_data,
					      .block_count = (uint32_t)(size / block_size),
					      .block = offset / block_size,
					      .iov = &io->iov };
	disk->io = io;
	disk->io_since = runtime_control()->now;
	disk->io_status = NVME_STATUS_SUCCESS;
	if (disk->array->options.timeout)
		raid_wake_at(disk->array, disk->io_since + disk->array->options.timeout);
	bdev_submit_from_control(bdev, &io->control_io, io_ended);
}

void raid_disk_io(struct raid_disk *disk, enum bdev_io_type type, uint64_t offset, const void *data,
		  size_t length)
{
	submit(disk, disk->bdev, type, offset, data, length);
}

void raid_read_mirror_start(struct raid_disk *disk)
{
	submit(disk, disk->array->bdev, BDEV_IO_READ, 0, NULL, RAID_MAP_OFFSET);
}

static void abandon_io(struct raid_disk *disk)
{
	if (disk->io)
		disk->io->disk = NULL;
	disk->io = NULL;
	disk->io_status = NVME_STATUS_SUCCESS;
}

/* Leaving */

static void channels_closed(struct reactor_iter *iter)
{
	struct raid_disk *disk = container_of(iter, struct raid_disk, iter);

	if (disk->claim.bdev)
		bdev_release(&disk->claim);
	bdev_put(disk->bdev);
	disk->array->leaving_disks--;
	raid_wake(disk->array);
	free(disk->record);
	free(disk->data);
	free(disk->channels);
	free(disk);
}

static void close_channel(struct reactor_iter *iter, struct reactor *reactor)
{
	struct bdev_channel *channel =
		container_of(iter, struct raid_disk, iter)->channels[reactor->index].channel;

	if (channel)
		bdev_channel_close(channel);
	for_each_reactor_continue(iter);
}

/* A disk that fails soon after each return stalls hosts less and less often. */
static void back_off(struct raid_disk *disk)
{
	if (!disk->array->options.is_move)
		disk->backoff = MIN(MAX(2 * disk->backoff, MIN_BACKOFF), MAX_BACKOFF);
	disk->read_at = runtime_control()->now + disk->backoff;
	disk->state = RAID_DISK_UNREAD;
	raid_wake(disk->array);
}

static void erased(struct bdev_control_io *control_io)
{
	struct raid_disk *disk = container_of(control_io, struct raid_disk, erasure);

	if (control_io->io.status)
		log_warning("bdev '%s' has left array '%s', but its superblock cannot be erased: %s",
			    disk->bdev->name, disk->array->name,
			    nvme_status_name(nvme_status_code(control_io->io.status)));
	for_each_reactor(&disk->iter, close_channel, runtime_control(), channels_closed);
}

static void erase_superblock(struct raid_disk *disk)
{
	disk->erasure.io = (struct bdev_io){ .type = BDEV_IO_WRITE_ZEROES,
					     .flags = BDEV_IO_FUA,
					     .block_count = RAID_MAP_OFFSET / disk->bdev->block_size };
	bdev_submit_from_control(disk->bdev, &disk->erasure, erased);
}

static void drained(struct bdev_drain *drain)
{
	struct raid_disk *disk = container_of(drain, struct raid_disk, drain);

	if (disk->must_erase && !bdev_is_deleted(disk->bdev))
		erase_superblock(disk);
	else if (disk->is_released)
		for_each_reactor(&disk->iter, close_channel, runtime_control(), channels_closed);
	else
		back_off(disk);
}

void raid_drain_disk(struct raid_disk *disk)
{
	abandon_io(disk);
	if (disk->state == RAID_DISK_ACTIVE && runtime_control()->now - disk->active_since > MAX_BACKOFF)
		disk->backoff = 0;
	disk->is_dropped = true;
	disk->is_added = false;
	disk->state = RAID_DISK_DRAINING;
	bdev_drain(disk->bdev, &disk->drain, runtime_control(), drained);
}

void raid_release_disk(struct raid_disk *disk)
{
	struct raid *array = disk->array;

	if (disk->slot != RAID_NO_SLOT && array->members[disk->slot].disk == disk)
		array->members[disk->slot].disk = NULL;
	if (array->chosen == disk)
		array->chosen = NULL;
	if (array->map_source == disk)
		array->map_source = NULL;
	list_remove(&disk->link);
	array->leaving_disks++;
	disk->is_released = true;
	if (disk->state != RAID_DISK_OPENING && disk->state != RAID_DISK_DRAINING)
		raid_drain_disk(disk);
}

void raid_refuse_disk(struct raid_disk *disk, int code, const char *format, ...)
{
	struct raid *array = disk->array;
	uint32_t slot = raid_slot_named(array, disk->bdev->name);
	char cause[RAID_CAUSE_SIZE];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(cause, sizeof(cause), format, arguments);
	va_end(arguments);
	error_format(&array->refusal, code, "array '%s' does not take bdev '%s': %s", array->name,
		     disk->bdev->name, cause);
	log_warning("%s", array->refusal.message);
	if (slot != RAID_NO_SLOT && !array->members[slot].disk)
		text_copy(array->members[slot].cause, RAID_CAUSE_SIZE, cause);
	if (slot != RAID_NO_SLOT)
		array->members[slot].must_search = false;
	raid_release_disk(disk);
}

void raid_refuse_foreign(struct raid_disk *disk)
{
	if (disk->foreign)
		raid_refuse_disk(disk, -EEXIST, "it holds %s, which is never overwritten", disk->foreign);
	else if (disk->record)
		raid_refuse_disk(disk, -EEXIST, "it is a member of an array '%s'; delete that with clear_sb",
				 disk->record->name);
	else
		raid_refuse_disk(disk, -EEXIST, "%s", disk->record_error.message);
}

/* Arriving */

void raid_note_unread_mirror(struct raid_disk *disk)
{
	const char *status = nvme_status_name(nvme_status_code(disk->io_status));

	disk->io_status = NVME_STATUS_SUCCESS;
	disk->reads_mirror = false;
	if (disk->is_added) {
		raid_refuse_disk(disk, -EIO, "the array's start cannot be read to compare with it: %s",
				 status);
		return;
	}
	log_warning("%s cannot read its start to compare with bdev '%s', and tries again later: %s",
		    disk->array->owner, disk->bdev->name, status);
	back_off(disk);
}

static void channels_opened(struct reactor_iter *iter)
{
	struct raid_disk *disk = container_of(iter, struct raid_disk, iter);

	disk->state = RAID_DISK_UNREAD;
	if (disk->is_released)
		raid_drain_disk(disk);
	else if (disk->open_result < 0)
		raid_refuse_disk(disk, disk->open_result, "%s", strerror(-disk->open_result));
	raid_wake(disk->array);
}

static void open_channel(struct reactor_iter *iter, struct reactor *reactor)
{
	struct raid_disk *disk = container_of(iter, struct raid_disk, iter);

	if (disk->open_result == 0)
		disk->open_result =
			bdev_channel_open(disk->bdev, reactor, &disk->channels[reactor->index].channel);
	for_each_reactor_continue(iter);
}

/* At a shutdown the members stay until the array has closed. */
static void on_bdev_event(struct bdev_claim *claim, enum bdev_event event)
{
	struct raid_disk *disk = container_of(claim, struct raid_disk, claim);

	disk->is_removed |= event == BDEV_EVENT_REMOVED && !bdev_is_shutting_down();
	raid_wake(disk->array);
}

struct raid_disk *raid_disk_of(const struct bdev *bdev)
{
	if (!bdev->claim || bdev->claim->event != on_bdev_event)
		return NULL;
	return container_of(bdev->claim, struct raid_disk, claim);
}

static bool lies_under(const struct bdev *lower, const struct bdev *bdev)
{
	const struct raid_disk *disk = raid_disk_of(lower);

	if (lower == bdev || (disk && disk->array->bdev && lies_under(disk->array->bdev, bdev)))
		return true;
	for (const struct bdev *upper = NULL; (upper = bdev_next_stacked(lower, upper));) {
		if (lies_under(upper, bdev))
			return true;
	}
	return false;
}

int raid_check_disk(const struct raid *array, const struct bdev *bdev, struct error *error)
{
	if (bdev->read_only)
		return error_set(error, -EROFS, "bdev '%s' is read-only", bdev->name);
	if (bdev->layers >= MAX_LAYERS)
		return error_set(error, -E2BIG, "bdev '%s' is stacked on %u others, which is too many",
				 bdev->name, bdev->layers);
	if (array && array->bdev && lies_under(array->bdev, bdev))
		return error_set(error, -ELOOP, "bdev '%s' is stacked on array '%s' itself", bdev->name,
				 array->name);
	return 0;
}

struct raid_disk *raid_attach(struct raid *array, struct bdev *bdev, bool claims, struct error *error)
{
	if (raid_check_disk(array, bdev, error) < 0 || (claims && bdev_check_unclaimed(bdev, error) < 0))
		return NULL;

	struct raid_disk *disk = calloc(1, sizeof(*disk));

	if (disk)
		disk->channels = calloc_lines(runtime_reactor_count(), sizeof(*disk->channels));
	if (!disk || !disk->channels) {
		free(disk);
		error_format_errno(error, -ENOMEM, "array '%s'", array->name);
		return NULL;
	}
	disk->bdev = bdev;
	disk->array = array;
	disk->slot = RAID_NO_SLOT;
	disk->is_volatile =
		(bdev->is_in_memory || bdev->is_recreated_empty) && !raid_is_being_taken_over(array);
	disk->claim = (struct bdev_claim){ .owner = array->owner, .event = on_bdev_event };
	if (claims)
		bdev_claim(bdev, &disk->claim, error);
	bdev_get(bdev);
	list_append(&array->disks, &disk->link);
	array->disk_deadline = runtime_control()->now + RAID_DISK_TIMEOUT;
	for_each_reactor(&disk->iter, open_channel, runtime_control(), channels_opened);
	return disk;
}

static void start_was_read(struct raid_disk *disk)
{
	struct raid *array = disk->array;

	free(disk->record);
	disk->record = disk->data ? malloc(sizeof(*disk->record)) : NULL;
	if (!disk->record) {
		const char *status = nvme_status_name(nvme_status_code(disk->io_status));

		if (disk->is_added || array->options.is_move) {
			raid_refuse_disk(disk, -EIO, "it cannot be read: %s", status);
			return;
		}
		error_format(&array->refusal, -EIO, "bdev '%s' cannot be read: %s", disk->bdev->name, status);
		if (disk->active_since && !bdev_is_shutting_down() && raid_reopen(disk))
			raid_release_disk(disk);
		else
			back_off(disk);
		return;
	}

	int copy = raid_decode(disk->data, disk->record, &disk->record_error);

	disk->signature = raid_find_signature(disk->data);
	disk->foreign = raid_foreign_array(disk->data);
	/* A store that was made on a former member may have left the second copy of its superblock. */
	if (array->options.has_superblock && copy >= 0 && raid_is_store(&disk->signature))
		disk->foreign = raid_signature_name(&disk->signature);
	disk->next_copy = copy == 0;
	disk->comparison.offset = disk->with_zeros.offset = 0;
	disk->starts_with_zeros = memcmp(disk->data, bdev_zeros, RAID_MAP_OFFSET) == 0;
	disk->start_checksum = crc32c(0, disk->data, RAID_MAP_OFFSET);
	/* A superblock that leaves itself no room is not a member's, but a copy of an array's file. */
	if (copy >= 0 && disk->record->data_offset == 0)
		copy = error_set(&disk->record_error, -EBADMSG, "its array superblock is damaged");
	if (copy < 0) {
		free(disk->record);
		disk->record = NULL;
	}
	free(disk->data);
	disk->data = NULL;
	disk->state = RAID_DISK_READY;
}

/* Until the other members know that it has gone, its superblock may be the only one that can start the array.
 */
static void release_forgotten(struct raid_disk *disk)
{
	const struct raid_save *save = &disk->array->save;

	if (!save->error.code && (save->has_new_states || save->saves_states))
		return;
	disk->must_erase = !save->error.code && disk->array->state == RAID_ONLINE;
	raid_release_disk(disk);
}

void raid_advance_disks(struct raid *array)
{
	list_for_each_safe(struct raid_disk, disk, &array->disks, link) {
		disk->reads_mirror &= array->state == RAID_ONLINE && disk->state == RAID_DISK_READY;
		if (disk->is_forgotten) {
			release_forgotten(disk);
		} else if (disk->is_removed && !raid_is_member(disk)) {
			raid_release_disk(disk);
		} else if (disk->state == RAID_DISK_READING && !disk->io) {
			start_was_read(disk);
		} else if (disk->state != RAID_DISK_UNREAD || array->is_deleting) {
			continue;
		} else if (runtime_control()->now < disk->read_at) {
			raid_wake_at(array, disk->read_at);
		} else {
			disk->state = RAID_DISK_READING;
			raid_disk_io(disk, BDEV_IO_READ, 0, NULL, RAID_MAP_OFFSET);
		}
	}
}
