/* The exchange of PDUs: from capsules to requests, R2T and data, and back to responses. */
#include "nvme/identify.h"
#include "nvmf/transport/tcp/connection.h"

static void on_icreq(struct connection *connection, const struct nvme_tcp_icreq *icreq)
{
	if (connection->state != CONNECTION_NEW) {
		connection_terminate(connection, TCP_SEQUENCE_ERROR("a second ICReq"));
		return;
	}
	if (from_le16(icreq->pfv) != NVME_TCP_PFV) {
		connection_terminate(connection, (struct tcp_fault){ NVME_TCP_FES_UNSUPPORTED_PARAMETER,
								     offsetof(struct nvme_tcp_icreq, pfv),
								     "an unknown PDU format version" });
		return;
	}
	if (icreq->hpda > NVME_TCP_MAX_PDA) {
		connection_terminate(connection, TCP_BAD_FIELD(icreq.hpda, "a data alignment above 128"));
		return;
	}
	/* One R2T covers any command, because older hosts answer each with one PDU whatever its length. */
	connection->icresp = (struct nvme_tcp_icresp){
		.header.type = NVME_TCP_ICRESP,
		.dgst = icreq->dgst & (NVME_TCP_DGST_HEADER | NVME_TCP_DGST_DATA),
		.maxh2cdata = to_le32(connection->queue.options->max_io_size),
	};
	connection->receiver.digests = connection->sender.digests = tcp_digests_from_wire(icreq->dgst);
	connection->sender.alignment = (icreq->hpda + 1U) * 4;
	connection->state = CONNECTION_OPEN;
	tcp_sender_queue(&connection->sender, &connection->icresp_output, &connection->icresp.header,
			 TCP_NO_DATA, 0);
	connection_send_soon(connection);
}

static void wait_for_peer(struct connection *connection, struct slot *slot, enum slot_state state)
{
	debug_assert(slot->state == (state == SLOT_IN_CAPSULE ? SLOT_FREE : SLOT_IN_CORE));
	slot->state = state;
	slot->waiting_since = connection->queue.reactor->now;
}

/* A second half goes on, since its first cannot end without it. So does a write that holds a pool buffer. */
static OUT_OF_LINE bool try_to_park(struct connection *connection, struct slot *slot)
{
	if (list_is_empty(&connection->parked) &&
	    (connection->queue.first_fused || slot->request.allocation.buffers))
		return false;
	slot->state = SLOT_PARKED;
	slot->waiting_since = connection->queue.reactor->now;
	list_append(&connection->parked, &slot->request.link);
	return true;
}

static void pass_late(struct slot *slot)
{
	struct queue *queue = slot->request.queue;

	if (slot->is_counted && queue->sq_size > 0)
		queue->sq_head = (queue->sq_head + queue->sq_size - 1) % queue->sq_size;
	slot->is_restored = slot->is_counted = false;
	slot->partner = NULL;
	slot->state = SLOT_IN_CORE;
	request_receive(&slot->request, slot->fault);
}

void tcp_io_pass_parked(struct connection *connection)
{
	for (struct slot *slot; (slot = list_pop(&connection->parked, struct slot, request.link));)
		pass_late(slot);
}

/* It has come before a first half that may be waiting now, so it must not part that from its second. */
static OUT_OF_LINE void finish_restored_fetch(struct queue *queue, struct slot *slot)
{
	struct request *waiting = queue->first_fused;
	struct slot *partner = slot->partner;
	bool is_second = partner && (slot->request.command.flags & NVME_FUSE) == NVME_FUSE_SECOND;

	slot->state = SLOT_PARKED;
	if (partner && partner->state == SLOT_FETCHING)
		return;
	queue->first_fused = NULL;
	if (!partner)
		slot->request.command.flags &= ~NVME_FUSE;
	pass_late(is_second ? partner : slot);
	if (partner)
		pass_late(is_second ? slot : partner);
	queue->first_fused = waiting;
}

