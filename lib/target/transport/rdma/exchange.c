/* A command's way through a connection: capsule, slot, data, response, and back to free. */
#include <stdlib.h>
#include <string.h>

#include "target/transport/rdma/connection.h"

#define slot_of(pointer) container_of(pointer, struct rdma_slot, request)

static void flush(struct task *task)
{
	struct rdma_connection *connection = container_of(task, struct rdma_connection, flush);

	rdma_chain_post(connection);
	if (unlikely(connection->post_error))
		queue_close(&connection->queue, LOG_LEVEL_WARNING, "%s refuses its work (error %d)",
			    connection->device->nic.name, abs(connection->post_error));
}

void rdma_exchange_init(struct rdma_connection *connection)
{
	list_init(&connection->free_slots);
	list_init(&connection->backlog);
	list_init(&connection->to_read);
	list_init(&connection->to_send);
	list_init(&connection->posted);
	connection->flush.run = flush;
	connection->receives = &connection->own_receives;
}

static inline struct rdma_slot *take_slot(struct rdma_connection *connection)
{
	struct rdma_slot *slot = list_pop(&connection->free_slots, struct rdma_slot, link);

	if (unlikely(!slot)) {
		slot = &connection->slots[connection->slots_touched++];
		slot->request.queue = &connection->queue;
	}
	connection->slots_busy++;
	return slot;
}

static inline void end_slot(struct rdma_connection *connection, struct rdma_slot *slot)
{
	list_prepend(&connection->free_slots, &slot->link);
	request_release(&slot->request);
	if (--connection->slots_busy == 0 && unlikely(connection->state == RDMA_FINISHING))
		rdma_connection_disconnect(connection);
}

/*
 * The data stays where it arrived. But a slow disk, or a fused command whose other half cannot get in, must
 * not empty a shared queue: the last quarter of that is lent to nobody.
 */
static enum nvme_status take_in_capsule(struct rdma_connection *connection, struct rdma_slot *slot,
					struct rdma_receive *receive)
{
	struct request *request = &slot->request;
	uint64_t offset = from_le64(request->command.dptr.sgl.address);
	uint32_t length = from_le32(request->command.dptr.sgl.length);
	uint32_t present = receive->length - sizeof(struct nvme_command);

	if (unlikely(offset > present))
		return NVME_STATUS_SGL_INVALID_OFFSET;
	if (unlikely(length > present - offset))
		return NVME_STATUS_SGL_INVALID_LENGTH;

	uint8_t *data = receive->capsule + sizeof(struct nvme_command) + offset;

	if (unlikely(rdma_receive_queue_is_low(connection->receives))) {
		data = memcpy(connection->reserve + (slot - connection->slots) * connection->reserve_stride,
			      data, length);
		counter_add(&connection->counts[RDMA_CAPSULE_COPIES], 1);
	} else {
		slot->receive = receive;
	}
	request->length = length;
	request->iov[0] = (struct iovec){ data, length };
	request->iov_count = 1;
	return NVME_STATUS_SUCCESS;
}

static inline void start_command(struct rdma_connection *connection, struct rdma_receive *receive)
{
	struct rdma_slot *slot = take_slot(connection);
	struct request *request = &slot->request;
	const struct nvme_sgl *sgl = &request->command.dptr.sgl;
	enum nvme_status status = NVME_STATUS_SUCCESS;

	memcpy(&request->command, receive->capsule, sizeof(request->command));
	request->length = 0;
	if (likely(sgl->type == NVME_SGL_KEYED || sgl->type == NVME_SGL_KEYED_INVALIDATE))
		request->length = nvme_sgl_keyed_length(sgl);
	else if (from_le32(sgl->length) > 0)
		status = sgl->type == NVME_SGL_IN_CAPSULE ? take_in_capsule(connection, slot, receive)
							  : NVME_STATUS_SGL_INVALID_TYPE;
	if (!slot->receive)
		rdma_receive_give_back(connection->receives, receive);
	slot->received_at = connection->queue.reactor->now;
	slot->ends_queue = status != NVME_STATUS_SUCCESS;
	counter_add(&connection->counts[RDMA_REQUESTS], 1);
	request_receive(request, status ? status | NVME_STATUS_DNR : status);
}

static void close_for_completion(struct rdma_connection *connection, const struct ibv_wc *completion)
{
	const char *hint = "";

	if (completion->status == IBV_WC_REM_ACCESS_ERR)
		hint = " (the host gave a wrong key, address or length)";
	else if (completion->status == IBV_WC_LOC_LEN_ERR)
		hint = " (the host sent more than in_capsule_data_size)";
	else if (completion->status == IBV_WC_RETRY_EXC_ERR)
		hint = " (the host does not answer)";
	queue_close(&connection->queue,
		    completion->status == IBV_WC_WR_FLUSH_ERR ? LOG_LEVEL_INFO : LOG_LEVEL_WARNING, "%s%s",
		    ibv_wc_status_str(completion->status), hint);
}

