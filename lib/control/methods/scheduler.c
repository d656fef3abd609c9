/* SPDK's scheduler moves whole poll groups between cores. Here the same methods steer the moving of queues.
 */
#include "control/methods/scheduler.h"

#include <string.h>

#include "control/call.h"
#include "control/object.h"
#include "nvmf/queue.h"
#include "nvmf/scheduler.h"

#define KEY "setting\tframework_set_scheduler"

/* A shorter look says nothing of a load, and would keep the control thread busy. */
#define SHORTEST_PERIOD (10 * MILLISECOND)
#define LONGEST_PERIOD_US (INT64_C(3600) * 1000 * 1000)

static void apply(const json_t *saved)
{
	const struct method *setter = schema_find("framework_set_scheduler");
	int64_t period = method_number(setter, saved, "period");
	int64_t limit = method_number(setter, saved, "core_limit");
	bool is_on = strcmp(method_string(setter, saved, "name"), "static") != 0 && period > 0;

	scheduler_configure(&(struct scheduler_options){
		.period = is_on ? MAX((uint64_t)MIN(period, LONGEST_PERIOD_US) * MICROSECOND, SHORTEST_PERIOD)
				: 0,
		.core_limit = (unsigned int)MIN(MAX(limit, 1), 100),
	});
}

void scheduler_apply_saved(void)
{
	apply(object_saved_params(KEY));
}

static int make_scheduler_key(struct call *call)
{
	return call_set_key(call, KEY);
}

static int set_scheduler(struct call *call)
{
	apply(call->saved);
	return 0;
}

static int get_scheduler(struct call *call)
{
	const struct method *setter = schema_find("framework_set_scheduler");
	const json_t *saved = object_saved_params(KEY);

	return call_return(call,
			   json_pack("{s:s, s:I, s:s, s:i, s:I}", "scheduler_name",
				     method_string(setter, saved, "name"), "scheduler_period",
				     (json_int_t)method_number(setter, saved, "period"), "isolated_core_mask",
				     "0", "scheduling_core", runtime_reactor(0)->core, "core_limit",
				     (json_int_t)method_number(setter, saved, "core_limit")));
}

static struct poll_group *find_group(struct call *call)
{
	int core = (int)call_number(call, "core");

	for (unsigned int i = 0; i < runtime_reactor_count(); i++) {
		if (runtime_reactor(i)->core == core && groups_at(i)->takes_connections)
			return groups_at(i);
	}
	error_format(&call->error, -EINVAL, "core %d has no reactor that takes connections; see -m", core);
	return NULL;
}

static int move_queue(struct call *call)
{
	const char *nqn = call_string(call, "nqn");
	uint16_t cntlid = (uint16_t)call_number(call, "cntlid");
	uint16_t qid = (uint16_t)call_number(call, "qid");
	const struct subsystem *subsystem = subsystem_find(nqn);
	const struct controller *controller = subsystem ? controller_find(subsystem, cntlid) : NULL;
	struct queue *queue = controller ? controller_find_queue(controller, qid) : NULL;
	struct poll_group *group = find_group(call);

	if (!group)
		return call->error.code;
	if (!queue)
		return error_set(
			&call->error, -ENOENT,
			"%.223s has no controller %u with a queue %u; nvmf_subsystem_get_qpairs lists them",
			nqn, cntlid, qid);
	if (queue_move_refusal(queue))
		return error_set(&call->error, -EBUSY, "queue %u cannot move: %s", qid,
				 queue_move_refusal(queue));
	if (queue->group == group)
		return 0;
	queue_move(queue, group, call_done, call);
	return CALL_ASYNC;
}

static const struct object_kind scheduler = { "scheduler", STAGE_SETTING, .make_key = make_scheduler_key };

const struct handler scheduler_handlers[] = {
	{ "framework_set_scheduler", EFFECT_SET, &scheduler, .run = set_scheduler },
	{ "framework_get_scheduler", .run = get_scheduler },
	{ "heddle_move_queue", .run = move_queue },
	{ 0 },
};