static void pass_to_core(struct connection *connection, struct slot *slot)
{
	debug_assert(slot->state == SLOT_FREE || slot->state == SLOT_IN_CAPSULE);
	if (unlikely(connection->is_paused) && try_to_park(connection, slot))
		return;
	slot->state = SLOT_IN_CORE;
	request_receive(&slot->request, slot->fault);
}

static enum nvme_status check_sgl(const struct nvme_sgl *sgl, uint32_t in_capsule)
{
	uint32_t length = from_le32(sgl->length);

	if (likely(sgl->type == NVME_SGL_TRANSPORT && in_capsule == 0) || (length == 0 && in_capsule == 0))
		return NVME_STATUS_SUCCESS;
	return request_check_in_capsule(sgl, in_capsule);
}

void tcp_io_use_own_room(struct connection *connection, struct slot *slot, uint32_t length)
{
	struct request *request = &slot->request;
	const struct nvme_command *command = &request->command;
	uint8_t *room = connection->in_capsule_buffers +
			(size_t)(slot - connection->slots) * connection->in_capsule_stride;

	request->iov[0] = (struct iovec){ room + from_le64(command->dptr.sgl.address), request->length };
	request->iov[1] = (struct iovec){ room, length };
	request->iov_count = 1;
	tcp_receiver_deliver_to(&connection->receiver, (struct iov_cursor){ &request->iov[1], 0 });
}

static void expect_capsule_data(struct connection *connection, struct slot *slot, uint32_t length)
{
	struct request *request = &slot->request;
	const struct nvme_command *command = &request->command;

	wait_for_peer(connection, slot, SLOT_IN_CAPSULE);
	connection->receiving = slot;
	if (unlikely(slot->fault))
		return;

	/*
	 * Pool buffers are warm, and known to devices. Only a plain write gets one: it needs nothing more, so
	 * it never waits while it holds a buffer.
	 */
	if (likely(command->opcode == NVME_NVM_WRITE && !(command->flags & NVME_FUSE) &&
		   request->length == length && connection->queue.state == QUEUE_IO &&
		   !connection->is_paused && admission_try_capsule_buffers(request))) {
		tcp_receiver_deliver_to(&connection->receiver, (struct iov_cursor){ request->iov, 0 });
		return;
	}

	tcp_io_use_own_room(connection, slot, length);
}

static uint32_t in_capsule_limit(const struct queue *queue, const struct nvme_command *command)
{
	if (queue->state == QUEUE_IO && command->opcode != NVME_OPCODE_FABRICS)
		return queue->options->in_capsule_data_size;
	return MAX(queue->options->in_capsule_data_size, NVME_ADMIN_IN_CAPSULE_SIZE);
}

static void on_command(struct connection *connection, const struct nvme_command *command)
{
	uint32_t in_capsule = connection->receiver.data_length;

	if (in_capsule > 0 && unlikely(in_capsule > in_capsule_limit(&connection->queue, command))) {
		connection_terminate(connection, TCP_LIMIT_EXCEEDED("more in-capsule data than it may"));
		return;
	}
	if (unlikely(connection->peer_has_left))
		return;

	struct slot *slot = connection_take_slot(connection);

	if (unlikely(!slot)) {
		connection_terminate(connection, TCP_SEQUENCE_ERROR("more commands than its queue holds"));
		return;
	}
	slot->request.command = *command;
	slot->request.length = from_le32(command->dptr.sgl.length);
	slot->fault = check_sgl(&command->dptr.sgl, in_capsule);
	if (in_capsule > 0)
		expect_capsule_data(connection, slot, in_capsule);
	else
		pass_to_core(connection, slot);
}

