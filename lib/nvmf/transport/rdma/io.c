/* A command's way through a connection: capsule, slot, data, response, and back to free. */
#include <stdlib.h>
#include <string.h>

#include "nvmf/transport/rdma/connection.h"

#define slot_of(pointer) container_of(pointer, struct rdma_slot, request)

static void flush(struct task *task)
{
	struct rdma_connection *connection = container_of(task, struct rdma_connection, flush);

	rdma_chain_post(connection);
	if (unlikely(connection->post_error))
		queue_close(&connection->queue, LOG_LEVEL_WARNING, "%s refuses its work (error %d)",
			    connection->device->nic.name, abs(connection->post_error));
}

void rdma_io_init(struct rdma_connection *connection)
{
	list_init(&connection->backlog);
	rdma_line_init(&connection->to_read);
	rdma_line_init(&connection->to_send);
	rdma_line_init(&connection->posted);
	connection->flush.run = flush;
	connection->receives = &connection->own_receives;
}

/* Whether one is free. A slot's memory is touched only when the others do not suffice. */
static bool provide_slot(struct rdma_connection *connection)
{
	if (!connection->free_slots && connection->slots_touched < connection->slot_count) {
		struct rdma_slot *slot = &connection->slots[connection->slots_touched];

		slot->response = &connection->responses[connection->slots_touched++];
		slot->request.queue = &connection->queue;
		connection->free_slots = slot;
	}
	return connection->free_slots;
}

static ALWAYS_INLINE void end_slot(struct rdma_connection *connection, struct rdma_slot *slot)
{
	slot->next = connection->free_slots;
	connection->free_slots = slot;
	request_release(&slot->request);
	debug_assert(connection->slots_busy > 0);
	if (--connection->slots_busy == 0 && unlikely(connection->state == RDMA_FINISHING))
		rdma_connection_disconnect(connection);
}

/*
 * The data stays where it arrived. But a slow disk, or a fused command whose other half cannot get in, must
 * not empty a shared queue: the last quarter of that is never held by commands.
 */
static enum nvme_status take_in_capsule(struct rdma_connection *connection, struct rdma_slot *slot,
					struct rdma_receive *receive)
{
	struct request *request = &slot->request;
	const struct nvme_sgl *sgl = &request->command.dptr.sgl;
	uint32_t length = from_le32(sgl->length);

	if (length == 0)
		return NVME_STATUS_SUCCESS;

	enum nvme_status status =
		request_check_in_capsule(sgl, receive->length - sizeof(struct nvme_command));

	if (unlikely(status))
		return status;

	uint8_t *data = receive->capsule + sizeof(struct nvme_command) + from_le64(sgl->address);

