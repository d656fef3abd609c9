/* Turns waiting commands into one chain of work requests, within the send queue's and the read credits. */
#include "target/transport/rdma/connection.h"

struct chain {
	struct ibv_send_wr *work; /* The next free one of each. */
	struct ibv_sge *piece;
};

static inline struct ibv_send_wr *add_work(struct chain *chain, enum ibv_wr_opcode opcode, uint32_t pieces)
{
	struct ibv_send_wr *work = chain->work++;

	work->wr_id = RDMA_SEND_TAG;
	work->next = chain->work;
	work->sg_list = chain->piece;
	work->num_sge = (int)pieces;
	work->opcode = opcode;
	work->send_flags = 0;
	return work;
}

static inline uint32_t count_work(const struct request *request, uint32_t pieces_per_work)
{
	return likely(request->iov_count <= pieces_per_work)
		       ? 1
		       : DIV_ROUND_UP(request->iov_count, pieces_per_work);
}

static inline void add_data(struct chain *chain, const struct rdma_connection *connection,
			    const struct request *request, enum ibv_wr_opcode opcode,
			    uint32_t pieces_per_work)
{
	const struct nvme_sgl *sgl = &request->command.dptr.sgl;
	const struct buffer *buffer = request->claim.buffers;
	const struct iovec *iov = request->iov;
	uint64_t address = from_le64(sgl->address);

	for (uint32_t left = request->iov_count; left > 0;) {
		uint32_t pieces = MIN(left, pieces_per_work);
		struct ibv_send_wr *work = add_work(chain, opcode, pieces);

		work->wr.rdma.remote_addr = address;
		work->wr.rdma.rkey = from_le32(sgl->keyed.key);
		for (left -= pieces; pieces > 0; pieces--, iov++, buffer = buffer->next) {
			*chain->piece++ = (struct ibv_sge){
				(uintptr_t)iov->iov_base, (uint32_t)iov->iov_len,
				rdma_device_region(connection->device, buffer->chunk)->lkey
			};
			address += iov->iov_len;
		}
	}
}

static inline void add_response(struct chain *chain, const struct rdma_connection *connection,
				const struct rdma_slot *slot)
{
	const struct nvme_sgl *sgl = &slot->request.command.dptr.sgl;
	struct nvme_completion *response = &connection->responses[slot - connection->slots];
	struct ibv_send_wr *work = add_work(chain, IBV_WR_SEND, 1);

	request_fill_completion(&slot->request, response);
	*chain->piece++ =
		(struct ibv_sge){ (uintptr_t)response, sizeof(*response), connection->response_key };
	work->send_flags = connection->response_flags;
	if (sgl->type == NVME_SGL_KEYED_INVALIDATE && connection->can_invalidate) {
		work->opcode = IBV_WR_SEND_WITH_INV;
		work->invalidate_rkey = from_le32(sgl->keyed.key);
	}
}

static inline bool has_send_credit(const struct rdma_connection *connection, uint32_t count)
{
	return connection->posted_sequence - connection->completed_sequence + count <= connection->send_depth;
}

/*
 * The capability is the kernel driver's, and its library may lack the opcode: Broadcom's does before
 * rdma-core 47. Given a plain Send, the host invalidates the key itself.
 */
static int post_without_invalidating(struct rdma_connection *connection, struct ibv_send_wr *refused)
{
	connection->can_invalidate = false;
	for (struct ibv_send_wr *work = refused; work; work = work->next) {
		if (work->opcode == IBV_WR_SEND_WITH_INV)
			work->opcode = IBV_WR_SEND;
	}
	return ibv_post_send(connection->qp, refused, &refused);
}

/*
 * The last of a chain is always signalled, so whatever is posted comes back without further traffic. A send
 * queue completes in order, so that one completion stands for all before it.
 */
static void post_chain(struct chain *chain, struct rdma_connection *connection)
{
	struct rdma_poller *poller = connection->poller;
	struct ibv_send_wr *refused = NULL;

	if (chain->work == poller->work)
		return;
	chain->work[-1].next = NULL;
	chain->work[-1].send_flags |= IBV_SEND_SIGNALED;
	counter_add(&connection->counts[RDMA_SEND_WORK_REQUESTS], (uint64_t)(chain->work - poller->work));
	counter_add(&connection->counts[RDMA_SEND_POSTS], 1);
	if (likely(!connection->post_error))
		connection->post_error = ibv_post_send(connection->qp, poller->work, &refused);
	if (unlikely(connection->post_error) && refused && refused->opcode == IBV_WR_SEND_WITH_INV)
		connection->post_error = post_without_invalidating(connection, refused);
	*chain = (struct chain){ poller->work, poller->pieces };
}

static inline void end_command(struct chain *chain, struct rdma_connection *connection,
			       struct rdma_slot *slot, uint32_t count, bool is_urgent)
{
	slot->sequence = connection->posted_sequence += count;
	chain->work[-1].wr_id = slot->sequence << 1 | RDMA_SEND_TAG;
	if (is_urgent)
		chain->work[-1].send_flags |= IBV_SEND_SIGNALED;
	list_remove(&slot->link);
	list_append(&connection->posted, &slot->link);
	/* There are never more work requests than pieces. */
	if (unlikely(chain->piece > &connection->poller->pieces[RDMA_CHAIN_LENGTH - RDMA_MOST_PER_COMMAND]))
		post_chain(chain, connection);
}

/* Returns false if one waits for room in the send queue, which responses must then leave to it. */
static bool add_reads(struct chain *chain, struct rdma_connection *connection)
{
	for (struct rdma_slot *slot; (slot = list_first(&connection->to_read, struct rdma_slot, link));) {
		uint32_t count = count_work(&slot->request, connection->pieces_per_read);
		bool fits = has_send_credit(connection, count);

		/* One that alone exceeds the depth goes alone, and the device holds back the excess. */
		if (!fits || (connection->reads_posted > 0 &&
			      connection->reads_posted + count > connection->read_depth)) {
			counter_add(&connection->counts[RDMA_WAITS_TO_READ], 1);
			return fits;
		}
		add_data(chain, connection, &slot->request, IBV_WR_RDMA_READ, connection->pieces_per_read);
		slot->reads = count;
		connection->reads_posted += count;
		end_command(chain, connection, slot, count, true);
	}
	return true;
}

static void add_responses(struct chain *chain, struct rdma_connection *connection)
{
	for (struct rdma_slot *slot; (slot = list_first(&connection->to_send, struct rdma_slot, link));) {
		const struct request *request = &slot->request;
		bool has_data = request_returns_data(request);
		uint32_t count = 1 + (has_data ? count_work(request, connection->pieces_per_write) : 0);

		if (unlikely(!has_send_credit(connection, count))) {
			counter_add(&connection->counts[has_data ? RDMA_WAITS_TO_WRITE : RDMA_WAITS_TO_SEND],
				    1);
			return;
		}
		if (has_data)
			add_data(chain, connection, request, IBV_WR_RDMA_WRITE, connection->pieces_per_write);
		add_response(chain, connection, slot);
		/* Large buffers are few, and should not wait for the rest of a long chain. */
		end_command(chain, connection, slot, count,
			    has_data && request->length > GROUP_MAX_SMALL_BUFFERS * TARGET_SMALL_BUFFER);
	}
}

void rdma_chain_post(struct rdma_connection *connection)
{
	struct chain chain = { connection->poller->work, connection->poller->pieces };

	if (add_reads(&chain, connection))
		add_responses(&chain, connection);
	post_chain(&chain, connection);
	if (unlikely(!timer_is_running(&connection->timer)))
		rdma_connection_start_watchdog(connection);
}
