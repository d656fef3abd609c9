/* NVMe/TCP: commands and their data. Every field that the target sends is checked before it is used. */
#include "host/transport/tcp.h"

#include "host/abi.h"

static struct host_tcp_command *command_of(struct host_tcp_queue *queue, const struct host_request *request)
{
	return &queue->commands[from_le16(request->command.cid)];
}

void host_tcp_submit(struct host_transport_queue *base, struct host_request *request)
{
	struct host_tcp_queue *queue = host_tcp_queue_of(base);
	struct host_tcp_command *command = command_of(queue, request);
	struct nvme_tcp_capsule_cmd *capsule = &command->pdu.capsule;
	bool in_capsule =
		nvme_command_direction(&request->command) == NVME_DATA_TO_CONTROLLER && request->length > 0 &&
		(request->length <= queue->in_capsule_size || request->command.opcode == NVME_OPCODE_FABRICS);

	command->transferred = command->requested = in_capsule ? request->length : 0;
	command->corrupt = false;
	command->has_response = false;
	capsule->header = (struct nvme_tcp_header){ .type = NVME_TCP_CAPSULE_CMD };
	capsule->command = request->command;
	capsule->command.flags |= NVME_PSDT_SGL;
	capsule->command.dptr.sgl =
		(struct nvme_sgl){ .length = to_le32(request->length),
				   .type = in_capsule ? NVME_SGL_IN_CAPSULE : NVME_SGL_TRANSPORT };
	tcp_sender_queue(&queue->sender, &command->output, &capsule->header, request->data,
			 command->transferred);
}

void host_tcp_flush(struct host_transport_queue *base)
{
	struct host_tcp_queue *queue = host_tcp_queue_of(base);
	uint64_t calls = queue->sender.calls;

	if (queue->send_error || tcp_sender_is_idle(&queue->sender))
		return;

	int result = tcp_sender_flush(&queue->sender, queue->fd);

	base->posts += queue->sender.calls - calls;
	if (result != -EAGAIN)
		queue->send_error = result;
}

static void send_data(struct host_tcp_queue *queue, struct host_tcp_command *command,
		      const struct host_request *request, le16 ttag)
{
	uint32_t length = MIN(command->requested - command->transferred, queue->max_data_pdu);
	struct iov_cursor data = { request->data.iov, request->data.offset + command->transferred };

	command->pdu.data = (struct nvme_tcp_data){
		.header = { .type = NVME_TCP_H2C_DATA,
			    .flags = command->transferred + length == command->requested
					     ? NVME_TCP_FLAG_LAST_PDU
					     : 0 },
		.cccid = request->command.cid,
		.ttag = ttag,
		.datao = to_le32(command->transferred),
		.datal = to_le32(length),
	};
	command->transferred += length;
	tcp_sender_queue(&queue->sender, &command->output, &command->pdu.data.header, data, length);
}

static void complete(struct host_tcp_queue *queue, struct host_request *request, enum nvme_status status,
		     uint64_t result)
{
	if (unlikely(command_of(queue, request)->corrupt) && nvme_status_code(status) == NVME_STATUS_SUCCESS)
		status = NVME_STATUS_TRANSIENT_TRANSPORT_ERROR;
	host_request_complete(&queue->base, request, status, result);
}

static bool is_zerocopy_pending(const struct host_tcp_queue *queue, const struct host_tcp_command *command)
{
	return unlikely(command->zerocopy_mark) &&
	       !tcp_zerocopy_is_complete(queue->sender.zerocopy, command->zerocopy_mark);
}

/* For a command whose response has had to wait, and whose output is on no list. */
static void complete_if_released(struct host_tcp_queue *queue, struct host_tcp_command *command)
{
	if (is_zerocopy_pending(queue, command))
		list_append(&queue->zerocopy_pending, &command->output.link);
	else
		complete(queue, &queue->base.requests[command - queue->commands],
			 nvme_completion_status(&command->response), from_le64(command->response.result));
}

