/* Turns waiting commands into one chain of work requests, within the send queue's and the read credits. */
#include "nvmf/transport/rdma/connection.h"

/* So that slots and buffers come free while the rest of a long chain is still on the wire. */
#define ANSWERS_PER_SIGNAL 16

struct chain {
	struct ibv_send_wr *work; /* The next free one of each. */
	struct ibv_sge *sge;
};

/* They stay linked. An ID counts only if its work is signalled, but a failure shows the tag of any. */
void rdma_chain_prepare(struct rdma_poller *poller)
{
	for (struct ibv_send_wr *work = poller->work; work < poller->work + RDMA_CHAIN_LENGTH; work++)
		*work = (struct ibv_send_wr){ .wr_id = RDMA_SEND_TAG, .next = work + 1 };
}

static ALWAYS_INLINE struct ibv_send_wr *add_work(struct chain *chain, enum ibv_wr_opcode opcode,
						  uint32_t sges, unsigned int flags)
{
	struct ibv_send_wr *work = chain->work++;

	work->sg_list = chain->sge;
	work->num_sge = (int)sges;
	work->opcode = opcode;
	work->send_flags = flags;
	return work;
}

static inline uint32_t count_work(const struct request *request, uint32_t sges_per_work)
{
	return likely(request->iov_count <= sges_per_work) ? 1
							   : DIV_ROUND_UP(request->iov_count, sges_per_work);
}

static ALWAYS_INLINE void add_transfer(struct chain *chain, const struct request *request,
				       enum ibv_wr_opcode opcode, uint32_t sges, uint64_t offset)
{
	const struct nvme_sgl *sgl = &request->command.dptr.sgl;
	struct ibv_send_wr *work = add_work(chain, opcode, sges, 0);

	work->wr.rdma.remote_addr = from_le64(sgl->address) + offset;
	work->wr.rdma.rkey = from_le32(sgl->keyed.key);
}

static ALWAYS_INLINE void add_sge(struct chain *chain, const struct iovec *iov, const struct ibv_mr *region)
{
	*chain->sge++ = (struct ibv_sge){ (uintptr_t)iov->iov_base, (uint32_t)iov->iov_len, region->lkey };
}

/* The device reaches all of the buffers. */
static OUT_OF_LINE struct chain add_data(struct chain chain, const struct rdma_connection *connection,
					 const struct request *request, enum ibv_wr_opcode opcode,
					 uint32_t sges_per_work)
{
	const struct buffer *buffer = request->allocation.buffers;
	const struct iovec *iov = request->iov;
	uint64_t offset = 0;

	for (uint32_t left = request->iov_count; left > 0;) {
		uint32_t sges = MIN(left, sges_per_work);

		add_transfer(&chain, request, opcode, sges, offset);
		for (left -= sges; sges > 0; sges--, iov++, buffer = buffer->next) {
			add_sge(&chain, iov, rdma_device_region(connection->device, buffer->chunk));
			offset += iov->iov_len;
		}
	}
	return chain;
}

static ALWAYS_INLINE void add_response(struct chain *chain, const struct rdma_connection *connection,
				       const struct rdma_slot *slot)
{
	const struct nvme_sgl *sgl = &slot->request.command.dptr.sgl;
	struct nvme_completion *response = slot->response;
	struct ibv_send_wr *work = add_work(chain, IBV_WR_SEND, 1, connection->response_flags);

	request_fill_completion(&slot->request, response);
	*chain->sge++ = (struct ibv_sge){ (uintptr_t)response, sizeof(*response), connection->response_key };
	if (sgl->type == NVME_SGL_KEYED_INVALIDATE && connection->can_invalidate) {
		work->opcode = IBV_WR_SEND_WITH_INV;
		work->invalidate_rkey = from_le32(sgl->keyed.key);
	}
}

static inline bool has_send_credit(const struct rdma_connection *connection, uint32_t count)
{
	return connection->posted_sequence - connection->completed_sequence + count <= connection->send_depth;
}

