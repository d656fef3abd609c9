/*
 * Decides whether an array can start from the disks that it has, and from which. doc/array-format.md has the
 * rules. The record of the last assembly, or else the state directory's, is the witness: it knows of a member
 * that has run alone even if that member is missing.
 */
#include "module/raid/array.h"

#include <errno.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "module/raid/origin.h"
#include "util/log.h"
#include "util/text.h"

#define MEMBER_POLL (10 * MILLISECOND)

struct assembly {
	struct raid *array;
	const struct raid_record *witness; /* May be NULL. */
	const struct raid_record *best;
	struct raid_disk *source; /* The one that `best` is from. */
	struct raid_disk *disks[RAID_MAX_MEMBERS];
	bool is_current[RAID_MAX_MEMBERS];
};

/* Returns false, so that a step can end with it. */
static PRINTF_LIKE(3) bool stay(struct raid *array, int code, const char *format, ...)
{
	char cause[sizeof(array->cause)];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(cause, sizeof(cause), format, arguments);
	va_end(arguments);
	if (code)
		error_format(&array->refusal, code, "%s", cause);
	if (strcmp(cause, array->cause) != 0)
		log_warning("array '%s' does not start: %s", array->name, cause);
	text_copy(array->cause, sizeof(array->cause), cause);
	array->chosen = NULL;
	return false;
}

static bool is_like_options(const struct raid *array, const struct raid_record *record)
{
	const struct raid_options *options = &array->options;

	return record->level == options->level && record->member_count == options->member_count &&
	       (uint64_t)record->strip_size * record->block_size == options->strip_bytes &&
	       (record->data_offset > 0) == options->has_superblock;
}

static const struct raid_record *find_witness(const struct raid *array)
{
	const struct raid_record *record = array->has_record ? &array->record : array->file.record;

	return record && is_like_options(array, record) ? record : NULL;
}

bool raid_expects_members(const struct raid *array)
{
	const struct raid_record *witness = find_witness(array);
	int lacking = 0;
	bool has_untried = false;

	if (runtime_control()->now >= array->disk_deadline || bdev_is_shutting_down())
		return false;
	raid_for_each_disk(disk, array)
	{
		if (disk->state == RAID_DISK_OPENING || disk->state == RAID_DISK_READING)
			return true;
		lacking--;
	}
	raid_for_each_slot(slot, array)
	{
		const char *name = array->members[slot].name;

		if (!name[0] ||
		    (!bdev_find(name) && witness && witness->entries[slot].state == RAID_MEMBER_FAULTY))
			continue;
		has_untried |= !bdev_find(name) && raid_is_untried(name, 0);
		lacking++;
	}
	return lacking > 0 && (has_untried || bdev_is_examining());
}

static struct raid_disk *find_named(const struct raid *array, uint32_t slot)
{
	const struct bdev *bdev = array->members[slot].name[0] ? bdev_find(array->members[slot].name) : NULL;

	raid_for_each_disk(disk, array)
	{
		if (disk->bdev == bdev && disk->state == RAID_DISK_READY)
			return disk;
	}
	return NULL;
}

static bool report_missing(struct raid *array, uint32_t slot, const char *remedy)
{
	const struct raid_member *member = &array->members[slot];

	if (find_named(array, slot))
		return stay(array, 0, "bdev '%s' is not the disk that was the member, or has lost its data%s",
			    member->name, remedy);
	if (!member->name[0])
		return stay(array, 0, "slot %u is empty; fill it with bdev_raid_add_base_bdev", slot);
	return stay(array, 0, "member '%s' is missing%s%s%s%s", member->name, member->cause[0] ? " (" : "",
		    member->cause, member->cause[0] ? ")" : "", remedy);
}

/* Starting */

static void start(struct raid *array, const void *map)
{
	if (raid_maps_init(array, map) < 0) {
		stay(array, -ENOMEM, "%s", strerror(ENOMEM));
		raid_for_each_disk(disk, array)
		{
			if (disk->state == RAID_DISK_ACTIVE) {
				array->members[disk->slot].disk = NULL;
				raid_drain_disk(disk);
			}
		}
		array->state = RAID_CONFIGURING;
		return;
	}
	raid_choose_storage_id(array);
	raid_publish_members(array);
	array->save.error.code = 0;
	array->save.retry_at = 0;
	array->state = RAID_STARTING;
	raid_save_states(array);
}