static void reap_zerocopy(struct host_tcp_queue *queue)
{
	struct list waiting;

	tcp_zerocopy_collect(queue->sender.zerocopy, queue->fd);
	list_init(&waiting);
	list_append_all(&waiting, &queue->zerocopy_pending);
	for (struct host_tcp_command *command;
	     (command = list_pop(&waiting, struct host_tcp_command, output.link));)
		complete_if_released(queue, command);
}

void host_tcp_sent(struct tcp_sender *sender, struct tcp_output *output)
{
	struct host_tcp_queue *queue = container_of(sender, struct host_tcp_queue, sender);

	if (unlikely(tcp_type_is_plain(output->header->type)))
		return;

	struct host_tcp_command *command = container_of(output, struct host_tcp_command, output);
	struct host_request *request = &queue->base.requests[command - queue->commands];

	if (unlikely(command->has_response))
		complete_if_released(queue, command);
	else if (command->transferred < command->requested)
		send_data(queue, command, request, command->pdu.data.ttag);
}

void host_tcp_sent_zerocopy(struct tcp_sender *sender, struct tcp_output *output)
{
	struct host_tcp_queue *queue = container_of(sender, struct host_tcp_queue, sender);
	uint64_t mark = tcp_zerocopy_retire(sender->zerocopy, output);

	if (mark && !tcp_type_is_plain(output->header->type))
		container_of(output, struct host_tcp_command, output)->zerocopy_mark = mark;
	queue->base.zerocopy_posts = counter_get(&queue->zerocopy_stats.sends);
	host_tcp_sent(sender, output);
}

/* Tells the target why the connection ends, if the socket has room. */
static int terminate(struct host_tcp_queue *queue, struct tcp_fault fault, struct error *error)
{
	tcp_sender_queue_termination(&queue->sender, &queue->termination, NVME_TCP_H2C_TERM_REQ, fault,
				     queue->receiver.pdu, queue->receiver.pdu_length);
	host_tcp_flush(&queue->base);
	return error_set(error, -EPROTO, "the target broke the NVMe/TCP protocol: it sent %s", fault.reason);
}

static struct host_request *find(struct host_tcp_queue *queue, le16 cid)
{
	struct host_request *request =
		queue->base.requests ? host_request_find(&queue->base, from_le16(cid)) : NULL;

	return request && !command_of(queue, request)->has_response ? request : NULL;
}

/* Authentication Receive only gives room: SPDK sends the message alone, and Linux fills the rest with zeros.
 */
static bool is_transfer_complete(const struct host_request *request, uint32_t transferred)
{
	return likely(transferred == request->length) ||
	       (request->command.opcode == NVME_OPCODE_FABRICS &&
		request->command.fctype == NVME_FABRICS_AUTHENTICATION_RECEIVE);
}

static int handle_response(struct host_tcp_queue *queue, const struct nvme_completion *completion,
			   struct error *error)
{
	struct host_request *request = find(queue, completion->cid);

	if (unlikely(!request))
		return terminate(
			queue,
			TCP_BAD_FIELD(capsule_resp.completion.cid, "a response with an unknown command ID"),
			error);

	struct host_tcp_command *command = command_of(queue, request);
	enum nvme_status status = nvme_completion_status(completion);
	bool sending = tcp_output_is_queued(&command->output);

	if (unlikely((!is_transfer_complete(request, command->transferred) || sending) &&
		     nvme_status_code(status) == NVME_STATUS_SUCCESS))
		return terminate(
			queue, TCP_SEQUENCE_ERROR("success for a command whose data was not all transferred"),
			error);
	if (unlikely(sending || is_zerocopy_pending(queue, command))) {
		command->has_response = true;
		command->response = *completion;
		if (!sending)
			complete_if_released(queue, command);
	} else {
		complete(queue, request, status, from_le64(completion->result));
	}
	return 0;
}

static int handle_c2h_header(struct host_tcp_queue *queue, const struct nvme_tcp_data *pdu,
			     struct error *error)
{
	struct host_request *request = find(queue, pdu->cccid);

