/* The reactor's side of file I/O: what goes to the kernel's ring, what to a worker, and in which order. */
#include "module/file/disk.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <string.h>

#include "reactor/runtime.h"
#include "util/log.h"

#define MAX_BLOCKING_OPS 2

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

static void start_sync(struct file_channel *own)
{
	struct bdev_io *io = own->leading_flush = list_pop(&own->next_flushes, struct bdev_io, link);

	if (!io)
		return;
	list_append_all(&own->following_flushes, &own->next_flushes);
	io->scratch.number = own->syncs_at_last_flush;
	bdev_offload(&file_disk_of(io)->syncs, io);
}

static void sync_done(struct bdev_io *io, int result)
{
	struct file_channel *own = file_channel_of(io->channel);

	for (; io; io = list_pop(&own->following_flushes, struct bdev_io, link))
		bdev_io_complete_errno(io, result);
	start_sync(own);
}

static void complete_after_sync(struct bdev_io *io)
{
	struct file_channel *own = file_channel_of(io->channel);

	own->syncs_at_last_flush = file_disk_of(io)->syncs_begun;
	list_append(&own->next_flushes, &io->link);
	if (!own->leading_flush)
		start_sync(own);
}

/* For I/O that did not take RWF_DSYNC. The block layer follows an unmap with a flush by itself. */
static void finish(struct bdev_io *io, int result)
{
	bool writes =
		io->type == BDEV_IO_WRITE || io->type == BDEV_IO_WRITE_ZEROES || io->type == BDEV_IO_COPY;

	if (result == 0 && writes && (io->flags & BDEV_IO_FUA))
		complete_after_sync(io);
	else
		complete(io, result);
}

void file_offloads_init(struct file_disk *disk)
{
	bdev_offload_init(&disk->transfers, worker_count() / 4, file_transfer, finish);
	bdev_offload_init(&disk->blocking_ops, MAX_BLOCKING_OPS, file_run_blocking, finish);
	bdev_offload_init(&disk->syncs, 1, file_sync, sync_done);
	if (disk->engine->prepare_disk)
		disk->engine->prepare_disk(disk);
}

/* A disk gets no more of the ring than it leaves free, so one that is stuck cannot take it all. */
static bool may_submit(const struct file_channel *own)
{
	return !list_is_empty(&own->waiting) && own->in_kernel < FILE_RING_DEPTH - own->ring->in_kernel;
}

/* Once for all that a disk submits in one pass. A worker fails them, since a completion may close `own`. */
static void check_waiting(struct file_channel *own)
{
	struct file_disk *disk = file_disk_of(container_of(own->waiting.next, struct bdev_io, link));

	if (likely(file_check(disk) == 0))
		return;
	for (struct bdev_io *io; (io = list_pop(&own->waiting, struct bdev_io, link));)
		bdev_offload(&disk->transfers, io);
}

static void submit_waiting(struct task *task)
{
	struct file_ring *ring = container_of(task, struct file_ring, submit);
	struct bdev_io *batch[FILE_RING_BATCH];
	unsigned int count = 0;

	list_for_each_safe(struct file_channel, own, &ring->channels_waiting, link) {
		if (may_submit(own))
			check_waiting(own);
		while (may_submit(own)) {
			batch[count++] = list_pop(&own->waiting, struct bdev_io, link);
			own->in_kernel++;
			ring->in_kernel++;
			if (count == FILE_RING_BATCH) {
				ring->engine->submit(ring, batch, count);
				count = 0;
			}
		}
		if (list_is_empty(&own->waiting))
			list_remove(&own->link);
	}
	if (count > 0)
		ring->engine->submit(ring, batch, count);
}

void file_ring_finish(struct bdev_io *io, long result)
{
	struct file_channel *own = file_channel_of(io->channel);
	struct file_ring *ring = own->ring;

	debug_assert(own->in_kernel > 0);
	own->in_kernel--;
	debug_assert(ring->in_kernel > 0);
	ring->in_kernel--;
	if (!list_is_empty(&ring->channels_waiting))
		reactor_defer(ring->reactor, &ring->submit);

	bool is_whole = (uint64_t)result == bdev_io_length(io);

	if (likely(is_whole && (!(io->flags & BDEV_IO_FUA) || file_rw_flags(io))))
		bdev_io_complete(io, NVME_STATUS_SUCCESS);
	else if (is_whole)
		finish(io, 0);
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

	if (io->type == BDEV_IO_FLUSH) {
		complete_after_sync(io);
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
	const struct file_engine *engine = ((const struct file_disk *)user)->engine;
	struct file_channel *own = *state;
	struct file_ring *ring = engine->rings[channel->reactor->index];

	if (ring->channels == 0) {
		int result = reactor_watch(channel->reactor, &ring->watch, engine->watch_events);

		if (result < 0)
			return result;
		ring->reactor = channel->reactor;
	}
	ring->channels++;
	own->ring = ring;
	list_init(&own->waiting);
	list_init(&own->following_flushes);
	list_init(&own->next_flushes);
	return 0;
}

void file_close_channel(void *state)
{
	struct file_ring *ring = ((struct file_channel *)state)->ring;

	debug_assert(ring->channels > 0);
	if (--ring->channels > 0)
		return;
	task_cancel(&ring->submit);
	reactor_unwatch(ring->reactor, &ring->watch);
}

/* Rings stay until exit: the kernel takes tens of milliseconds to destroy each. */
int file_rings_create(const struct file_engine *engine, struct error *error)
{
	static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
	int result = 0;

	pthread_mutex_lock(&lock);
	for (unsigned int i = 0; i < runtime_reactor_count(); i++) {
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
		list_init(&ring->channels_waiting);
		engine->rings[i] = ring;
	}
	pthread_mutex_unlock(&lock);
	return result;
}
