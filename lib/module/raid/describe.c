/* What an array shows of itself, in answers and in the metrics. */
#include "module/raid/array.h"

#include "control/prometheus.h"
#include "control/result.h"

static const char *const process_names[] = { "resync", "rebuild", "scrub" };

const char *raid_level_name(enum raid_level level)
{
	return level == RAID_LEVEL_0 ? "raid0" : level == RAID_LEVEL_1 ? "raid1" : "concat";
}

const char *raid_state_name(const struct raid *array)
{
	return array->state == RAID_ONLINE ? "online" : array->was_online ? "offline" : "configuring";
}

static void put_uuid(json_t *object, const char *name, const struct uuid *uuid)
{
	char text[UUID_TEXT_SIZE];

	uuid_to_text(uuid, text);
	put_string(object, name, text);
}

/* The disk that stands for a slot, whether or not it is in use. */
static const struct raid_disk *disk_for(const struct raid *array, uint32_t slot)
{
	const struct bdev *bdev = array->members[slot].name[0] ? bdev_find(array->members[slot].name) : NULL;
	const struct raid_disk *disk = bdev ? raid_disk_of(bdev) : NULL;

	if (array->members[slot].disk)
		return array->members[slot].disk;
	return disk && disk->array == array && !disk->is_released ? disk : NULL;
}

static const char *member_state(const struct raid *array, uint32_t slot)
{
	const struct raid_member *member = &array->members[slot];

	if (member->disk)
		return array->record.entries[slot].state == RAID_MEMBER_IN_SYNC ? "in_sync" : "rebuilding";
	if (!member->name[0])
		return "empty";
	if (!disk_for(array, slot))
		return "missing";
	return array->state == RAID_ONLINE ? "faulty" : "present";
}

static bool is_configured(const struct raid *array, uint32_t slot)
{
	return array->state == RAID_ONLINE ? array->members[slot].disk != NULL
					   : disk_for(array, slot) != NULL;
}

static json_t *describe_member(const struct raid *array, uint32_t slot)
{
	const struct raid_member *member = &array->members[slot];
	const struct raid_disk *disk = disk_for(array, slot);
	json_t *object = json_object();

	json_object_set_new(object, "name", member->name[0] ? json_string(member->name) : json_null());
	put_uuid(object, "uuid", disk ? &disk->bdev->uuid : &(struct uuid){ 0 });
	put_boolean(object, "is_configured", is_configured(array, slot));
	put_number(object, "data_offset", array->record.data_offset);
	put_number(object, "data_size", array->record.entries[slot].data_size);
	put_string(object, "state", member_state(array, slot));
	if (member->cause[0] && !member->disk)
		json_object_set_new(object, "cause", json_string(member->cause));
	return object;
}

static uint64_t blocks_done(const struct raid_process *process)
{
	return process->earlier_blocks + bdev_copier_progress(process->copier)->passed_blocks;
}

static double fraction_done(const struct raid_process *process)
{
	return MIN((double)blocks_done(process) / (double)MAX(process->total_blocks, 1), 1);
}

/* At the pace so far. Negative while there is none. */
static double seconds_left(const struct raid_process *process)
{
	uint64_t passed = bdev_copier_progress(process->copier)->passed_blocks;
	uint64_t left = process->total_blocks - MIN(process->total_blocks, blocks_done(process));

	return passed ? (double)(runtime_control()->now - process->started) / SECOND * (double)left /
				(double)passed
		      : -1;
}

uint64_t raid_copied_bytes(const struct raid *array)
{
	const struct bdev_copier *copier = array->process.copier;

	return array->process.copied_bytes +
	       (copier ? bdev_copier_progress(copier)->copied_blocks * array->record.block_size : 0);
}

json_t *raid_describe_progress(const struct raid *array)
{
	const struct raid_process *process = &array->process;
	json_t *progress = json_object();

	put_number(progress, "blocks", blocks_done(process));
	put_number(progress, "percent", (uint64_t)(100 * fraction_done(process)));
	put_number(progress, "total_blocks", process->total_blocks);
	if (seconds_left(process) >= 0)
		put_number(progress, "seconds_left",
			   (uint64_t)MIN(seconds_left(process) + 0.5, (double)UINT32_MAX));
	return progress;
}

static json_t *describe_process(const struct raid *array)
{
	return json_pack("{s:s, s:s, s:o}", "type", process_names[array->process.type], "target",
			 array->members[array->process.target].name, "progress",
			 raid_describe_progress(array));
}

static json_t *describe_scrub(const struct raid *array)
{
	const struct raid_scrub *scrub = &array->scrub;
	json_t *object = json_pack("{s:s, s:b}", "state", scrub->state, "repair", scrub->repairs);

	put_number(object, "different_blocks", scrub->different_blocks);
	put_number(object, "unreadable_blocks", scrub->unreadable_blocks);
	return object;
}

static uint32_t count_in_sync(const struct raid *array)
{
	uint32_t count = 0;

	raid_for_each_slot(slot, array) count +=
		array->members[slot].disk && array->record.entries[slot].state == RAID_MEMBER_IN_SYNC;
	return count;
}

static void put_bad_blocks(json_t *object, const struct raid *array)
{
	uint64_t blocks[RAID_MAX_BAD_BLOCKS];
	uint32_t count = raid_list_bad_blocks(array, blocks);
	json_t *list = count ? json_array() : NULL;

	for (uint32_t i = 0; i < count; i++)
		json_array_append_new(list, json_integer((json_int_t)blocks[i]));
	if (count)
		json_object_set_new(object, "bad_blocks", list);
}

