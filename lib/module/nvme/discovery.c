/* A service takes one step at a time: it reads the log, and then makes the calls of its plan in turn. */
#include "module/nvme/discovery.h"

#include <stdio.h>
#include <stdlib.h>

#include "bdev/module.h"
#include "control/bdev_kind.h"
#include "control/dispatch.h"
#include "control/methods/params.h"
#include "control/phase.h"
#include "control/result.h"
#include "module/nvme/discovery_plan.h"
#include "module/nvme/path.h"
#include "reactor/runtime.h"
#include "util/log.h"
#include "util/text.h"

#define RETRY_INTERVAL SECOND
#define REFRESH_INTERVAL (30 * SECOND) /* For a service that sends no events, and a path that has failed. */

/* A dry run does not know the log, so it creates this many placeholders. */
#define PLACEHOLDER_CONTROLLERS 32
#define PLACEHOLDER_NAMESPACES 32

enum service_state {
	SERVICE_FOLLOWING,
	SERVICE_DETACHING,
	SERVICE_ENDING,
};

struct service {
	struct list link;
	json_t *params;
	const char *name;
	struct discovery_log log;
	enum service_state state;
	bool is_busy;  /* A read, a call or the close is under way. */
	bool is_stale; /* The log must be read again. */
	json_t *calls;
	size_t next_call;
	const char *attaching; /* The controller of the call that is under way. */
	json_t *referrals;
	struct timer timer;
	struct task step;
	struct call *waiting;	/* For the first plan, or for the end. */
	struct error failure;	/* What `waiting` is told at the end. */
	struct error complaint; /* The last one that was logged. */
};

static struct list services = LIST_INITIALIZER(services);

static void schedule_step(struct service *service)
{
	reactor_defer(runtime_control(), &service->step);
}

static void log_changed(struct discovery_log *log)
{
	struct service *service = container_of(log, struct service, log);

	service->is_stale = true;
	schedule_step(service);
}

static void timer_expired(struct timer *timer)
{
	log_changed(&container_of(timer, struct service, timer)->log);
}

static void complain(struct service *service, const struct error *error)
{
	if (strcmp(service->complaint.message, error->message) != 0)
		log_limited(LOG_LEVEL_WARNING, "discovery '%s': %s", service->name, error->message);
	service->complaint = *error;
}

static void set_calls(struct service *service, json_t *calls)
{
	json_decref(service->calls);
	service->calls = calls;
	service->next_call = 0;
}

static void answer(struct service *service)
{
	struct call *call = service->waiting;

	service->waiting = NULL;
	if (!call)
		return;
	timer_stop(&call->timer);
	call_done(call, service->failure.code ? &service->failure : NULL);
}

static json_t *describe_trid(const struct nvme_transport_id *id)
{
	json_t *trid = address_to_json(&id->address);

	put_string(trid, "subnqn", id->subnqn);
	return trid;
}

static void take_log(struct service *service)
{
	const struct discovery_log *log = &service->log;

	json_decref(service->referrals);
	service->referrals = json_array();
	for (size_t i = 0; i < log->count; i++) {
		if (log->entries[i].type != HEDDLE_DISCOVERY_SUBSYSTEM)
			json_array_append_new(service->referrals,
					      json_pack("{s:o}", "trid", describe_trid(&log->entries[i].id)));
	}
	set_calls(service, discovery_plan(service->params, log));
}

static void log_read(struct discovery_log *log)
{
	struct service *service = container_of(log, struct service, log);

	service->is_busy = false;
	schedule_step(service);
	if (service->state != SERVICE_FOLLOWING)
		return;
	if (log->error.code)
		complain(service, &log->error);
	else
		take_log(service);
	reactor_start_timer(runtime_control(), &service->timer,
			    service->calls ? REFRESH_INTERVAL : RETRY_INTERVAL, timer_expired);
}

static void call_finished(struct call *call, int result)
{
	struct service *service = call->finished_context;

	if (result < 0)
		complain(service, &call->error);
	/* With a new path, one that is no longer listed may go. */
	service->is_stale |= result == 0;
	service->attaching = NULL;
	service->is_busy = false;
	schedule_step(service);
}

static void start_call(struct service *service)
{
	const json_t *entry = json_array_get(service->calls, service->next_call++);
	struct error unused;
	struct call *call =
		call_new(registry_find(param_string(entry, "method"), &unused), call_finished, service);

	service->is_busy = call != NULL;
	service->attaching = call ? param_string(json_object_get(entry, "params"), "name") : NULL;
	if (call)
		dispatch_call(call, json_object_get(entry, "params"));
	else
		schedule_step(service);
}

static void log_closed(struct discovery_log *log)
{
	struct service *service = container_of(log, struct service, log);

	task_cancel(&service->step);
	list_remove(&service->link);
	answer(service);
	json_decref(service->params);
	json_decref(service->calls);
	json_decref(service->referrals);
	free(service);
	bdev_work_end();
}

static void follow(struct service *service)
{
	if (phase_state() == DAEMON_STOPPING)
		return;
	if (phase_is_upgrading() && !service->waiting) {
		set_calls(service, NULL);
		reactor_start_timer(runtime_control(), &service->timer, RETRY_INTERVAL, timer_expired);
		return;
	}
	if (service->next_call < json_array_size(service->calls)) {
		start_call(service);
		return;
	}
	if (service->calls)
		answer(service);
	set_calls(service, NULL);
	if (service->is_stale && service->state == SERVICE_FOLLOWING) {
		service->is_stale = false;
		service->is_busy = true;
		discovery_log_read(&service->log, log_read);
	}
}

