/* NVMe/RDMA: a queue pair's rings, and the commands and responses that go through them. */
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "host/transport/rdma.h"

/* A caller that never sleeps learns of a disconnection only by asking the kernel. */
#define IDLE_POLLS_PER_EVENT_CHECK 16384

/* Each takes a firmware command to make, and one to free, on the thread that also sends Keep Alive. */
#define MAX_WINDOWS 128

#define FAIL(queue, ...)                                              \
	do {                                                          \
		if (!(queue)->failure.code)                           \
			error_format(&(queue)->failure, __VA_ARGS__); \
	} while (0)

static void post_receives(struct host_rdma_queue *queue)
{
	struct ibv_recv_wr *refused;
	int result = ibv_post_recv(queue->qp, queue->used_receives, &refused);

	if (unlikely(result != 0))
		FAIL(queue, -EIO, "the RDMA device refuses receive buffers (error %d)", abs(result));
	queue->used_receives = NULL;
	queue->used_receive_count = 0;
	queue->base.posts++;
}

static inline void recycle_receive(struct host_rdma_queue *queue, struct host_rdma_receive *receive)
{
	receive->work.next = queue->used_receives;
	queue->used_receives = &receive->work;
	queue->used_receive_count++;
}

/* With a window, the send comes between a bind and an invalidation. */
static uint32_t work_per_command(const struct host_rdma_queue *queue)
{
	return host_rdma_uses_windows(queue->base.domain) ? 3 : 1;
}

static int choose_sizes(struct host_rdma_queue *queue, const struct rdma_nic *nic, struct error *error)
{
	/* A failing queue pair completes every send and every receive. */
	uint32_t most_work = (uint32_t)MIN(nic->limits.max_qp_wr, nic->limits.max_cqe / 2);
	uint32_t most = MIN(most_work / work_per_command(queue), UINT16_MAX);

	queue->receive_batch = MAX(MIN(queue->settings.depth, MIN(most / 2, RDMA_RECEIVE_BATCH)), 1);
	if (most <= queue->receive_batch)
		return error_set(error, -ENOSPC, "the queues of %s are too short", nic->name);
	queue->base.depth = MIN(queue->settings.depth, most - queue->receive_batch);
	if (host_rdma_uses_windows(queue->base.domain))
		queue->base.depth = MIN(queue->base.depth, MAX_WINDOWS);
	queue->receive_count = queue->base.depth + queue->receive_batch;
	if (nic->limits.max_sge < 2)
		queue->in_capsule_size = 0;
	return 0;
}

static int allocate(struct host_rdma_queue *queue, const struct rdma_nic *nic, struct error *error)
{
	uint32_t depth = queue->base.depth;
	size_t size = depth * sizeof(*queue->capsules) + queue->receive_count * sizeof(*queue->responses);
	void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (memory == MAP_FAILED)
		return error_set_errno(error, -errno, "cannot make room for %u commands", depth);
	madvise(memory, size, MADV_DONTFORK);
	queue->capsules = memory;
	queue->responses = (struct nvme_completion *)&queue->capsules[depth];
	queue->mapped_size = size;
	queue->commands = calloc(depth, sizeof(*queue->commands));
	queue->receives = calloc(queue->receive_count, sizeof(*queue->receives));
	if (!queue->commands || !queue->receives)
		return error_set(error, -ENOMEM, "no memory for %u commands", depth);
	queue->region = rdma_nic_register(nic, memory, size, IBV_ACCESS_LOCAL_WRITE, error);
	return queue->region ? 0 : error->code;
}

static void prepare_work(struct host_rdma_queue *queue)
{
	uint32_t key = queue->region->lkey;

	for (uint32_t i = 0; i < queue->base.depth; i++) {
		struct host_rdma_command *command = &queue->commands[i];

		command->work = (struct ibv_send_wr){ .sg_list = command->sges, .opcode = IBV_WR_SEND };
		command->sges[0] =
			(struct ibv_sge){ (uintptr_t)&queue->capsules[i], sizeof(*queue->capsules), key };
	}
	for (uint32_t i = 0; i < queue->receive_count; i++) {
		struct host_rdma_receive *receive = &queue->receives[i];

		receive->sge =
			(struct ibv_sge){ (uintptr_t)&queue->responses[i], sizeof(*queue->responses), key };
		receive->work = (struct ibv_recv_wr){ .wr_id = 2 * (uint64_t)i,
						      .sg_list = &receive->sge,
						      .num_sge = 1 };
		recycle_receive(queue, receive);
	}
	queue->submitted_id = queue->completed_id = RDMA_SEND_TAG;
}

