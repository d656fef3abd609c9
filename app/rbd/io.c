/* I/O: submitted on a reactor, and completed from a thread of Ceph's. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "disk.h"

#define COMPARE_BYTES 512	   /* librbd 16 refuses a longer compare and write. */
#define MAX_RANGE_BYTES (1U << 28) /* Each object in a range is a request to an OSD. */
#define EBLOCKLISTED ESHUTDOWN
#define INTERNAL_PATH_ERROR 0x300 /* The NVMe status on which a host tries another path. */
#define CANCEL_DELAY_NS 5000000000ULL

struct channel {
	struct disk *disk;
	struct heddle_timer *cancel_timer;
	atomic_uint outstanding;
	struct transfer *held; /* Writes that wait for a check of the other gateways, oldest first. */
	struct transfer **held_end;
};

struct transfer {
	struct channel *channel;
	struct heddle_bdev_io *io;
	struct heddle_bdev_request request;
	uint64_t arrived;
	struct transfer *next_held;
	ssize_t bytes_to_read;
	/* Of a compare and write, which takes no vectors: what must be there, and what replaces it. */
	char pair[];
};

void io_describe(struct heddle_bdev_info *info)
{
	/* With no cache, Ceph acknowledges a write when every replica has stored it. */
	info->flags |= HEDDLE_BDEV_DOES_FUA | HEDDLE_BDEV_UNMAPPED_READS_ZEROS;
	info->ops = HEDDLE_BDEV_OP(HEDDLE_BDEV_READ) | HEDDLE_BDEV_OP(HEDDLE_BDEV_WRITE) |
		    HEDDLE_BDEV_OP(HEDDLE_BDEV_FLUSH) | HEDDLE_BDEV_OP(HEDDLE_BDEV_WRITE_ZEROES) |
		    HEDDLE_BDEV_OP(HEDDLE_BDEV_UNMAP);
	info->max_range_blocks = MAX_RANGE_BYTES / info->block_size;
	if (info->block_size == COMPARE_BYTES) {
		info->ops |= HEDDLE_BDEV_OP(HEDDLE_BDEV_COMPARE_AND_WRITE);
		info->max_compare_blocks = 1;
	}
}

/* librbd cannot cancel, and a write that we failed could still land after its retry. So this only tells. */
static void cancel_overdue(void *state)
{
	const struct channel *channel = state;
	unsigned int outstanding = channel->outstanding;

	if (outstanding > 0)
		heddle_log(HEDDLE_LOG_WARNING,
			   "%s: waiting for Ceph, which holds %u of its commands. If the target ends first, "
			   "fence it: ceph osd blocklist add %s",
			   channel->disk->label, outstanding, channel->disk->address);
}

int io_open_channel(void *user, struct heddle_bdev_channel *channel, void **state)
{
	struct channel *own = calloc(1, sizeof(*own));
	int result = own ? heddle_timer_create(heddle_bdev_channel_loop(channel), cancel_overdue, own,
					       &own->cancel_timer)
			 : -ENOMEM;

	if (result != 0) {
		free(own);
		return result;
	}
	own->disk = user;
	own->held_end = &own->held;
	*state = own;
	return 0;
}

void io_expedite(void *state)
{
	heddle_timer_start(((struct channel *)state)->cancel_timer, CANCEL_DELAY_NS);
}

void io_close_channel(void *state)
{
	heddle_timer_destroy(((struct channel *)state)->cancel_timer);
	free(state);
}

const char *io_describe_error(int code)
{
	return code == -EBLOCKLISTED ? "this gateway is on Ceph's blocklist; restart it" : strerror(-code);
}

static int result_of(const struct transfer *transfer, ssize_t returned)
{
	/* A read is cut short at the end of an image that has shrunk; the rest of its buffer is stale. */
	if (returned >= transfer->bytes_to_read)
		return 0;

	struct disk *disk = transfer->channel->disk;
	int code = returned < 0 ? (int)returned : -EIO;

	if (code == -EILSEQ)
		return code;
	if (atomic_exchange(&disk->last_error, code) != code)
		heddle_log(HEDDLE_LOG_ERROR, "%s: I/O fails: %s", disk->label, io_describe_error(code));
	if (code == -EBLOCKLISTED)
		return INTERNAL_PATH_ERROR;
	if (code == -EDQUOT)
		return -ENOSPC;
	return code == -ENOSPC || code == -EROFS ? code : -EIO;
}

