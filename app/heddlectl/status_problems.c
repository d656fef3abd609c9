/* The sections of `status` about what is pending or failing, and who was refused or dropped. */
#include <string.h>
#include <time.h>

#include "bdev_info.h"
#include "status.h"
#include "warnings.h"

#define INCIDENTS_SHOWN 20

static int collect_pending(const struct status *status, json_t *rows, struct error *error)
{
	json_t *pending = client_query(status->client, "heddle_get_pending", json_object(), error);
	json_t *object;
	size_t i;

	if (!pending)
		return error->code;
	json_array_foreach(pending, i, object)
		json_array_append_new(rows,
				      json_pack("{s:s, s:s, s:s*}", "object", param_string(object, "object"),
						"cause", param_string(object, "cause"), "nqn",
						param_string(json_object_get(object, "params"), "nqn")));
	json_decref(pending);
	return 0;
}

const struct status_section status_pending = {
	.name = "pending",
	.columns = STATUS_COLUMNS({ "PENDING", "object", NULL }, { "CAUSE", "cause", NULL }),
	.collect = collect_pending,
};

static int collect_failing(const struct status *status, json_t *rows, struct error *error)
{
	const char *name;
	json_t *bdev;

	json_object_foreach(status->bdevs, name, bdev) {
		if (bdev_info_string(bdev, "fault"))
			json_array_append_new(rows, json_pack("{s:s, s:s}", "bdev", name, "cause",
							      bdev_info_string(bdev, "fault")));
	}
	return 0;
}

const struct status_section status_failing = {
	.name = "failing",
	.columns = STATUS_COLUMNS({ "FAILING", "bdev", NULL }, { "CAUSE", "cause", NULL }),
	.collect = collect_failing,
};

static const char *format_time(const json_t *row, const char *member, char text[STATUS_CELL_SIZE])
{
	time_t when = param_number(row, member, 0);
	struct tm parts;

	return localtime_r(&when, &parts) && strftime(text, STATUS_CELL_SIZE, "%F %T", &parts) ? text : NULL;
}

static json_t *describe_incident(const json_t *incident)
{
	return json_pack("{s:O, s:O, s:O, s:s*, s:s*, s:s*, s:O}", "time", json_object_get(incident, "time"),
			 "count", json_object_get(incident, "count"), "event",
			 json_object_get(incident, "event"), "peer",
			 param_string(json_object_get(incident, "peer_address"), "traddr"), "hostnqn",
			 param_string(incident, "hostnqn"), "nqn", param_string(incident, "subnqn"), "reason",
			 json_object_get(incident, "reason"));
}

static bool is_refusal(const json_t *incident)
{
	return strcmp(param_string(incident, "event"), "refused") == 0;
}

static int collect_incidents(const struct status *status, json_t *rows, struct error *error)
{
	json_t *incidents = client_query(status->client, "heddle_get_incidents", json_object(), error);
	size_t count = json_array_size(incidents);

	if (!incidents)
		return error->code;
	size_t refusals = 0;

	for (size_t i = 0; i < count; i++)
		refusals += is_refusal(json_array_get(incidents, i));

	/* Each kind has lines of its own, so that many disconnects do not hide a refusal. */
	size_t left[] = { count - refusals, refusals };

	for (size_t i = 0; i < count; i++) {
		if (left[is_refusal(json_array_get(incidents, i))]-- <= INCIDENTS_SHOWN)
			json_array_append_new(rows, describe_incident(json_array_get(incidents, i)));
	}
	json_decref(incidents);
	return 0;
}

const struct status_section status_incidents = {
	.name = "incidents",
	.columns = STATUS_COLUMNS({ "LATELY", "time", format_time }, { "TIMES", "count", NULL },
				  { "EVENT", "event", NULL }, { "PEER", "peer", NULL },
				  { "HOST", "hostnqn", NULL }, { "SUBSYSTEM", "nqn", NULL },
				  { "REASON", "reason", NULL }),
	.collect = collect_incidents,
	.is_aside = true,
};

static int collect_warnings(const struct status *status, json_t *rows, struct error *error)
{
	json_t *warnings = warnings_collect(status->client, status->space);

	json_array_extend(rows, warnings);
	json_decref(warnings);
	return 0;
}

const struct status_section status_warnings = {
	.name = "warnings",
	.columns = STATUS_COLUMNS({ "WARNING", "warning", NULL }, { "REMEDY", "remedy", NULL }),
	.collect = collect_warnings,
	.is_aside = true,
};
