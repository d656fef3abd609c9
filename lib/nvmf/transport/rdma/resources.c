/* A connection's queue pair and memory. All of this runs on the QP thread. */
#include <stdlib.h>
#include <sys/mman.h>

#include "nvmf/transport/rdma/connection.h"

static int choose_sizes(struct rdma_connection *connection, struct error *error)
{
	const struct transport_options *options = connection->queue.options;
	const struct rdma_nic *nic = &connection->device->nic;
	const struct ibv_device_attr *limits = &nic->limits;
	uint32_t buffers =
		MAX(GROUP_MAX_SMALL_BUFFERS, DIV_ROUND_UP(options->max_io_size, BDEV_LARGE_BUFFER));
	uint32_t most_work = (uint32_t)limits->max_qp_wr;
	bool batches = connection->queue.announced_qid != 0 && !options->no_wr_batching;

	if (rdma_nic_check_read_limit(nic, limits->max_qp_init_rd_atom, error) < 0)
		return error->code;
	/*
	 * A slot comes free when the host's NIC has acknowledged the response. The command that the response
	 * has made room for can be here before that, and must not wait for it.
	 */
	connection->slot_count = 2 * connection->depth;
	/* iWARP devices commonly read into one SGE only; some others leave that limit at 0. */
	connection->sges_per_write = MIN(buffers, (uint32_t)limits->max_sge);
	connection->sges_per_read = MIN(connection->sges_per_write, (uint32_t)MAX(limits->max_sge_rd, 1));
	connection->read_depth = MIN(connection->read_depth, (uint32_t)limits->max_qp_init_rd_atom);
	connection->can_invalidate = limits->device_cap_flags & IBV_DEVICE_MEM_MGT_EXTENSIONS;
	if (connection->depth > most_work || buffers >= most_work)
		return error_set(error, -ENOSPC,
				 "%s allows only %u work requests in a queue; lower max_queue_depth",
				 nic->name, most_work);

	/* However many buffers wait for their batch, there is one for each command that the host may send. */
	struct rdma_receive_queue *own = &connection->own_receives;

	own->batch = batches ? MIN(RDMA_RECEIVE_BATCH, most_work - connection->depth + 1) : 1;
	own->size = connection->depth + own->batch - 1;
	/* Two for each slot, if that leaves half of the longest completion queue to a shared receive queue.
	 */
	connection->send_depth = 2 * connection->slot_count + buffers;
	if (connection->send_depth + own->size > (uint32_t)limits->max_cqe / 2)
		connection->send_depth = 2 * connection->depth + buffers;
	connection->send_depth = MIN(connection->send_depth, most_work);
	/* When a queue pair fails, unsignalled work completes too. */
	connection->completion_entries = connection->send_depth + own->size;
	return 0;
}

static bool may_share_receives(const struct rdma_connection *connection)
{
	const struct rdma_receive_queue *shared = connection->poller->shared;

	/* Keep Alive must not wait behind other hosts' I/O. */
	if (connection->queue.announced_qid == 0 || shared->size == 0)
		return false;
	/* Elsewhere a sender that finds no buffer tries again. On iWARP that ends its connection. */
	return !connection->device->nic.is_iwarp ||
	       shared->total_depth + connection->depth + shared->batch <= shared->size;
}

static int map_slots(struct rdma_connection *connection, bool is_inline, struct error *error)
{
	size_t responses_size =
		ROUND_UP(connection->slot_count * sizeof(struct nvme_completion), BDEV_SMALL_BUFFER);
	size_t slots_size = ROUND_UP(connection->slot_count * sizeof(struct rdma_slot), BDEV_SMALL_BUFFER);

	if (connection->receives->srq)
		connection->in_capsule_stride =
			ROUND_UP(connection->queue.options->in_capsule_data_size, BDEV_SMALL_BUFFER);

	size_t size =
		responses_size + slots_size + (size_t)connection->slot_count * connection->in_capsule_stride;
	uint8_t *memory = queue_map_slots(size);

	if (!memory)
		return error_set_errno(error, -errno, "cannot make room for %u commands", connection->depth);
	connection->mapped_size = size;
	connection->responses = (struct nvme_completion *)memory;
	connection->slots = (struct rdma_slot *)(memory + responses_size);
	connection->reserve = memory + responses_size + slots_size;
	if (is_inline) {
		connection->response_flags = IBV_SEND_INLINE;
		return 0;
	}
	connection->response_region =
		rdma_nic_register(&connection->device->nic, memory, responses_size, 0, error);
	if (!connection->response_region)
		return error->code;
	connection->response_key = connection->response_region->lkey;
	return 0;
}

