/* The members of an array that is online: dropping one, and letting one join. */
#include "module/raid/array.h"

#include <errno.h>
#include <stdarg.h>
#include <string.h>

#include "bdev/origin.h"
#include "util/log.h"
#include "util/text.h"

uint32_t raid_members_in(const struct raid *array, enum raid_member_state state)
{
	uint32_t members = 0;

	for (uint32_t slot = 0; slot < MIN(array->options.member_count, RAID_MAX_MIRROR_MEMBERS); slot++)
		members |= array->record.entries[slot].state == state ? RAID_BIT(slot) : 0;
	return members;
}

uint32_t raid_slot_named(const struct raid *array, const char *name)
{
	raid_for_each_slot(slot, array)
	{
		if (name[0] && strcmp(array->members[slot].name, name) == 0)
			return slot;
	}
	return RAID_NO_SLOT;
}

/* Whether `record` went on without the member that `other` is from, after that had last come in sync. */
bool raid_excludes(const struct raid_record *record, const struct raid_record *other)
{
	const struct raid_entry *own = &other->entries[other->slot];
	const struct raid_entry *seen = &record->entries[other->slot];

	return (seen->state != RAID_MEMBER_IN_SYNC || !uuid_equal(&seen->id, &own->id)) &&
	       record->sequence >= own->joined;
}

void raid_activate(struct raid_disk *disk, uint32_t slot)
{
	struct raid *array = disk->array;
	struct raid_member *member = &array->members[slot];
	uint32_t namesake = raid_slot_named(array, disk->bdev->name);

	if (namesake != RAID_NO_SLOT && namesake != slot)
		uuid_to_text(&array->record.entries[namesake].id, array->members[namesake].name);
	text_copy(member->name, sizeof(member->name), disk->bdev->name);
	member->cause[0] = '\0';
	member->late_since = 0;
	disk->slot = slot;
	disk->state = RAID_DISK_ACTIVE;
	disk->active_since = runtime_control()->now;
	disk->is_dropped = disk->fails_reads = disk->has_failed_write = false;
	disk->exceeded_limit = 0;
	disk->is_volatile = false;
	if (array->options.timeout && !disk->bdev->is_in_memory)
		array->bounces = true;
	if (array->bdev)
		array->bdev->is_remote |= disk->bdev->is_remote;
	member->disk = disk;
	/* Whoever writes the array writes the start of this disk, and nothing there is the disk's own. A move
	 * may still be refused, so it marks its destination later. */
	if (!array->options.has_superblock && !array->options.is_move && !bdev_is_deleted(disk->bdev))
		bdev_note_host_data(disk->bdev);
}

void raid_publish_members(struct raid *array)
{
	uint32_t in_sync = raid_members_in(array, RAID_MEMBER_IN_SYNC);

	array->write_members = in_sync | raid_members_in(array, RAID_MEMBER_RECOVERING) |
			       (array->joining ? RAID_BIT(array->joining->slot) : 0);
	array->read_members = array->options.is_move ? in_sync & -in_sync : in_sync;
}

/* Leaving */

bool raid_can_drop(const struct raid *array, uint32_t slot)
{
	return raid_is_mirror(array) && !(array->pinned_members & RAID_BIT(slot)) &&
	       (raid_members_in(array, RAID_MEMBER_IN_SYNC) & ~RAID_BIT(slot));
}

/* Returns false for a member that the array cannot do without. */
bool raid_drop(struct raid *array, uint32_t slot, const char *format, ...)
{
	struct raid_member *member = &array->members[slot];
	struct raid_entry *entry = &array->record.entries[slot];
	struct raid_disk *disk = member->disk;
	va_list arguments;

	if (!disk)
		return true;
	if (!raid_can_drop(array, slot))
		return false;
	va_start(arguments, format);
	vsnprintf(member->cause, sizeof(member->cause), format, arguments);
	va_end(arguments);
	if (!array->options.is_move)
		log_warning("%s goes on without bdev '%s': %s", array->owner, member->name, member->cause);
	if (array->joining == disk)
		array->joining = NULL;
	entry->state = RAID_MEMBER_FAULTY;
	entry->resync_offset = 0;
	array->dropped_members++;
	raid_publish_members(array);
	member->disk = NULL;
	/* It may lose whatever has not been flushed. */
	raid_miss_regions(array, disk->bdev->write_cache);
	raid_end_process_on(array, disk);
	raid_drain_disk(disk);
	array->save.is_incomplete = true;
	raid_save_states(array);
	if (array->bdev && bdev_takes_io(array->bdev))
		bdev_reconfigure(array->bdev);
	return true;
}

void raid_drop_late(struct raid *array, uint32_t slot, uint64_t waited)
{
	if (!raid_drop(array, slot, "it did not answer within %llu ms",
		       (unsigned long long)(array->options.timeout / MILLISECOND))) {
		/* A move's switch is taken back for a destination that has exceeded the shorter limit. */
		bool stops_switch = array->is_switching && slot > 0;

		if (!array->options.is_move || (waited < array->options.timeout && !stops_switch) ||
		    (array->late_members & RAID_BIT(slot)))
			return;
		array->late_members |= RAID_BIT(slot);
		log_warning("%s: hosts wait for bdev '%s', which does not answer", array->owner,
			    array->members[slot].name);
		return;
	}
	array->members[slot].late_since = runtime_control()->now - waited;
	if (array->options.is_move)
		raid_move_timeout_note_late(array);
}