	if (unlikely(rdma_receive_queue_is_low(connection->receives))) {
		data = memcpy(connection->reserve +
				      (slot - connection->slots) * connection->in_capsule_stride,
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

static OUT_OF_LINE void start_without_key(struct rdma_connection *connection, struct rdma_slot *slot,
					  struct rdma_receive *receive)
{
	slot->request.length = 0;

	enum nvme_status status = take_in_capsule(connection, slot, receive);

	if (!slot->receive)
		rdma_receive_give_back(connection->receives, receive);
	/* It stays set, since the slot will have no further command. */
	slot->ends_queue |= status != NVME_STATUS_SUCCESS;
	request_receive(&slot->request, status);
}

/* There is a free slot. */
static ALWAYS_INLINE void start_command(struct rdma_connection *connection, struct rdma_receive *receive)
{
	struct rdma_slot *slot = connection->free_slots;
	struct request *request = &slot->request;
	const struct nvme_sgl *sgl = &request->command.dptr.sgl;

	connection->free_slots = slot->next;
	connection->slots_busy++;
	counter_add(&connection->counts[RDMA_REQUESTS], 1);
	memcpy(&request->command, receive->capsule, sizeof(request->command));
	if (likely(sgl->type == NVME_SGL_KEYED || sgl->type == NVME_SGL_KEYED_INVALIDATE)) {
		request->length = nvme_sgl_keyed_length(sgl);
		rdma_receive_give_back(connection->receives, receive);
		request_receive(request, NVME_STATUS_SUCCESS);
	} else {
		start_without_key(connection, slot, receive);
	}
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

static ALWAYS_INLINE bool admits(struct rdma_connection *connection, const struct ibv_wc *completion)
{
	struct queue *queue = &connection->queue;

	if (unlikely(completion->status != IBV_WC_SUCCESS))
		close_for_completion(connection, completion);
	else if (unlikely(completion->opcode != IBV_WC_RECV ||
			  completion->byte_len < sizeof(struct nvme_command)))
		queue_close(queue, LOG_LEVEL_WARNING, "the host sent a capsule that holds no whole command");
	else if (unlikely(++connection->unanswered > connection->depth))
		queue_close(queue, LOG_LEVEL_WARNING, "the host sent more commands than its queue holds");
	return !queue->is_closing;
}

/* NULL if the ID is none of the queue's. */
static ALWAYS_INLINE struct rdma_receive *find_receive(const struct rdma_receive_queue *queue, uint64_t id)
{
	uint64_t offset = id - (uintptr_t)queue->receives;

	if (unlikely(offset >= queue->size * sizeof(struct rdma_receive)))
		return NULL;
	return (struct rdma_receive *)((char *)queue->receives + offset);
}

static ALWAYS_INLINE struct rdma_receive *take_receive(struct rdma_receive_queue *queue, uint64_t id)
{
	struct rdma_receive *receive = find_receive(queue, id);

	if (likely(receive))
		queue->held++;
	return receive;
}

static ALWAYS_INLINE void on_received(struct rdma_connection *connection, const struct ibv_wc *completion)
{
	struct rdma_receive *receive = take_receive(connection->receives, completion->wr_id);

	if (unlikely(!receive))
		return;
	receive->length = completion->byte_len;
	if (unlikely(!admits(connection, completion))) {
		rdma_receive_give_back(connection->receives, receive);
	} else if (likely(list_is_empty(&connection->backlog) &&
			  (likely(connection->free_slots) || provide_slot(connection)))) {
		start_command(connection, receive);
	} else {
		/* The host has had more than a queue's worth of responses that are not complete here. */
		list_append(&connection->backlog, &receive->link);
		counter_add(&connection->counts[RDMA_WAITS_FOR_SLOT], 1);
	}
}

void rdma_io_drop_backlog(struct rdma_connection *connection)
{
	for (struct rdma_receive *receive;
	     (receive = list_pop(&connection->backlog, struct rdma_receive, link));)
		rdma_receive_give_back(connection->receives, receive);
}

static ALWAYS_INLINE void retire(struct rdma_connection *connection, struct rdma_slot *slot, uint64_t now)
{
	if (unlikely(slot->reads)) {
		connection->reads_posted -= slot->reads;
		slot->reads = 0;
		request_fetched(&slot->request, NVME_STATUS_SUCCESS);
		return;
	}
	counter_add(&connection->counts[RDMA_REQUEST_LATENCY], now - slot->request.received);
	if (unlikely(slot->ends_queue))
		queue_close(&connection->queue, LOG_LEVEL_WARNING, "the host sent a bad data pointer: %s",
			    nvme_status_name(slot->request.status));
	end_slot(connection, slot);
}

static OUT_OF_LINE void on_sent(struct rdma_connection *connection, const struct ibv_wc *completion)
{
	struct reactor *reactor = connection->queue.reactor;
	uint64_t sequence = completion->wr_id >> 1;
	struct rdma_line *posted = &connection->posted;

	if (unlikely(completion->status != IBV_WC_SUCCESS)) {
		close_for_completion(connection, completion);
		return;
	}
	if (unlikely(sequence <= connection->completed_sequence || sequence > connection->posted_sequence))
		return;
	connection->completed_sequence = sequence;
	connection->last_progress = reactor->now;
	while (posted->first && posted->first->sequence <= sequence)
		retire(connection, rdma_line_pop(posted), connection->last_progress);
	while (unlikely(!list_is_empty(&connection->backlog)) && connection->free_slots)
		start_command(connection, list_pop(&connection->backlog, struct rdma_receive, link));
	admission_count_commands(&connection->queue);
	admission_note_host(&connection->queue);
	if ((connection->to_read.first || connection->to_send.first) && connection->state <= RDMA_FINISHING)
		reactor_defer(reactor, &connection->flush);
}

/* Completions can outlive their queue pair. Then all that can be left to do is to save a shared buffer. */
static OUT_OF_LINE void on_orphan(struct rdma_poller *poller, uint64_t id)
{
	struct rdma_receive *receive = id & RDMA_SEND_TAG ? NULL : take_receive(poller->shared, id);

	if (receive)
		rdma_receive_give_back(poller->shared, receive);
}

/*
 * A command that the NIC has written is in no cache of this core, and the buffers of a shared queue lie too
 * far apart for the processor to foresee. This lets the misses of a batch overlap.
 */
static inline void prefetch_commands(const struct rdma_receive_queue *queue, const struct ibv_wc *completions,
				     int count)
{
	for (const struct ibv_wc *completion = completions; completion < completions + count; completion++) {
		const struct rdma_receive *receive = find_receive(queue, completion->wr_id);

		if (likely(receive))
			__builtin_prefetch(receive->capsule);
	}
}

void rdma_io_on_completions(struct rdma_poller *poller, const struct ibv_wc *completions, int count)
{
	prefetch_commands(poller->shared, completions, count);
	for (const struct ibv_wc *completion = completions; completion < completions + count; completion++) {
		struct rdma_connection *connection = *rdma_poller_bucket(poller, completion->qp_num);

		while (connection && unlikely(connection->qp_number != completion->qp_num))
			connection = connection->next_in_bucket;
		if (unlikely(!connection))
			on_orphan(poller, completion->wr_id);
		else if (unlikely(completion->wr_id & RDMA_SEND_TAG))
			on_sent(connection, completion);
		else
			on_received(connection, completion);
	}
}

static OUT_OF_LINE void report_unreachable(const struct rdma_connection *connection)
{
	struct error error;

	rdma_nic_explain(&connection->device->nic, -ENOMEM, "pin I/O buffers", &error);
	log_limited(LOG_LEVEL_ERROR, "a command fails: %s", error.message);
}

bool rdma_io_reaches_buffers(const struct rdma_connection *connection, const struct request *request)
{
	for (const struct buffer *buffer = request->allocation.buffers; buffer; buffer = buffer->next) {
		if (unlikely(!rdma_device_region(connection->device, buffer->chunk))) {
			report_unreachable(connection);
			return false;
		}
	}
	return true;
}

static inline void post_soon(struct rdma_connection *connection, struct rdma_line *line,
			     struct rdma_slot *slot)
{
	struct reactor *reactor = connection->queue.reactor;

	slot->waiting_since = reactor->now;
	rdma_line_append(line, slot);
	reactor_defer(reactor, &connection->flush);
	if (unlikely(connection->queue.options->no_wr_batching))
		rdma_chain_post(connection);
}

void rdma_io_fetch(struct request *request)
{
	struct rdma_connection *connection = rdma_connection_of(request->queue);

	if (likely(connection->state == RDMA_OPEN && rdma_io_reaches_buffers(connection, request)))
		post_soon(connection, &connection->to_read, slot_of(request));
	else
		request_fetched(request, NVME_STATUS_INTERNAL_ERROR);
}

static OUT_OF_LINE void respond_without_data(struct rdma_connection *connection, struct rdma_slot *slot)
{
	/* Before the response, which lets the host send again. */
	if (slot->receive) {
		rdma_receive_give_back(connection->receives, slot->receive);
		slot->receive = NULL;
	}
	if (unlikely(slot->request.is_cancelled || connection->state > RDMA_FINISHING)) {
		end_slot(connection, slot);
		return;
	}
	request_drop_buffers(&slot->request);
	post_soon(connection, &connection->to_send, slot);
}

/* From here on, a request has buffers only if they are to go to the host. */
void rdma_io_respond(struct request *request)
{
	struct rdma_connection *connection = rdma_connection_of(request->queue);
	struct rdma_slot *slot = slot_of(request);

	debug_assert(connection->unanswered > 0);
	connection->unanswered--;
	if (likely(request_returns_data(request) && !slot->receive && !request->is_cancelled &&
		   connection->state <= RDMA_FINISHING))
		post_soon(connection, &connection->to_send, slot);
	else
		respond_without_data(connection, slot);
}

/* A slot that is neither free nor in a line is the core's. */
void rdma_io_for_each_request(struct queue *queue, request_visitor *visit, void *context)
{
	struct rdma_connection *connection = rdma_connection_of(queue);
	struct rdma_slot *lists[] = { connection->free_slots, connection->to_read.first,
				      connection->to_send.first, connection->posted.first };

	for (size_t i = 0; i < ARRAY_SIZE(lists); i++) {
		for (struct rdma_slot *slot = lists[i]; slot; slot = slot->next) {
			slot->is_on_a_list = true;
			if (lists[i] != connection->free_slots)
				visit(&slot->request, true, context);
		}
	}
	for (uint32_t i = 0; i < connection->slots_touched; i++) {
		if (!connection->slots[i].is_on_a_list)
			visit(&connection->slots[i].request, false, context);
		connection->slots[i].is_on_a_list = false;
	}
}

void rdma_io_abandon(struct rdma_connection *connection)
{
	struct rdma_slot *slot;

	while ((slot = rdma_line_pop(&connection->to_read)))
		request_fetched(&slot->request, NVME_STATUS_DATA_TRANSFER_ERROR);
	while ((slot = rdma_line_pop(&connection->posted)) || (slot = rdma_line_pop(&connection->to_send))) {
		if (slot->reads)
			request_fetched(&slot->request, NVME_STATUS_DATA_TRANSFER_ERROR);
		else
			end_slot(connection, slot);
	}
}