static inline void signal_last(struct chain chain, const struct rdma_connection *connection)
{
	chain.work[-1].wr_id = connection->posted_sequence << 1 | RDMA_SEND_TAG;
	chain.work[-1].send_flags |= IBV_SEND_SIGNALED;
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
 * queue completes in order, so that one completion stands for all before it. Returns an empty chain.
 */
static struct chain post_chain(struct chain chain, struct rdma_connection *connection)
{
	struct rdma_poller *poller = connection->poller;
	struct ibv_send_wr *refused = NULL;

	if (chain.work == poller->work)
		return chain;
	signal_last(chain, connection);
	chain.work[-1].next = NULL;
	counter_add(&connection->counts[RDMA_SEND_WORK_REQUESTS], (uint64_t)(chain.work - poller->work));
	counter_add(&connection->counts[RDMA_SEND_POSTS], 1);
	if (likely(!connection->post_error))
		connection->post_error = ibv_post_send(connection->qp, poller->work, &refused);
	if (unlikely(connection->post_error) && refused && refused->opcode == IBV_WR_SEND_WITH_INV)
		connection->post_error = post_without_invalidating(connection, refused);
	chain.work[-1].next = chain.work;
	return (struct chain){ poller->work, poller->sges };
}

static ALWAYS_INLINE void end_command(struct chain *chain, struct rdma_connection *connection,
				      struct rdma_slot *slot, uint32_t count, bool is_urgent)
{
	slot->sequence = connection->posted_sequence += count;
	if (is_urgent)
		signal_last(*chain, connection);
	/* There are never more work requests than SGEs. */
	if (unlikely(chain->sge > &connection->poller->sges[RDMA_CHAIN_LENGTH - RDMA_MOST_PER_COMMAND]))
		*chain = post_chain(*chain, connection);
}

/* Returns false if one waits for room in the send queue, which responses must then leave to it. */
static ALWAYS_INLINE bool add_reads(struct chain *chain, struct rdma_connection *connection)
{
	for (struct rdma_slot *slot; (slot = connection->to_read.first);) {
		uint32_t count = count_work(&slot->request, connection->sges_per_read);
		bool fits = has_send_credit(connection, count);

		/* One that alone exceeds the depth goes alone, and the device holds back the excess. */
		if (!fits || (connection->reads_posted > 0 &&
			      connection->reads_posted + count > connection->read_depth)) {
			counter_add(&connection->counts[RDMA_WAITS_TO_READ], 1);
			return fits;
		}
		*chain = add_data(*chain, connection, &slot->request, IBV_WR_RDMA_READ,
				  connection->sges_per_read);
		slot->reads = count;
		connection->reads_posted += count;
		end_command(chain, connection, slot, count, true);
		rdma_line_move(&connection->posted, &connection->to_read, slot);
	}
	return true;
}

/* Returns false if it has to wait for room in the send queue. */
static ALWAYS_INLINE bool add_answer(struct chain *chain, struct rdma_connection *connection,
				     struct rdma_slot *slot, bool is_signalled)
{
	struct request *request = &slot->request;
	const struct ibv_mr *region =
		likely(request->iov_count == 1)
			? rdma_device_region(connection->device, request->allocation.buffers->chunk)
			: NULL;
	uint32_t count = 2;

	if (likely(region && has_send_credit(connection, count))) {
		add_transfer(chain, request, IBV_WR_RDMA_WRITE, 1, 0);
		add_sge(chain, request->iov, region);
	} else {
		if (request->iov_count > 0 && unlikely(!rdma_io_reaches_buffers(connection, request))) {
			request->status = NVME_STATUS_INTERNAL_ERROR;
			request_drop_buffers(request);
		}
		count = request->iov_count > 0 ? 1 + count_work(request, connection->sges_per_write) : 1;
		if (unlikely(!has_send_credit(connection, count))) {
			counter_add(&connection->counts[count > 1 ? RDMA_WAITS_TO_WRITE : RDMA_WAITS_TO_SEND],
				    1);
			return false;
		}
		if (count > 1)
			*chain = add_data(*chain, connection, request, IBV_WR_RDMA_WRITE,
					  connection->sges_per_write);
	}
	add_response(chain, connection, slot);
	/* Large buffers are few, and should not wait for the rest of a long chain. */
	end_command(chain, connection, slot, count,
		    unlikely(is_signalled) ||
			    (unlikely(request->length > GROUP_MAX_SMALL_BUFFERS * BDEV_SMALL_BUFFER) &&
			     count > 1));
	return true;
}

static ALWAYS_INLINE void add_answers(struct chain *chain, struct rdma_connection *connection)
{
	struct rdma_slot *last = NULL;
	unsigned int count = 0;

	for (struct rdma_slot *slot = connection->to_send.first;
	     slot && add_answer(chain, connection, slot, ++count % ANSWERS_PER_SIGNAL == 0);
	     slot = slot->next)
		last = slot;
	rdma_line_move(&connection->posted, &connection->to_send, last);
}

void rdma_chain_post(struct rdma_connection *connection)
{
	struct chain chain = { connection->poller->work, connection->poller->sges };

	if (add_reads(&chain, connection))
		add_answers(&chain, connection);
	post_chain(chain, connection);
	if (unlikely(!timer_is_running(&connection->timer)))
		rdma_connection_start_watchdog(connection);
}
