/* Both read bdev_raid_get_bdevs and heddle_get_moves. */
#include "arrays.h"

#include <inttypes.h>
#include <string.h>

#include "schema/words.h"

#define MINUTE INT64_C(60)
#define HOUR (60 * MINUTE)

const char *arrays_format_progress(const json_t *progress, char text[ARRAYS_PROGRESS_SIZE])
{
	int64_t percent = param_number(progress, "percent", 0);
	int64_t left = param_number(progress, "seconds_left", -1);
	int64_t unit = left >= 2 * HOUR ? HOUR : left >= 2 * MINUTE ? MINUTE : 1;

	if (left < 0)
		snprintf(text, ARRAYS_PROGRESS_SIZE, "%" PRId64 "%%", percent);
	else
		snprintf(text, ARRAYS_PROGRESS_SIZE, "%" PRId64 "%%, %" PRId64 " %s left", percent,
			 (left + unit / 2) / unit,
			 unit == HOUR	  ? "h"
			 : unit == MINUTE ? "min"
					  : "s");
	return text;
}

bool arrays_move_runs(const json_t *move)
{
	return words_find("done cancelled failed", param_string(move, "state")) < 0;
}

static bool has_state(const json_t *object, const char *state)
{
	return strcmp(param_string(object, "state"), state) == 0;
}

/* status */

static const char *format_state(const json_t *row, const char *member, char text[STATUS_CELL_SIZE])
{
	return param_boolean(row, "degraded", false) ? "degraded" : param_string(row, member);
}

static const char *format_members(const json_t *row, const char *member, char text[STATUS_CELL_SIZE])
{
	json_t *each;
	size_t i;

	text[0] = '\0';
	json_array_foreach(json_object_get(row, member), i, each) {
		status_append(text, "%s%s", i ? ", " : "",
			      param_string(each, "name") ? param_string(each, "name") : "-");
		if (!has_state(each, "in_sync"))
			status_append(text, " (%s)", param_string(each, "state"));
	}
	return text;
}

static const char *format_activity(const json_t *row, const char *member, char text[STATUS_CELL_SIZE])
{
	const json_t *process = json_object_get(row, member);
	char progress[ARRAYS_PROGRESS_SIZE];

	if (!process)
		return param_string(row, "cause");
	snprintf(text, STATUS_CELL_SIZE, "%s of %s: %s", param_string(process, "type"),
		 param_string(process, "target"),
		 arrays_format_progress(json_object_get(process, "progress"), progress));
	return text;
}

static const char *format_progress(const json_t *row, const char *member, char text[STATUS_CELL_SIZE])
{
	return json_object_get(row, member) ? arrays_format_progress(json_object_get(row, member), text)
					    : param_string(row, "cause");
}

static int collect(const struct status *status, const char *method, json_t *rows, struct error *error)
{
	json_t *list = client_list_if_offered(status->client, method, error);
	json_t *row;
	size_t i;

	if (!list)
		return error->code;
	json_array_foreach(list, i, row) {
		json_object_set(row, "bdev", json_object_get(row, "name"));
		json_object_del(row, "name");
		if (!has_state(row, "done") && !has_state(row, "cancelled"))
			json_array_append(rows, row);
	}
	json_decref(list);
	return 0;
}

static int collect_arrays(const struct status *status, json_t *rows, struct error *error)
{
	return collect(status, "bdev_raid_get_bdevs", rows, error);
}

static int collect_moves(const struct status *status, json_t *rows, struct error *error)
{
	return collect(status, "heddle_get_moves", rows, error);
}

const struct status_section status_arrays = {
	.name = "arrays",
	.columns = STATUS_COLUMNS({ "ARRAY", "bdev", NULL }, { "LEVEL", "raid_level", NULL },
				  { "STATE", "state", format_state },
				  { "MEMBERS", "base_bdevs_list", format_members },
				  { "ACTIVITY", "process", format_activity }),
	.collect = collect_arrays,
	.is_aside = true,
};

