/* The reactor's side of file I/O: what goes to the kernel's ring, what to a worker, and in which order. */
#include "module/file/disk.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <string.h>

#include "reactor/runtime.h"
#include "util/log.h"

#define MAX_BLOCKING_OPS 2
#define MIN_SHARE 4

static void complete(struct bdev_io *io, int result)
{
	static const char *const verbs[BDEV_IO_TYPES] = { "read",
							  "write",
							  "flush",
							  "zero",
							  "unmap",
							  "copy",
							  [BDEV_IO_SEEK_DATA] = "seek in",
							  [BDEV_IO_SEEK_HOLE] = "seek in" };

	if (unlikely(result < 0)) {
		log_limited(LOG_LEVEL_ERROR, "bdev '%s': cannot %s %u blocks at %" PRIu64 ": %s",
			    io->channel->bdev->name, verbs[io->type], io->block_count, io->block,
			    strerror(-result));
		/* The command was checked, so these are the file's fault and not the host's. */
		if (result == -EINVAL || result == -ERANGE || result == -EOPNOTSUPP)
			result = -EIO;
	}
	bdev_io_complete_errno(io, result);
}

/* For I/O that did not take RWF_DSYNC. The block layer follows an unmap with a flush by itself. */
static void finish(struct bdev_io *io, int result)
{
	bool writes =
		io->type == BDEV_IO_WRITE || io->type == BDEV_IO_WRITE_ZEROES || io->type == BDEV_IO_COPY;

	if (result == 0 && writes && (io->flags & BDEV_IO_FUA))
		file_complete_after_sync(io);
	else
		complete(io, result);
}

void file_offloads_init(struct file_disk *disk)
{
	file_offload_init(disk, &disk->transfers, BDEV_OFFLOAD_MAX_WIDTH, file_transfer, finish);
	file_offload_init(disk, &disk->blocking_ops, MAX_BLOCKING_OPS, file_run_blocking, finish);
	file_syncs_init(disk);
}

static bool is_write_to_sync(const struct bdev_io *io)
{
	return (io->flags & BDEV_IO_FUA) && io->type == BDEV_IO_WRITE && !file_rw_flags(io);
}

/* A disk gets no more of the ring than it leaves free. */
static bool may_submit(const struct file_channel *own)
{
	return !list_is_empty(&own->waiting) &&
	       (!own->uses_ring || own->in_kernel < FILE_RING_DEPTH - own->ring->in_kernel);
}

static void submit_of_channel(struct file_channel *own)
{
	const struct file_disk *disk = own->channel->bdev->user;
	struct file_ring *ring = own->ring;
	struct bdev_io *batch[FILE_RING_BATCH];

	while (may_submit(own)) {
		unsigned int count = 0;

		for (; count < FILE_RING_BATCH && may_submit(own); count++) {
			batch[count] = list_pop(&own->waiting, struct bdev_io, link);
			own->in_kernel++;
			own->writes_to_sync += is_write_to_sync(batch[count]);
			ring->in_kernel += own->uses_ring;
		}
		idle_spin_submitted(&ring->reactor->idle_spin, count, ring->reactor->now);
		if (disk->handle.is_cached)
			file_submit_cached(batch, count);
		else
			ring->engine->submit(ring, batch, count);
	}
	/* Enough disks that are stuck take the whole ring. The others then do without it. */
	for (struct bdev_io *io;
	     own->in_kernel < MIN_SHARE && (io = list_pop(&own->waiting, struct bdev_io, link));)
		bdev_offload(&file_disk_of(io)->transfers, io);
}

static void submit_waiting(struct task *task)
{
	struct file_ring *ring = container_of(task, struct file_ring, submit);

	list_for_each_safe(struct file_channel, own, &ring->channels_waiting, link) {
		submit_of_channel(own);
		if (list_is_empty(&own->waiting))
			list_remove(&own->link);
	}
}