	if (unlikely(!request))
		return terminate(queue, TCP_BAD_FIELD(data.cccid, "data with an unknown command ID"), error);

	struct host_tcp_command *command = command_of(queue, request);
	uint32_t length = from_le32(pdu->datal);
	bool success = pdu->header.flags & NVME_TCP_FLAG_SUCCESS;

	if (unlikely(nvme_command_direction(&request->command) != NVME_DATA_TO_HOST ||
		     tcp_output_is_queued(&command->output)))
		return terminate(queue, TCP_SEQUENCE_ERROR("data for a command that reads none"), error);
	if (unlikely(length == 0 || length != queue->receiver.data_length))
		return terminate(queue, TCP_BAD_FIELD(data.datal, "a data length other than its PDU's"),
				 error);
	if (unlikely(from_le32(pdu->datao) != command->transferred ||
		     length > request->length - command->transferred))
		return terminate(queue, TCP_OUT_OF_RANGE("data out of order, or past the end of the buffer"),
				 error);
	if (unlikely(success && (!(pdu->header.flags & NVME_TCP_FLAG_LAST_PDU) ||
				 !is_transfer_complete(request, command->transferred + length))))
		return terminate(
			queue,
			TCP_BAD_FIELD(header.flags, "success for a read whose data was not all transferred"),
			error);
	tcp_receiver_deliver_to(
		&queue->receiver,
		(struct iov_cursor){ request->data.iov, request->data.offset + command->transferred });
	command->transferred += length;
	command->requested = command->transferred;
	queue->receiving = request;
	queue->receiving_has_success = success;
	return 0;
}

static void handle_c2h_data(struct host_tcp_queue *queue)
{
	if (unlikely(!queue->receiver.data_is_intact))
		command_of(queue, queue->receiving)->corrupt = true;
	if (queue->receiving_has_success)
		complete(queue, queue->receiving, NVME_STATUS_SUCCESS, 0);
}

static int handle_r2t(struct host_tcp_queue *queue, const struct nvme_tcp_r2t *pdu, struct error *error)
{
	struct host_request *request = find(queue, pdu->cccid);

	if (unlikely(!request))
		return terminate(queue, TCP_BAD_FIELD(r2t.cccid, "an R2T with an unknown command ID"), error);

	struct host_tcp_command *command = command_of(queue, request);
	uint32_t length = from_le32(pdu->r2tl);

	if (unlikely(nvme_command_direction(&request->command) != NVME_DATA_TO_CONTROLLER))
		return terminate(queue, TCP_SEQUENCE_ERROR("an R2T for a command that writes nothing"),
				 error);
	if (unlikely(tcp_output_is_queued(&command->output)))
		return terminate(queue, TCP_LIMIT_EXCEEDED("a second R2T before the first was served"),
				 error);
	if (unlikely(length == 0 || from_le32(pdu->r2to) != command->transferred ||
		     length > request->length - command->transferred))
		return terminate(
			queue,
			TCP_OUT_OF_RANGE("an R2T that is empty, out of order, or past the end of the buffer"),
			error);
	command->requested = command->transferred + length;
	send_data(queue, command, request, pdu->ttag);
	return 0;
}

static int handle_icresp(struct host_tcp_queue *queue, const struct nvme_tcp_icresp *pdu, struct error *error)
{
	struct tcp_digests digests = tcp_digests_from_wire(pdu->dgst);

	if (from_le16(pdu->pfv) != NVME_TCP_PFV)
		return terminate(queue, TCP_BAD_FIELD(icresp.pfv, "an unknown format version"), error);
	if (pdu->cpda > NVME_TCP_MAX_PDA)
		return terminate(queue, TCP_BAD_FIELD(icresp.cpda, "an alignment out of range"), error);
	if (from_le32(pdu->maxh2cdata) < NVME_TCP_MIN_MAXH2CDATA || from_le32(pdu->maxh2cdata) % 4 != 0)
		return terminate(
			queue, TCP_BAD_FIELD(icresp.maxh2cdata, "a data limit below 4096, or not in dwords"),
			error);
	if (digests.header != queue->wanted_digests.header || digests.data != queue->wanted_digests.data)
		return terminate(queue, TCP_BAD_FIELD(icresp.dgst, "other digests than were asked for"),
				 error);
	queue->sender.digests = queue->receiver.digests = digests;
	queue->sender.alignment = (pdu->cpda + 1U) * 4;
	queue->max_data_pdu = from_le32(pdu->maxh2cdata);
	queue->state = HOST_TCP_READY;
	return 0;
}