static void activate_all(const struct assembly *assembly)
{
	struct raid *array = assembly->array;
	uint64_t first_block = 0;

	raid_for_each_slot(slot, array)
	{
		struct raid_entry *entry = &array->record.entries[slot];

		array->members[slot].first_block = first_block;
		first_block += entry->data_size;
		if (assembly->disks[slot] &&
		    (entry->state == RAID_MEMBER_IN_SYNC || entry->state == RAID_MEMBER_RECOVERING))
			raid_activate(assembly->disks[slot], slot);
	}
	array->has_record = true;
	array->chosen = NULL;
	array->refusal.code = 0;
}

/* A new array */

static bool check_blank(struct raid_disk *disk)
{
	bool is_move_source = !disk->claim.bdev;

	if (is_move_source || (!disk->foreign && !disk->record && disk->record_error.code == -ENOENT))
		return true;
	raid_refuse_foreign(disk);
	return false;
}

static bool assemble_new(struct assembly *assembly)
{
	struct raid *array = assembly->array;
	struct error error;

	raid_for_each_slot(slot, array)
	{
		struct raid_disk *disk = find_named(array, slot);

		assembly->disks[slot] = disk && check_blank(disk) ? disk : NULL;
	}
	raid_for_each_slot(slot, array)
	{
		bool is_given_up =
			array->chosen || (!array->members[slot].name[0] && array->options.is_repeated);

		if (!assembly->disks[slot] && !(raid_is_mirror(array) && is_given_up))
			return report_missing(array, slot, "");
	}

	uint32_t source = raid_choose_source(array, assembly->disks, assembly->witness);

	if (source == RAID_NO_SLOT)
		return report_missing(array, 0, "");

	int result = raid_check_overwrites(array, assembly->disks, source, assembly->witness, &error);

	if (result == -EINPROGRESS) {
		text_copy(array->cause, sizeof(array->cause), "its members are being compared");
		return false;
	}
	if (result < 0)
		return stay(array, error.code, "%s", error.message);
	array->has_record = false;
	if (raid_lay_out(array, assembly->disks, source, &error) < 0)
		return stay(array, error.code, "%s", error.message);
	/* The file's other copy must not look newer. */
	array->record.sequence = array->save.record.sequence;
	if (array->file.record)
		array->record.sequence = MAX(array->record.sequence, array->file.record->sequence);
	if (raid_is_mirror(array) && !array->options.has_superblock && !array->file.path &&
	    !array->options.is_move)
		log_warning(
			"array '%s' has neither a superblock nor a state directory, so all of '%s' is copied "
			"over its other members",
			array->name, assembly->disks[source]->bdev->name);
	array->is_fresh = true;
	activate_all(assembly);
	raid_maps_free(array);
	start(array, NULL);
	return true;
}

/* An array that exists */

static bool is_other_array(const struct raid *array, const struct raid_record *record,
			   const struct uuid *uuid)
{
	return uuid_is_zero(uuid) ? strcmp(record->name, array->name) != 0 : !uuid_equal(uuid, &record->uuid);
}

/* Returns whether any disk has a superblock of this array. */
static bool sort_by_superblock(struct assembly *assembly)
{
	struct raid *array = assembly->array;
	bool trusts_witness = assembly->witness && (array->has_record || array->options.is_restoring);
	struct uuid uuid = trusts_witness ? assembly->witness->uuid : array->options.uuid;
	bool has_any = false;

	list_for_each_safe(struct raid_disk, disk, &array->disks, link) {
		const struct raid_record *record = disk->record;

		if (disk->state != RAID_DISK_READY || !record)
			continue;
		if (disk->foreign || is_other_array(array, record, &uuid)) {
			raid_refuse_foreign(disk);
		} else if (!is_like_options(array, record)) {
			raid_refuse_disk(disk, -EEXIST,
					 "its superblock says %s, %u members and a strip of %u KiB",
					 raid_level_name(record->level), record->member_count,
					 (uint32_t)((uint64_t)record->strip_size * record->block_size / KIB));
		} else {
			struct raid_disk **place = &assembly->disks[record->slot];

			/* The other is a copy, or has been replaced. It is refused when it tries to join. */
			if (!*place || (*place)->record->sequence < record->sequence)
				*place = disk;
			uuid = record->uuid;
			has_any = true;
		}
	}
	if (has_any && assembly->witness && !uuid_equal(&assembly->witness->uuid, &uuid))
		assembly->witness = NULL;
	return has_any;
}

