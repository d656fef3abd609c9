/* A mirror's background processes, one at a time: the resync after a crash, then rebuilds, then a scrub. */
#include "module/raid/array.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>

#include "control/object.h"
#include "util/log.h"
#include "util/text.h"

#define MIN_COPY_SIZE (64 * KIB)
#define SAVE_INTERVAL (2 * SECOND)
#define RETRY_DELAY (5 * SECOND)

static uint32_t window_size(void)
{
	int64_t kib = method_number(schema_find("bdev_raid_set_options"),
				    object_saved_params(RAID_OPTIONS_KEY), "process_window_size_kb");

	return (uint32_t)(MIN((uint64_t)MAX(kib, 0), BDEV_COPIER_MAX_WINDOW / KIB) * KIB);
}

static uint64_t bandwidth(const struct raid *array)
{
	int64_t mib = method_number(schema_find("bdev_raid_set_options"),
				    object_saved_params(RAID_OPTIONS_KEY), "process_max_bandwidth_mb_sec");

	return array->bandwidth ? array->bandwidth : (uint64_t)MIN(MAX(mib, 0), UINT32_MAX) * MIB;
}

static uint32_t first_of(uint32_t members)
{
	return (uint32_t)__builtin_ctz(members);
}

static uint64_t next_to_rebuild(const struct raid *array, uint64_t filled, uint64_t *block)
{
	uint64_t count = raid_next_missed(array, block, filled);

	if (count > 0)
		return count;
	*block = MAX(*block, filled);
	return array->record.block_count - *block;
}

static uint64_t next_range(void *context, uint64_t *block)
{
	const struct raid *array = context;

	if (array->process.type == RAID_PROCESS_RESYNC)
		return raid_next_unsynced(array, block);
	return next_to_rebuild(array, array->process.filled, block);
}

static uint64_t count_blocks(struct raid *array, uint64_t block)
{
	uint64_t total = 0;

	for (uint64_t count; (count = next_range(array, &block)) > 0; block += count)
		total += count;
	return total;
}

static void note_progress(struct raid *array, const struct bdev_copier_progress *progress)
{
	struct raid_process *process = &array->process;
	struct raid_entry *entry = &array->record.entries[process->target];

	if (process->type == RAID_PROCESS_REBUILD) {
		entry->resync_offset = progress->durable_position;
		entry->recovery_offset = MAX(entry->recovery_offset, progress->durable_position);
	} else if (process->type == RAID_PROCESS_RESYNC &&
		   process->resync_targets == RAID_BIT(process->target)) {
		raid_mark_synced(array, progress->durable_position);
	}
}

static void progressed(void *context, const struct bdev_copier_progress *progress)
{
	struct raid *array = context;
	struct raid_process *process = &array->process;

	bdev_copier_set_bandwidth(process->copier, bandwidth(array));
	note_progress(array, progress);
	if (array->options.is_move)
		raid_move_timeout_note_window(array, process->earlier_blocks + progress->passed_blocks,
					      progress->window_time);
	if (process->type == RAID_PROCESS_REBUILD &&
	    runtime_control()->now - process->saved_at > SAVE_INTERVAL) {
		process->saved_at = runtime_control()->now;
		array->save.is_wanted = true;
		raid_wake(array);
	}
}

static void forget_copier(struct raid *array, const struct bdev_copier_progress *progress)
{
	array->process.copier = NULL;
	array->process.copied_bytes += progress->copied_blocks * array->record.block_size;
	if (array->process.type == RAID_PROCESS_SCRUB) {
		array->scrub.different_blocks += progress->different_blocks;
		array->scrub.unreadable_blocks += progress->unreadable_blocks;
	}
	raid_wake(array);
}

static void finish_scrub(struct raid *array)
{
	struct raid_scrub *scrub = &array->scrub;

	scrub->targets &= ~RAID_BIT(array->process.target);
	if (scrub->targets)
		return;
	scrub->state = "done";
	log_write(scrub->different_blocks ? LOG_LEVEL_WARNING : LOG_LEVEL_NOTICE,
		  "array '%s' is scrubbed: %" PRIu64 " blocks differed%s", array->name,
		  scrub->different_blocks,
		  scrub->different_blocks && scrub->repairs ? ", and are repaired" : "");
}

