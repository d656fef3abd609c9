/* Read and Write, and the fast path that nearly all of them take. */
#include "nvmf/command/rw.h"

#include "nvmf/accounting.h"
#include "nvmf/admission.h"
#include "nvmf/command/io.h"

/* request_complete() for the usual outcome. */
static ALWAYS_INLINE void finish(struct request *request, enum io_kind kind)
{
	struct ns_channel *ns_channel = request->ns_channel;

	if (unlikely(request->io.status)) {
		io_complete(&request->io);
		return;
	}
	ns_channel_leave(request, kind == IO_KIND_READ ? &read_command : &write_command);
	if (kind == IO_KIND_WRITE)
		fence_forget_write(request);
	request_account(request, kind, ns_channel, NVME_STATUS_SUCCESS);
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

/* Admission has seen to the bdev's rate limits. */
static ALWAYS_INLINE void submit(struct request *request, void (*done)(struct bdev_io *io))
{
	request->io.done = done;
	io_fail_if_refused(&request->io, bdev_submit_past_limits(request->ns_channel->channel, &request->io));
}

static ALWAYS_INLINE void prepare_read(struct request *request)
{
	io_prepare(request, BDEV_IO_READ, request->first_block, request->block_count, request->iov,
		   request->iov_count);
}

static ALWAYS_INLINE void submit_read(struct request *request)
{
	prepare_read(request);
	submit(request, finish_read);
}

static ALWAYS_INLINE void submit_write(struct request *request)
{
	io_prepare(request, BDEV_IO_WRITE, request->first_block, request->block_count, request->iov,
		   request->iov_count);
	request->io.flags = io_write_flags(request, request->command.rw.control);
	submit(request, finish_write);
}

static void read_after_flush(struct bdev_io *io)
{
	if (io->status) {
		io_complete(io);
		return;
	}
	prepare_read(request_of_io(io));
	io_submit_next(request_of_io(io), finish_read);
}

static bool is_fua(const struct request *request)
{
	return from_le16(request->command.rw.control) & NVME_RW_FUA;
}

static void run_read(struct request *request)
{
	/* With FUA the data must come from the medium, so it has to be there first. */
	if (is_fua(request) && request->ns_channel->bdev->write_cache) {
		io_prepare(request, BDEV_IO_FLUSH, 0, 0, NULL, 0);
		submit(request, read_after_flush);
	} else {
		submit_read(request);
	}
}

const struct command_type read_command = {
	.parse = io_parse_rw,
	.execute = ns_channel_execute,
	.run = run_read,
	.denied_by = ACCESS_NO_READ,
};

const struct command_type write_command = {
	.parse = io_parse_rw,
	.execute = ns_channel_execute,
	.run = submit_write,
	.denied_by = ACCESS_NO_WRITE,
	.writes = true,
};

/*
 * The namespace, if a plain command on an I/O queue passes the checks of parsing and admission. They are the
 * ones that request_dispatch() makes, so it finds the same fault again, and reports it.
 */
static ALWAYS_INLINE struct ns_channel *find_for_fast_path(struct request *request,
							   const struct command_type *type)
{
	const struct queue *queue = request->queue;
	enum nvme_status status;

	if (unlikely(queue->state != QUEUE_IO || queue->first_fused ||
		     request->command.flags != NVME_PSDT_SGL || request_check_data_pointer(request)))
		return NULL;
	request->type = type;

	struct ns_channel *ns_channel = io_find_rw(request, type, &status);

	if (unlikely(!ns_channel || request_is_fenced(request) || admission_has_limits(queue, ns_channel)))
		return NULL;
	return ns_channel;
}

/* What is known to be zeros needs no buffer: it is sent from memory that nobody can write. */
static ALWAYS_INLINE bool try_get_read_buffer(struct request *request, const struct ns_channel *ns_channel)
{
	if (likely(!request->queue->ops->needs_no_memory_registration ||
		   !ns_channel->bdev->reads_only_zeros) ||
	    request->length > sizeof(bdev_zeros))
		return likely(admission_try_small_buffer(request, ns_channel)) ||
		       admission_try_buffers(request, ns_channel);
	request->iov[0] = (struct iovec){ (void *)bdev_zeros, request->length };
	request->iov_count = 1;
	return true;
}

static ALWAYS_INLINE void start_read(struct request *request)
{
	struct ns_channel *ns_channel = find_for_fast_path(request, &read_command);

	if (unlikely(!ns_channel || is_fua(request) || !try_get_read_buffer(request, ns_channel))) {
		request_dispatch(request, NVME_STATUS_SUCCESS);
		return;
	}
	ns_channel_enter(ns_channel, request, &read_command);
	submit_read(request);
}

static OUT_OF_LINE void start_write(struct request *request)
{
	struct ns_channel *ns_channel =
		request->iov_count > 0 ? find_for_fast_path(request, &write_command) : NULL;

	if (unlikely(!ns_channel)) {
		request_dispatch(request, NVME_STATUS_SUCCESS);
		return;
	}
	if (unlikely(request->queue->binding.fence->orders_writes)) {
		ns_channel_execute(request);
		return;
	}
	ns_channel_enter(ns_channel, request, &write_command);
	submit_write(request);
}

void rw_fast_path(struct request *request)
{
	if (likely(request->command.opcode == NVME_NVM_READ))
		start_read(request);
	else if (request->command.opcode == NVME_NVM_WRITE)
		start_write(request);
	else
		request_dispatch(request, NVME_STATUS_SUCCESS);
}
