/* Methods that show what the target is doing: counters, incidents, and the trace's switches. */
#include "control/methods/observation.h"

#include "control/call.h"
#include "control/counters.h"
#include "control/methods/params.h"
#include "control/result.h"
#include "control/space.h"
#include "nvmf/incident.h"
#include "util/trace.h"

static int get_counters(struct call *call)
{
	json_t *report = counters_report();

	return report ? call_return(call, report)
		      : error_set_errno(&call->error, -ENOMEM, "cannot read the counters");
}

static int get_incidents(struct call *call)
{
	json_t *incidents = json_array();

	list_for_each(struct incident, incident, target_incidents(), link)
		json_array_append_new(
			incidents,
			json_pack("{s:I, s:I, s:s, s:o, s:s, s:s, s:s}", "time", (json_int_t)incident->time,
				  "count", (json_int_t)incident->count, "event",
				  incident->kind == INCIDENT_REFUSED ? "refused" : "disconnected",
				  "peer_address", address_to_json(&incident->peer), "hostnqn",
				  incident->hostnqn, "subnqn", incident->subnqn, "reason", incident->reason));
	return call_return(call, incidents);
}

static int switch_groups(struct call *call, bool on)
{
	unsigned int groups;

	if (trace_parse_groups(call_string(call, "name"), &groups, &call->error) < 0)
		return call->error.code;
	return trace_set_groups(on ? trace_enabled_groups | groups : trace_enabled_groups & ~groups,
				&call->error);
}

static int enable_group(struct call *call)
{
	return switch_groups(call, true);
}

static int disable_group(struct call *call)
{
	return switch_groups(call, false);
}

static int get_group_mask(struct call *call)
{
	unsigned int enabled = trace_enabled_groups;
	json_t *result = json_pack("{s:o}", "tpoint_group_mask", json_sprintf("0x%x", enabled));

	for (unsigned int group = 0; group < TRACE_GROUPS; group++) {
		if (trace_group_name(group))
			json_object_set_new(result, trace_group_name(group),
					    json_pack("{s:b, s:o}", "enabled", enabled >> group & 1, "mask",
						      json_sprintf("0x%x", 1U << group)));
	}
	return call_return(call, result);
}

static int get_trace_info(struct call *call)
{
	int result = get_group_mask(call);

	put_string(call->result, "tpoint_shm_path", trace_path() ? trace_path() : "");
	return result;
}

const struct handler observation_handlers[] = {
	{ "heddle_get_counters", .run = get_counters },
	{ "heddle_get_incidents", .run = get_incidents },
	{ "heddle_get_space", .run = space_get },
	{ "trace_enable_tpoint_group", .run = enable_group, FAILS_AS_INVALID },
	{ "trace_disable_tpoint_group", .run = disable_group, FAILS_AS_INVALID },
	{ "trace_get_tpoint_group_mask", .run = get_group_mask },
	{ "trace_get_info", .run = get_trace_info },
	{ 0 },
};
