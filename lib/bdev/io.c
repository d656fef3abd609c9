/* The start and the end of an I/O: its checks, an FUA's flush, and the counters. */
#include "bdev/core.h"

#include <errno.h>

static uint32_t fast_path_max_blocks(const struct bdev *bdev, enum bdev_io_type type)
{
	const struct bdev_limits *limits = &bdev->limits;

	if (!bdev_is_native(bdev, type) || type == BDEV_IO_FLUSH || type == BDEV_IO_COPY)
		return 0;
	if ((bdev->read_only || bdev->write_through || bdev->core->overlaps) && bdev_io_type_writes(type))
		return 0;
	if (bdev->serialize_overlap || bdev_qos_applies(bdev, type))
		return 0;
	if (bdev_io_type_has_data(type) && (limits->boundary || limits->max_segments))
		return 0;
	return limits->max_blocks[type] ? limits->max_blocks[type] : UINT32_MAX;
}

void bdev_update_fast_path(struct bdev *bdev)
{
	for (enum bdev_io_type type = 0; type < BDEV_IO_TYPES; type++)
		bdev->fast_path_max_blocks[type] = fast_path_max_blocks(bdev, type);
}

static int check_io(const struct bdev *bdev, const struct bdev_io *io)
{
	uint32_t max_blocks = bdev->limits.max_blocks[io->type];

	if (io->type == BDEV_IO_FLUSH)
		return 0;
	if (bdev->read_only && bdev_io_type_writes(io->type))
		return -EROFS;
	if (!bdev_supports(bdev, io->type))
		return -EOPNOTSUPP;
	if (!bdev_has_blocks(bdev, io->block, io->block_count))
		return -ERANGE;
	if (io->type == BDEV_IO_COPY) {
		if (!bdev_has_blocks(bdev, io->source_block, io->block_count))
			return -ERANGE;
		if (io->source_block < io->block + io->block_count &&
		    io->block < io->source_block + io->block_count)
			return -EINVAL;
	}
	if (io->type == BDEV_IO_COMPARE_AND_WRITE && max_blocks && io->block_count > max_blocks)
		return -EINVAL;
	return io->block_count > 0 ? 0 : -EINVAL;
}

static int submit(struct bdev_channel *channel, struct bdev_io *io, uint16_t state)
{
	int result = check_io(channel->bdev, io);

	assert(channel->core->users > 0);
	if (result < 0)
		return result;
	if (!timer_is_running(&channel->watchdog))
		bdev_start_watchdog(channel);
	bdev_io_begin(channel, io);
	io->state = state | STATE_NOT_STARTED;
	if (bdev_is_emulated(channel->bdev, io->type)) {
		bdev_emulate(io);
	} else {
		bdev_io_trace_begin(channel, io);
		bdev_qos_submit(io);
	}
	return 0;
}

int bdev_submit_slow(struct bdev_channel *channel, struct bdev_io *io)
{
	return submit(channel, io, 0);
}

int bdev_submit_past_limits_slow(struct bdev_channel *channel, struct bdev_io *io)
{
	return submit(channel, io, STATE_PASSED_LIMITS);
}

int bdev_resubmit(struct bdev_io *io)
{
	return submit(io->channel, io, io->state & (STATE_AWAITED | STATE_OWNS_LOCK | STATE_PASSED_LIMITS));
}

int bdev_submit_locked(struct bdev_channel *channel, struct bdev_io *io)
{
	return submit(channel, io, STATE_OWNS_LOCK);
}

static bool needs_flush(const struct bdev_io *io)
{
	const struct bdev *bdev = io->channel->bdev;

	if (!(io->flags & BDEV_IO_FUA) || io->type == BDEV_IO_FLUSH || io->status != NVME_STATUS_SUCCESS)
		return false;
	/* Neither NVMe nor SCSI has an FUA for an unmap. */
	return (bdev->write_cache || bdev->write_through) && (!bdev->native_fua || io->type == BDEV_IO_UNMAP);
}

static void follow_with_flush(struct bdev_io *io)
{
	if (io->type == BDEV_IO_COMPARE_AND_WRITE)
		io->compare_succeeded = true;
	io->completion_flags = COMPLETION_FUA_FLUSH | io->type;
	io->state &= ~STATE_COMPLETED;
	io->type = BDEV_IO_FLUSH;
	bdev_dispatch(io);
}

