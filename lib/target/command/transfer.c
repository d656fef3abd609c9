/* Read and Write, and the short way that nearly all of them take. */
#include "target/command/transfer.h"

#include "target/command/io.h"

/* request_complete() for the usual outcome. */
static ALWAYS_INLINE void finish(struct request *request, enum io_kind kind)
{
	if (unlikely(request->io.status || request->has_waited)) {
		request_complete(request, request->io.status);
		return;
	}

	struct queue *queue = request->queue;
	uint64_t length = request->length;
	uint64_t latency = queue->reactor->now - request->received;

	io_counters_add(&request->view->counters, kind, length, latency);
	io_counters_add(&queue->counters, kind, length, latency);
	counter_add(&queue->reactor->completed_io, 1);
	view_leave(request);
	request->status = NVME_STATUS_SUCCESS;
	request_respond(request);
}

static void finish_read(struct bdev_io *io)
{
	finish(request_of_io(io), IO_KIND_READ);
}

static void finish_write(struct bdev_io *io)
{
	finish(request_of_io(io), IO_KIND_WRITE);
}

static ALWAYS_INLINE void submit_read(struct request *request)
{
	io_prepare(request, BDEV_IO_READ, request->first_block, request->block_count, request->iov,
		   request->iov_count);
	io_submit(request, finish_read);
}

static ALWAYS_INLINE void submit_write(struct request *request)
{
	io_prepare(request, BDEV_IO_WRITE, request->first_block, request->block_count, request->iov,
		   request->iov_count);
	request->io.flags = io_write_flags(request, request->command.rw.control);
	io_submit(request, finish_write);
}

static void read_after_flush(struct bdev_io *io)
{
	if (io->status)
		request_complete(request_of_io(io), io->status);
	else
		submit_read(request_of_io(io));
}

static bool is_forced(const struct request *request)
{
	return from_le16(request->command.rw.control) & NVME_RW_FUA;
}

static void run_read(struct request *request)
{
	/* With FUA the data must come from the medium, so it has to be there first. */
	if (is_forced(request) && request->view->bdev->write_cache) {
		io_prepare(request, BDEV_IO_FLUSH, 0, 0, NULL, 0);
		io_submit(request, read_after_flush);
	} else {
		submit_read(request);
	}
}

static void run_write(struct request *request)
{
	submit_write(request);
}

const struct command_type read_command = {
	.parse = io_parse_transfer,
	.execute = view_admit,
	.run = run_read,
	.denied_by = ACCESS_NO_READ,
};

const struct command_type write_command = {
	.parse = io_parse_transfer,
	.execute = view_admit,
	.run = run_write,
	.denied_by = ACCESS_NO_WRITE,
	.writes = true,
};

/* The namespace, if parsing and admission would both let the command through at once. */
static ALWAYS_INLINE struct namespace_view *find_clear_way(struct request *request,
							   const struct command_type *type)
{
	const struct queue *queue = request->queue;
	const struct queue_binding *binding = &queue->binding;
	uint32_t index = from_le32(request->command.nsid) - 1;

	if (unlikely(queue->state != QUEUE_IO || queue->first_fused ||
		     request->command.flags != NVME_PSDT_SGL || index >= binding->max_nsid))
		return NULL;

	struct namespace_view *view = binding->views[index];
	uint64_t first = from_le64(request->command.rw.slba);
	uint64_t count = from_le16(request->command.rw.nlb) + 1U;

	if (unlikely(!view || (request_access(request) & type->denied_by) || binding->fence->raised ||
		     !bdev_has_blocks(view->bdev, first, count) ||
		     count * view->block_size != request->length))
		return NULL;
	request->type = type;
	request->first_block = first;
	request->block_count = count;
	return view;
}

/* What is known to be zeros is sent from memory that nobody can write, and needs no buffer. */
static ALWAYS_INLINE bool try_constant_zeros(struct request *request, const struct namespace_view *view)
{
	const struct queue *queue = request->queue;

	if (likely(!queue->ops->sends_any_memory || !view->bdev->reads_only_zeros) ||
	    request->length > MIN(sizeof(bdev_zeros), queue->options->max_io_size))
		return false;
	request->iov[0] = (struct iovec){ (void *)bdev_zeros, request->length };
	request->iov_count = 1;
	return true;
}

static OUT_OF_LINE void start_long_read(struct request *request, struct namespace_view *view)
{
	if (request->length > request->queue->options->max_io_size || !request_try_buffers(request)) {
		request_dispatch(request, NVME_STATUS_SUCCESS);
		return;
	}
	view_enter(view, request);
	submit_read(request);
}

static ALWAYS_INLINE void start_read(struct request *request)
{
	struct namespace_view *view = find_clear_way(request, &read_command);

	if (unlikely(!view || request->iov_count > 0 || is_forced(request))) {
		request_dispatch(request, NVME_STATUS_SUCCESS);
	} else if (likely(try_constant_zeros(request, view) || request_try_small_buffer(request))) {
		view_enter(view, request);
		submit_read(request);
	} else {
		start_long_read(request, view);
	}
}

static OUT_OF_LINE void start_write(struct request *request)
{
	struct namespace_view *view = find_clear_way(request, &write_command);

	if (unlikely(!view || request->iov_count == 0 || view->locked_count > 0 || view->bdev->read_only ||
		     request->length > request->queue->options->max_io_size)) {
		request_dispatch(request, NVME_STATUS_SUCCESS);
		return;
	}
	view_enter(view, request);
	submit_write(request);
}

void transfer_or_dispatch(struct request *request)
{
	if (likely(request->command.opcode == NVME_NVM_READ))
		start_read(request);
	else if (request->command.opcode == NVME_NVM_WRITE)
		start_write(request);
	else
		request_dispatch(request, NVME_STATUS_SUCCESS);
}
