/* The application's own admin commands. */
#include "host/api/admin.h"

#include "host/multipath/command.h"

struct call {
	struct host_admin admin;
	bool ended;
	int failure;
};

static void call_done(struct host_admin *admin, int failure)
{
	struct call *call = container_of(admin, struct call, admin);

	call->failure = failure;
	call->ended = true;
}

static int make_call(struct heddle_controller *controller, struct call *call, struct error *error)
{
	list_for_each(struct host_path, path, &controller->subsystem.paths, link) {
		size_t limit = MIN(path->ctrlr.limits.max_transfer, HOST_ARENA_SIZE);

		if (!host_path_is_usable(path))
			continue;
		if (call->admin.data.iov_len > limit)
			return error_set(error, -EMSGSIZE, "it can carry at most %zu bytes", limit);
		host_admin_send(&path->ctrlr.admin, &call->admin);
		host_path_wake(path);
		while (!call->ended)
			host_context_wait(host_context_of(controller));
		if (call->failure) {
			host_subsystem_no_path_error(&controller->subsystem, error);
			error->code = call->failure;
			return call->failure == HEDDLE_OUTCOME_UNKNOWN
				       ? error_prefix(error, "outcome unknown")
				       : call->failure;
		}
		if (nvme_status_code(call->admin.status) != NVME_STATUS_SUCCESS)
			return error_set(error, host_status_to_errno(call->admin.status), "%s",
					 nvme_status_name(call->admin.status));
		return 0;
	}
	return host_subsystem_no_path_error(&controller->subsystem, error);
}

int host_admin_call(struct heddle_controller *controller, struct nvme_command command, struct iovec data,
		    struct heddle_completion *completion, struct heddle_error *error)
{
	struct call call = { .admin = { .command = command, .data = data, .done = call_done } };
	struct error cause;

	pthread_mutex_lock(&controller->subsystem.loop->lock);

	int result = make_call(controller, &call, &cause);

	pthread_mutex_unlock(&controller->subsystem.loop->lock);
	if (completion)
		*completion = (struct heddle_completion){ .result = call.admin.result,
							  .error = result,
							  .status = call.admin.status };
	if (result == 0)
		return 0;
	error_prefix(&cause, "admin command %02xh", command.opcode);
	return host_export_error(error, &cause);
}

/* These would take the queues, the events or the Keep Alive timer out of the library's hands. */
static bool is_reserved(const struct heddle_command *command)
{
	uint32_t opcode = command->opcode;

	if (opcode == NVME_ADMIN_SET_FEATURES)
		return (uint8_t)command->cdw10 == NVME_FEATURE_KEEP_ALIVE_TIMER;
	return opcode == NVME_ADMIN_KEEP_ALIVE || opcode == NVME_ADMIN_DELETE_SQ ||
	       opcode == NVME_ADMIN_CREATE_SQ || opcode == NVME_ADMIN_DELETE_CQ ||
	       opcode == NVME_ADMIN_CREATE_CQ || opcode == NVME_ADMIN_ASYNC_EVENT_REQUEST;
}

int heddle_controller_admin(struct heddle_controller *controller, const struct heddle_command *command,
			    void *buffer, size_t length, struct heddle_completion *completion,
			    struct heddle_error *error)
{
	if (is_reserved(command) || !host_raw_is_valid(command, length) || (length > 0 && !buffer)) {
		if (completion)
			*completion = (struct heddle_completion){ .error = -EINVAL };
		return host_fail(error, -EINVAL,
				 "admin command %02xh with %zu bytes: the command is the library's own, or "
				 "does not go with this data",
				 command->opcode, length);
	}

	int result = host_admin_call(controller, host_raw_command(command, command->nsid),
				     (struct iovec){ buffer, length }, completion, error);

	/* A controller raises no event for a change that its own host made. */
	if (command->opcode == NVME_ADMIN_FORMAT_NVM || command->opcode == NVME_ADMIN_NAMESPACE_MANAGEMENT ||
	    command->opcode == NVME_ADMIN_NAMESPACE_ATTACHMENT) {
		pthread_mutex_lock(&controller->subsystem.loop->lock);
		host_subsystem_rescan(&controller->subsystem);
		pthread_mutex_unlock(&controller->subsystem.loop->lock);
	}
	return result;
}