static void complete(rbd_completion_t completion, void *user)
{
	struct transfer *transfer = user;
	struct heddle_bdev_io *io = transfer->io;
	int result = result_of(transfer, rbd_aio_get_return_value(completion));

	rbd_aio_release(completion);
	transfer->channel->outstanding--;
	free(transfer);
	heddle_bdev_io_complete_async(io, result);
}

static void gather(char *to, const struct iovec *iov)
{
	for (size_t left = COMPARE_BYTES; left > 0; iov++) {
		size_t length = iov->iov_len < left ? iov->iov_len : left;

		to = mempcpy(to, iov->iov_base, length);
		left -= length;
	}
}

static int start(struct transfer *transfer, rbd_completion_t completion)
{
	const struct heddle_bdev_request *request = &transfer->request;
	const struct disk *disk = transfer->channel->disk;
	rbd_image_t image = disk->image;
	uint64_t offset = request->block * disk->block_size;
	size_t length = (size_t)request->block_count * disk->block_size;

	switch (request->op) {
	case HEDDLE_BDEV_READ:
		transfer->bytes_to_read = (ssize_t)length;
		return rbd_aio_readv(image, request->iov, (int)request->iov_count, offset, completion);
	case HEDDLE_BDEV_WRITE:
		return rbd_aio_writev(image, request->iov, (int)request->iov_count, offset, completion);
	case HEDDLE_BDEV_FLUSH:
		return rbd_aio_flush(image, completion);
	case HEDDLE_BDEV_UNMAP:
	case HEDDLE_BDEV_WRITE_ZEROES:
		/* This frees what rbd_aio_discard() does, and also zeroes the edges, which that one skips. */
		return rbd_aio_write_zeroes(image, offset, length, completion, 0, 0);
	case HEDDLE_BDEV_COMPARE_AND_WRITE:
		gather(transfer->pair, request->compare_iov);
		gather(transfer->pair + COMPARE_BYTES, request->iov);
		return (int)rbd_aio_compare_and_write(image, offset, COMPARE_BYTES, transfer->pair,
						      transfer->pair + COMPARE_BYTES, completion, NULL, 0);
	default:
		return -EOPNOTSUPP;
	}
}

static void fail(struct transfer *transfer, int result)
{
	transfer->channel->outstanding--;
	heddle_bdev_io_complete(transfer->io, result);
	free(transfer);
}

static void send_to_ceph(struct transfer *transfer)
{
	rbd_completion_t completion;
	int result = rbd_aio_create_completion(transfer, complete, &completion);

	if (result == 0) {
		result = start(transfer, completion);
		if (result >= 0)
			return;
		rbd_aio_release(completion);
	}
	fail(transfer, result);
}

void io_resume(void *state)
{
	struct channel *channel = state;
	struct disk *disk = channel->disk;

	for (struct transfer *first; (first = channel->held);) {
		bool has_failed = disk->has_check_failed;
		bool is_allowed = !has_failed && monitor_allows_write(disk, first->arrived);

		if (!has_failed && !is_allowed)
			return;
		channel->held = first->next_held;
		if (is_allowed)
			send_to_ceph(first);
		else
			fail(first, INTERNAL_PATH_ERROR);
	}
	channel->held_end = &channel->held;
}

static bool must_hold(struct transfer *transfer)
{
	struct disk *disk = transfer->channel->disk;
	uint32_t op = transfer->request.op;

	if (disk->monitor_fd < 0 || op == HEDDLE_BDEV_READ || op == HEDDLE_BDEV_FLUSH)
		return false;
	transfer->arrived = monitor_now();
	return !monitor_allows_write(disk, transfer->arrived) || transfer->channel->held;
}

void io_submit(void *state, struct heddle_bdev_io *io)
{
	struct heddle_bdev_request request = { .size = sizeof(request) };
	struct channel *channel = state;
	int result = heddle_bdev_io_get(io, &request);
	size_t pair_size = request.op == HEDDLE_BDEV_COMPARE_AND_WRITE ? 2 * COMPARE_BYTES : 0;
	struct transfer *transfer = result < 0 ? NULL : malloc(sizeof(*transfer) + pair_size);

	if (!transfer) {
		heddle_bdev_io_complete(io, result < 0 ? result : -ENOMEM);
		return;
	}
	*transfer = (struct transfer){ .channel = channel, .io = io, .request = request };
	channel->outstanding++;
	if (must_hold(transfer)) {
		*channel->held_end = transfer;
		channel->held_end = &transfer->next_held;
	} else {
		send_to_ceph(transfer);
	}
}
