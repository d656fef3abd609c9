/* Dispatch of admin commands; Keep Alive and Abort. */
#include "nvmf/command/admin.h"

#include "nvmf/command/features.h"
#include "nvmf/command/fence.h"

static void abort_on_reactor(struct message *message)
{
	struct request *request = container_of(message, struct request, message);

	if (request_abort_waiting(request->aborted_queue, from_le16(request->command.abort.cid)))
		request->result = 0;
	request_reply(request, NVME_STATUS_SUCCESS);
}

/* What a backend or the network already has cannot be taken back, and the result says so. */
static enum nvme_status abort_command(struct request *request)
{
	struct controller *controller = request->queue->controller;
	const struct nvme_command_abort *victim = &request->command.abort;

	request->result = NVME_ABORT_NOT_ABORTED;
	if (from_le16(victim->sqid) == 0 && events_abort_request(controller, from_le16(victim->cid))) {
		request->result = 0;
		return NVME_STATUS_SUCCESS;
	}
	request->aborted_queue = controller_find_queue(controller, from_le16(victim->sqid));
	if (!request->aborted_queue)
		return NVME_STATUS_SUCCESS;
	reactor_send(request->aborted_queue->reactor, &request->message, abort_on_reactor);
	return REQUEST_PENDING;
}

static enum nvme_status identify(struct request *request)
{
	enum nvme_status status = admin_identify(request);

	if (!status)
		admin_identify_fence(request);
	return status;
}

static enum nvme_status (*const handlers[])(struct request *request) = {
	[NVME_ADMIN_GET_LOG_PAGE] = admin_get_log_page,
	[NVME_ADMIN_IDENTIFY] = identify,
	[NVME_ADMIN_ABORT] = abort_command,
	[NVME_ADMIN_SET_FEATURES] = features_set,
	[NVME_ADMIN_GET_FEATURES] = features_get,
	[NVME_ADMIN_ASYNC_EVENT_REQUEST] = events_take_request,
	[NVME_ADMIN_HEDDLE_FENCE] = admin_fence,
};

static enum nvme_status run_on_control(struct request *request)
{
	struct controller *controller = request->queue->controller;

	controller_note_progress(controller);
	if (!(controller->cc & NVME_CC_EN))
		return REQUEST_SET_ERROR(request, NVME_STATUS_COMMAND_SEQUENCE_ERROR, opcode);
	return handlers[request->command.opcode](request);
}

static void pass_to_control(struct request *request)
{
	request_run_on_control(request, run_on_control, NULL);
}

static void keep_alive(struct request *request)
{
	counter_set(&request->queue->last_keep_alive, request->received);
	request_complete(request, NVME_STATUS_SUCCESS);
}

static enum nvme_status parse_nothing(struct request *request)
{
	return NVME_STATUS_SUCCESS;
}

const struct command_type *admin_command_type(uint8_t opcode)
{
	static const struct command_type on_control = { .parse = parse_nothing, .execute = pass_to_control };
	static const struct command_type on_reactor = { .parse = parse_nothing, .execute = keep_alive };

	if (opcode == NVME_ADMIN_KEEP_ALIVE)
		return &on_reactor;
	return opcode < ARRAY_SIZE(handlers) && handlers[opcode] ? &on_control : NULL;
}

uint32_t admin_command_effects(uint8_t opcode)
{
	return admin_command_type(opcode) ? NVME_EFFECTS_CSUPP : 0;
}