int host_rdma_open_rings(struct host_rdma_queue *queue, struct error *error)
{
	const struct rdma_nic *nic = host_rdma_nic(queue->base.domain);

	if (choose_sizes(queue, nic, error) < 0 || allocate(queue, nic, error) < 0)
		return error->code;
	if (host_rdma_uses_windows(queue->base.domain) && host_rdma_open_windows(queue, error) < 0)
		return error->code;

	struct ibv_qp_cap size = {
		.max_send_wr = queue->base.depth * work_per_command(queue),
		.max_recv_wr = queue->receive_count,
		.max_send_sge = queue->in_capsule_size ? 2 : 1,
		.max_recv_sge = 1,
		.max_inline_data = sizeof(struct nvme_command),
	};

	if (rdma_cq_open(&queue->cq, nic, size.max_send_wr + size.max_recv_wr, queue->settings.id, error) < 0)
		return error->code;
	queue->qp = rdma_nic_create_qp(nic, &queue->cq, NULL, &size, NULL, error);
	if (!queue->qp)
		return error->code;
	if (size.max_inline_data >= sizeof(struct nvme_command))
		queue->command_flags = IBV_SEND_INLINE;

	int result = rdma_manager_prepare_qp(queue->id, queue->qp);

	if (result < 0)
		return rdma_nic_explain(nic, result, "prepare a queue pair", error);
	queue->isolates_target = queue->endpoint->memory->isolates_targets;
	prepare_work(queue);
	post_receives(queue);
	return queue->failure.code;
}

void host_rdma_close_rings(struct host_rdma_queue *queue)
{
	host_rdma_close_windows(queue);
	if (queue->qp)
		ibv_destroy_qp(queue->qp);
	rdma_cq_close(&queue->cq);
	if (queue->region)
		ibv_dereg_mr(queue->region);
	if (queue->capsules)
		munmap(queue->capsules, queue->mapped_size);
	free(queue->commands);
	free(queue->receives);
}

/* A command has one descriptor, so its data has to be contiguous and within one region. */
uint32_t host_rdma_fit(struct host_transport_queue *base, const struct nvme_command *command,
		       struct iov_cursor data, uint32_t length)
{
	if (length == 0)
		return 0;

	struct iovec run = iov_next(&data, length);
	const struct host_mapping *mapping = host_translate(base, run.iov_base);

	if (unlikely(!mapping || !mapping->handle))
		return 0;
	while (unlikely(run.iov_len < length)) {
		struct iovec next = iov_next(&data, length - run.iov_len);

		if (next.iov_base != (char *)run.iov_base + run.iov_len)
			break;
		run.iov_len += next.iov_len;
	}
	return (uint32_t)MIN(run.iov_len, (size_t)(mapping->start + mapping->length - (char *)run.iov_base));
}

/*
 * Returns the command's key. Verbs do not tell how much a target has written, so a read's buffer is cleared:
 * a target that leaves it unfilled must not make its old contents pass for the data.
 */
static OUT_OF_LINE uint32_t isolate_data(struct host_rdma_queue *queue, const struct host_request *request,
					 const struct host_mapping *mapping, void *address)
{
	if (nvme_command_direction(&request->command) == NVME_DATA_TO_HOST)
		memset(address, 0, request->length);
	return queue->windows ? host_rdma_bind_window(queue, request, mapping, address) : mapping->remote_key;
}

static inline void set_sgl(struct host_rdma_queue *queue, struct host_request *request,
			   struct host_rdma_command *command, struct nvme_sgl *sgl)
{
	struct iov_cursor data = request->data;
	void *address = iov_next(&data, request->length).iov_base;
	const struct host_mapping *mapping = host_translate(&queue->base, address);

	if (unlikely(!mapping)) {
		FAIL(queue, -EFAULT, "a buffer was deregistered while it was in use");
	} else if (request->length <= queue->in_capsule_size &&
		   nvme_command_direction(&request->command) == NVME_DATA_TO_CONTROLLER) {
		*sgl = (struct nvme_sgl){ .length = to_le32(request->length) };
		sgl->type = NVME_SGL_IN_CAPSULE;
		command->sges[1] =
			(struct ibv_sge){ (uintptr_t)address, request->length, mapping->local_key };
		command->work.num_sge = 2;
		command->work.send_flags = 0;
	} else {
		uint32_t key = unlikely(queue->isolates_target)
				       ? isolate_data(queue, request, mapping, address)
				       : mapping->remote_key;

		*sgl = nvme_sgl_keyed(NVME_SGL_KEYED, (uintptr_t)address, request->length, key);
	}
}

void host_rdma_submit(struct host_transport_queue *base, struct host_request *request)
{
	struct host_rdma_queue *queue = host_rdma_queue_of(base);
	uint16_t cid = from_le16(request->command.cid);
	struct host_rdma_command *command = &queue->commands[cid];
	struct nvme_command *capsule = &queue->capsules[cid];

	*capsule = request->command;
	capsule->flags |= NVME_PSDT_SGL;
	command->work.wr_id = queue->submitted_id += 2;
	command->work.num_sge = 1;
	command->work.send_flags = queue->command_flags;
	if (likely(request->length > 0))
		set_sgl(queue, request, command, &capsule->dptr.sgl);
	else
		capsule->dptr.sgl = nvme_sgl_keyed(NVME_SGL_KEYED, 0, 0, 0);
	host_rdma_append_work(queue, &command->work);
	queue->doorbell.unposted++;
}

