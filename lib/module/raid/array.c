/* The life of an array: created, assembled, online, closed, and then assembled again or freed. */
#include "module/raid/array.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "util/cache_line.h"
#include "util/log.h"
#include "util/text.h"

static struct list arrays = LIST_INITIALIZER(arrays);

const struct list *raid_all(void)
{
	return &arrays;
}

struct raid *raid_find(const char *name)
{
	raid_for_each(array)
	{
		if (!array->is_deleting && !array->options.is_move && strcmp(array->name, name) == 0)
			return array;
	}
	return NULL;
}

void raid_wake(struct raid *array)
{
	reactor_defer(runtime_control(), &array->wake);
}

static void timer_expired(struct timer *timer)
{
	raid_wake(container_of(timer, struct raid, timer));
}

void raid_wake_at(struct raid *array, uint64_t time)
{
	uint64_t now = runtime_control()->now;

	if (!timer_is_running(&array->timer) || time < array->timer.deadline)
		reactor_start_timer(runtime_control(), &array->timer, time > now ? time - now : 0,
				    timer_expired);
}

void raid_wait(struct raid *array, struct raid_waiter *waiter)
{
	list_append(&array->waiters, &waiter->link);
	raid_wake(array);
}

static bool is_taking_disk(const struct raid *array)
{
	raid_for_each_disk(disk, array)
	{
		if (disk->state == RAID_DISK_OPENING || disk->state == RAID_DISK_READING ||
		    disk->is_forgotten || disk->state == RAID_DISK_JOINING ||
		    (disk->state == RAID_DISK_READY && disk->io) ||
		    (disk->state == RAID_DISK_UNREAD && !disk->read_at))
			return true;
	}
	return false;
}

/* A disk that hangs holds a waiter up only until the array's deadline. */
static bool is_settled(struct raid *array)
{
	if (array->is_deleting)
		return true;
	if (runtime_control()->now >= array->disk_deadline)
		return true;
	raid_wake_at(array, array->disk_deadline);
	if (!array->file.is_loaded || (array->state != RAID_CONFIGURING && array->state != RAID_ONLINE) ||
	    array->save.has_new_states || array->save.saves_states)
		return false;
	return !is_taking_disk(array) && array->leaving_disks == 0;
}

bool raid_is_any_starting(void)
{
	raid_for_each(array)
	{
		if (array->is_deleting || array->options.is_move || array->state >= RAID_ONLINE ||
		    runtime_control()->now >= array->disk_deadline)
			continue;
		if (array->state != RAID_CONFIGURING || is_taking_disk(array))
			return true;
	}
	return false;
}

static void answer_waiters(struct raid *array)
{
	if (list_is_empty(&array->waiters) || !is_settled(array))
		return;

	bool expects_members =
		!array->is_deleting && array->state == RAID_CONFIGURING && raid_expects_members(array);

	list_for_each_safe(struct raid_waiter, waiter, &array->waiters, link) {
		if (waiter->waits_for_members && expects_members)
			continue;
		list_remove(&waiter->link);
		waiter->settled(waiter, array);
	}
}

void raid_go_offline(struct raid *array, const char *cause)
{
	if (array->state != RAID_ONLINE)
		return;
	text_copy(array->cause, sizeof(array->cause), cause);
	log_error("array '%s' is offline: %s", array->name, cause);
	raid_suspend_users(array->bdev, cause);
	bdev_delete(array->bdev, NULL, NULL);
}

/* Every disk is read again, since the members' own superblocks decide the next assembly. */
static void unassemble(struct raid *array)
{
	array->read_members = array->write_members = 0;
	array->joining = NULL;
	array->clean_at = 0;
	array->save.is_wanted = array->save.cleans = array->save.has_new_states = false;
	raid_for_each_slot(slot, array)
	{
		struct raid_disk *disk = array->members[slot].disk;

		array->members[slot].disk = NULL;
		if (disk)
			raid_drain_disk(disk);
	}
	array->disk_deadline = runtime_control()->now + RAID_DISK_TIMEOUT;
	array->state = RAID_CONFIGURING;
}

static bool has_disk_io(const struct raid *array)
{
	raid_for_each_disk(disk, array)
	{
		if (disk->io && disk->state != RAID_DISK_READING)
			return true;
	}
	return false;
}

static void clear_superblocks(struct raid *array)
{
	array->has_cleared = true;
	raid_for_each_disk(disk, array)
	{
		bool is_member =
			disk->state == RAID_DISK_ACTIVE || (disk->state == RAID_DISK_READY && disk->record);

		if (is_member && !disk->io)
			raid_disk_io(disk, BDEV_IO_WRITE, 0, NULL, RAID_MAP_OFFSET);
	}
}

/* The file of a degraded mirror stays, so that a new one on the same disks does not start from a stale one.
 */
