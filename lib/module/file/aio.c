/*
 * The libaio engine. A reactor submits to a block device with RWF_NOWAIT. Whatever that turns down, and all
 * I/O of a file, the disk's workers submit to the reactor's context. It still completes on the reactor, and
 * so the queue depth is not that of the workers.
 */
#include "module/file/disk.h"

#include <errno.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/eventfd.h>

#include <libaio.h>

#include "reactor/descriptor.h"

#define MAX_SUBMISSIONS 4
#define STUCK_AFTER (50 * MILLISECOND)

/* An I/O's scratch. From a worker, the kernel's event and the worker's return come in either order. */
enum {
	ASKED_NOT_TO_WAIT,
	AWAITS_BOTH,
	AWAITS_EVENT,
	AWAITS_EVENT_TO_FAIL,
	AWAITS_WORKER, /* The event's result is kept above STAGE_BITS. */
};

#define STAGE_BITS 3

/* The results of a submission, beside negative errnos. */
enum {
	TAKEN = 1,
	TAKEN_BY_FAULTY_FILE,
};

struct aio_ring {
	struct file_ring ring;
	io_context_t context;
	struct timer watchdog; /* It runs while there is I/O. */
	bool is_stuck;
};

static struct aio_ring *aio_ring_of(struct file_ring *ring)
{
	return container_of(ring, struct aio_ring, ring);
}

static void describe(struct iocb *iocb, struct bdev_io *io, int fd, int flags)
{
	long long offset = (long long)bdev_io_offset(io);

	if (io->type == BDEV_IO_READ)
		io_prep_preadv2(iocb, fd, io->iov, io->iov_count, offset, flags);
	else
		io_prep_pwritev2(iocb, fd, io->iov, io->iov_count, offset, flags | file_rw_flags(io));
	io_set_eventfd(iocb, file_channel_of(io->channel)->ring->watch.fd);
	iocb->data = io;
}

static void submit_all(struct bdev_io **ios, unsigned int count, int fd, int flags, int *results)
{
	io_context_t context = aio_ring_of(file_channel_of(ios[0]->channel)->ring)->context;
	struct iocb iocbs[FILE_RING_BATCH];
	struct iocb *list[FILE_RING_BATCH];

	for (unsigned int i = 0; i < count; i++) {
		list[i] = &iocbs[i];
		results[i] = TAKEN;
		describe(list[i], ios[i], fd, flags);
	}
	/* The call stops at the first that it rejects, and says why only if that is the very first. */
	for (unsigned int taken = 0; taken < count;) {
		int result = io_submit(context, count - taken, list + taken);

		if (result > 0)
			taken += (unsigned int)result;
		else
			results[taken++] = result;
	}
}

/* A batch takes two calls. The disk has been idle while the data of writes arrived, so one goes ahead. */
static unsigned int size_of_first_call(bool is_read, unsigned int count)
{
	if (!is_read)
		return 1;
	return count >= 2 * FILE_FIRST_SUBMISSION ? FILE_FIRST_SUBMISSION : count;
}

/* They are all reads or all writes. A read harms no file, so its check overlaps with the disk's work. */
static void submit_on_worker(struct bdev_io **ios, unsigned int count, int *results)
{
	struct file_disk *disk = file_disk_of(ios[0]);
	bool is_read = ios[0]->type == BDEV_IO_READ;
	unsigned int first = size_of_first_call(is_read, count);

	if (!is_read && file_check(disk) < 0) {
		for (unsigned int i = 0; i < count; i++)
			results[i] = -ENODATA;
		return;
	}
	submit_all(ios, first, disk->handle.fd, 0, results);
	if (count > first)
		submit_all(ios + first, count - first, disk->handle.fd, 0, results + first);
	if (is_read && file_check(disk) < 0) {
		for (unsigned int i = 0; i < count; i++)
			results[i] = results[i] == TAKEN ? TAKEN_BY_FAULTY_FILE : -ENODATA;
	}
}

static int submit_one(struct bdev_io *io)
{
	int result;

	submit_on_worker(&io, 1, &result);
	return result;
}

static void worker_returned(struct bdev_io *io, int result)
{
	if (result <= 0)
		file_ring_finish(io, result);
	else if (io->scratch.number == AWAITS_BOTH)
		io->scratch.number = result == TAKEN ? AWAITS_EVENT : AWAITS_EVENT_TO_FAIL;
	else
		file_ring_finish(io, result == TAKEN ? (int64_t)io->scratch.number >> STAGE_BITS : -ENODATA);
}

static const struct file_batch_ops submission_ops = {
	.run = submit_on_worker,
	.done = worker_returned,
	.takes_reactors_core = true,
};