static bool is_in_sync_by_itself(const struct raid_disk *disk)
{
	return disk && disk->record->entries[disk->record->slot].state == RAID_MEMBER_IN_SYNC;
}

/* It may be catching up. */
static bool was_filled(const struct raid_disk *disk)
{
	const struct raid_entry *own = &disk->record->entries[disk->record->slot];

	return own->state == RAID_MEMBER_IN_SYNC || own->recovery_offset == own->data_size;
}

static bool is_excluded(const struct assembly *assembly, const struct raid_disk *disk)
{
	raid_for_each_slot(slot, assembly->array)
	{
		const struct raid_disk *other = assembly->disks[slot];

		if (other != disk && is_in_sync_by_itself(other) &&
		    raid_excludes(other->record, disk->record))
			return true;
	}
	return assembly->witness && raid_excludes(assembly->witness, disk->record);
}

static bool report_no_source(const struct assembly *assembly)
{
	struct raid *array = assembly->array;
	const struct raid_record *newest = assembly->witness;
	const char *names[2] = { NULL, NULL };

	raid_for_each_slot(slot, array)
	{
		const struct raid_disk *disk = assembly->disks[slot];

		if (disk && array->options.has_superblock && is_in_sync_by_itself(disk))
			names[names[0] != NULL] = disk->bdev->name;
		if (disk && !newest)
			newest = disk->record;
	}
	if (names[1])
		return stay(array, 0,
			    "members '%s' and '%s' have each run without the other. Keep one with `heddlectl "
			    "heddle_raid_start %s MEMBER`, which overwrites the other",
			    names[0], names[1], array->name);
	raid_for_each_slot(slot, array)
	{
		if (newest->entries[slot].state == RAID_MEMBER_IN_SYNC && !assembly->disks[slot])
			return report_missing(
				array, slot,
				", and no other is up to date. heddle_raid_start can start from a stale "
				"member, which loses the writes that the member missed");
	}
	return stay(array, 0, "no member is up to date. heddle_raid_start can start from a stale member");
}

static void choose_by_superblock(struct assembly *assembly)
{
	struct raid *array = assembly->array;

	raid_for_each_slot(slot, array)
	{
		struct raid_disk *disk = assembly->disks[slot];

		assembly->is_current[slot] =
			array->chosen ? disk == array->chosen && was_filled(disk)
				      : is_in_sync_by_itself(disk) && !is_excluded(assembly, disk);
		if (assembly->is_current[slot] &&
		    (!assembly->best || disk->record->sequence > assembly->best->sequence)) {
			assembly->best = disk->record;
			assembly->source = disk;
		}
	}
	/* A disk that lags behind what was written to it is an old copy of the member. */
	for (uint32_t slot = 0; assembly->best && slot < array->options.member_count; slot++) {
		const struct raid_record *own = assembly->disks[slot] ? assembly->disks[slot]->record : NULL;
		const struct raid_entry *entry = &assembly->best->entries[slot];

		if (own &&
		    (!uuid_equal(&own->entries[slot].id, &entry->id) || own->sequence < entry->sequence))
			assembly->disks[slot] = NULL;
		/* The creation of a raid0 or a concat was cut short. */
		if (!own && !raid_is_mirror(array) && entry->sequence == 0) {
			struct raid_disk *disk = find_named(array, slot);

			if (disk && !disk->record && !raid_is_store(&disk->signature) && check_blank(disk))
				assembly->disks[slot] = disk;
			assembly->is_current[slot] = true;
		}
		assembly->is_current[slot] &= assembly->disks[slot] != NULL;
	}
}

