/*
 * Copy, Compare, and Compare and Write, for modules that lack them. Each reads through one scratch buffer.
 * Its reads and writes meet the rate limits and locks like any others.
 */
#include "bdev/core.h"

#include <string.h>

struct emulation {
	struct bdev_io *parent;
	struct bdev_io child;
	struct iovec iov;
	struct buffer_claim scratch;
	struct bdev_lock lock;
	bool has_lock;
	uint32_t blocks_done;
	enum nvme_status status;
};

_Static_assert(sizeof(struct emulation) <= BDEV_SCRATCH_CONTEXT, "an emulation lies in its buffer's context");

bool bdev_is_emulated(const struct bdev *bdev, enum bdev_io_type type)
{
	return (type == BDEV_IO_COPY || type == BDEV_IO_COMPARE || type == BDEV_IO_COMPARE_AND_WRITE) &&
	       !bdev_is_native(bdev, type);
}

static struct emulation *emulation_of(struct bdev_io *child)
{
	return container_of(child, struct emulation, child);
}

static void complete_parent(struct emulation *emulation)
{
	struct buffer_claim scratch = emulation->scratch;

	bdev_io_complete(emulation->parent, emulation->status);
	buffer_claim_release(&scratch);
}

static void unlocked(struct bdev_lock *lock)
{
	complete_parent(container_of(lock, struct emulation, lock));
}

static void finish(struct emulation *emulation, enum nvme_status status)
{
	emulation->status = status;
	if (emulation->has_lock)
		bdev_unlock(&emulation->lock, unlocked);
	else
		complete_parent(emulation);
}

/* The parent's checks hold for its children. */
static void submit_child(struct emulation *emulation)
{
	const struct bdev_io *parent = emulation->parent;
	struct bdev_io *child = &emulation->child;

	bdev_io_begin(parent->channel, child);
	child->state =
		STATE_NOT_STARTED | (emulation->has_lock ? STATE_OWNS_LOCK : parent->state & STATE_OWNS_LOCK);
	bdev_io_trace_begin(parent->channel, child);
	bdev_rate_admit(child);
}

static void read_next(struct emulation *emulation);

static void all_written(struct bdev_io *child)
{
	finish(emulation_of(child), child->status);
}

static void write_all(struct emulation *emulation)
{
	struct bdev_io *parent = emulation->parent;

	parent->has_matched = true;
	emulation->child = (struct bdev_io){ .type = BDEV_IO_WRITE,
					     .flags = parent->flags,
					     .iov_count = parent->iov_count,
					     .block_count = parent->block_count,
					     .block = parent->block,
					     .iov = parent->iov,
					     .done = all_written };
	submit_child(emulation);
}

/* The blocks in the scratch buffer have been compared, or written. */
static void advance(struct bdev_io *child)
{
	struct emulation *emulation = emulation_of(child);

	emulation->blocks_done += child->block_count;
	if (!child->status && emulation->blocks_done < emulation->parent->block_count)
		read_next(emulation);
	else if (!child->status && emulation->parent->type == BDEV_IO_COMPARE_AND_WRITE)
		write_all(emulation);
	else
		finish(emulation, child->status);
}

static bool matches(const struct emulation *emulation)
{
	const struct bdev_io *parent = emulation->parent;
	struct iov_cursor expected = { parent->type == BDEV_IO_COMPARE ? parent->iov : parent->compare_iov,
				       (size_t)emulation->blocks_done * parent->channel->bdev->block_size };
	const char *found = emulation->iov.iov_base;

	for (size_t done = 0; done < emulation->iov.iov_len;) {
		struct iovec segment = iov_next(&expected, emulation->iov.iov_len - done);

		if (memcmp(segment.iov_base, found + done, segment.iov_len) != 0)
			return false;
		done += segment.iov_len;
	}
	return true;
}

static void was_read(struct bdev_io *child)
{
	struct emulation *emulation = emulation_of(child);
	const struct bdev_io *parent = emulation->parent;

	if (child->status) {
		finish(emulation, child->status);
	} else if (parent->type == BDEV_IO_COPY) {
		child->type = BDEV_IO_WRITE;
		child->flags = parent->flags;
		child->block = parent->block + emulation->blocks_done;
		child->done = advance;
		submit_child(emulation);
	} else if (matches(emulation)) {
		advance(child);
	} else {
		finish(emulation, NVME_STATUS_COMPARE_FAILURE | NVME_STATUS_DNR);
	}
}

static void read_next(struct emulation *emulation)
{
	const struct bdev_io *parent = emulation->parent;
	uint32_t block_size = parent->channel->bdev->block_size;
	uint32_t count =
		MIN(parent->block_count - emulation->blocks_done, (uint32_t)BDEV_LARGE_BUFFER / block_size);

	emulation->iov.iov_len = (size_t)count * block_size;
	emulation->child = (struct bdev_io){
		.type = BDEV_IO_READ,
		.iov_count = 1,
		.block_count = count,
		.block = (parent->type == BDEV_IO_COPY ? parent->source_block : parent->block) +
			 emulation->blocks_done,
		.iov = &emulation->iov,
		.done = was_read,
	};
	submit_child(emulation);
}

static void locked(struct bdev_lock *lock)
{
	read_next(container_of(lock, struct emulation, lock));
}

/* The buffer comes before the lock, since a Copy may wait for the lock while it holds a buffer. */
static void start_first(struct bdev_channel_core *core)
{
	struct bdev_io *io = list_pop(&core->to_emulate, struct bdev_io, link);
	const struct buffer *buffer = core->scratch.buffers;
	struct emulation *emulation = buffer->context;

	*emulation = (struct emulation){
		.parent = io,
		.iov.iov_base = buffer->data,
		.scratch = core->scratch,
		.has_lock = io->type == BDEV_IO_COMPARE_AND_WRITE && !(io->state & STATE_OWNS_LOCK),
	};
	core->scratch = (struct buffer_claim){ 0 };
	if (emulation->has_lock)
		bdev_lock_range(io->channel->bdev, &emulation->lock, io->block, io->block_count,
				io->channel->reactor, locked);
	else
		read_next(emulation);
}

static void scratch_granted(struct buffer_claim *claim);

static void start_waiting(struct bdev_channel_core *core)
{
	while (!list_is_empty(&core->to_emulate) && !list_is_linked(&core->scratch.link)) {
		if (buffer_claim_try(&core->scratch, &core->scratch_account, 1))
			start_first(core);
		else
			buffer_claim_wait(&core->scratch, &core->scratch_account, 1, scratch_granted);
	}
}

static void scratch_granted(struct buffer_claim *claim)
{
	struct bdev_channel_core *core = container_of(claim, struct bdev_channel_core, scratch);

	start_first(core);
	start_waiting(core);
}

void bdev_emulate(struct bdev_io *io)
{
	io->route = ROUTE_EMULATED;
	io->has_matched = false;
	list_append(&io->channel->core->to_emulate, &io->link);
	start_waiting(io->channel->core);
}