/* Returns the slot that the data is for, or NULL and the fault. */
static struct slot *check_h2c_data(struct connection *connection, const struct nvme_tcp_data *pdu,
				   struct tcp_fault *fault)
{
	uint16_t tag = from_le16(pdu->ttag);
	struct slot *slot = tag < connection->slots_touched ? &connection->slots[tag] : NULL;
	uint64_t offset = from_le32(pdu->datao);
	uint32_t length = from_le32(pdu->datal);

	if (!slot || slot->state != SLOT_FETCHING)
		*fault = TCP_BAD_FIELD(data.ttag, "data with an unknown transfer tag");
	else if (tcp_output_is_queued(&slot->data_output))
		*fault = TCP_SEQUENCE_ERROR("data before it could have had the R2T");
	else if (from_le16(pdu->cccid) != from_le16(slot->request.command.cid))
		*fault = TCP_BAD_FIELD(data.cccid, "data with another command's ID");
	else if (length == 0 || length != connection->receiver.data_length)
		*fault = TCP_BAD_FIELD(data.datal, "a data length that does not match the PDU's");
	else if (length > connection->queue.options->max_io_size)
		*fault = TCP_LIMIT_EXCEEDED("more than MAXH2CDATA in a PDU");
	else if (offset + length > slot->request.length)
		*fault = TCP_OUT_OF_RANGE("data beyond what was asked for");
	else if (offset != slot->received)
		*fault = TCP_SEQUENCE_ERROR("data out of order");
	else if (!(pdu->header.flags & NVME_TCP_FLAG_LAST_PDU) != (offset + length < slot->request.length))
		*fault = TCP_BAD_FIELD(header.flags, "a LAST_PDU flag that does not mark the last data");
	else
		return slot;
	return NULL;
}

static void on_h2c_data(struct connection *connection, const struct nvme_tcp_data *pdu)
{
	struct tcp_fault fault;
	struct slot *slot = check_h2c_data(connection, pdu, &fault);

	if (unlikely(!slot)) {
		connection_terminate(connection, fault);
		return;
	}
	connection->receiving = slot;
	tcp_receiver_deliver_to(&connection->receiver,
				(struct iov_cursor){ slot->request.iov, slot->received });
	slot->received += from_le32(pdu->datal);
}

void tcp_io_on_header(struct connection *connection)
{
	const union nvme_tcp_pdu *pdu = connection->receiver.pdu;
	uint8_t type = pdu->header.type;

	if (likely(type == NVME_TCP_CAPSULE_CMD && connection->state == CONNECTION_OPEN))
		on_command(connection, &pdu->capsule_cmd.command);
	else if (type == NVME_TCP_H2C_DATA && connection->state == CONNECTION_OPEN)
		on_h2c_data(connection, &pdu->data);
	else if (type == NVME_TCP_ICREQ)
		on_icreq(connection, &pdu->icreq);
	else if (type == NVME_TCP_H2C_TERM_REQ)
		queue_close(&connection->queue, LOG_LEVEL_WARNING,
			    "the host ended it with %s (information 0x%x)",
			    tcp_fes_name(from_le16(pdu->term_req.fes)), from_le32(pdu->term_req.fei));
	else
		connection_terminate(connection, TCP_SEQUENCE_ERROR("a command or data before ICReq"));
}

void tcp_io_on_data(struct connection *connection)
{
	struct slot *slot = connection->receiving;

	/* What is left unfinished here ends when the connection does. */
	connection->receiving = NULL;
	if (unlikely(connection->peer_has_left))
		return;
	/* The stream is still in step, so only this command fails, and the host may retry it. */
	if (unlikely(!connection->receiver.data_is_intact) && !slot->fault)
		slot->fault = NVME_STATUS_TRANSIENT_TRANSPORT_ERROR;
	if (slot->state == SLOT_IN_CAPSULE) {
		pass_to_core(connection, slot);
	} else if (unlikely(slot->is_restored)) {
		if (slot->received == slot->request.length)
			finish_restored_fetch(&connection->queue, slot);
	} else if (slot->received == slot->request.length) {
		slot->state = SLOT_IN_CORE;
		request_fetched(&slot->request, slot->fault);
	}
}