static bool removes_file(const struct raid *array)
{
	if (!array->is_forgotten)
		return false;
	if (array->clears_superblocks || !raid_is_mirror(array))
		return true;

	const struct raid_record *record = array->has_record ? &array->record : array->file.record;

	for (uint32_t slot = 0; record && slot < record->member_count; slot++) {
		if (record->entries[slot].state != RAID_MEMBER_IN_SYNC)
			return false;
	}
	return true;
}

static void free_array(struct raid *array, const struct error *error)
{
	list_remove(&array->link);
	timer_stop(&array->timer);
	task_cancel(&array->wake);
	if (array->deleted)
		array->deleted(array->context, error);
	raid_maps_free(array);
	free(array->file.record);
	free(array->file.map);
	free(array->file.path);
	free(array->file.witness_path);
	free(array->members);
	free(array);
	bdev_work_end();
}

static void advance_deletion(struct raid *array)
{
	if (array->bdev || array->save.step != RAID_SAVE_IDLE || array->file.is_busy)
		return;
	array->state = RAID_CLOSED;
	if (array->clears_superblocks && array->options.has_superblock && !array->has_cleared)
		clear_superblocks(array);
	if (array->has_cleared && has_disk_io(array))
		return;
	list_for_each_safe(struct raid_disk, disk, &array->disks, link) {
		if (array->has_cleared && disk->io_status)
			error_format(&array->refusal, -EIO,
				     "array '%s' is deleted, but bdev '%s' failed to clear its superblock",
				     array->name, disk->bdev->name);
		raid_release_disk(disk);
	}
	raid_file_close(array, removes_file(array));
	if (!array->file.is_busy && array->leaving_disks == 0)
		free_array(array, array->refusal.code ? &array->refusal : NULL);
}

static void advance_start(struct raid *array)
{
	struct error error = array->save.error;

	if (!error.code && !raid_is_saved(array))
		return;
	if (!error.code && raid_register(array, &error) == 0) {
		array->state = RAID_ONLINE;
		array->was_online = true;
		array->cause[0] = '\0';
		raid_wake(array);
		return;
	}
	array->refusal = error;
	text_copy(array->cause, sizeof(array->cause), error.message);
	log_limited(LOG_LEVEL_ERROR, "array '%s' cannot start: %s", array->name, error.message);
	unassemble(array);
}

static void look_at(struct task *task)
{
	struct raid *array = container_of(task, struct raid, wake);

	raid_advance_disks(array);
	if (!array->is_deleting) {
		raid_search(array);
		raid_advance_assembly(array);
	}
	if (array->state >= RAID_STARTING && array->state <= RAID_CLOSING) {
		raid_advance_members(array);
		raid_advance_process(array);
		raid_advance_cleaning(array);
		raid_advance_save(array);
	}
	if (array->state == RAID_STARTING && !array->is_deleting && array->save.step == RAID_SAVE_IDLE)
		advance_start(array);
	if (array->state == RAID_CLOSING && raid_is_saved(array)) {
		array->state = RAID_CLOSED;
		bdev_closed(array->bdev);
	}
	if (array->state == RAID_CLOSED && !array->bdev && !array->is_deleting) {
		/* The disks that are left are not to blame. */
		raid_for_each_disk(disk, array) disk->backoff = 0;
		unassemble(array);
	}
	answer_waiters(array);
	if (array->changed)
		array->changed(array);
	if (array->is_deleting && list_is_empty(&array->waiters))
		advance_deletion(array);
}

struct raid *raid_new(const struct raid_options *options, struct error *error)
{
	struct raid *array = calloc_lines(1, sizeof(*array));

	if (array) {
		text_copy(array->name, sizeof(array->name), options->name);
		array->options = *options;
		array->options.name = array->name;
		array->timeout = options->timeout;
		array->members = calloc(options->member_count, sizeof(*array->members));
	}
	int result = array && array->members ? raid_file_init(array) : -ENOMEM;

	if (result < 0) {
		free(array ? array->members : NULL);
		free(array ? array->file.witness_path : NULL);
		free(array);
		error_format_errno(error, result, "array '%s'", options->name);
		return NULL;
	}
	snprintf(array->owner, sizeof(array->owner), options->is_move ? "%s" : "array '%s'", array->name);
	list_init(&array->disks);
	list_init(&array->waiters);
	list_init(&array->held_requests);
	list_init(&array->save.waiting);
	list_init(&array->save.saving);
	array->wake.run = look_at;
	array->disk_deadline = runtime_control()->now + RAID_DISK_TIMEOUT;
	list_append(&arrays, &array->link);
	raid_watch_bdevs();
	raid_file_load(array);
	return array;
}

void raid_delete(struct raid *array, done_fn *deleted, void *context)
{
	array->is_deleting = true;
	array->deleted = deleted;
	array->context = context;
	array->refusal.code = 0;
	bdev_work_begin();
	if (array->state == RAID_ONLINE)
		bdev_delete(array->bdev, NULL, NULL);
	raid_wake(array);
}

void raid_delete_all(void)
{
	raid_for_each(array)
	{
		if (!array->is_deleting && !array->options.is_move)
			raid_delete(array, NULL, NULL);
	}
}
