/*
 * Saving an array's record. All that comes up during one save shares the next. The state directory hears of a
 * change before the members do, unless no member could start the array then. A map is stable before the
 * record that counts on it.
 */
#include "module/raid/array.h"

#include <errno.h>
#include <string.h>

#include "util/log.h"

#define RETRY_DELAY SECOND

void raid_save_states(struct raid *array)
{
	array->save.is_wanted = array->save.has_new_states = true;
	raid_wake(array);
}

/* Requests */

static void reply(struct raid_request *request, bool is_refused)
{
	request->is_refused = is_refused;
	if (request->rewritten_count)
		raid_end_rewrite(request->array, request);
	reactor_send(request->reactor, &request->message, request->reply);
}

/* Returns false if the I/O has failed on a member that stays. Those that it has reached then differ from
 * that. */
static bool drop_failed(struct raid *array, const struct raid_request *request)
{
	bool has_dropped_all = true;

	for (uint32_t slot = array->options.member_count; slot-- > 0;) {
		if (request->failed & RAID_BIT(slot))
			has_dropped_all &= raid_drop(array, slot, "a write failed: %s",
						     nvme_status_name(nvme_status_code(request->status)));
	}
	raid_for_each_slot(slot, array)
	{
		if (!has_dropped_all && !(request->failed & RAID_BIT(slot)))
			raid_drop(array, slot, "a write failed on the member that it is copied from");
	}
	return has_dropped_all;
}

void raid_take_request(struct message *message)
{
	struct raid_request *request = container_of(message, struct raid_request, message);
	struct raid *array = request->array;
	bool must_wait = request->missed & array->recorded_members;

	if (!drop_failed(array, request)) {
		array->failed_members |= request->failed;
		if (array->is_switching) {
			log_limited(LOG_LEVEL_WARNING, "%s: an I/O fails during the switch: %s", array->owner,
				    nvme_status_name(nvme_status_code(request->status)));
			list_append(&array->held_requests, &request->link);
			raid_wake(array);
		} else {
			reply(request, true);
		}
		return;
	}
	for (uint32_t region = request->first_region; region < request->end_region; region++) {
		if (array->regions[region] == RAID_REGION_CLEAN)
			array->regions[region] = RAID_REGION_WANTED;
		must_wait |= array->regions[region] < RAID_REGION_IDLE;
	}
	if (request->rewritten_count) {
		raid_note_rewrite(array, request);
		request->sequence = array->record.sequence + 1;
	} else if (!must_wait) {
		reply(request, false);
		return;
	}
	list_append(&array->save.waiting, &request->link);
	raid_wake(array);
}

/* The other side has been dropped by now, so an I/O fails only if it has failed on the side that stays. */
void raid_take_held_requests(struct raid *array)
{
	array->is_switching = false;
	for (struct raid_request *request;
	     (request = list_pop(&array->held_requests, struct raid_request, link));)
		raid_take_request(&request->message);
}

static bool is_satisfied(const struct raid *array, const struct raid_request *request)
{
	for (uint32_t region = request->first_region; region < request->end_region; region++) {
		if (array->regions[region] < RAID_REGION_IDLE)
			return false;
	}
	return !(request->missed & array->recorded_members) &&
	       request->sequence <= array->save.record.sequence;
}

/* The steps */

static void write_to_members(struct raid *array, enum raid_save_step step)
{
	static char copy[RAID_COPY_SIZE];
	struct raid_save *save = &array->save;

	save->step = step;
	raid_for_each_disk(disk, array)
	{
		if (disk->state != RAID_DISK_ACTIVE)
			continue;
		if (step == RAID_SAVE_FLUSH) {
			if (disk->bdev->write_cache)
				raid_disk_io(disk, BDEV_IO_FLUSH, 0, NULL, 0);
		} else if (!array->options.has_superblock || !disk->is_in_save) {
			continue;
		} else if (step == RAID_SAVE_RECORD) {
			save->record.storage_id = disk->bdev->storage_id;

			size_t length = raid_encode(&save->record, disk->slot, copy);

			raid_disk_io(disk, BDEV_IO_WRITE, disk->next_copy * RAID_COPY_SIZE, copy, length);
			memset(copy, 0, length);
		} else if (save->map_end) {
			raid_disk_io(disk, BDEV_IO_WRITE, RAID_MAP_OFFSET + save->map_start,
				     save->map + save->map_start, save->map_end - save->map_start);
		}
	}
}