/* Only the last of a chain is signalled: sends complete in order. */
void host_rdma_post(struct host_rdma_queue *queue)
{
	struct ibv_send_wr *refused;

	if (!queue->first_unposted || unlikely(queue->failure.code))
		return;
	queue->last_unposted->next = NULL;
	queue->last_unposted->send_flags |= IBV_SEND_SIGNALED;

	int result = ibv_post_send(queue->qp, queue->first_unposted, &refused);

	if (unlikely(result != 0))
		FAIL(queue, -EIO, "the RDMA device refuses commands (error %d)", abs(result));
	queue->first_unposted = NULL;
	queue->has_unposted_invalidation = false;
	queue->base.posts++;
	doorbell_ring(&queue->doorbell);
}

void host_rdma_flush(struct host_transport_queue *base)
{
	struct host_rdma_queue *queue = host_rdma_queue_of(base);

	if (queue->first_unposted &&
	    (doorbell_is_due(&queue->doorbell) || doorbell_is_overdue(&queue->doorbell, clock_now())))
		host_rdma_post(queue);
}

static inline void complete(struct host_rdma_queue *queue, struct host_request *request,
			    const struct nvme_completion *response)
{
	host_request_complete(&queue->base, request, nvme_completion_status(response),
			      from_le64(response->result));
}

static void on_sent(struct host_rdma_queue *queue, uint64_t id)
{
	queue->completed_id = id;
	for (struct host_rdma_command **place = &queue->early, *command; (command = *place);) {
		if (command->work.wr_id > id) {
			place = &command->next_early;
			continue;
		}
		*place = command->next_early;
		command->is_early = false;
		complete(queue, &queue->base.requests[command - queue->commands], &command->response);
	}
}

static inline void on_response(struct host_rdma_queue *queue, const struct ibv_wc *completion)
{
	const struct nvme_completion *response = &queue->responses[completion->wr_id / 2];
	uint16_t cid = from_le16(response->cid);
	struct host_request *request = host_request_find(&queue->base, cid);

	if (unlikely(completion->opcode != IBV_WC_RECV || completion->byte_len != sizeof(*response))) {
		FAIL(queue, -EPROTO, "the target sent a response of %u bytes", completion->byte_len);
		return;
	}
	if (unlikely(!request || queue->commands[cid].is_early)) {
		FAIL(queue, -EPROTO, "the target answered command %u, which is not outstanding", cid);
		return;
	}

	struct host_rdma_command *command = &queue->commands[cid];

	if (unlikely(queue->windows))
		host_rdma_invalidate_window(queue, cid);
	/* Until the send has completed, the device may read the capsule and its data again. */
	if (likely(command->work.wr_id <= queue->completed_id)) {
		complete(queue, request, response);
	} else {
		command->response = *response;
		command->is_early = true;
		command->next_early = queue->early;
		queue->early = command;
	}
	recycle_receive(queue, &queue->receives[completion->wr_id / 2]);
	if (doorbell_note_response(&queue->doorbell))
		doorbell_sample_rate(&queue->doorbell, clock_now());
}

static void on_failure(struct host_rdma_queue *queue, enum ibv_wc_status status)
{
	/* The connection manager may know the cause. */
	host_rdma_process_events(queue);
	FAIL(queue, status == IBV_WC_RETRY_EXC_ERR ? -ETIMEDOUT : -ECONNRESET, "the connection failed: %s",
	     ibv_wc_status_str(status));
}

bool host_rdma_process_completions(struct host_rdma_queue *queue)
{
	struct ibv_wc completions[RDMA_COMPLETIONS_PER_POLL];
	int count = ibv_poll_cq(queue->cq.cq, RDMA_COMPLETIONS_PER_POLL, completions);

	if (unlikely(count < 0))
		FAIL(queue, -EIO, "the completion queue has failed");
	for (int i = 0; i < count; i++) {
		const struct ibv_wc *completion = &completions[i];

		if (unlikely(completion->status != IBV_WC_SUCCESS)) {
			on_failure(queue, completion->status);
			return false;
		}
		if (completion->wr_id & RDMA_SEND_TAG)
			on_sent(queue, completion->wr_id);
		else
			on_response(queue, completion);
	}
	if (queue->used_receive_count >= queue->receive_batch)
		post_receives(queue);
	if (unlikely(queue->has_unposted_invalidation))
		host_rdma_post(queue);
	return count > 0;
}

int host_rdma_poll(struct host_transport_queue *base, struct error *error)
{
	struct host_rdma_queue *queue = host_rdma_queue_of(base);

	/* Responses that came before a disconnection still count. */
	if (host_rdma_process_completions(queue)) {
		while (unlikely(queue->failure.code) && host_rdma_process_completions(queue))
			continue;
	} else if (unlikely(++queue->idle_polls % IDLE_POLLS_PER_EVENT_CHECK == 0)) {
		struct pollfd events = { .fd = queue->channel->fd, .events = POLLIN };

		if (poll(&events, 1, 0) > 0)
			host_rdma_process_events(queue);
	}
	if (queue->doorbell.wait_ends)
		host_rdma_flush(base);
	if (likely(!queue->failure.code))
		return 0;
	*error = queue->failure;
	return error->code;
}