static void finish(struct raid *array, const struct bdev_copier_progress *progress)
{
	struct raid_process *process = &array->process;
	struct raid_entry *entry = &array->record.entries[process->target];

	process->failed_sources = 0;
	process->cause[0] = '\0';
	if (process->type == RAID_PROCESS_SCRUB) {
		finish_scrub(array);
		return;
	}
	log_notice("%s: bdev '%s' is in sync after copying %" PRIu64 " bytes", array->owner,
		   array->members[process->target].name, progress->copied_blocks * array->record.block_size);
	if (process->type == RAID_PROCESS_RESYNC) {
		process->resync_targets &= ~RAID_BIT(process->target);
		return;
	}
	entry->state = RAID_MEMBER_IN_SYNC;
	entry->resync_offset = 0;
	entry->joined = array->record.sequence + 1;
	raid_publish_members(array);
	raid_forget_missed(array);
	raid_save_states(array);
}

static void fail(struct raid *array, const struct bdev *side, const struct error *error)
{
	struct raid_process *process = &array->process;
	const struct raid_disk *target = array->members[process->target].disk;

	log_limited(LOG_LEVEL_ERROR, "%s: the copy to bdev '%s' has failed: %s", array->owner,
		    target->bdev->name, error->message);
	if (process->type == RAID_PROCESS_SCRUB)
		raid_stop_scrub(array, "failed");
	if (side == target->bdev && raid_drop(array, process->target, "%s", error->message))
		return;
	text_copy(process->cause, sizeof(process->cause), error->message);
	process->failed_sources |= RAID_BIT(process->source);
	/* What the source of a resync cannot read, the other member has as it was acknowledged. */
	if (side && process->type == RAID_PROCESS_RESYNC &&
	    raid_drop(array, process->source, "%s", error->message))
		return;
	if (!side || !(array->read_members & ~process->failed_sources)) {
		process->failed_sources = 0;
		process->retry_at = runtime_control()->now + RETRY_DELAY;
	}
}

static void copier_ended(void *context, const struct bdev_copier_progress *progress,
			 const struct error *error)
{
	struct raid *array = context;

	note_progress(array, progress);
	forget_copier(array, progress);
	if (progress->position != array->process.failed_block)
		array->process.failed_sources = 0;
	array->process.failed_block = progress->position;
	if (!error)
		finish(array, progress);
	else if (error->code != -ECANCELED)
		fail(array, progress->failed, error);
}

/* A block is given up only when every member that is in sync has failed to read that very block. */
static void allow_bad_blocks(const struct raid *array, uint32_t source, struct bdev_copier_options *options)
{
	const struct raid_process *process = &array->process;
	uint32_t others = array->read_members & ~RAID_BIT(source);

	if (array->options.is_move || (others & ~process->failed_sources))
		return;
	options->give_up_block = raid_add_bad_block;
	options->give_up_start = others ? process->failed_block : 0;
	options->give_up_end = others ? process->failed_block + 1 : options->end;
}

static void start(struct raid *array, enum raid_process_type type, uint32_t source, uint32_t target)
{
	const struct raid_entry *entry = &array->record.entries[target];
	struct raid_process *process = &array->process;
	bool scrubs = type == RAID_PROCESS_SCRUB;
	struct bdev_copier_options options = {
		.source = array->members[source].disk->bdev,
		.destination = array->members[target].disk->bdev,
		.source_offset = array->record.data_offset,
		.destination_offset = array->record.data_offset,
		.start = type == RAID_PROCESS_REBUILD ? entry->resync_offset : 0,
		.end = array->record.block_count,
		.mode = !scrubs		       ? BDEV_COPIER_COPY
			: array->scrub.repairs ? BDEV_COPIER_REPAIR
					       : BDEV_COPIER_CHECK,
		.locked = array->bdev,
		.yields_to = array->bdev,
		.is_past_limits = array->options.is_move,
		.bytes_per_second = bandwidth(array),
		.min_copy_size = MIN_COPY_SIZE,
		.window_size = window_size(),
		.next_range = scrubs ? NULL : next_range,
		.progressed = progressed,
		.done = copier_ended,
		.context = array,
	};
	struct error error;

	if (type == RAID_PROCESS_REBUILD)
		allow_bad_blocks(array, source, &options);
	process->type = type;
	process->source = source;
	process->target = target;
	process->filled = entry->recovery_offset;
	process->started = process->saved_at = runtime_control()->now;
	process->earlier_blocks = options.start;
	process->total_blocks = scrubs ? options.end : options.start + count_blocks(array, options.start);
	/* A move's progress goes on from where its destination fell behind. */
	if (array->options.is_move) {
		process->earlier_blocks += options.end - process->total_blocks;
		process->total_blocks = options.end;
	}
	if (bdev_copier_start(&options, &process->copier, &error) < 0)
		fail(array, NULL, &error);
	raid_wake(array);
}