static struct rdma_conn_param accepting_parameters(const struct rdma_connection *connection)
{
	/* The host reads nothing of ours, so it gets no responder resources. */
	return (struct rdma_conn_param){
		.initiator_depth = (uint8_t)connection->read_depth,
		.flow_control = 1,
		.rnr_retry_count = RDMA_MOST_RETRIES,
		.srq = connection->receives->srq != NULL,
		.qp_num = connection->qp_number,
	};
}

/*
 * max_qp_wr may hold only for the smallest work requests: mlx5 counts blocks of 64 bytes, and ours take
 * several. Send slots are credits, so any number will do that holds the largest command.
 */
static struct ibv_qp *create_qp(struct rdma_connection *connection, struct ibv_qp_cap *size,
				struct error *error)
{
	for (;; connection->send_depth /= 2) {
		size->max_send_wr = connection->send_depth;

		struct ibv_qp *qp = rdma_nic_create_qp(&connection->device->nic, &connection->poller->cq,
						       connection->receives->srq, size, connection, error);

		if (qp || error->code != -EINVAL || connection->send_depth / 2 < RDMA_MOST_PER_COMMAND)
			return qp;
	}
}

static int open_qp(struct rdma_connection *connection, struct error *error)
{
	struct rdma_device *device = connection->device;
	struct rdma_receive_queue *receives = connection->receives;
	struct ibv_qp_cap size = {
		.max_recv_wr = receives->srq ? 0 : receives->size,
		.max_send_sge = connection->sges_per_write,
		.max_recv_sge = receives->srq ? 0 : 1,
		.max_inline_data = sizeof(struct nvme_completion),
	};

	connection->qp = create_qp(connection, &size, error);
	if (!connection->qp)
		return error->code;
	connection->qp_number = connection->qp->qp_num;
	list_append(&device->connections, &connection->device_link);

	struct rdma_conn_param depths = accepting_parameters(connection);
	int result = rdma_manager_start_qp(connection->id, connection->qp, &depths);

	if (result < 0)
		return rdma_nic_explain(&device->nic, result, "start a queue pair", error);
	if (!receives->srq &&
	    rdma_receive_queue_open_own(receives, device, connection->queue.reactor->numa_node,
					connection->qp, error) < 0)
		return error->code;
	return map_slots(connection, size.max_inline_data >= sizeof(struct nvme_completion), error);
}

int rdma_resources_open(struct rdma_connection *connection, struct error *error)
{
	connection->device = rdma_device_get(connection->transport, connection->id, error);
	if (!connection->device || choose_sizes(connection, error) < 0)
		return error->code;

	struct rdma_poller *poller = rdma_poller_get(connection->device, connection->queue.reactor,
						     connection->completion_entries, error);

	if (!poller)
		return error->code;
	connection->poller = poller;
	connection->counts = connection->own_receives.counts = poller->counts;
	if (may_share_receives(connection)) {
		connection->receives = poller->shared;
		poller->shared->total_depth += connection->depth;
	}
	return open_qp(connection, error);
}

int rdma_resources_accept(struct rdma_connection *connection)
{
	struct nvme_rdma_cm_accept accept = { .crqsize = to_le16((uint16_t)connection->depth) };
	struct rdma_conn_param parameters = accepting_parameters(connection);

	parameters.private_data = &accept;
	parameters.private_data_len = sizeof(accept);
	connection->was_accepted = rdma_accept(connection->id, &parameters) == 0;
	return connection->was_accepted ? 0 : -errno;
}

/* A host that has disconnected gets its answer here, when none of its old commands can start any more. */
void rdma_resources_disconnect(struct rdma_connection *connection)
{
	if (connection->qp)
		rdma_manager_stop_qp(connection->qp);
	if (connection->was_accepted)
		rdma_disconnect(connection->id);
	else
		rdma_manager_refuse(connection->id, NVME_RDMA_CM_NO_RESOURCES);
}

void rdma_resources_destroy_qp(struct rdma_connection *connection)
{
	if (!connection->qp)
		return;
	list_remove(&connection->device_link);
	rdma_poller_destroy_qp(connection->poller, connection->qp);
}

void rdma_resources_free(struct rdma_connection *connection)
{
	/* This waits until the control thread has acknowledged every event that names the connection. */
	rdma_destroy_id(connection->id);
	rdma_receive_queue_close(&connection->own_receives);
	if (connection->response_region)
		ibv_dereg_mr(connection->response_region);
	if (connection->responses)
		munmap(connection->responses, connection->mapped_size);
	if (connection->receives->srq)
		connection->receives->total_depth -= connection->depth;
	if (connection->poller)
		rdma_poller_put(connection->poller, connection->completion_entries);
	if (connection->device)
		rdma_device_put(connection->device);
	free(connection);
}
