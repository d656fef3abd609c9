/* The admin queue: its backlog and timeouts, and the application's own commands. */
#include <inttypes.h>

#include "host/command.h"
#include "host/controller.h"

void host_admin_send(struct host_path *path, struct host_admin *admin)
{
	list_append(&path->admin_backlog, &admin->link);
}

bool host_endpoint_send_admin(struct host_endpoint *endpoint, struct host_admin *admin)
{
	if (!host_path_is_open(endpoint->path))
		return false;
	host_admin_send(endpoint->path, admin);
	return true;
}

void host_admin_poll(struct host_path *path)
{
	struct host_request *request;
	struct error error;
	int result = path->transport->poll(path->admin.queue, &error);

	while ((request = host_qpair_reap(&path->admin))) {
		struct host_admin *admin = request->owner;

		admin->status = request->status;
		admin->result = request->result;
		admin->done(admin, 0);
	}
	if (result < 0)
		host_path_fail(path, result, "%s", error.message);
}

static bool submit_next(struct host_path *path)
{
	struct host_admin *admin = list_first(&path->admin_backlog, struct host_admin, link);
	struct host_qpair *qpair = &path->admin;

	/* The last entry is Keep Alive's, so that it never waits behind slow commands. */
	if (!admin || !qpair->free || (!qpair->free->next && admin != &path->keep_alive.admin))
		return false;
	qpair->free->command = admin->command;
	host_request_set_data(qpair->free, admin->data.iov_base, admin->data.iov_len);
	if (host_qpair_map_data(qpair, qpair->free, 0) < 0)
		return false;
	list_remove(&admin->link);
	host_qpair_submit(qpair, admin, host_path_now(path));
	return true;
}

uint64_t host_admin_flush(struct host_path *path)
{
	/* Admin commands may do slow things, such as formatting. */
	uint64_t timeout = host_later(path->settings.io_timeout, path->settings.io_timeout);

	while (submit_next(path))
		continue;
	host_qpair_flush(&path->admin);
	list_for_each(struct host_request, request, &path->admin.sent, link) {
		uint64_t deadline = host_later(request->sent_at, timeout);

		if (((struct host_admin *)request->owner)->no_timeout)
			continue;
		if (host_path_now(path) >= deadline)
			host_path_fail(path, -ETIMEDOUT, "no answer to admin command %02xh in %" PRIu64 " ms",
				       request->command.opcode, timeout / MILLISECOND);
		return deadline;
	}
	return NEVER;
}

void host_admin_fail_all(struct host_path *path)
{
	struct host_admin *admin;

	list_for_each(struct host_request, request, &path->admin.sent, link) {
		admin = request->owner;
		if (admin) /* Connect has none. */
			admin->done(admin, HEDDLE_OUTCOME_UNKNOWN);
	}
	while ((admin = list_pop(&path->admin_backlog, struct host_admin, link)))
		admin->done(admin, -ENOTCONN);
}

struct nvme_command host_log_command(uint8_t lid, uint64_t offset, size_t length)
{
	return (struct nvme_command){
		.opcode = NVME_ADMIN_GET_LOG_PAGE,
		.get_log = { .lid = lid,
			     .numd = to_le32((uint32_t)(length / 4 - 1)),
			     .lpo = to_le64(offset) },
	};
}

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
	list_for_each(struct host_path, path, &controller->paths, link) {
		size_t limit = MIN(path->limits.max_transfer, HOST_ARENA_SIZE);

		if (path->state != HOST_PATH_LIVE || path->removing)
			continue;
		if (call->admin.data.iov_len > limit)
			return error_set(error, -EMSGSIZE, "it can carry at most %zu bytes", limit);
		host_admin_send(path, &call->admin);
		host_path_wake(path);
		while (!call->ended)
			host_context_wait(controller->context);
		if (call->failure) {
			host_controller_no_path_error(controller, error);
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
	return host_controller_no_path_error(controller, error);
}

int host_admin_call(struct heddle_controller *controller, struct nvme_command command, struct iovec data,
		    struct heddle_completion *completion, struct heddle_error *error)
{
	struct call call = { .admin = { .command = command, .data = data, .done = call_done } };
	struct error cause;

	pthread_mutex_lock(&controller->context->lock);

	int result = make_call(controller, &call, &cause);

	pthread_mutex_unlock(&controller->context->lock);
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
		pthread_mutex_lock(&controller->context->lock);
		host_namespaces_rescan(controller);
		pthread_mutex_unlock(&controller->context->lock);
	}
	return result;
}