/* Before ICResp there are no requests, so the first three cases find none. */
static int handle_header(struct host_tcp_queue *queue, const union nvme_tcp_pdu *pdu, struct error *error)
{
	switch (pdu->header.type) {
	case NVME_TCP_C2H_DATA:
		return handle_c2h_header(queue, &pdu->data, error);
	case NVME_TCP_CAPSULE_RESP:
		return handle_response(queue, &pdu->capsule_resp.completion, error);
	case NVME_TCP_R2T:
		return handle_r2t(queue, &pdu->r2t, error);
	case NVME_TCP_C2H_TERM_REQ:
		return error_set(error, -EPROTO, "the target ended the connection: %s (information %xh)",
				 tcp_fes_name(from_le16(pdu->term_req.fes)), from_le32(pdu->term_req.fei));
	default:
		if (queue->state != HOST_TCP_INITIALIZING)
			return terminate(queue, TCP_SEQUENCE_ERROR("a second ICResp"), error);
		return handle_icresp(queue, &pdu->icresp, error);
	}
}

static int handle_input(struct host_tcp_queue *queue, struct tcp_input *input, struct error *error)
{
	enum tcp_event event;

	while ((event = tcp_receive(&queue->receiver, input)) != TCP_NEED_INPUT) {
		if (unlikely(event == TCP_FAULT))
			return terminate(queue, queue->receiver.fault, error);
		if (event == TCP_DATA)
			handle_c2h_data(queue);
		else if (unlikely(handle_header(queue, queue->receiver.pdu, error) < 0))
			return error->code;
	}
	return 0;
}

/* An I/O queue follows an admin queue that has worked, so it cannot lack TLS. */
static const char *guess_cause(const struct host_tcp_queue *queue)
{
	if (queue->state != HOST_TCP_INITIALIZING)
		return "";
	if (queue->is_admin && !queue->tls)
		return " at once; if it requires TLS, give psk; if not, its log may name a limit";
	return " at once" HOST_TCP_LIMIT_HINT;
}

static int fail_connection(struct host_tcp_queue *queue, int code, struct error *error)
{
	/* After an error such as a timeout has been reported by a send, a read sees a mere end. */
	if (queue->send_error)
		code = queue->send_error;
	if (code == -EPIPE || code == -ECONNRESET)
		return error_set(error, -ECONNRESET, "the target closed the connection%s",
				 guess_cause(queue));
	if (code == -EBADMSG)
		return error_set(error, code, "a TLS record was damaged, or the target says that one was");
	return error_set(error, code, "the connection failed: %s", host_errno_text(code));
}

int host_tcp_poll(struct host_transport_queue *base, struct error *error)
{
	struct host_tcp_queue *queue = host_tcp_queue_of(base);
	void *scratch = host_tcp_scratch();

	if (unlikely(!scratch))
		return error_set(error, -ENOMEM, "out of memory");

	struct tcp_input input;
	ssize_t length = tcp_read(&queue->receiver, queue->fd, scratch, TCP_SCRATCH_SIZE, &input);

	/* What has arrived is read before a failure to send is reported: it may say why. */
	if (unlikely(length < 0 || (length == 0 && queue->send_error)))
		return fail_connection(queue, (int)length, error);
	if (length > 0 && unlikely(handle_input(queue, &input, error) < 0))
		return error->code;
	if (unlikely(queue->sender.zerocopy))
		reap_zerocopy(queue);
	host_tcp_flush(base);
	return 0;
}