static void step(struct task *task)
{
	struct service *service = container_of(task, struct service, step);

	if (service->is_busy)
		return;
	if (service->state == SERVICE_FOLLOWING) {
		follow(service);
		return;
	}
	if (service->state == SERVICE_DETACHING)
		set_calls(service, discovery_plan(service->params, NULL));
	service->state = SERVICE_ENDING;
	if (phase_state() != DAEMON_STOPPING && service->next_call < json_array_size(service->calls)) {
		start_call(service);
		return;
	}
	service->is_busy = true;
	discovery_log_close(&service->log, log_closed);
}

static void end(struct service *service, enum service_state state)
{
	if (service->state != SERVICE_FOLLOWING)
		return;
	if (service->attaching)
		bdev_nvme_cancel(service->attaching);
	service->state = state;
	service->next_call = json_array_size(service->calls);
	timer_stop(&service->timer);
	discovery_log_cancel(&service->log);
	schedule_step(service);
}

void nvme_discovery_end_all(void)
{
	list_for_each(struct service, service, &services, link)
		end(service, SERVICE_ENDING);
}

/* The methods */

static struct service *find_service(const char *name)
{
	list_for_each(struct service, service, &services, link) {
		if (strcmp(service->name, name) == 0)
			return service;
	}
	return NULL;
}

static int read_address(struct call *call, struct nvme_transport_id *id)
{
	const char *hostnqn = call_string(call, "hostnqn");

	if (nvme_read_path(call->params, id, &call->error) < 0)
		return call->error.code;
	if (!json_object_get(call->params, "trsvcid"))
		text_copy(id->address.trsvcid, sizeof(id->address.trsvcid), call_string(call, "trsvcid"));
	if (!id->subnqn[0])
		text_copy(id->subnqn, sizeof(id->subnqn), NVME_DISCOVERY_NQN);
	text_copy(id->hostnqn, sizeof(id->hostnqn), hostnqn ? hostnqn : "");
	return 0;
}

static void attach_timed_out(struct timer *timer)
{
	struct service *service = container_of(timer, struct call, timer)->context;

	error_format(&service->failure, -ETIMEDOUT, "discovery '%s' has not attached all in time%s%s",
		     service->name, service->complaint.code ? ": " : "", service->complaint.message);
	end(service, SERVICE_DETACHING);
}

static void cancel_start(struct call *call)
{
	struct service *service = call->context;

	error_format(&service->failure, -ECANCELED, "the target is stopping");
	end(service, SERVICE_ENDING);
}

static int start(struct call *call)
{
	uint64_t timeout = (uint64_t)call_number(call, "attach_timeout_ms") * MILLISECOND;
	struct nvme_transport_id id;

	if (find_service(call_string(call, "name")))
		return error_set(&call->error, -EEXIST, "discovery '%s' exists already",
				 call_string(call, "name"));
	if (read_address(call, &id) < 0)
		return call->error.code;

	struct service *service = calloc(1, sizeof(*service));

	if (!service)
		return error_set_errno(&call->error, -ENOMEM, "cannot start discovery");
	service->params = json_incref(call->params);
	service->name = call_string(call, "name");
	service->step.run = step;
	discovery_log_init(&service->log, &id, log_changed);
	list_append(&services, &service->link);
	bdev_work_begin();
	log_changed(&service->log);
	if (call->is_restoring || (!timeout && !call_boolean(call, "wait_for_attach")))
		return 0;
	service->waiting = call;
	call->context = service;
	call->cancel = cancel_start;
	if (timeout)
		reactor_start_timer(runtime_control(), &call->timer, timeout, attach_timed_out);
	return CALL_ASYNC;
}

static int dry_run_start(struct call *call)
{
	struct nvme_transport_id id;
	char name[BDEV_NAME_SIZE];

	if (read_address(call, &id) < 0)
		return call->error.code;
	for (unsigned int i = 0; i < PLACEHOLDER_CONTROLLERS * PLACEHOLDER_NAMESPACES; i++) {
		snprintf(name, sizeof(name), "%s%un%u", call_string(call, "name"), i / PLACEHOLDER_NAMESPACES,
			 i % PLACEHOLDER_NAMESPACES + 1);
		if (!bdev_find(name) && bdev_create_placeholder(name, 512, NULL, &call->error) < 0)
			return call->error.code;
	}
	return 0;
}

static int stop(struct call *call)
{
	struct service *service = find_service(call_string(call, "name"));

	if (!service || service->waiting)
		return 0;
	service->waiting = call;
	end(service, SERVICE_DETACHING);
	return CALL_ASYNC;
}

static int get_info(struct call *call)
{
	call_return(call, json_array());
	list_for_each(struct service, service, &services, link)
		json_array_append_new(
			call->result,
			json_pack("{s:s, s:o, s:o}", "name", service->name, "trid",
				  describe_trid(&service->log.id), "referrals",
				  service->referrals ? json_incref(service->referrals) : json_array()));
	return 0;
}

static int make_key(struct call *call)
{
	return call_set_key(call, "discovery\t%s", call_string(call, "name"));
}

/* After the attaches, so that a saved file has the paths before the service that would make them anew. */
static const struct object_kind kind = { "bdev", STAGE_BDEV_SETTING, .make_key = make_key, .destroy = stop };

const struct handler nvme_discovery_handlers[] = {
	{ "bdev_nvme_start_discovery", EFFECT_CREATE, &kind, .run = start, .dry_run = dry_run_start },
	{ "bdev_nvme_stop_discovery", EFFECT_DELETE, .kind = &kind },
	{ "bdev_nvme_get_discovery_info", .run = get_info },
	{ 0 },
};