/* Returns true if the I/O needs nothing more from bdev_process_completions(). */
static OUT_OF_LINE bool complete_indirect(struct bdev_io *io)
{
	if (io->completion_flags & COMPLETION_SPLIT_CHILD) {
		bdev_split_child_completed(io);
		return true;
	}
	if (io->completion_flags & COMPLETION_EMULATED) {
		list_remove(&io->in_flight);
		io->done(io);
		return true;
	}
	if (io->completion_flags & COMPLETION_SERIALIZED)
		bdev_overlap_end(io);
	if (io->completion_flags & COMPLETION_FUA_FLUSH) {
		io->type = io->completion_flags & COMPLETION_SAVED_TYPE;
	} else if (needs_flush(io)) {
		follow_with_flush(io);
		return true;
	}
	if (io->state & STATE_FORCED_FUA)
		io->flags &= ~BDEV_IO_FUA;
	return false;
}

static inline void count_io(struct bdev_channel_core *core, const struct bdev_io *io, uint64_t now)
{
	struct type_counters *counters = &core->counters[io->type];
	uint64_t latency = now - io->started;

	if (unlikely(io->status != NVME_STATUS_SUCCESS)) {
		counter_add(&counters->errors, 1);
		return;
	}
	counter_add(&counters->operations, 1);
	counter_add(&counters->blocks, io->block_count);
	counter_add(&counters->total_latency, latency);
	counter_add(&core->latencies[latency_bucket(latency)], 1);
	if (unlikely(latency > counter_get(&counters->max_latency)))
		counter_set(&counters->max_latency, latency);
	if (unlikely(~latency > counter_get(&counters->inverse_min_latency)))
		counter_set(&counters->inverse_min_latency, ~latency);
}

/* What completes meanwhile waits for the next round, so a caller who resubmits cannot hold the reactor. */
void bdev_process_completions(struct task *task)
{
	struct bdev_channel *channel = container_of(task, struct bdev_channel, completion_task);
	struct bdev_channel_core *core = channel->core;
	struct bdev_histogram *histogram =
		atomic_load_explicit(&channel->bdev->core->histogram, memory_order_acquire);
	uint64_t now = channel->reactor->now;
	struct list due;

	list_init(&due);
	list_append_all(&due, &channel->completed);
	for (struct bdev_io *io; (io = list_pop(&due, struct bdev_io, link));) {
		if (unlikely(io->completion_flags | (io->flags & BDEV_IO_FUA)) && complete_indirect(io))
			continue;
		count_io(core, io, now);
		if (unlikely(histogram))
			bdev_histogram_count(histogram, io, now - io->started);
		trace_end(TRACE_BDEV, io, io->status);
		list_remove(&io->in_flight);
		io->done(io);
	}
	if (unlikely(!list_is_empty(&core->drains)))
		bdev_check_drains(channel);
}

enum nvme_status bdev_status_from_errno(int code, enum bdev_io_type type)
{
	switch (-code) {
	case 0:
		return NVME_STATUS_SUCCESS;
	case ERANGE:
		return NVME_STATUS_LBA_OUT_OF_RANGE | NVME_STATUS_DNR;
	case ENOSPC:
	case EDQUOT:
	case EFBIG:
		return NVME_STATUS_CAPACITY_EXCEEDED | NVME_STATUS_DNR;
	case EROFS:
		return NVME_STATUS_NAMESPACE_WRITE_PROTECTED | NVME_STATUS_DNR;
	case EOPNOTSUPP:
		return NVME_STATUS_INVALID_OPCODE | NVME_STATUS_DNR;
	case EINVAL:
		return NVME_STATUS_INVALID_FIELD | NVME_STATUS_DNR;
	case EILSEQ:
		return type == BDEV_IO_COMPARE_AND_WRITE ? NVME_STATUS_COMPARE_FAILURE | NVME_STATUS_DNR
							 : NVME_STATUS_GUARD_CHECK_ERROR;
	case EIO:
	case ENODATA:
		return type == BDEV_IO_READ ? NVME_STATUS_UNRECOVERED_READ_ERROR : NVME_STATUS_WRITE_FAULT;
	default:
		return NVME_STATUS_INTERNAL_ERROR;
	}
}