void file_ring_finish(struct bdev_io *io, long result)
{
	struct file_channel *own = file_channel_of(io->channel);
	struct file_ring *ring = own->ring;

	debug_assert(own->in_kernel > 0);
	own->in_kernel--;
	idle_spin_answered(&ring->reactor->idle_spin);
	debug_assert(ring->in_kernel >= own->uses_ring);
	ring->in_kernel -= own->uses_ring;
	if (!list_is_empty(&ring->channels_waiting))
		reactor_defer(ring->reactor, &ring->submit);

	bool is_whole = (uint64_t)result == bdev_io_length(io);

	if (is_write_to_sync(io)) {
		file_end_write_to_sync(io, is_whole);
		if (is_whole)
			return;
	}
	if (likely(is_whole))
		bdev_io_complete(io, NVME_STATUS_SUCCESS);
	else if (result >= 0 || result == -EAGAIN || result == -EINTR || result == -ENOSPC)
		bdev_offload(&file_disk_of(io)->transfers, io);
	else
		complete(io, (int)result);
}

static bool kernel_takes(const struct open_file *handle, const struct bdev_io *io)
{
	uintptr_t addresses = 0;
	size_t lengths = 0;

	for (unsigned int i = 0; i < io->iov_count; i++) {
		addresses |= (uintptr_t)io->iov[i].iov_base;
		lengths |= io->iov[i].iov_len;
	}
	return io->iov_count <= IOV_MAX && !(addresses & (handle->memory_alignment - 1)) &&
	       !(lengths & (handle->length_alignment - 1));
}

void file_submit(void *state, struct bdev_io *io)
{
	struct file_channel *own = state;
	struct file_disk *disk = file_disk_of(io);

	if (io->type == BDEV_IO_READ && disk->is_read_by_reactors && file_read_on_reactor(io))
		return;
	if (io->type == BDEV_IO_FLUSH) {
		file_complete_after_sync(io);
	} else if (io->type != BDEV_IO_READ && io->type != BDEV_IO_WRITE) {
		bdev_offload(&disk->blocking_ops, io);
	} else if (!kernel_takes(&disk->handle, io)) {
		bdev_offload(&disk->transfers, io);
	} else {
		list_append(&own->waiting, &io->link);
		if (!list_is_linked(&own->link))
			list_append(&own->ring->channels_waiting, &own->link);
		reactor_defer(own->ring->reactor, &own->ring->submit);
	}
}

int file_open_channel(void *user, struct bdev_channel *channel, void **state)
{
	const struct file_disk *disk = user;
	const struct file_engine *engine = disk->engine;
	struct file_channel *own = *state;
	struct file_ring *ring = engine->rings[channel->reactor->index];

	if (list_is_empty(&ring->channels)) {
		int result = reactor_watch(channel->reactor, &ring->watch, engine->watch_events);

		if (result < 0)
			return result;
		ring->reactor = channel->reactor;
	}
	list_append(&ring->channels, &own->open_link);
	own->ring = ring;
	own->channel = channel;
	own->uses_ring = disk->handle.is_device || (!engine->has_ring_per_file && !disk->handle.is_cached);
	for (unsigned int i = 0; i < ARRAY_SIZE(own->batches); i++)
		list_init(&own->batches[i].waiting);
	list_init(&own->waiting);
	list_init(&own->following_flushes);
	list_init(&own->next_flushes);
	return 0;
}

void file_close_channel(void *state)
{
	struct file_channel *own = state;
	struct file_ring *ring = own->ring;

	list_remove(&own->open_link);
	if (!list_is_empty(&ring->channels))
		return;
	if (ring->engine->stop_ring)
		ring->engine->stop_ring(ring);
	task_cancel(&ring->submit);
	reactor_unwatch(ring->reactor, &ring->watch);
}

/* Rings stay until exit: the kernel takes tens of milliseconds to destroy each. */
int file_rings_create(const struct file_engine *engine, struct error *error)
{
	static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

	pthread_mutex_lock(&lock);

	int result = file_reaper_prepare(error);

	for (unsigned int i = 0; result == 0 && i < runtime_reactor_count(); i++) {
		if (engine->rings[i])
			continue;

		struct file_ring *ring = engine->create_ring(error);

		if (!ring) {
			result = error->code;
			break;
		}
		ring->engine = engine;
		ring->watch.carries_io = true;
		ring->submit.run = submit_waiting;
		list_init(&ring->channels);
		list_init(&ring->channels_waiting);
		engine->rings[i] = ring;
	}
	pthread_mutex_unlock(&lock);
	return result;
}