const struct status_section status_moves = {
	.name = "moves",
	.columns = STATUS_COLUMNS({ "MOVING", "bdev", NULL }, { "TO", "destination", NULL },
				  { "STATE", "state", NULL }, { "PROGRESS", "progress", format_progress }),
	.collect = collect_moves,
	.is_aside = true,
};

/* doctor */

static void check_members(struct exam *exam, const json_t *array)
{
	json_t *member;
	size_t i;

	json_array_foreach(json_object_get(array, "base_bdevs_list"), i, member) {
		const char *cause = param_string(member, "cause");

		if (has_state(member, "empty"))
			exam_problem(exam, "array", "give it a member with bdev_raid_add_base_bdev",
				     "%s is degraded: slot %zu is empty", param_string(array, "name"), i);
		else if (!has_state(member, "in_sync") && !has_state(member, "rebuilding"))
			exam_problem(exam, "array",
				     "bring the member back, or replace it with bdev_raid_add_base_bdev",
				     "%s is degraded: %s is %s%s%s", param_string(array, "name"),
				     param_string(member, "name"), param_string(member, "state"),
				     cause ? ": " : "", cause ? cause : "");
	}
}

static void check_array(struct exam *exam, const json_t *array)
{
	const char *name = param_string(array, "name");
	const json_t *scrub = json_object_get(array, "scrub");
	char text[STATUS_CELL_SIZE];

	if (!has_state(array, "online") || param_string(array, "cause"))
		exam_problem(exam, "array", "see \"When an array does not start\" in arrays.md, and the log",
			     "%s is %s: %s", name, param_string(array, "state"),
			     param_string(array, "cause") ? param_string(array, "cause")
							  : "it waits for its members");
	if (!has_state(array, "online"))
		return;
	check_members(exam, array);
	if (json_object_get(array, "process"))
		exam_note("array", "wait; bdev_raid_set_options sets the pace", "%s: %s", name,
			  format_activity(array, "process", text));
	else if (!param_boolean(array, "degraded", false))
		exam_pass("array", "%s has all its members", name);
	if (param_number(scrub, "different_blocks", 0) > 0 && !param_boolean(scrub, "repair", false))
		exam_problem(exam, "array",
			     "heddle_raid_start_scrub --repair copies the first member over the others",
			     "the members of %s differ in %" PRId64 " blocks", name,
			     param_number(scrub, "different_blocks", 0));
	if (json_object_get(array, "bad_blocks"))
		exam_problem(exam, "array", "restore them from a backup; bdev_raid_get_bdevs lists them",
			     "%s has %zu blocks that no member could read", name,
			     json_array_size(json_object_get(array, "bad_blocks")));
	if (param_number(array, "rewritten_reads", 0) > 0)
		exam_note("array", "check the members' health, and run heddle_raid_start_scrub",
			  "%s has rewritten the blocks of %" PRId64 " reads that a member failed", name,
			  param_number(array, "rewritten_reads", 0));
	if (!param_boolean(array, "is_state_saved", true))
		exam_problem(exam, "array", "give nvmf_tgt a --state-dir",
			     "%s has nowhere to keep its state, so it is copied whole at each start", name);
}

void check_arrays(struct exam *exam, struct client *client)
{
	struct error error;
	json_t *arrays = client_list_if_offered(client, "bdev_raid_get_bdevs", &error);
	json_t *moves = client_list_if_offered(client, "heddle_get_moves", &error);
	char text[STATUS_CELL_SIZE];
	json_t *each;
	size_t i;

	json_array_foreach(arrays, i, each)
		check_array(exam, each);
	json_array_foreach(moves, i, each) {
		const char *progress = format_progress(each, "progress", text);

		if (arrays_move_runs(each))
			exam_note("move", "wait, or cancel it with `heddlectl move DISK --cancel`",
				  "%s is moving to %s: %s", param_string(each, "name"),
				  param_string(each, "destination"),
				  progress ? progress : param_string(each, "state"));
	}
	json_decref(arrays);
	json_decref(moves);
}