static void start_next(struct raid *array)
{
	struct raid_process *process = &array->process;
	uint32_t sources = array->read_members;
	uint32_t recovering = raid_members_in(array, RAID_MEMBER_RECOVERING);

	if (runtime_control()->now < process->retry_at)
		raid_wake_at(array, process->retry_at);
	else if (process->resync_targets)
		start(array, RAID_PROCESS_RESYNC, first_of(sources), first_of(process->resync_targets));
	else if (recovering)
		start(array, RAID_PROCESS_REBUILD,
		      first_of(sources & ~process->failed_sources ? sources & ~process->failed_sources
								  : sources),
		      first_of(recovering));
	else if (array->scrub.targets)
		start(array, RAID_PROCESS_SCRUB, first_of(sources), first_of(array->scrub.targets));
}

/* Hosts wait with a window that is locked. Only then does a move's shorter timeout apply. */
static void watch_for_hang(struct raid *array)
{
	const struct raid_process *process = &array->process;
	uint64_t timeout = array->timeout;

	if (!timeout)
		return;
	raid_wake_at(array, runtime_control()->now + timeout / 4);

	const struct bdev *side = bdev_copier_waits_for(process->copier, timeout, true);

	if (!side) {
		timeout = array->options.timeout;
		side = bdev_copier_waits_for(process->copier, timeout, false);
	}
	if (side)
		raid_drop_late(array,
			       side == array->members[process->target].disk->bdev ? process->target
										  : process->source,
			       timeout);
}

void raid_advance_process(struct raid *array)
{
	struct raid_process *process = &array->process;

	if (!raid_is_mirror(array))
		return;
	if (array->is_resyncing && !process->resync_targets)
		raid_mark_synced(array, array->record.block_count);
	if (process->copier && array->state != RAID_ONLINE)
		bdev_copier_stop(process->copier);
	if (process->copier)
		watch_for_hang(array);
	if (!process->copier && array->state == RAID_ONLINE && !array->holds_process &&
	    !bdev_is_shutting_down())
		start_next(array);
}

/* That member has just been dropped. */
void raid_end_process_on(struct raid *array, const struct raid_disk *disk)
{
	struct raid_process *process = &array->process;
	uint32_t in_sync = raid_members_in(array, RAID_MEMBER_IN_SYNC);

	if (process->copier && (process->source == disk->slot || process->target == disk->slot)) {
		struct bdev_copier *copier = process->copier;

		forget_copier(array, bdev_copier_progress(copier));
		bdev_copier_abandon(copier, disk->bdev);
	}
	/* With another first member, the resync starts over. */
	if (process->resync_targets)
		process->resync_targets = disk->slot < first_of(in_sync) ? in_sync & (in_sync - 1)
									 : process->resync_targets & in_sync;
	if (array->scrub.targets)
		raid_stop_scrub(array, "failed");
}

int raid_start_scrub(struct raid *array, bool repairs, struct error *error)
{
	uint32_t in_sync = raid_members_in(array, RAID_MEMBER_IN_SYNC);

	if (!raid_is_mirror(array))
		return error_set(error, -EINVAL, "array '%s' is no mirror, so there is nothing to compare",
				 array->name);
	if (array->state != RAID_ONLINE || !(in_sync & (in_sync - 1)))
		return error_set(error, -EAGAIN, "array '%s' has no two members in sync to compare",
				 array->name);
	if (array->scrub.targets || (array->process.copier && array->process.type == RAID_PROCESS_SCRUB))
		return error_set(error, -EBUSY, "array '%s' is being scrubbed", array->name);
	array->scrub = (struct raid_scrub){ .state = "running",
					    .targets = in_sync & (in_sync - 1),
					    .repairs = repairs };
	raid_wake(array);
	return 0;
}

void raid_stop_scrub(struct raid *array, const char *state)
{
	array->scrub.state = state;
	array->scrub.targets = 0;
	if (array->process.copier && array->process.type == RAID_PROCESS_SCRUB)
		bdev_copier_stop(array->process.copier);
}