void raid_release_named(struct raid *array, const char *name)
{
	raid_for_each_disk(disk, array) disk->is_removed |= strcmp(disk->bdev->name, name) == 0;
	raid_wake(array);
}

/* The operator's wish. The disk may be put to other uses, so nothing is remembered of it. */
void raid_remove_member(struct raid *array, uint32_t slot)
{
	struct raid_member *member = &array->members[slot];
	struct raid_entry *entry = &array->record.entries[slot];

	raid_release_named(array, member->name);
	if (array->state == RAID_ONLINE && raid_is_mirror(array) &&
	    raid_drop(array, slot, "it was removed")) {
		raid_for_each_disk(disk, array) disk->is_forgotten |=
			array->options.has_superblock && disk->active_since && disk->slot == slot &&
			strcmp(disk->bdev->name, member->name) == 0;
		*entry = (struct raid_entry){ .data_size = entry->data_size };
		raid_forget_missed(array);
		raid_save_states(array);
	}
	member->name[0] = member->cause[0] = '\0';
}

void raid_note_hang(struct message *message)
{
	struct raid *array = container_of(message, struct raid, hang_report);

	array->reports_hang = false;
	raid_wake(array);
}

/* The limit that it has exceeded, or 0. A move's limit may have been raised since. */
static uint64_t exceeded_limit(struct raid *array, struct raid_disk *disk)
{
	uint64_t timeout = array->options.timeout;
	uint64_t limit = atomic_exchange(&disk->exceeded_limit, 0);

	if (limit || !disk->io || !timeout)
		return limit;
	if (runtime_control()->now < disk->io_since + timeout) {
		raid_wake_at(array, disk->io_since + timeout);
		return 0;
	}
	return array->timeout;
}

/* From the last slot, so that of members that hang together the first stays. */
static void drop_lost(struct raid *array)
{
	char cause[RAID_CAUSE_SIZE];

	for (uint32_t slot = array->options.member_count; slot-- > 0;) {
		struct raid_disk *disk = array->members[slot].disk;
		uint64_t limit;

		if (disk && disk->is_removed && !raid_drop(array, slot, "its bdev is gone")) {
			snprintf(cause, sizeof(cause), "member '%s' of array '%s' is gone", disk->bdev->name,
				 array->name);
			raid_go_offline(array, cause);
		} else if (disk && array->members[slot].disk && (limit = exceeded_limit(array, disk))) {
			raid_drop_late(array, slot, limit);
		} else if (disk && array->members[slot].disk && atomic_exchange(&disk->fails_reads, false)) {
			raid_drop(array, slot, "it keeps failing reads that another member can serve");
		}
	}
}

/* Joining */

/* Each has writes that the other lacks. */
static bool has_run_alone(const struct raid *array, const struct raid_record *own)
{
	if (own->entries[own->slot].state != RAID_MEMBER_IN_SYNC)
		return false;
	raid_for_each_slot(slot, array)
	{
		const struct raid_entry *entry = &array->record.entries[slot];
		const struct raid_entry *seen = &own->entries[slot];

		if (entry->state == RAID_MEMBER_IN_SYNC && uuid_equal(&entry->id, &seen->id) &&
		    seen->state != RAID_MEMBER_IN_SYNC && own->sequence >= entry->joined)
			return true;
	}
	return false;
}

/*
 * It has been through saves that the array does not know of, so the array runs from an old copy of another
 * member. An entry lags one save behind its record, and a crash may leave one more save on this member alone.
 */
static bool is_ahead(const struct raid *array, const struct raid_record *own)
{
	return own->entries[own->slot].sequence > array->record.entries[own->slot].sequence + 1;
}

/* Whether the map of missed writes has all in which a former member differs from the array. */
static bool can_catch_up(const struct raid *array, const struct raid_disk *disk, uint32_t slot)
{
	const struct raid_record *own = disk->record;
	uint64_t known = array->record.entries[slot].sequence;

	/* A UUID alone does not show that the data is still there. */
	if (!array->options.has_superblock)
		return !disk->is_added && bdev_find(array->members[slot].name) == disk->bdev;
	if (own->sequence < known || is_ahead(array, own))
		return false;
	/* After a single save that the array lacks, a crash looks the same as an old copy. */
	return own->entries[slot].state != RAID_MEMBER_IN_SYNC || own->sequence <= known + 1;
}

/* Why only the operator may have a former member overwritten, or NULL. */
static const char *find_conflict(const struct raid *array, const struct raid_record *own)
{
	if (has_run_alone(array, own))
		return "it has run without the other members, and has writes that they lack";
	if (own->entries[own->slot].state == RAID_MEMBER_IN_SYNC && is_ahead(array, own))
		return "it is newer than the other members, and may have writes that they lack";
	return NULL;
}