/* file_batches_start() must follow. */
static void leave_to_worker(struct bdev_io *io)
{
	struct file_disk *disk = file_disk_of(io);

	io->scratch.number = AWAITS_BOTH;
	if (disk->handle.queues_io)
		file_batch_add(io, &submission_ops);
	else if (disk->handle.direct)
		bdev_offload(&disk->submissions, io);
	else /* io_submit() would do all the work before it returns anyway. */
		file_ring_finish(io, -EAGAIN);
}

static void take_result(struct bdev_io *io, long result)
{
	struct file_channel *own = file_channel_of(io->channel);
	bool refused = result == -EOPNOTSUPP; /* The device's driver does not know RWF_NOWAIT. */

	if (io->scratch.number == AWAITS_BOTH) {
		io->scratch.number = (uint64_t)result << STAGE_BITS | AWAITS_WORKER;
	} else if (io->scratch.number == ASKED_NOT_TO_WAIT && (refused || result == -EAGAIN)) {
		own->nowait_refused |= refused;
		leave_to_worker(io);
		file_batches_start(own);
	} else {
		file_ring_finish(io, io->scratch.number == AWAITS_EVENT_TO_FAIL ? -ENODATA : result);
	}
}

static void set_stuck(struct aio_ring *own, bool is_stuck)
{
	if (own->is_stuck != is_stuck)
		file_reaper_note_stuck(is_stuck);
	own->is_stuck = is_stuck;
}

static void look_for_stuck_io(struct timer *watchdog)
{
	struct aio_ring *own = container_of(watchdog, struct aio_ring, watchdog);
	struct reactor *reactor = own->ring.reactor;
	bool is_stuck = false;

	list_for_each(struct file_channel, each, &own->ring.channels, open_link) {
		const struct bdev_io *oldest =
			list_first(&each->channel->in_flight, struct bdev_io, in_flight);

		is_stuck |= each->in_kernel > 0 && oldest && oldest->started + STUCK_AFTER <= reactor->now;
	}
	set_stuck(own, is_stuck);
	if (own->ring.in_kernel > 0)
		reactor_start_timer(reactor, watchdog, is_stuck ? SECOND : STUCK_AFTER, look_for_stuck_io);
}

static void aio_stop_ring(struct file_ring *ring)
{
	timer_stop(&aio_ring_of(ring)->watchdog);
	set_stuck(aio_ring_of(ring), false);
}

static void aio_submit(struct file_ring *ring, struct bdev_io **ios, unsigned int count)
{
	struct file_channel *own = file_channel_of(ios[0]->channel);
	const struct file_disk *disk = file_disk_of(ios[0]);
	int results[FILE_RING_BATCH];

	if (!timer_is_running(&aio_ring_of(ring)->watchdog))
		reactor_start_timer(ring->reactor, &aio_ring_of(ring)->watchdog, STUCK_AFTER,
				    look_for_stuck_io);
	if (!disk->handle.is_device || !disk->handle.direct || own->nowait_refused) {
		for (unsigned int i = 0; i < count; i++)
			leave_to_worker(ios[i]);
		file_batches_start(own);
		return;
	}
	submit_all(ios, count, disk->reactor_fd, RWF_NOWAIT, results);
	for (unsigned int i = 0; i < count; i++) {
		ios[i]->scratch.number = ASKED_NOT_TO_WAIT;
		if (results[i] <= 0)
			take_result(ios[i], results[i]);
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
	if (own->is_stuck && own->ring.in_kernel == 0)
		aio_stop_ring(&own->ring);
}

static struct file_ring *aio_create_ring(struct error *error)
{
	struct aio_ring *own = calloc(1, sizeof(*own));
	int result = own ? io_setup(FILE_RING_DEPTH, &own->context) : -ENOMEM;

	if (result == 0) {
		own->ring.watch =
			(struct watch){ .ready = reap, .fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK) };
		if (own->ring.watch.fd >= 0) {
			descriptor_share(own->ring.watch.fd);
			return &own->ring;
		}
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

static int aio_open_disk(struct file_disk *disk, struct error *error)
{
	file_offload_init(disk, &disk->submissions, MAX_SUBMISSIONS, submit_one, worker_returned);
	return 0;
}

static struct file_ring *aio_rings[CPU_SETSIZE];

static const struct file_engine aio_engine = {
	.module = FILE_MODULE("aio", "AIO disk"),
	.rings = aio_rings,
	.watch_events = EPOLLIN | EPOLLET,
	.create_ring = aio_create_ring,
	.open_disk = aio_open_disk,
	.stop_ring = aio_stop_ring,
	.submit = aio_submit,
};

int bdev_aio_create(const struct bdev_file_options *options, bdev_created_fn *created, void *context,
		    struct error *error)
{
	return file_disk_create(&aio_engine, options, created, context, error);
}