static void choose_by_witness(struct assembly *assembly)
{
	struct raid *array = assembly->array;

	raid_for_each_slot(slot, array)
	{
		const struct raid_entry *entry = &assembly->witness->entries[slot];

		raid_for_each_disk(disk, array)
		{
			if (disk->state == RAID_DISK_READY && !disk->is_volatile &&
			    entry->state != RAID_MEMBER_EMPTY && uuid_equal(&entry->id, &disk->bdev->uuid))
				assembly->disks[slot] = disk;
		}
		if (array->chosen)
			assembly->is_current[slot] = assembly->disks[slot] == array->chosen &&
						     entry->recovery_offset == entry->data_size;
		else
			assembly->is_current[slot] =
				assembly->disks[slot] && entry->state == RAID_MEMBER_IN_SYNC;
		if (assembly->is_current[slot])
			assembly->best = assembly->witness;
	}
}

/*
 * A member that is missing may have run alone, unless the witness or the operator says otherwise. So may one
 * that was recovering, if the save that ended its rebuild has reached only itself.
 */
static bool check_missing(const struct assembly *assembly)
{
	struct raid *array = assembly->array;

	raid_for_each_slot(slot, array)
	{
		enum raid_member_state state = assembly->best->entries[slot].state;

		if (assembly->is_current[slot] ||
		    (state != RAID_MEMBER_IN_SYNC && state != RAID_MEMBER_RECOVERING))
			continue;
		if (!raid_is_mirror(array))
			return report_missing(array, slot, "");
		if (!assembly->witness && !array->chosen && !assembly->disks[slot] &&
		    array->members[slot].name[0])
			return report_missing(
				array, slot,
				", and may have newer data. To go on without it, remove it with "
				"bdev_raid_remove_base_bdev, or name another in heddle_raid_start");
	}
	return true;
}

static void drop_misfits(struct assembly *assembly)
{
	struct error error;

	raid_for_each_slot(slot, assembly->array)
	{
		struct raid_disk *disk = assembly->disks[slot];

		if (disk && raid_check_fit(assembly->best, slot, disk->bdev, &error) < 0) {
			raid_refuse_disk(disk, error.code, "%s", error.message);
			raid_wake(assembly->array);
			assembly->best = NULL;
			return;
		}
	}
}

/* The operator has chosen another member. This one is filled anew, or is given up if it is not here. */
static void overrule(const struct assembly *assembly, uint32_t slot)
{
	struct raid *array = assembly->array;
	struct raid_entry *entry = &array->record.entries[slot];
	struct raid_disk *disk = assembly->disks[slot];

	if (disk) {
		*entry = (struct raid_entry){ .id = array->options.has_superblock ? uuid_random() : entry->id,
					      .state = RAID_MEMBER_RECOVERING,
					      .data_size = entry->data_size };
	} else if (!array->options.has_superblock) {
		*entry = (struct raid_entry){ .data_size = entry->data_size };
	}
}

static void settle_states(const struct assembly *assembly)
{
	struct raid *array = assembly->array;

	raid_for_each_slot(slot, array)
	{
		struct raid_entry *entry = &array->record.entries[slot];
		const struct raid_disk *disk = assembly->disks[slot];
		bool goes_on = entry->state == RAID_MEMBER_RECOVERING
				       ? disk != NULL
				       : entry->state == RAID_MEMBER_IN_SYNC && assembly->is_current[slot];

		if (disk && array->options.has_superblock && disk->record)
			array->record.sequence = MAX(array->record.sequence, disk->record->sequence);
		if (!goes_on && entry->state != RAID_MEMBER_EMPTY) {
			entry->state = RAID_MEMBER_FAULTY;
			entry->resync_offset = 0;
		}
		if (disk && disk == array->chosen) {
			entry->state = RAID_MEMBER_IN_SYNC;
			entry->resync_offset = 0;
		} else if (array->chosen) {
			overrule(assembly, slot);
		}
		if (!disk && !array->members[slot].name[0])
			*entry = (struct raid_entry){ .data_size = entry->data_size };
		if (!disk && entry->state == RAID_MEMBER_FAULTY)
			log_warning("array '%s' starts without its member '%s'", array->name,
				    array->members[slot].name);
	}
}