/* The slot whose member it was, with its data; or RAID_NO_SLOT. */
static uint32_t former_slot(const struct raid *array, const struct raid_disk *disk)
{
	const struct raid_record *own = disk->record;

	raid_for_each_slot(slot, array)
	{
		const struct raid_entry *entry = &array->record.entries[slot];

		if (entry->state != RAID_MEMBER_FAULTY)
			continue;
		if (!array->options.has_superblock
			    ? !disk->is_volatile && uuid_equal(&entry->id, &disk->bdev->uuid)
			    : own && uuid_equal(&own->uuid, &array->record.uuid) && own->slot == slot &&
				      own->member_count == array->options.member_count &&
				      uuid_equal(&own->entries[slot].id, &entry->id))
			return slot;
	}
	return RAID_NO_SLOT;
}

static bool is_others(const struct raid *array, const struct raid_disk *disk)
{
	if (disk->record)
		return disk->foreign || !uuid_equal(&disk->record->uuid, &array->record.uuid);
	/* The operator may give back a member whose superblock is damaged. */
	return disk->foreign || (disk->record_error.code != -ENOENT &&
				 !(disk->record_error.code == -EBADMSG && disk->is_added));
}

/* The slot in which it may be overwritten. Returns RAID_NO_SLOT after a refusal. */
static uint32_t slot_to_fill(struct raid *array, struct raid_disk *disk)
{
	uint32_t slot = disk->is_added ? disk->slot : raid_slot_named(array, disk->bdev->name);
	const struct raid_entry *entry = slot == RAID_NO_SLOT ? NULL : &array->record.entries[slot];

	if (is_others(array, disk)) {
		raid_refuse_foreign(disk);
		return RAID_NO_SLOT;
	}
	/* An entry without a sequence number is of an addition that was cut short. */
	if (entry && !array->members[slot].disk &&
	    (disk->is_added || disk->is_volatile ||
	     (array->options.has_superblock && entry->state == RAID_MEMBER_FAULTY && entry->sequence == 0)))
		return slot;
	raid_refuse_disk(disk, -EEXIST,
			 "it is not the disk that was the member; bdev_raid_add_base_bdev overwrites it");
	return RAID_NO_SLOT;
}

static void joined(struct bdev_drain *drain)
{
	struct raid *array = container_of(drain, struct raid, join_drain);
	struct raid_disk *disk = array->joining;

	array->is_join_draining = false;
	bdev_put(array->bdev);
	raid_wake(array);
	if (!disk)
		return;
	disk->state = RAID_DISK_ACTIVE;
	disk->is_added = false;
	array->record.entries[disk->slot].state = RAID_MEMBER_RECOVERING;
	array->joining = NULL;
	array->save.needs_whole_map = true;
	array->process.retry_at = 0;
	if (!array->options.is_move)
		log_notice("bdev '%s' has joined array '%s'", disk->bdev->name, array->name);
	raid_save_states(array);
}

static void join(struct raid *array, struct raid_disk *disk)
{
	uint32_t slot = former_slot(array, disk);
	bool is_former = slot != RAID_NO_SLOT;
	const struct raid_record *own = array->options.has_superblock ? disk->record : NULL;
	const char *conflict = is_former && own ? find_conflict(array, own) : NULL;
	struct error error;

	if (conflict) {
		if (!disk->is_added) {
			raid_refuse_disk(disk, -EEXIST, "%s; bdev_raid_add_base_bdev overwrites it",
					 conflict);
			return;
		}
		is_former = false;
	}
	if (!is_former && (slot = slot_to_fill(array, disk)) == RAID_NO_SLOT)
		return;
	if (raid_check_fit(&array->record, slot, disk->bdev, &error) < 0) {
		raid_refuse_disk(disk, error.code, "%s", error.message);
		return;
	}
	if (!raid_may_overwrite(disk, is_former))
		return;

	struct raid_entry *entry = &array->record.entries[slot];

	if (!is_former)
		*entry = (struct raid_entry){ .id = array->options.has_superblock ? uuid_random()
										  : disk->bdev->uuid,
					      .state = RAID_MEMBER_FAULTY,
					      .data_size = entry->data_size };
	else if (!can_catch_up(array, disk, slot))
		entry->recovery_offset = 0;
	if (own)
		array->record.sequence = MAX(array->record.sequence, own->sequence);
	raid_activate(disk, slot);
	disk->state = RAID_DISK_JOINING;
	array->joining = disk;
	raid_publish_members(array);
	array->is_join_draining = true;
	bdev_get(array->bdev);
	bdev_drain(array->bdev, &array->join_drain, runtime_control(), joined);
}

void raid_advance_members(struct raid *array)
{
	drop_lost(array);
	list_for_each_safe(struct raid_disk, disk, &array->disks, link) {
		if (array->state != RAID_ONLINE || array->is_join_draining || array->holds_process ||
		    bdev_is_shutting_down())
			return;
		if (disk->is_forgotten || disk->io)
			continue;
		if (disk->state == RAID_DISK_READY && raid_is_mirror(array))
			join(array, disk);
		else if (disk->state == RAID_DISK_READY)
			raid_refuse_disk(disk, -EEXIST, "all its members are there");
	}
}
