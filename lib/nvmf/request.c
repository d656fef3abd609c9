/* The path that every command takes. */
#include "nvmf/request.h"

#include "bdev/lock.h"
#include "nvmf/accounting.h"
#include "nvmf/admission.h"
#include "nvmf/command/admin.h"
#include "nvmf/command/fabrics.h"
#include "nvmf/command/fused.h"
#include "nvmf/command/io.h"
#include "nvmf/command/rw.h"
#include "nvmf/error_log.h"
#include "nvmf/pending.h"

static enum nvme_status parse(struct request *request)
{
	const struct nvme_command *command = &request->command;
	const struct queue *queue = request->queue;

	if (unlikely(queue->state == QUEUE_AUTHENTICATING) && !command_authenticates(command))
		return NVME_STATUS_AUTHENTICATION_REQUIRED | NVME_STATUS_DNR;
	if (unlikely(command->opcode == NVME_OPCODE_FABRICS))
		request->type = fabrics_command_type(command->fctype);
	else if (likely(queue->state == QUEUE_IO))
		request->type = io_command_type(command->opcode, queue->options);
	else if (queue->state == QUEUE_ADMIN)
		request->type = admin_command_type(command->opcode);
	else
		return REQUEST_SET_ERROR(request, NVME_STATUS_COMMAND_SEQUENCE_ERROR, opcode);
	if (unlikely(!request->type))
		return REQUEST_SET_ERROR(request, NVME_STATUS_INVALID_OPCODE, opcode);

	/* There are no PRPs on a fabric. Fabrics commands once had this field reserved. */
	if (unlikely(!(command->flags & NVME_PSDT)) && command->opcode != NVME_OPCODE_FABRICS)
		return REQUEST_BAD_FIELD(request, flags);

	enum nvme_status status = request_check_data_pointer(request);

	return status ? status : request->type->parse(request);
}

void request_use_allocation(struct request *request)
{
	uint32_t size = request->allocation.account->pool->buffer_size;
	uint32_t left = request->length;
	uint16_t count = 0;

	for (const struct buffer *buffer = request->allocation.buffers; buffer; buffer = buffer->next) {
		request->iov[count++] = (struct iovec){ buffer->data, MIN(left, size) };
		left -= MIN(left, size);
	}
	request->iov_count = count;
}

static void on_admitted(struct request *request)
{
	bool lacks_data = request->length > 0 && request->iov_count == 0;

	if (lacks_data)
		request_use_allocation(request);
	if (lacks_data && nvme_command_direction(&request->command) == NVME_DATA_TO_CONTROLLER)
		request_fetch(request);
	else
		request->type->execute(request);
}

void request_dispatch(struct request *request, enum nvme_status status)
{
	struct queue *queue = request->queue;

	if (likely(!status))
		status = parse(request);
	if (unlikely((request->command.flags & NVME_FUSE) || queue->first_fused) &&
	    fused_receive(request, status))
		return;

	if (unlikely(status))
		request_complete(request, status);
	else
		admission_start(request, on_admitted);
}

static inline void start(struct request *request, enum nvme_status status)
{
	if (likely(!status))
		rw_fast_path(request);
	else
		request_dispatch(request, status);
}

static OUT_OF_LINE void trace_and_start(struct request *request, enum nvme_status status)
{
	const struct nvme_command *command = &request->command;
	const struct queue *queue = request->queue;
	bool is_fabrics = command->opcode == NVME_OPCODE_FABRICS;

	trace_record(queue->trace_group, TRACE_BEGIN, request,
		     &(struct trace_entry){
			     .opcode = command->opcode,
			     .qid = queue->qid,
			     .cntlid = queue->cntlid,
			     .cid = from_le16(command->cid),
			     .nsid = is_fabrics ? 0 : from_le32(command->nsid),
			     .length = request->length,
			     .block = is_fabrics || queue->qid == 0 ? 0 : from_le64(command->rw.slba),
		     });
	start(request, status);
}

void request_receive(struct request *request, enum nvme_status status)
{
	struct queue *queue = request->queue;

	if (BUILT_WITH_DEBUG_ASSERTIONS) {
		assert(on_reactor(queue->reactor) && !request->is_unanswered);
		request->is_unanswered = true;
	}
	queue->references++;
	if (++queue->sq_head >= queue->sq_size)
		queue->sq_head = 0;
	request->result = 0;
	request->is_cancelled = false;
	request->has_waited = false;
	request->received = queue->reactor->now;
	request->error_location = REQUEST_NO_ERROR_LOCATION;
	if (trace_any_is_on() && trace_is_on(queue->trace_group))
		trace_and_start(request, status);
	else
		start(request, status);
}

void request_cancel(struct request *request)
{
	request->is_cancelled = true;
	request_complete(request, NVME_STATUS_ABORTED_SQ_DELETION);
}

