/* Fused Compare and Write: pairing the halves, and fetching their data. */
#include "nvmf/command/fused.h"

#include "nvme/identify.h"
#include "nvmf/admission.h"
#include "nvmf/command/compare.h"
#include "nvmf/command/io.h"

/* Each half fits one buffer. A range lock could cover more, but it stalls other writers meanwhile. */
#define FUSED_MAX_BYTES (32 * KIB)

bool fused_is_offered(const struct transport_options *options)
{
	return !(options->masked_fuses & NVME_FUSES_COMPARE_AND_WRITE) &&
	       !(options->masked_oncs & NVME_ONCS_COMPARE);
}

uint32_t fused_max_blocks(const struct bdev *bdev, const struct transport_options *options)
{
	uint32_t blocks = MAX(MIN(FUSED_MAX_BYTES, options->max_io_size) / bdev->block_size, 1);
	uint32_t native = bdev->limits.max_blocks[BDEV_IO_COMPARE_AND_WRITE];

	return native ? MIN(blocks, native) : blocks;
}

enum nvme_status fused_partner_status(const struct request *write, enum nvme_status status)
{
	if (!status)
		return write->status;
	/* Both halves must fail over, or neither. */
	if (nvme_status_is_path_error(status))
		return status;
	return NVME_STATUS_ABORTED_FAILED_FUSED | (status & NVME_STATUS_DNR);
}

static void finish_pair(struct bdev_io *io)
{
	struct request *compare = request_of_io(io);
	enum nvme_status status = io->compare_succeeded ? NVME_STATUS_SUCCESS : io->status;

	compare->fused_partner->status = io->status;
	compare_count(compare, status);
	request_complete(compare, status);
}

static void run_pair(struct request *compare)
{
	const struct request *write = compare->fused_partner;

	io_prepare(compare, BDEV_IO_COMPARE_AND_WRITE, compare->first_block, compare->block_count, write->iov,
		   write->iov_count);
	compare->io.flags = io_write_flags(write, write->command.rw.control);
	compare->io.compare_iov = compare->iov;
	compare->io.compare_succeeded = false;
	io_submit(compare, finish_pair);
}

static const struct command_type pair_command = {
	.execute = ns_channel_execute,
	.run = run_pair,
	.denied_by = ACCESS_NO_WRITE,
	.writes = true,
};

struct request *fused_fetched(struct request *request, enum nvme_status *status)
{
	struct request *partner = request->fused_partner;

	request->is_fetching = false;
	request->status = *status;
	if (partner->is_fetching)
		return NULL;
	if (!*status)
		*status = partner->status;
	return request->type == &pair_command ? request : partner;
}

static void fetch_pair(struct request *compare)
{
	struct request *write = compare->fused_partner;
	bool fetch_compare = compare->is_fetching = compare->iov_count == 0;
	bool fetch_write = write->is_fetching = write->iov_count == 0;

	if (fetch_write) {
		buffer_allocation_split(&compare->allocation, &write->allocation);
		request_use_allocation(write);
	}
	if (fetch_compare) {
		request_use_allocation(compare);
		request_fetch(compare);
	}
	if (fetch_write)
		request_fetch(write);
}

/* Both halves get their buffers at once: a first half that held one and waited could deadlock the pool. */
static void start_pair(struct request *compare, struct request *write)
{
	enum bdev_pool_kind kind = compare->length <= BDEV_SMALL_BUFFER ? BDEV_POOL_SMALL : BDEV_POOL_LARGE;
	uint32_t count = (compare->iov_count == 0) + (write->iov_count == 0);

	compare->type = &pair_command;
	compare->fused_partner = write;
	write->fused_partner = compare;
	admission_start_with(compare, kind, count, count > 0 ? fetch_pair : ns_channel_execute);
}

/* For a half that is right in itself. */
static enum nvme_status check_half(struct request *request, uint8_t opcode)
{
	const struct queue *queue = request->queue;
	enum nvme_status status;

	if (queue->state != QUEUE_IO || request->command.opcode != opcode ||
	    !fused_is_offered(queue->options))
		return REQUEST_BAD_FIELD(request, flags);

	const struct ns_channel *ns_channel = ns_channel_find(request, request->type, &status);

	if (!ns_channel)
		return status;
	if (!bdev_supports(ns_channel->bdev, BDEV_IO_COMPARE_AND_WRITE))
		return REQUEST_BAD_FIELD(request, flags);
	if (request->block_count > fused_max_blocks(ns_channel->bdev, queue->options))
		return REQUEST_SET_ERROR(request, NVME_STATUS_ATOMIC_WRITE_UNIT_EXCEEDED, rw.nlb);
	return NVME_STATUS_SUCCESS;
}

static bool same_blocks(const struct request *a, const struct request *b)
{
	return a->generation == b->generation && a->first_block == b->first_block &&
	       a->block_count == b->block_count;
}

static void receive_second(struct request *compare, struct request *write, enum nvme_status status)
{
	write->status = status ? status : check_half(write, NVME_NVM_WRITE);
	if (!compare->status && !write->status && !same_blocks(compare, write))
		compare->status = write->status = REQUEST_BAD_FIELD(write, rw.slba);
	if (!compare->status && !write->status) {
		start_pair(compare, write);
		return;
	}

	enum nvme_status first =
		compare->status ? compare->status : fused_partner_status(compare, write->status);
	enum nvme_status second =
		write->status ? write->status : fused_partner_status(write, compare->status);

	request_complete(compare, first);
	request_complete(write, second);
}

bool fused_receive(struct request *request, enum nvme_status status)
{
	const enum nvme_status missing = NVME_STATUS_ABORTED_MISSING_FUSED | NVME_STATUS_DNR;
	struct queue *queue = request->queue;
	struct request *first = queue->first_fused;
	uint8_t half = request->command.flags & NVME_FUSE;

	queue->first_fused = NULL;
	if (first && half == NVME_FUSE_SECOND) {
		receive_second(first, request, status);
		return true;
	}
	if (first)
		request_complete(first, first->status ? first->status : missing);
	if (half == 0)
		return false;
	if (half == NVME_FUSE_FIRST && queue->state == QUEUE_IO && !queue->is_closing) {
		request->status = status ? status : check_half(request, NVME_NVM_COMPARE);
		queue->first_fused = request;
	} else if (half == NVME_FUSE_SECOND && queue->state == QUEUE_IO) {
		request_complete(request, missing);
	} else {
		request_complete(request, REQUEST_BAD_FIELD(request, flags));
	}
	return true;
}