static void note_dirty(struct raid *array)
{
	struct raid_record *record = &array->record;

	memset(record->dirty, 0, sizeof(record->dirty));
	for (uint32_t region = 0; region < raid_region_count(record); region++) {
		if (array->regions[region] == RAID_REGION_WANTED)
			array->regions[region] = RAID_REGION_SAVING;
		if (array->regions[region] != RAID_REGION_CLEAN)
			record->dirty[region / 8] |= (uint8_t)(1U << region % 8);
	}
}

/*
 * Whether every member that is in sync has only just been rebuilt, and its superblock may not say so yet. A
 * witness that excluded the others would then leave no member to start from after a crash.
 */
static bool must_precede_witness(const struct raid *array)
{
	if (!raid_is_mirror(array) || !array->options.has_superblock)
		return false;
	raid_for_each_slot(slot, array)
	{
		const struct raid_entry *entry = &array->record.entries[slot];

		if (entry->state == RAID_MEMBER_IN_SYNC &&
		    (entry->sequence >= entry->joined || entry->joined > array->record.sequence))
			return false;
	}
	return true;
}

static void begin(struct raid *array, bool has_cleaned)
{
	struct raid_save *save = &array->save;

	if (raid_is_mirror(array)) {
		if (has_cleaned || (save->needs_whole_map && array->record.has_missed_map))
			raid_encode_missed(array);
		note_dirty(array);
		array->record.bad_block_count = raid_list_bad_blocks(array, array->record.bad_blocks);
	}
	array->record.sequence++;
	save->record = array->record;
	save->members =
		raid_members_in(array, RAID_MEMBER_IN_SYNC) | raid_members_in(array, RAID_MEMBER_RECOVERING);
	array->recorded_members |= save->members;
	raid_for_each_disk(disk, array) disk->is_in_save = disk->state == RAID_DISK_ACTIVE;
	list_append_all(&save->saving, &save->waiting);
	save->saves_states = save->has_new_states;
	save->is_wanted = save->has_new_states = save->is_incomplete = false;
	save->step = RAID_SAVE_FILE;
	save->status = NVME_STATUS_SUCCESS;
	array->file.error.code = 0;
	if (save->saves_states && must_precede_witness(array))
		save->is_wanted = save->has_new_states = save->is_incomplete = true;
	else if (!array->options.is_move && (save->saves_states || !array->options.has_superblock))
		raid_file_save(array);
}

static void set_saving_regions(struct raid *array, enum raid_region_state state)
{
	for (uint32_t region = 0; raid_is_mirror(array) && region < raid_region_count(&array->record);
	     region++) {
		if (array->regions[region] == RAID_REGION_SAVING)
			array->regions[region] = state;
	}
}

static void fail(struct raid *array, const struct error *error)
{
	struct raid_save *save = &array->save;

	save->error = *error;
	log_limited(LOG_LEVEL_ERROR, "array '%s' cannot save its state, so writes may fail: %s", array->name,
		    error->message);
	save->has_new_states |= save->saves_states;
	save->saves_states = false;
	save->step = RAID_SAVE_IDLE;
	save->is_wanted = array->state == RAID_ONLINE;
	save->retry_at = runtime_control()->now + RETRY_DELAY;
	/* A later request may count on these regions. */
	set_saving_regions(array, RAID_REGION_WANTED);
	for (struct raid_request *request; (request = list_pop(&save->saving, struct raid_request, link));) {
		request->status = save->status ?: NVME_STATUS_WRITE_FAULT;
		reply(request, true);
	}
}

