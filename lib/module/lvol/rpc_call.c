/* Runs an operation for a call. */
#include "module/lvol/rpc_call.h"

#include <stdlib.h>

#include "control/delete.h"

int lvol_rpc_find_store(struct call *call, const char *uuid, const char *name, struct lvol_store **store)
{
	struct uuid parsed;

	*store = NULL;
	if (!uuid == !name)
		return error_set(&call->error, -EINVAL, "name the store either by its UUID or by lvs_name");
	if (name)
		*store = lvol_store_find_name(name);
	else if (uuid_from_text(&parsed, uuid))
		*store = lvol_store_find_uuid(&parsed);
	if (*store)
		return 0;
	return error_set(&call->error, -ENODEV,
			 "volume store '%s': No such device; bdev_lvol_get_lvstores lists them",
			 name ?: uuid);
}

enum lvol_clear_method lvol_rpc_clear_method(const char *word, enum lvol_clear_method fallback)
{
	if (!word)
		return fallback;
	if (strcmp(word, "none") == 0)
		return LVOL_CLEAR_NONE;
	return strcmp(word, "unmap") == 0 ? LVOL_CLEAR_UNMAP : LVOL_CLEAR_WRITE_ZEROES;
}

static void free_arrays(const struct lvol_operation *operation)
{
	free(operation->volumes);
	free((void *)operation->names);
}

static void operation_done(struct lvol_operation *operation, const struct error *error)
{
	struct lvol_rpc *rpc = container_of(operation, struct lvol_rpc, operation);
	struct call *call = rpc->call;

	call->cancel = NULL;
	call->is_carried_out = !error;
	/* SPDK's creation refuses a name before it begins. */
	if (error && rpc->code && error->code != -ENODEV && (!rpc->creates || error->code == -ENOSPC)) {
		call->rpc_error_code = rpc->code;
		call->spdk_message = strerror(-error->code);
	}
	if (!error && rpc->succeeded)
		rpc->succeeded(rpc);
	else
		call_done(call, error);
	free_arrays(operation);
	free(rpc);
}

static void cancel(struct call *call)
{
	lvol_operation_cancel(&((struct lvol_rpc *)call->context)->operation);
}

static void deletion_timed_out(struct timer *timer)
{
	struct call *call = container_of(timer, struct call, timer);

	call_reply(call, error_set(&call->error, -ETIMEDOUT,
				   "after %d s the store still waits for its storage; the deletion goes on "
				   "when that answers",
				   DELETE_TIMEOUT_SECONDS));
}

int lvol_rpc_submit(struct call *call, const struct lvol_rpc *model)
{
	struct lvol_rpc *rpc = malloc(sizeof(*rpc));

	if (!rpc) {
		free_arrays(&model->operation);
		return error_set_errno(&call->error, -ENOMEM, "%s", call->method->name);
	}
	*rpc = *model;
	rpc->call = call;
	rpc->operation.done = operation_done;
	call->context = rpc;
	call->cancel = cancel;
	if (rpc->deletes)
		reactor_start_timer(runtime_control(), &call->timer, DELETE_TIMEOUT_SECONDS * SECOND,
				    deletion_timed_out);
	lvol_operation_submit(rpc->store, &rpc->operation);
	return CALL_ASYNC;
}