static const char *cause_of(const struct raid *array)
{
	if (array->state != RAID_ONLINE)
		return array->cause;
	return array->save.error.code ? array->save.error.message : array->process.cause;
}

static void put_health(json_t *object, const struct raid *array)
{
	put_boolean(object, "degraded",
		    array->state == RAID_ONLINE && count_in_sync(array) < array->options.member_count);
	if (cause_of(array)[0])
		json_object_set_new(object, "cause", json_string(cause_of(array)));
	if (!raid_is_mirror(array))
		return;
	put_boolean(object, "is_state_saved", array->options.has_superblock || array->file.path);
	put_number(object, "dirty_regions", array->regions ? raid_count_dirty(array) : 0);
	put_number(object, "copied_bytes", raid_copied_bytes(array));
	put_number(object, "rewritten_reads", array->rewritten_reads);
	put_bad_blocks(object, array);
	if (array->scrub.state)
		json_object_set_new(object, "scrub", describe_scrub(array));
}

json_t *raid_describe(const struct raid *array)
{
	json_t *object = json_object();
	json_t *members = json_array();
	uint32_t configured = 0;

	raid_for_each_slot(slot, array)
	{
		json_array_append_new(members, describe_member(array, slot));
		configured += is_configured(array, slot);
	}
	put_uuid(object, "uuid", array->has_record ? &array->record.uuid : &array->options.uuid);
	put_number(object, "strip_size_kb", array->options.strip_bytes / KIB);
	put_string(object, "state", raid_state_name(array));
	put_string(object, "raid_level", raid_level_name(array->options.level));
	put_boolean(object, "superblock", array->options.has_superblock);
	put_number(object, "num_base_bdevs", array->options.member_count);
	put_number(object, "num_base_bdevs_discovered", configured);
	put_number(object, "num_base_bdevs_operational",
		   array->was_online ? configured : array->options.member_count);
	if (array->process.copier)
		json_object_set_new(object, "process", describe_process(array));
	json_object_set_new(object, "base_bdevs_list", members);
	put_health(object, array);
	return object;
}

json_t *raid_describe_bdev(const struct bdev *bdev)
{
	return json_pack("{s:o}", "raid", raid_describe(bdev->user));
}

/* Metrics. A value is negative where it does not apply. */

static double online(const struct raid *array)
{
	return array->state == RAID_ONLINE;
}

static double members(const struct raid *array)
{
	return array->options.member_count;
}

static double members_in_sync(const struct raid *array)
{
	return count_in_sync(array);
}

static double members_dropped(const struct raid *array)
{
	return (double)array->dropped_members;
}

static double copied(const struct raid *array)
{
	return (double)raid_copied_bytes(array);
}

static double rewritten_reads(const struct raid *array)
{
	return (double)array->rewritten_reads;
}

static double bad_blocks(const struct raid *array)
{
	uint64_t blocks[RAID_MAX_BAD_BLOCKS];

	return raid_list_bad_blocks(array, blocks);
}

static double differences(const struct raid *array)
{
	return array->scrub.state && !array->scrub.repairs ? (double)array->scrub.different_blocks : -1;
}

static double progress(const struct raid *array)
{
	return array->process.copier ? fraction_done(&array->process) : -1;
}

static double time_left(const struct raid *array)
{
	return array->process.copier ? seconds_left(&array->process) : -1;
}

static const struct metric {
	const char *name;
	const char *type;
	const char *help;
	double (*value)(const struct raid *array);
	bool is_of_process;
} metrics[] = {
	{ "heddle_array_online", "gauge", "1 if the array has its bdev.", online, false },
	{ "heddle_array_members", "gauge", "The array's slots.", members, false },
	{ "heddle_array_members_in_sync", "gauge", "Members that are in use and up to date.", members_in_sync,
	  false },
	{ "heddle_array_members_dropped_total", "counter", "How often a mirror went on without a member.",
	  members_dropped, false },
	{ "heddle_array_copied_bytes_total", "counter", "Data written by resyncs, rebuilds and repairs.",
	  copied, false },
	{ "heddle_array_rewritten_reads_total", "counter",
	  "Reads that failed on a member, and were rewritten there.", rewritten_reads, false },
	{ "heddle_array_bad_blocks", "gauge",
	  "Blocks that no member could read, and that have not been written since.", bad_blocks, false },
	{ "heddle_array_scrub_different_blocks", "gauge",
	  "Blocks that differed in the last scrub, unless it repaired them.", differences, false },
	{ "heddle_array_process_ratio", "gauge", "How much of a resync, rebuild, scrub or move is done.",
	  progress, true },
	{ "heddle_array_process_remaining_seconds", "gauge",
	  "The time that it will still take, at its pace so far.", time_left, true },
};

void raid_print_metrics(FILE *stream)
{
	for (const struct metric *metric = metrics; metric < metrics + ARRAY_SIZE(metrics); metric++) {
		prometheus_begin(stream, metric->name, metric->type, metric->help);
		raid_for_each(array)
		{
			double value = metric->value(array);

			if (value < 0 || array->is_deleting ||
			    (array->options.is_move && !metric->is_of_process))
				continue;
			if (metric->is_of_process)
				prometheus_sample(
					stream, metric->name, value, "array", array->name, "process",
					array->options.is_move ? "move" : process_names[array->process.type],
					NULL);
			else
				prometheus_sample(stream, metric->name, value, "array", array->name, NULL);
		}
	}
}