static bool assemble_existing(struct assembly *assembly)
{
	struct raid *array = assembly->array;
	uint64_t last_sequence = array->file.record ? array->file.record->sequence : 0;

	if (!assembly->best && array->chosen)
		return stay(array, -EINVAL, "bdev '%s' was never an in-sync member of the array",
			    array->chosen->bdev->name);
	if (!assembly->best)
		return raid_is_mirror(array) ? report_no_source(assembly) : report_missing(array, 0, "");
	drop_misfits(assembly);
	if (!assembly->best || !check_missing(assembly))
		return false;
	if (assembly->best != &array->record) {
		raid_maps_free(array);
		array->record = *assembly->best;
	}
	text_copy(array->record.name, sizeof(array->record.name), array->name);
	array->record.sequence = MAX(array->record.sequence, MAX(last_sequence, array->save.record.sequence));
	array->is_fresh = false;
	if (!assembly->witness)
		raid_check_storage_id(array, assembly->disks);
	settle_states(assembly);
	activate_all(assembly);
	if (!assembly->source || !array->record.has_missed_map) {
		start(array, array->record.has_missed_map ? array->file.map : NULL);
		return true;
	}
	array->state = RAID_LOADING_MAP;
	array->map_source = assembly->source;
	raid_disk_io(assembly->source, BDEV_IO_READ, RAID_MAP_OFFSET, NULL,
		     raid_map_pages(&array->record) * RAID_MAP_PAGE_SIZE);
	return true;
}

/* All that the witness knew was in RAM, and is gone. */
static bool was_volatile(const struct raid *array, const struct raid_record *witness)
{
	raid_for_each_slot(slot, array)
	{
		const struct raid_disk *disk = find_named(array, slot);

		if (witness->entries[slot].state != RAID_MEMBER_EMPTY && (!disk || !disk->is_volatile))
			return false;
	}
	return true;
}

/* Otherwise its creation was cut short before hosts could use it. */
static bool was_formatted(const struct raid_record *witness)
{
	for (uint32_t slot = 0; slot < witness->member_count; slot++) {
		if (witness->entries[slot].sequence > 0)
			return true;
	}
	return witness->data_offset == 0;
}

static bool assemble(struct raid *array)
{
	struct assembly assembly = { .array = array, .witness = find_witness(array) };
	bool is_known = array->has_record || array->options.is_restoring;
	bool has_data = assembly.witness && is_known && was_formatted(assembly.witness) &&
			!was_volatile(array, assembly.witness);

	if (!has_data && is_known)
		assembly.witness = NULL;
	if (array->options.has_superblock) {
		if (!sort_by_superblock(&assembly) && !has_data)
			return assemble_new(&assembly);
		choose_by_superblock(&assembly);
	} else if (has_data) {
		choose_by_witness(&assembly);
	} else if (is_known && !array->has_record && array->file.error.code && !array->chosen) {
		return stay(array, 0, "%s. Name the member that is up to date in heddle_raid_start",
			    array->file.error.message);
	} else {
		return assemble_new(&assembly);
	}
	return assemble_existing(&assembly);
}

void raid_advance_assembly(struct raid *array)
{
	if (array->state == RAID_LOADING_MAP && (!array->map_source || !array->map_source->io)) {
		start(array, array->map_source ? array->map_source->data : NULL);
		array->map_source = NULL;
	}
	if (array->state != RAID_CONFIGURING || !array->file.is_loaded || bdev_is_shutting_down())
		return;
	raid_for_each_disk(disk, array)
	{
		/* After a close, the disks come back together. */
		bool is_returning = disk->state == RAID_DISK_DRAINING ||
				    (disk->state == RAID_DISK_UNREAD && !disk->io_status);

		if (disk->state == RAID_DISK_READY && disk->io)
			return;
		if (is_returning && runtime_control()->now < array->disk_deadline) {
			raid_wake_at(array, array->disk_deadline);
			return;
		}
	}
	if (raid_expects_members(array))
		raid_wake_at(array, runtime_control()->now + MEMBER_POLL);
	else if (assemble(array))
		raid_wake(array);
}
