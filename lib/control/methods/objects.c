/* Describing objects, and deleting a setting. heddlectl's diff and apply are built on these. */
#include "control/methods/objects.h"

#include <stdlib.h>

#include "control/describe.h"
#include "control/dispatch.h"
#include "control/phase.h"
#include "control/state.h"
#include "schema/significant.h"

static int get_objects(struct call *call)
{
	const json_t *entries = json_object_get(call->params, "config");
	json_t *objects = json_array();

	for (size_t i = 0; i < json_array_size(entries); i++) {
		const json_t *item = json_array_get(entries, i);

		json_array_append_new(objects, describe_call(param_string(item, "method"),
							     json_object_get(item, "params")));
	}
	if (entries)
		return call_return(call, json_pack("{s:o}", "objects", objects));
	for (enum stage stage = 0; stage < STAGES; stage++) {
		object_for_each(object, stage) {
			if (object->entry)
				json_array_append_new(objects, describe_object(object));
		}
	}
	return call_return(call,
			   json_pack("{s:o, s:o}", "objects", objects, "changers", describe_changers()));
}

static int get_state(struct call *call)
{
	return call_return(call, json_pack("{s:s*, s:s*}", "state_directory", state_directory(), "config",
					   phase_config_file()));
}

/* Deleting a setting. The client's call makes a second one, with the setting's own descriptor and kind. */

struct deletion {
	struct call *call; /* The client's. */
	const struct handler *setter;
	struct handler handler;
};

static bool has_optional(const struct method *method, const json_t *saved)
{
	json_t *significant = schema_significant(method, saved);
	bool has_any = false;

	params_for_each(param, method->params)
		has_any |= !(param->traits & REQUIRED) && json_object_get(significant, param->name);
	json_decref(significant);
	return has_any;
}

/* Nothing runs, so what is in effect must be lifted already. Of any other, the defaults must be possible. */
static int check_deletion(struct call *call)
{
	const struct handler *setter = ((struct deletion *)call->finished_context)->setter;

	if (!call->exists)
		return 0;
	if (setter->run && has_optional(call->method, call->saved))
		return error_set(&call->error, -EBUSY, "it is in effect; set its parameters to 0 first");
	if (setter->run || !setter->check)
		return 0;
	json_decref(call->saved);
	call->saved = json_incref(call->params);
	return setter->check(call);
}

static void forward_result(struct call *deleting, int result)
{
	struct deletion *deletion = deleting->finished_context;
	struct call *call = deletion->call;

	if (result < 0)
		call->error = deleting->error;
	free(deletion);
	call_finish(call, result);
}

static int check_setter(const struct registration *found, struct error *error)
{
	const char *name = found->method->name;

	if (found->handler->effect != EFFECT_SET || found->handler->kind->destroy)
		return error_set(error, -EINVAL, "%s makes no setting", name);
	if (!phase_allows_method(found->method))
		return error_set(error, -EPERM, "--rpcs-allowed does not name '%s'", name);
	if (!method_allows(found->method, PHASE_RUNTIME) && !state_directory())
		return error_set(error, -EINVAL, "%s applies at the start; take it out of nvmf_tgt's -c file",
				 name);
	return 0;
}

static int delete_setting(struct call *call)
{
	const struct registration *found = registry_find(call_string(call, "method"), &call->error);

	if (!found || check_setter(found, &call->error) < 0)
		return call->error.code;

	struct deletion *deletion = malloc(sizeof(*deletion));

	if (!deletion)
		return error_set_errno(&call->error, -ENOMEM, "%s", call->method->name);
	*deletion = (struct deletion){
		.call = call,
		.setter = found->handler,
		.handler = { found->handler->method, EFFECT_DELETE, found->handler->kind,
			     .check = check_deletion },
	};

	struct call *deleting = call_new(&(struct registration){ found->method, &deletion->handler },
					 forward_result, deletion);

	if (!deleting) {
		free(deletion);
		return error_set_errno(&call->error, -ENOMEM, "%s", call->method->name);
	}
	dispatch_call(deleting, json_object_get(call->params, "params"));
	return CALL_ASYNC;
}

const struct handler objects_handlers[] = {
	{ "heddle_get_objects", .run = get_objects },
	{ "heddle_get_state", .run = get_state },
	{ "heddle_delete_setting", .run = delete_setting },
	{ 0 },
};
