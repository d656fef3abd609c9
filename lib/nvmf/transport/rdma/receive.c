/* Making, filling and refilling receive queues. */
#include "nvmf/transport/rdma/receive.h"

#include <stdlib.h>
#include <sys/mman.h>

#include "util/log.h"

#define DATA_ALIGNMENT 512

uint32_t rdma_receive_stride(const struct transport_options *options)
{
	return DATA_ALIGNMENT + ROUND_UP(options->in_capsule_data_size, DATA_ALIGNMENT);
}

/* What the device does not take stays for the next call. */
static int post(struct rdma_receive_queue *queue)
{
	struct ibv_recv_wr *refused = NULL;
	int result = queue->srq ? ibv_post_srq_recv(queue->srq, queue->unposted, &refused)
				: ibv_post_recv(queue->qp, queue->unposted, &refused);

	if (likely(result == 0)) {
		queue->unposted = NULL;
		queue->unposted_count = 0;
	} else if (refused) {
		queue->unposted = refused;
	}
	return -abs(result);
}

void rdma_receive_queue_post(struct rdma_receive_queue *queue)
{
	if (unlikely(!queue->srq && !queue->qp))
		return;
	counter_add(&queue->counts[RDMA_RECEIVE_WORK_REQUESTS], queue->unposted_count);
	counter_add(&queue->counts[RDMA_RECEIVE_POSTS], 1);

	int result = post(queue);

	if (unlikely(result < 0))
		log_limited(LOG_LEVEL_WARNING, "an RDMA device refuses receive buffers (error %d)", -result);
}

static int fill(struct rdma_receive_queue *queue, const struct rdma_device *device,
		const struct ibv_mr *region, struct error *error)
{
	const struct transport_options *options = &device->transport->transport.options;
	size_t stride = rdma_receive_stride(options);

	queue->receives = calloc(queue->size, sizeof(*queue->receives));
	if (!queue->receives)
		return error_set(error, -ENOMEM, "no memory for %u receive buffers", queue->size);
	for (uint32_t i = queue->size; i-- > 0;) {
		struct rdma_receive *receive = &queue->receives[i];

		receive->capsule =
			(uint8_t *)region->addr + i * stride + DATA_ALIGNMENT - sizeof(struct nvme_command);
		receive->sge = (struct ibv_sge){
			.addr = (uintptr_t)receive->capsule,
			.length = sizeof(struct nvme_command) + options->in_capsule_data_size,
			.lkey = region->lkey,
		};
		receive->work = (struct ibv_recv_wr){ (uintptr_t)receive, queue->unposted, &receive->sge, 1 };
		queue->unposted = &receive->work;
	}

	int result = post(queue);

	return result < 0 ? rdma_nic_explain(&device->nic, result, "post receive buffers", error) : 0;
}

static size_t memory_size(const struct rdma_receive_queue *queue, const struct rdma_device *device)
{
	return (size_t)queue->size * rdma_receive_stride(&device->transport->transport.options);
}

int rdma_receive_queue_open_shared(struct rdma_receive_queue *queue, struct rdma_device *device,
				   int numa_node, struct error *error)
{
	struct ibv_srq_init_attr wanted = { .attr = { .max_wr = queue->size, .max_sge = 1 } };

	/* As a chunk it is known to every device, so that an SSD can take the data from where it is. */
	queue->chunk = env_chunk_create(memory_size(queue, device), numa_node);
	if (!queue->chunk)
		return error_set(error, -ENOMEM, "no memory for a shared receive queue; lower max_srq_depth");

	const struct ibv_mr *region = rdma_device_region(device, queue->chunk);

	if (!region)
		return rdma_nic_explain(&device->nic, -ENOMEM, "pin a shared receive queue", error);
	queue->srq = ibv_create_srq(device->nic.pd, &wanted);
	if (!queue->srq)
		return rdma_nic_explain(&device->nic, -errno, "make a shared receive queue", error);
	return fill(queue, device, region, error);
}

int rdma_receive_queue_open_own(struct rdma_receive_queue *queue, struct rdma_device *device, int numa_node,
				struct ibv_qp *qp, struct error *error)
{
	queue->qp = qp;
	queue->memory_size = memory_size(queue, device);
	queue->memory = env_map(queue->memory_size, numa_node);
	if (!queue->memory)
		return error_set(error, -ENOMEM, "no memory for a receive queue");
	/* Most are far smaller than the hugepage that they would pin. */
	if (queue->memory_size < ENV_CHUNK_UNIT)
		madvise(queue->memory, ENV_CHUNK_UNIT, MADV_NOHUGEPAGE);
	queue->region = rdma_nic_register(&device->nic, queue->memory, queue->memory_size,
					  IBV_ACCESS_LOCAL_WRITE, error);
	return queue->region ? fill(queue, device, queue->region, error) : error->code;
}

void rdma_receive_queue_close(struct rdma_receive_queue *queue)
{
	if (queue->srq)
		ibv_destroy_srq(queue->srq);
	if (queue->chunk)
		env_chunk_destroy(queue->chunk);
	if (queue->region)
		ibv_dereg_mr(queue->region);
	if (queue->memory)
		env_unmap(queue->memory, queue->memory_size);
	free(queue->receives);
}