void request_fetched(struct request *request, enum nvme_status status)
{
	if (unlikely(request->fused_partner))
		request = fused_fetched(request, &status);
	if (unlikely(!request))
		return;
	if (unlikely(request->queue->is_closing))
		request_cancel(request);
	else if (unlikely(status))
		request_complete(request, status);
	else
		request->type->execute(request);
}

static void report_and_respond(struct request *request)
{
	const struct queue *queue = request->queue;

	if (nvme_status_code(request->status) == NVME_STATUS_AUTHENTICATION_REQUIRED && !queue->is_closing) {
		authentication_refuse_command(request);
		return;
	}
	if (queue->state >= QUEUE_ADMIN && !queue->is_closing && !request->is_cancelled &&
	    !nvme_status_is_path_error(request->status))
		error_log_record(request);
	request_respond(request);
}

static void finish_request(struct request *request, struct ns_channel *ns_channel, enum nvme_status status)
{
	const struct queue *queue = request->queue;

	request->status = status;
	if (likely(queue->state == QUEUE_IO && request->command.opcode != NVME_OPCODE_FABRICS))
		request_account(request, io_kind_of(request->command.opcode), ns_channel, status);

	if (likely(!status))
		request_respond(request);
	else if (!pending_namespace_delay_response(request))
		report_and_respond(request);
}

void request_complete(struct request *request, enum nvme_status status)
{
	struct ns_channel *ns_channel = request->ns_channel;
	struct request *partner = request->fused_partner;

	if (ns_channel)
		ns_channel_leave(request, request->type);
	fence_forget_write(request);
	if (unlikely(partner)) {
		request->fused_partner = partner->fused_partner = NULL;
		partner->is_cancelled = request->is_cancelled;
	}
	finish_request(request, ns_channel, status);
	if (unlikely(partner))
		finish_request(partner, ns_channel, fused_partner_status(partner, status));
}

static void on_reply(struct message *message)
{
	struct request *request = container_of(message, struct request, message);

	if (request->resume)
		request->resume(request);
	else
		request_complete(request, request->status);
}

void request_reply(struct request *request, enum nvme_status status)
{
	request->status = status;
	reactor_send(request->queue->reactor, &request->message, on_reply);
}

void request_run_handler(struct request *request)
{
	assert(on_control_thread());
	/* Its controller may be half taken apart. */
	if (request->queue->info.is_closing) {
		request->is_cancelled = true;
		request_reply(request, NVME_STATUS_ABORTED_SQ_DELETION);
		return;
	}

	enum nvme_status status = request->handler(request);

	if (status != REQUEST_PENDING)
		request_reply(request, status);
}

static void on_control(struct message *message)
{
	request_run_handler(container_of(message, struct request, message));
}

void request_run_on_control(struct request *request, enum nvme_status (*handler)(struct request *request),
			    void (*resume)(struct request *request))
{
	request->handler = handler;
	request->resume = resume;
	request_trace(request, TRACE_CONTROL);
	reactor_send(runtime_control(), &request->message, on_control);
}

static bool waits_to_start(const struct request *request)
{
	return request->wait != REQUEST_DOES_NOT_WAIT || request->is_fetching;
}

bool request_has_started(const struct request *request)
{
	const struct request *partner = request->fused_partner;

	if (request->queue->state == QUEUE_ADMIN &&
	    request->command.opcode == NVME_ADMIN_ASYNC_EVENT_REQUEST && list_is_linked(&request->link))
		return false;
	return request != request->queue->first_fused && !waits_to_start(request) &&
	       !(partner && waits_to_start(partner));
}

static bool has_cid(const struct request *request, int cid)
{
	return cid < 0 || from_le16(request->command.cid) == cid;
}

/* Takes a waiting request off its list. A `cid` of -1 matches any. */
static struct request *take_waiting(struct queue *queue, int cid)
{
	struct list *admitting[] = { &queue->backlog, &queue->waiting };
	struct request *first_fused = queue->first_fused;

	if (first_fused && has_cid(first_fused, cid)) {
		queue->first_fused = NULL;
		return first_fused;
	}
	for (size_t i = 0; i < ARRAY_SIZE(admitting); i++) {
		list_for_each(struct request, request, admitting[i], link) {
			if (has_cid(request, cid)) {
				admission_withdraw(request);
				return request;
			}
		}
	}
	list_for_each(struct request, request, &queue->held, link) {
		if (has_cid(request, cid)) {
			assert(!request->ns_channel);
			list_remove(&request->link);
			return request;
		}
	}
	list_for_each(struct request, request, &queue->backend_writes, link) {
		if (has_cid(request, cid) && bdev_cancel_locked_out(&request->io)) {
			ns_channel_leave(request, request->type);
			return request;
		}
	}
	return NULL;
}

void requests_cancel_waiting(struct queue *queue)
{
	for (struct request *request; (request = take_waiting(queue, -1));)
		request_cancel(request);
}

bool request_abort_waiting(struct queue *queue, uint16_t cid)
{
	struct request *request = take_waiting(queue, cid);

	if (request)
		request_complete(request, NVME_STATUS_ABORT_REQUESTED);
	return request;
}
