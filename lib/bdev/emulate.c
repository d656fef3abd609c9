/*
 * Copy, Compare, and Compare and Write, for modules that lack them. Each reads through one scratch buffer.
 * Its reads and writes meet the rate limits and locks like any others.
 *
 * A Compare and Write keeps other writes off its blocks with a guard: an I/O that passes the locks and takes
 * its turn as a write does, but never reaches the module. Only the first in a region takes a lock instead.
 */
#include "bdev/core.h"

#include <string.h>

struct emulation {
	struct bdev_io *parent;
	struct bdev_io child;
	struct iovec iov;
	struct buffer_allocation scratch;
	union {
		struct bdev_io guard;
		struct bdev_lock lock;
		struct message message;
	};
	bool has_guard;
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
	struct buffer_allocation scratch = emulation->scratch;

	bdev_io_complete(emulation->parent, emulation->status);
	buffer_allocation_release(&scratch);
}

static void unlocked(struct bdev_lock *lock)
{
	complete_parent(container_of(lock, struct emulation, lock));
}

static void finish(struct emulation *emulation, enum nvme_status status)
{
	emulation->status = status;
	/* The parent's completion looks at the drains that waited for the guard. */
	if (emulation->has_guard) {
		bdev_overlap_end(&emulation->guard);
		list_remove(&emulation->guard.in_flight);
	}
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
	if (emulation->has_guard)
		child->state |= STATE_OWNS_LOCK | STATE_GUARDED;
	bdev_io_trace_begin(parent->channel, child);
	bdev_qos_submit(child);
}

static void read_next(struct emulation *emulation);

static void all_written(struct bdev_io *child)
{
	finish(emulation_of(child), child->status);
}

static void write_all(struct emulation *emulation)
{
	struct bdev_io *parent = emulation->parent;

	parent->compare_succeeded = true;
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

static void regions_locked(struct bdev_lock *lock)
{
	const struct bdev_io *parent = container_of(lock, struct emulation, lock)->parent;

	bdev_regions_set_drained(parent->channel->bdev->core->regions, parent);
	locked(lock);
}

static void guard_has_turn(struct bdev_io *guard)
{
	read_next(container_of(guard, struct emulation, guard));
}

static void exclude_writes(struct message *message)
{
	struct emulation *emulation = container_of(message, struct emulation, message);
	const struct bdev_io *parent = emulation->parent;
	struct bdev_channel *channel = parent->channel;
	struct bdev_regions *regions = channel->bdev->core->regions;
	struct bdev_io *guard = &emulation->guard;

	emulation->has_guard =
		channel->bdev->serialize_overlap || (regions && bdev_regions_are_drained(regions, parent));
	emulation->has_lock = !emulation->has_guard;
	if (emulation->has_guard) {
		*guard = (struct bdev_io){ .type = BDEV_IO_COMPARE_AND_WRITE,
					   .block_count = parent->block_count,
					   .block = parent->block,
					   .done = guard_has_turn };
		bdev_io_begin(channel, guard);
		guard->state = STATE_NOT_STARTED;
		guard->completion_flags = COMPLETION_EMULATED;
		bdev_lock_submit(guard);
	} else if (regions) {
		bdev_regions_lock(regions, parent, &emulation->lock, regions_locked);
	} else {
		bdev_lock_range(channel->bdev, &emulation->lock, parent->block, parent->block_count,
				channel->reactor, locked);
	}
}

/* On the control thread. */
static void create_regions(struct message *message)
{
	const struct bdev_channel *channel =
		container_of(message, struct emulation, message)->parent->channel;

	bdev_regions_create(channel->bdev);
	reactor_send(channel->reactor, message, exclude_writes);
}

/* The buffer comes before the lock, since a Copy may wait for the lock while it holds a buffer. */
static void start_first(struct emulation_queue *queue)
{
	struct bdev_io *io = list_pop(&queue->waiting, struct bdev_io, link);
	const struct buffer *buffer = queue->scratch.buffers;
	const struct bdev *bdev = io->channel->bdev;
	struct emulation *emulation = buffer->context;

	*emulation = (struct emulation){
		.parent = io,
		.iov.iov_base = buffer->data,
		.scratch = queue->scratch,
	};
	queue->scratch = (struct buffer_allocation){ 0 };
	if (io->type != BDEV_IO_COMPARE_AND_WRITE || (io->state & STATE_OWNS_LOCK))
		read_next(emulation);
	else if (bdev->serialize_overlap || bdev->core->regions)
		exclude_writes(&emulation->message);
	else
		reactor_send(runtime_control(), &emulation->message, create_regions);
}

static void scratch_granted(struct buffer_allocation *allocation);

static void start_waiting(struct emulation_queue *queue)
{
	while (!list_is_empty(&queue->waiting) && !list_is_linked(&queue->scratch.link)) {
		if (buffer_allocation_try(&queue->scratch, &queue->account, 1))
			start_first(queue);
		else
			buffer_allocation_wait(&queue->scratch, &queue->account, 1, scratch_granted);
	}
}

static void scratch_granted(struct buffer_allocation *allocation)
{
	struct emulation_queue *queue = container_of(allocation, struct emulation_queue, scratch);

	start_first(queue);
	start_waiting(queue);
}

void bdev_emulate(struct bdev_io *io)
{
	struct emulation_queue *queue = &io->channel->core->emulation_queues[!!(io->state & STATE_OWNS_LOCK)];

	io->completion_flags = COMPLETION_EMULATED;
	io->compare_succeeded = false;
	list_append(&queue->waiting, &io->link);
	start_waiting(queue);
}

void bdev_emulate_init(struct bdev_channel *channel)
{
	for (size_t i = 0; i < ARRAY_SIZE(channel->core->emulation_queues); i++) {
		struct emulation_queue *queue = &channel->core->emulation_queues[i];

		list_init(&queue->waiting);
		buffer_account_init(&queue->account, bdev_pool(channel->reactor->index, BDEV_POOL_SCRATCH),
				    BUFFER_QUOTA_IO);
	}
}