void tcp_io_fetch(struct request *request)
{
	struct connection *connection = connection_of(request->queue);
	struct slot *slot = slot_of(request);

	slot->received = 0;
	slot->data_pdu.r2t = (struct nvme_tcp_r2t){
		.header.type = NVME_TCP_R2T,
		.cccid = request->command.cid,
		.ttag = to_le16((uint16_t)(slot - connection->slots)),
		.r2tl = to_le32(request->length),
	};
	wait_for_peer(connection, slot, SLOT_FETCHING);
	tcp_sender_queue(&connection->sender, &slot->data_output, &slot->data_pdu.r2t.header, TCP_NO_DATA, 0);
	connection_send_soon(connection);
	connection_start_watchdog(connection);
}

void tcp_io_stop_receiving(struct connection *connection)
{
	tcp_receiver_skip_data(&connection->receiver);
	connection->receiving = NULL;
	for (uint32_t i = 0; i < connection->slots_touched; i++) {
		struct slot *slot = &connection->slots[i];

		if (slot->state == SLOT_IN_CAPSULE || slot->state == SLOT_PARKED || slot->is_restored) {
			slot->is_restored = false;
			list_remove_if_linked(&slot->request.link);
			request_drop_buffers(&slot->request);
			connection_put_slot(connection, slot);
		} else if (slot->state == SLOT_FETCHING) {
			slot->state = SLOT_IN_CORE;
			request_fetched(&slot->request, NVME_STATUS_DATA_TRANSFER_ERROR);
		}
	}
}

static void release(struct connection *connection, struct slot *slot)
{
	connection_put_slot(connection, slot);
	request_release(&slot->request);
}

void tcp_io_on_sent(struct tcp_sender *sender, struct tcp_output *output)
{
	struct connection *connection = container_of(sender, struct connection, sender);
	const struct nvme_tcp_header *header = output->header;

	if ((header->flags & NVME_TCP_FLAG_SUCCESS) || header->type == NVME_TCP_CAPSULE_RESP)
		release(connection, container_of(output, struct slot, last_output));
}

/* Returns whether the data has completed the command. */
static bool send_data(struct connection *connection, struct slot *slot)
{
	const struct request *request = &slot->request;
	const struct queue *queue = &connection->queue;
	/* With flow control, the host needs the head pointer that only a response carries. */
	bool completes = queue->options->c2h_success && !queue->has_flow_control && request->result == 0;

	slot->data_pdu.data = (struct nvme_tcp_data){
		.header.type = NVME_TCP_C2H_DATA,
		.header.flags = NVME_TCP_FLAG_LAST_PDU | (completes ? NVME_TCP_FLAG_SUCCESS : 0),
		.cccid = request->command.cid,
		.datal = to_le32(request->length),
	};
	tcp_sender_queue(&connection->sender, completes ? &slot->last_output : &slot->data_output,
			 &slot->data_pdu.data.header, (struct iov_cursor){ request->iov, 0 },
			 request->length);
	return completes;
}

void tcp_io_respond(struct request *request)
{
	struct connection *connection = connection_of(request->queue);
	struct slot *slot = slot_of(request);

	if (likely(connection->state < CONNECTION_LINGERING))
		connection_send_soon(connection);
	if (unlikely(request->is_cancelled || connection->is_terminating ||
		     connection->state >= CONNECTION_LINGERING)) {
		release(connection, slot);
		return;
	}
	wait_for_peer(connection, slot, SLOT_RESPONDING);
	if (request_returns_data(request) && send_data(connection, slot))
		return;
	slot->response.header = (struct nvme_tcp_header){ .type = NVME_TCP_CAPSULE_RESP };
	request_fill_completion(request, &slot->response.completion);
	tcp_sender_queue(&connection->sender, &slot->last_output, &slot->response.header, TCP_NO_DATA, 0);
}
