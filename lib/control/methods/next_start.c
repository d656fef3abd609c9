/* Changing what is fixed at the start while the target runs: the call is checked and saved, but not run. */
#include "control/methods/next_start.h"

#include <string.h>

#include "control/dispatch.h"
#include "control/methods/transport.h"
#include "control/phase.h"
#include "control/state.h"

/* NULL for a method that fixes nothing at the start. A start-up setting is only ever saved. */
static const struct handler *saving_handler(const struct registration *found)
{
	if (strcmp(found->method->name, transport_next_start_handler.method) == 0)
		return &transport_next_start_handler;
	if (found->handler->effect == EFFECT_SET && !method_allows(found->method, PHASE_RUNTIME))
		return found->handler;
	return NULL;
}

static void forward_result(struct call *saving, int result)
{
	struct call *call = saving->finished_context;

	if (result < 0) {
		call->rpc_error_code = call_format_error(saving);
		call->error = saving->error;
	}
	call_finish(call, result);
}

static int set_for_next_start(struct call *call)
{
	const struct registration *found = registry_find(call_string(call, "method"), &call->error);
	const json_t *params = json_object_get(call->params, "params");
	json_t *checked;

	if (!found)
		return call->error.code;

	const struct registration save_only = { found->method, saving_handler(found) };

	if (!save_only.handler)
		return error_set(
			&call->error, -EINVAL,
			"%s is neither a start-up setting nor nvmf_create_transport; call it directly",
			found->method->name);
	if (!phase_allows_method(found->method))
		return error_set(&call->error, -EPERM, "--rpcs-allowed does not name '%s'",
				 found->method->name);
	if (!state_directory())
		return error_set(&call->error, -EINVAL,
				 "nothing is saved without --state-dir; put %s in nvmf_tgt's -c file",
				 found->method->name);
	/* An unknown parameter that is ignored would be missed only after the restart. */
	if (schema_validate_saved(found->method, params, &checked, &call->error) < 0)
		return call->error.code;
	json_decref(checked);

	struct call *saving = call_new(&save_only, forward_result, call);

	if (!saving)
		return error_set_errno(&call->error, -ENOMEM, "%s", call->method->name);
	dispatch_call(saving, params);
	return CALL_ASYNC;
}

const struct handler next_start_handlers[] = {
	{ "heddle_set_for_next_start", .run = set_for_next_start, FAILS_AS_INVALID },
	{ 0 },
};