void rdma_exchange_on_received(struct rdma_connection *connection, struct rdma_receive *receive,
			       const struct ibv_wc *completion)
{
	struct queue *queue = &connection->queue;

	if (unlikely(completion->status != IBV_WC_SUCCESS))
		close_for_completion(connection, completion);
	else if (unlikely(completion->opcode != IBV_WC_RECV ||
			  completion->byte_len < sizeof(struct nvme_command)))
		queue_close(queue, LOG_LEVEL_WARNING, "the host sent a capsule that holds no whole command");
	else if (unlikely(++connection->unanswered > connection->depth))
		queue_close(queue, LOG_LEVEL_WARNING, "the host sent more commands than its queue holds");
	if (unlikely(queue->is_closing)) {
		rdma_receive_give_back(connection->receives, receive);
		return;
	}
	receive->length = completion->byte_len;
	if (likely(connection->slots_busy < connection->depth && list_is_empty(&connection->backlog))) {
		start_command(connection, receive);
		return;
	}
	/* The host has had a response whose completion we have yet to see. */
	list_append(&connection->backlog, &receive->link);
	counter_add(&connection->counts[RDMA_WAITS_FOR_SLOT], 1);
}

void rdma_exchange_drop_backlog(struct rdma_connection *connection)
{
	for (struct rdma_receive *receive;
	     (receive = list_pop(&connection->backlog, struct rdma_receive, link));)
		rdma_receive_give_back(connection->receives, receive);
}

static inline void retire(struct rdma_connection *connection, struct rdma_slot *slot, uint64_t now)
{
	list_remove(&slot->link);
	if (slot->reads) {
		connection->reads_posted -= slot->reads;
		slot->reads = 0;
		request_fetched(&slot->request, NVME_STATUS_SUCCESS);
		return;
	}
	counter_add(&connection->counts[RDMA_REQUEST_LATENCY], now - slot->received_at);
	if (unlikely(slot->ends_queue))
		queue_close(&connection->queue, LOG_LEVEL_WARNING, "the host sent a bad data pointer: %s",
			    nvme_status_name(slot->request.status));
	end_slot(connection, slot);
}

void rdma_exchange_on_sent(struct rdma_connection *connection, const struct ibv_wc *completion)
{
	struct reactor *reactor = connection->queue.reactor;
	uint64_t sequence = completion->wr_id >> 1;
	struct rdma_slot *slot;

	if (unlikely(completion->status != IBV_WC_SUCCESS)) {
		close_for_completion(connection, completion);
		return;
	}
	if (unlikely(sequence <= connection->completed_sequence || sequence > connection->posted_sequence))
		return;
	connection->completed_sequence = sequence;
	connection->last_progress = reactor->now;
	while ((slot = list_first(&connection->posted, struct rdma_slot, link)) && slot->sequence <= sequence)
		retire(connection, slot, reactor->now);
	while (unlikely(!list_is_empty(&connection->backlog)) && connection->slots_busy < connection->depth)
		start_command(connection, list_pop(&connection->backlog, struct rdma_receive, link));
	if ((!list_is_empty(&connection->to_read) || !list_is_empty(&connection->to_send)) &&
	    connection->state <= RDMA_FINISHING)
		reactor_defer(reactor, &connection->flush);
}

static void report_unreachable(const struct rdma_connection *connection)
{
	struct error error;

	rdma_nic_explain(&connection->device->nic, -ENOMEM, "pin I/O buffers", &error);
	log_limited(LOG_LEVEL_ERROR, "a command fails: %s", error.message);
}

static inline bool device_reaches_buffers(const struct rdma_connection *connection,
					  const struct request *request)
{
	for (const struct buffer *buffer = request->claim.buffers; buffer; buffer = buffer->next) {
		if (unlikely(!rdma_device_region(connection->device, buffer->chunk))) {
			report_unreachable(connection);
			return false;
		}
	}
	return true;
}

static inline void post_soon(struct rdma_connection *connection, struct list *list, struct rdma_slot *slot)
{
	struct reactor *reactor = connection->queue.reactor;

	slot->waiting_since = reactor->now;
	list_append(list, &slot->link);
	if (unlikely(connection->queue.options->no_wr_batching))
		rdma_chain_post(connection);
	reactor_defer(reactor, &connection->flush);
}

void rdma_exchange_fetch(struct request *request)
{
	struct rdma_connection *connection = rdma_connection_of(request->queue);

	if (likely(connection->state == RDMA_OPEN && device_reaches_buffers(connection, request)))
		post_soon(connection, &connection->to_read, slot_of(request));
	else
		request_fetched(request, NVME_STATUS_INTERNAL_ERROR);
}

void rdma_exchange_respond(struct request *request)
{
	struct rdma_connection *connection = rdma_connection_of(request->queue);
	struct rdma_slot *slot = slot_of(request);

	connection->unanswered--;
	/* Before the response, which lets the host send again. */
	if (slot->receive) {
		rdma_receive_give_back(connection->receives, slot->receive);
		slot->receive = NULL;
	}
	if (unlikely(request->is_cancelled || connection->state > RDMA_FINISHING)) {
		end_slot(connection, slot);
		return;
	}
	if (!request_returns_data(request))
		request_drop_buffers(request);
	else if (unlikely(!device_reaches_buffers(connection, request)))
		request->status = NVME_STATUS_INTERNAL_ERROR;
	post_soon(connection, &connection->to_send, slot);
}

void rdma_exchange_abandon(struct rdma_connection *connection)
{
	struct rdma_slot *slot;

	while ((slot = list_pop(&connection->to_read, struct rdma_slot, link)))
		request_fetched(&slot->request, NVME_STATUS_DATA_TRANSFER_ERROR);
	list_append_all(&connection->posted, &connection->to_send);
	while ((slot = list_pop(&connection->posted, struct rdma_slot, link))) {
		if (slot->reads)
			request_fetched(&slot->request, NVME_STATUS_DATA_TRANSFER_ERROR);
		else
			end_slot(connection, slot);
	}
}
