/*
 * The libaio engine. io_submit() can block, on a hole or a lock, so a reactor asks with RWF_NOWAIT. What is
 * turned down, a worker submits to the same context; it still completes on the reactor, and so the queue
 * depth is not that of the workers.
 */
#include "module/file/disk.h"

#include <errno.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/eventfd.h>

#include <libaio.h>

/* An I/O's scratch. From a worker, the kernel's event and the worker's return come in either order. */
enum {
	ASKED_NOT_TO_WAIT,
	AWAITS_BOTH,
	AWAITS_EVENT,
	AWAITS_WORKER, /* The event's result is kept above STAGE_BITS. */
};

#define STAGE_BITS 2

struct aio_ring {
	struct file_ring ring;
	io_context_t context;
};

static struct aio_ring *aio_ring_of(struct file_ring *ring)
{
	return container_of(ring, struct aio_ring, ring);
}

static void describe(struct iocb *iocb, struct bdev_io *io, int flags)
{
	int fd = file_disk_of(io)->handle.fd;
	long long offset = (long long)bdev_io_offset(io);

	if (io->type == BDEV_IO_READ)
		io_prep_preadv2(iocb, fd, io->iov, io->iov_count, offset, flags);
	else
		io_prep_pwritev2(iocb, fd, io->iov, io->iov_count, offset, flags | file_rw_flags(io));
	io_set_eventfd(iocb, file_channel_of(io->channel)->ring->watch.fd);
	iocb->data = io;
}

static int submit_on_worker(struct bdev_io *io)
{
	struct iocb iocb;
	struct iocb *list = &iocb;

	describe(&iocb, io, 0);
	return io_submit(aio_ring_of(file_channel_of(io->channel)->ring)->context, 1, &list);
}

static void worker_returned(struct bdev_io *io, int result)
{
	if (result <= 0)
		file_ring_finish(io, result);
	else if (io->scratch.number == AWAITS_BOTH)
		io->scratch.number = AWAITS_EVENT;
	else
		file_ring_finish(io, (int64_t)io->scratch.number >> STAGE_BITS);
}

static void leave_to_worker(struct bdev_io *io)
{
	struct file_disk *disk = file_disk_of(io);

	if (!disk->handle.direct) {
		/* io_submit() would do all the work before it returns anyway. */
		file_ring_finish(io, -EAGAIN);
		return;
	}
	io->scratch.number = AWAITS_BOTH;
	bdev_offload(&disk->submissions, io);
}

static void take_result(struct bdev_io *io, long result)
{
	/* A file system that knows no RWF_NOWAIT says the one, or for buffered writes the other. */
	bool refused = result == -EOPNOTSUPP || result == -EINVAL;

	if (io->scratch.number == AWAITS_BOTH) {
		io->scratch.number = (uint64_t)result << STAGE_BITS | AWAITS_WORKER;
	} else if (io->scratch.number == ASKED_NOT_TO_WAIT && (refused || result == -EAGAIN)) {
		file_channel_of(io->channel)->nowait_refused[io->type] |= refused;
		leave_to_worker(io);
	} else {
		file_ring_finish(io, result);
	}
}

static void aio_submit(struct file_ring *ring, struct bdev_io **ios, unsigned int count)
{
	struct iocb iocbs[FILE_RING_BATCH];
	struct iocb *list[FILE_RING_BATCH];
	int prepared = 0;

	for (unsigned int i = 0; i < count; i++) {
		if (file_channel_of(ios[i]->channel)->nowait_refused[ios[i]->type]) {
			leave_to_worker(ios[i]);
			continue;
		}
		ios[i]->scratch.number = ASKED_NOT_TO_WAIT;
		list[prepared] = &iocbs[prepared];
		describe(list[prepared++], ios[i], RWF_NOWAIT);
	}
	/* The call stops at the first that it rejects, and says why only if that is the very first. */
	for (int taken = 0; taken < prepared;) {
		int result = io_submit(aio_ring_of(ring)->context, prepared - taken, list + taken);

		if (result > 0)
			taken += result;
		else
			take_result(list[taken++]->data, result);
	}
}

/* The eventfd is edge-triggered, so its count need not be read. */
static void reap(struct watch *watch, uint32_t ready)
{
	struct aio_ring *own = container_of(watch, struct aio_ring, ring.watch);
	struct io_event events[FILE_RING_BATCH];
	struct timespec no_time = { 0 };
	int count;

	do {
		count = io_getevents(own->context, 0, FILE_RING_BATCH, events, &no_time);
		for (int i = 0; i < count; i++)
			take_result(events[i].data, (long)events[i].res);
	} while (count == FILE_RING_BATCH || count == -EINTR);
}

static struct file_ring *aio_create_ring(struct error *error)
{
	struct aio_ring *own = calloc(1, sizeof(*own));
	int result = own ? io_setup(FILE_RING_DEPTH, &own->context) : -ENOMEM;

	if (result == 0) {
		own->ring.watch =
			(struct watch){ .ready = reap, .fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK) };
		if (own->ring.watch.fd >= 0)
			return &own->ring;
		result = -errno;
		io_destroy(own->context);
	}
	free(own);
	if (result == -EAGAIN)
		error_format(error, result,
			     "the kernel has no room for %u more asynchronous I/Os; raise fs.aio-max-nr",
			     FILE_RING_DEPTH);
	else
		error_format_errno(error, result, "cannot set up asynchronous I/O");
	return NULL;
}

static void aio_prepare_disk(struct file_disk *disk)
{
	bdev_offload_init(&disk->submissions, worker_count() / 4, submit_on_worker, worker_returned);
}

static struct file_ring *aio_rings[CPU_SETSIZE];

static const struct file_engine aio_engine = {
	.module = FILE_MODULE("aio", "AIO disk"),
	.rings = aio_rings,
	.watch_events = EPOLLIN | EPOLLET,
	.create_ring = aio_create_ring,
	.prepare_disk = aio_prepare_disk,
	.submit = aio_submit,
};

int bdev_aio_create(const struct bdev_file_options *options, bdev_created_fn *created, void *context,
		    struct error *error)
{
	return file_disk_create(&aio_engine, options, created, context, error);
}
