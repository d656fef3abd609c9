/*
 * dispatch_request() finds the method and makes a call. dispatch_call() runs the handler of a query, and
 * passes any other call to transaction_start(). Every call ends in call_finish(), which for a client's call
 * runs reply().
 */
#include "control/dispatch.h"

#include <stdlib.h>
#include <string.h>

#include "control/audit.h"
#include "control/phase.h"
#include "control/transaction.h"
#include "schema/missing.h"
#include "schema/words.h"
#include "util/log.h"

struct queued_request {
	struct list link;
	struct rpc_request *request;
	const char *method;
	const json_t *params;
};

static struct list queue = LIST_INITIALIZER(queue);

static void warn_of_ignored(const struct call *call, const json_t *params)
{
	const char *name;
	json_t *value;

	json_object_foreach((json_t *)params, name, value) {
		if (!schema_find_param(call->method->params, name))
			log_limited(LOG_LEVEL_WARNING, "%s has no parameter '%s'; it is ignored, as in SPDK",
				    call->method->name, name);
	}
}

static void finish_query(struct call *call, int result)
{
	if (result == 0 && call->is_carried_out)
		call->result_alloc_failed = call_check_memory(call) < 0;
	else
		result = call_result_or_enomem(call, result);
	call_finish(call, result);
}

static bool names_another_target(const struct call *call, const json_t *params)
{
	const struct param *param = schema_find_param(call->method->params, "tgt_name");
	const char *name = param_string(params, "tgt_name");

	return param && name && words_find(param->choices, name) < 0;
}

void dispatch_call(struct call *call, const json_t *params)
{
	int result = schema_validate(call->method, params, &call->params, &call->error);

	if (result == -ENOMEM) {
		call_finish(call, result);
		return;
	}
	if (result < 0 && names_another_target(call, params)) {
		call->rpc_error_code = RPC_INTERNAL_ERROR;
		call_finish(call,
			    error_set(&call->error, -ENODEV,
				      strcmp(call->method->name, "nvmf_create_subsystem") == 0
					      ? "Unable to find target %.64s: 'tgt_name' can only be nvmf_tgt"
					      : "Unable to find a target. 'tgt_name' is '%.64s', but can "
						"only be nvmf_tgt",
				      param_string(params, "tgt_name")));
		return;
	}
	if (result < 0) {
		bool is_for_bdevs = strncmp(call->method->name, "bdev_", strlen("bdev_")) == 0;

		call->rpc_error_code = is_for_bdevs ? RPC_INTERNAL_ERROR : RPC_INVALID_PARAMS;
		call->spdk_message = "Invalid parameters";
		call_finish(call, result);
		return;
	}
	warn_of_ignored(call, params);
	if (call->handler->effect == EFFECT_NONE)
		call_run_step(call, call_run_function(call), finish_query);
	else
		transaction_start(call);
}

static void reply(struct call *call, int result)
{
	if (result == 0)
		audit_call(call, rpc_request_caller(call->finished_context));
	if (result == 0 && call->result_alloc_failed) {
		rpc_reply_error(call->finished_context, -ENOMEM,
				"Cannot allocate memory for the answer; the call was carried out");
		return;
	}
	if (result == 0) {
		rpc_reply(call->finished_context, call->result ? json_incref(call->result) : json_true());
		return;
	}

	int code = call_format_error(call);

	log_info("%s failed: %s", call->method->name, call->error.message);
	rpc_reply_error(call->finished_context, code, call->error.message);
}

/* Returns the code of the refusal, or 0. */
static int check_callable(const struct registration *found, const struct rpc_caller *caller,
			  struct error *error)
{
	if (!found || !phase_allows_method(found->method)) {
		if (found)
			error_format(error, 0, "--rpcs-allowed does not name '%s'", found->method->name);
		error_prefix(error, "Method not found");
		return RPC_METHOD_NOT_FOUND;
	}
	if (found->handler->not_over_http && caller->http_user)
		return error_set(error, RPC_METHOD_NOT_FOUND,
				 "Method not found: %s is offered only on the Unix socket",
				 found->method->name);
	if (phase_failure())
		return error_set(error, -ESHUTDOWN, "the target cannot start: %s", phase_failure()->message);
	if (phase_is_upgrading())
		return error_set(error, -EAGAIN,
				 "the target is being upgraded; call again on a new connection");
	if (phase_state() == DAEMON_STOPPING)
		return error_set(error, -ESHUTDOWN, "the target is stopping");
	if (method_allows(found->method, phase_current()))
		return 0;
	if (phase_current() == PHASE_STARTUP)
		return error_set(error, RPC_INVALID_STATE,
				 "Method may only be called after framework is initialized: call "
				 "framework_start_init before %s",
				 found->method->name);
	return error_set(error, RPC_INVALID_STATE,
			 "Method may only be called before framework is initialized: start nvmf_tgt with "
			 "--wait-for-rpc, or put %s in its -c file%s",
			 found->method->name,
			 found->handler->effect == EFFECT_SET ? phase_next_start_advice() : "");
}

static void queue_request(struct rpc_request *request, const char *method, const json_t *params)
{
	struct queued_request *queued = malloc(sizeof(*queued));

	if (!queued) {
		rpc_reply(request, NULL);
		return;
	}
	*queued = (struct queued_request){ .request = request, .method = method, .params = params };
	list_append(&queue, &queued->link);
}

void dispatch_request(struct rpc_request *request, const char *method, const json_t *params)
{
	struct error error;

	if (phase_state() == DAEMON_LOADING_SETTINGS || phase_state() == DAEMON_LOADING) {
		queue_request(request, method, params);
		return;
	}

	const struct registration *found = registry_find(method, &error);
	int code = check_callable(found, rpc_request_caller(request), &error);

	if (!found && missing_is_skipped(method)) {
		log_limited(LOG_LEVEL_NOTICE, "%s " MISSING_SKIP_NOTICE, method);
		rpc_reply(request, json_true());
		return;
	}
	if (code) {
		rpc_reply_error(request, code, error.message);
		return;
	}

	struct call *call = call_new(found, reply, request);

	if (call)
		dispatch_call(call, params);
	else
		rpc_reply(request, NULL);
}

void dispatch_resume(void)
{
	struct list requests;

	/* One of them may start the loading, and then those after it are queued again. */
	list_init(&requests);
	list_append_all(&requests, &queue);
	for (struct queued_request *queued; (queued = list_pop(&requests, struct queued_request, link));
	     free(queued))
		dispatch_request(queued->request, queued->method, queued->params);
}
