/* Channels, and the way of an I/O: checks, rate limit, child I/Os, the module, an FUA's flush, the counters.
 */
#include "bdev/core.h"
#include "util/trace.h"

#include <errno.h>
#include <stdlib.h>

static bool module_does(const struct bdev *bdev, enum bdev_io_type type)
{
	return bdev->io_types & BDEV_IO_BIT(type);
}

static bool changes_data(enum bdev_io_type type)
{
	return type != BDEV_IO_READ && type != BDEV_IO_FLUSH;
}

static uint32_t direct_blocks(const struct bdev *bdev, enum bdev_io_type type)
{
	const struct bdev_limits *limits = &bdev->limits;

	if (!module_does(bdev, type) || type == BDEV_IO_FLUSH || type == BDEV_IO_COPY)
		return 0;
	if ((bdev->read_only && changes_data(type)) || bdev_rate_applies(bdev, type))
		return 0;
	if (bdev_io_type_has_data(type) && (limits->boundary || limits->max_segments))
		return 0;
	return limits->max_blocks[type] ? limits->max_blocks[type] : UINT32_MAX;
}

void bdev_update_direct_blocks(struct bdev *bdev)
{
	for (enum bdev_io_type type = 0; type < BDEV_IO_TYPES; type++)
		bdev->direct_blocks[type] = direct_blocks(bdev, type);
}

static int check_io(const struct bdev *bdev, const struct bdev_io *io)
{
	uint32_t max_blocks = bdev->limits.max_blocks[io->type];

	if (io->type == BDEV_IO_FLUSH)
		return 0;
	if (bdev->read_only && changes_data(io->type))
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

void bdev_dispatch(struct bdev_io *io)
{
	struct bdev_channel *channel = io->channel;

	if (io->type == BDEV_IO_FLUSH && !module_does(channel->bdev, BDEV_IO_FLUSH))
		bdev_io_complete(io, NVME_STATUS_SUCCESS);
	else if (bdev_io_needs_split(io))
		bdev_io_split(io);
	else
		channel->submit(channel, io);
}

static void trace_submission(const struct bdev_io *io)
{
	uint64_t length = (uint64_t)io->block_count * io->channel->bdev->block_size;

	trace_record(TRACE_BDEV, TRACE_BEGIN, io,
		     &(struct trace_entry){ .opcode = io->type,
					    .block = io->block,
					    .length = (uint32_t)MIN(length, UINT32_MAX) });
}

int bdev_submit_slow(struct bdev_channel *channel, struct bdev_io *io)
{
	int result = check_io(channel->bdev, io);

	if (trace_is_on(TRACE_BDEV))
		trace_submission(io);
	if (result < 0)
		return result;
	if (bdev_rate_applies(channel->bdev, io->type))
		bdev_rate_admit(io);
	else
		bdev_dispatch(io);
	return 0;
}

/* Returns true if the I/O is not ready to go back to its caller. */
static OUT_OF_LINE bool complete_indirect(struct bdev_io *io)
{
	const struct bdev *bdev = io->channel->bdev;

	if (io->route & ROUTE_CHILD) {
		bdev_child_completed(io);
		return true;
	}
	if (io->route & ROUTE_FUA_FLUSH) {
		io->type = io->route & ROUTE_SAVED_TYPE;
		return false;
	}
	if (!bdev->write_cache || bdev->native_fua || io->type == BDEV_IO_FLUSH ||
	    io->status != NVME_STATUS_SUCCESS)
		return false;
	io->route = ROUTE_FUA_FLUSH | io->type;
	io->type = BDEV_IO_FLUSH;
	bdev_dispatch(io);
	return true;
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
static void deliver(struct task *task)
{
	struct bdev_channel *channel = container_of(task, struct bdev_channel, deliver);
	struct bdev_channel_core *core = channel->core;
	uint64_t now = channel->reactor->now;
	struct list due;

	list_init(&due);
	list_append_all(&due, &channel->completed);
	for (struct bdev_io *io; (io = list_pop(&due, struct bdev_io, link));) {
		if (unlikely(io->route | (io->flags & BDEV_IO_FUA)) && complete_indirect(io))
			continue;
		count_io(core, io, now);
		trace_end(TRACE_BDEV, io, io->status);
		io->done(io);
	}
}

void bdev_channel_free(struct bdev_channel *channel)
{
	if (channel->core)
		free(channel->core->children);
	free(channel->core);
	free(channel);
}

static struct bdev_channel *create_channel(struct bdev *bdev, struct reactor *reactor)
{
	struct bdev_channel *channel = calloc(1, MAX(bdev->module->channel_size, sizeof(*channel)));

	if (!channel)
		return NULL;
	channel->bdev = bdev;
	channel->reactor = reactor;
	channel->submit = bdev->module->submit;
	channel->deliver.run = deliver;
	list_init(&channel->completed);
	channel->core = calloc(1, sizeof(*channel->core));
	if (!channel->core || bdev_children_init(channel) < 0) {
		bdev_channel_free(channel);
		return NULL;
	}
	bdev_rate_init(channel);
	bdev->core->channels[reactor->index] = channel;
	return channel;
}

int bdev_channel_open(struct bdev *bdev, struct reactor *reactor, struct bdev_channel **opened)
{
	if (reactor->index >= runtime_reactor_count())
		return -EINVAL;

	struct bdev_channel *channel = bdev->core->channels[reactor->index];

	if (!channel)
		channel = create_channel(bdev, reactor);
	if (!channel)
		return -ENOMEM;
	if (channel->core->users == 0) {
		channel->expedited = bdev->core->expedited;

		int result = bdev->module->open_channel ? bdev->module->open_channel(channel) : 0;

		if (result < 0)
			return result;
	}
	channel->core->users++;
	*opened = channel;
	return 0;
}

void bdev_channel_close(struct bdev_channel *channel)
{
	if (--channel->core->users == 0 && channel->bdev->module->close_channel)
		channel->bdev->module->close_channel(channel);
}

void bdev_channel_reconfigure(struct bdev_channel *channel)
{
	if (channel->core->users == 0)
		return;
	channel->expedited = channel->bdev->core->expedited;
	bdev_rate_reconfigure(channel);
	if (channel->bdev->module->reconfigure)
		channel->bdev->module->reconfigure(channel);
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
