/* Buffers for command capsules: those of a shared receive queue, or one connection's own. */
#pragma once

#include "nvme/command.h"
#include "nvmf/transport/rdma/device.h"

/* Its address is the ID of its work request. */
struct rdma_receive {
	struct ibv_recv_wr work;
	struct ibv_sge sge;
	uint8_t *capsule; /* The data that follows the command is aligned for direct I/O. */
	uint32_t length;
	struct list link; /* While it waits for a slot. */
};

struct rdma_receive_queue {
	/* The reactor's, once it is filled. */
	struct ibv_recv_wr *unposted;
	uint32_t unposted_count;
	uint32_t batch;
	uint32_t held; /* Completed, and not yet given back. */
	uint32_t size;
	struct ibv_srq *srq;
	struct ibv_qp *qp; /* Without either, nothing is posted. */
	struct counter *counts;

	struct rdma_receive *receives;
	struct env_chunk *chunk; /* A shared queue's memory. */
	void *memory;
	size_t memory_size;
	struct ibv_mr *region;

	/* The QP thread's, for a shared queue. */
	unsigned int pollers;
	uint32_t total_depth; /* The sum of the depths of its connections. */
};

/* The memory that one buffer takes. */
uint32_t rdma_receive_stride(const struct transport_options *options);

/* On the QP thread. The caller has set `size`, `batch` and `counts`, and closes it even if this fails. */
int rdma_receive_queue_open_shared(struct rdma_receive_queue *queue, struct rdma_device *device,
				   int numa_node, struct error *error);
int rdma_receive_queue_open_own(struct rdma_receive_queue *queue, struct rdma_device *device, int numa_node,
				struct ibv_qp *qp, struct error *error);
void rdma_receive_queue_close(struct rdma_receive_queue *queue);

/* On the reactor. */
void rdma_receive_queue_post(struct rdma_receive_queue *queue);

static inline void rdma_receive_give_back(struct rdma_receive_queue *queue, struct rdma_receive *receive)
{
	receive->work.next = queue->unposted;
	queue->unposted = &receive->work;
	debug_assert(queue->held > 0);
	queue->held--;
	if (unlikely(++queue->unposted_count >= queue->batch))
		rdma_receive_queue_post(queue);
}

/* Whether to hold one more buffer would endanger the other connections. */
static inline bool rdma_receive_queue_is_low(const struct rdma_receive_queue *queue)
{
	return queue->held > queue->size / 4 * 3 && queue->srq;
}