static void succeed(struct raid *array)
{
	struct raid_save *save = &array->save;

	save->step = RAID_SAVE_IDLE;
	save->error.code = 0;
	save->saves_states = false;
	save->map_start = save->map_end = 0;
	raid_for_each_disk(disk, array)
	{
		if (disk->state != RAID_DISK_ACTIVE || !disk->is_in_save || !array->options.has_superblock)
			continue;

		struct raid_entry *entry = &array->record.entries[disk->slot];

		/* The second save fills the other copy, and tells the witness and all members that this one
		 * has a superblock. */
		if (entry->sequence == 0)
			raid_save_states(array);
		entry->sequence = save->record.sequence;
		disk->next_copy ^= 1;
	}
	list_append_all(&save->waiting, &save->saving);
	if (save->is_incomplete)
		return;
	array->recorded_members = save->members;
	set_saving_regions(array, RAID_REGION_ACTIVE);
	list_for_each_safe(struct raid_request, request, &save->waiting, link) {
		if (is_satisfied(array, request)) {
			list_remove(&request->link);
			reply(request, false);
		}
	}
}

/* Returns 1 while a member has not answered. */
static int collect(struct raid *array, struct error *error)
{
	int result = 0;

	raid_for_each_disk(disk, array)
	{
		if (disk->state == RAID_DISK_ACTIVE && disk->io)
			return 1;
	}
	for (uint32_t slot = array->options.member_count; slot-- > 0;) {
		struct raid_disk *disk = array->members[slot].disk;

		if (!disk || !disk->io_status)
			continue;

		const char *what =
			array->save.step == RAID_SAVE_FLUSH ? "a flush" : "a write of its superblock";
		enum nvme_status status = disk->io_status;
		const char *name = nvme_status_name(nvme_status_code(status));

		disk->io_status = NVME_STATUS_SUCCESS;
		if (raid_drop(array, slot, "%s failed: %s", what, name))
			continue;
		array->save.status = status;
		result = error_set(error, -EIO, "bdev '%s': %s failed: %s", disk->bdev->name, what, name);
	}
	return result;
}

/* Returns whether there may be a further step to take. */
static bool take_step(struct raid *array)
{
	struct raid_save *save = &array->save;
	struct error error;
	int result = array->file.is_busy ? 1 : collect(array, &error);

	if (result > 0)
		return false;
	if (result < 0 || (save->step == RAID_SAVE_FILE && array->file.error.code)) {
		fail(array, result < 0 ? &error : &array->file.error);
	} else if (save->step == RAID_SAVE_FLUSH) {
		save->step = RAID_SAVE_IDLE;
		if (raid_clean_idle(array) || array->state == RAID_CLOSING)
			begin(array, true);
	} else if (save->step == RAID_SAVE_RECORD) {
		succeed(array);
	} else {
		write_to_members(array, save->step + 1);
	}
	/* The cleaning looks at the array before the save does. */
	if (save->step == RAID_SAVE_IDLE)
		raid_wake(array);
	return true;
}

static bool start_if_due(struct raid *array)
{
	struct raid_save *save = &array->save;

	if (array->is_deleting && !array->bdev)
		return false;
	if (save->cleans) {
		save->cleans = false;
		write_to_members(array, RAID_SAVE_FLUSH);
		return true;
	}
	if (list_is_empty(&save->waiting)) {
		if (!save->is_wanted || (array->state == RAID_STARTING && save->error.code))
			return false;
		if (runtime_control()->now < save->retry_at) {
			raid_wake_at(array, save->retry_at);
			return false;
		}
	}
	begin(array, false);
	return true;
}

void raid_advance_save(struct raid *array)
{
	while (array->save.step == RAID_SAVE_IDLE ? start_if_due(array) : take_step(array))
		continue;
}
