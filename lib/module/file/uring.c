/*
 * The io_uring engine. A reactor's ring takes only I/O of block devices, with RWF_NOWAIT, so the kernel gives
 * it no threads. All else goes to the disk's own ring, which one of the disk's workers serves while there is
 * I/O. A submission may wait there, and io_uring's threads descend from that worker.
 */
#include "module/file/disk.h"

#include <errno.h>
#include <poll.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <liburing.h>

#define RETRY_DELAY MILLISECOND
#define DISK_RING_DEPTH 256U
#define MAX_KERNEL_THREADS 16U

struct uring_ring {
	struct file_ring ring;
	struct io_uring uring;
	struct timer retry;
};

struct uring_disk {
	struct file_disk *disk;
	struct io_uring uring;
	struct mailbox arrivals;
	atomic_uint unfinished; /* Whoever raises it from 0 starts `work`, which ends when it falls to 0. */
	struct work work;
	unsigned int in_kernel;
};

static void describe(struct io_uring *uring, struct bdev_io *io, int fd, int flags)
{
	/* There is an entry for every I/O that may be in the kernel. */
	struct io_uring_sqe *entry = io_uring_get_sqe(uring);

	io_uring_prep_rw(io->type == BDEV_IO_READ ? IORING_OP_READV : IORING_OP_WRITEV, entry, fd, io->iov,
			 io->iov_count, bdev_io_offset(io));
	entry->rw_flags = flags | file_rw_flags(io);
	io_uring_sqe_set_data(entry, io);
}

/* Returns false if entries stay in the ring, which the kernel did not take for lack of memory. */
static bool submit_entries(struct io_uring *uring)
{
	while (io_uring_sq_ready(uring) > 0 && io_uring_submit(uring) > 0)
		continue;
	return io_uring_sq_ready(uring) == 0;
}

/* A disk's ring */

/* On its way back an I/O has an errno in place of its status, since the message takes its scratch. */
static void finish_on_reactor(struct message *message)
{
	struct bdev_io *io = container_of(message, struct bdev_io, message);

	file_ring_finish(io, io->status ? -(long)io->status : (long)bdev_io_length(io));
}

static void note_result(struct bdev_io *io, int result, struct list *finished)
{
	int code = result < 0 ? -result : (uint64_t)result < bdev_io_length(io) ? EAGAIN : 0;

	io->status = (enum nvme_status)code;
	list_append(finished, &io->link);
}

/* Returns how many have failed at once. */
static unsigned int take_arrivals(struct uring_disk *own, struct list *finished)
{
	unsigned int count = 0;
	int fault = 0;

	for (struct message *message;
	     own->in_kernel < DISK_RING_DEPTH && (message = mailbox_take(&own->arrivals));) {
		struct bdev_io *io = container_of(message, struct bdev_io, message);

		if (count++ == 0)
			fault = file_check(own->disk);
		if (fault) {
			note_result(io, fault, finished);
			continue;
		}
		describe(&own->uring, io, own->disk->handle.fd, 0);
		own->in_kernel++;
		if (count == FILE_FIRST_SUBMISSION &&
		    own->unfinished >= own->in_kernel + FILE_FIRST_SUBMISSION)
			submit_entries(&own->uring);
	}
	return fault ? count : 0;
}

static unsigned int take_completions(struct uring_disk *own, struct list *finished)
{
	unsigned int count = 0;

	for (struct io_uring_cqe *entry; io_uring_peek_cqe(&own->uring, &entry) == 0; count++) {
		note_result(io_uring_cqe_get_data(entry), entry->res, finished);
		io_uring_cqe_seen(&own->uring, entry);
	}
	own->in_kernel -= count;
	return count;
}

static void wait_for_either(const struct uring_disk *own, int milliseconds)
{
	struct pollfd sources[] = { { own->uring.ring_fd, POLLIN, 0 },
				    { own->disk->worker_wake_fd, POLLIN, 0 } };
	eventfd_t unused;

	if (poll(sources, ARRAY_SIZE(sources), milliseconds) > 0 && sources[1].revents)
		eventfd_read(sources[1].fd, &unused);
}

/* The kernel finishes an I/O in the thread that submitted it, so this stays until the last has ended. */
static void serve(struct work *work)
{
	struct uring_disk *own = container_of(work, struct uring_disk, work);

	for (bool goes_on = true; goes_on;) {
		struct list finished;

		list_init(&finished);

		unsigned int count = take_arrivals(own, &finished);
		bool has_submitted = submit_entries(&own->uring);

		count += take_completions(own, &finished);
		if (count == 0) {
			wait_for_either(own, has_submitted ? -1 : (int)(RETRY_DELAY / MILLISECOND));
			continue;
		}
		/* First, since the disk may be gone once its last I/O is back. */
		goes_on = atomic_fetch_sub(&own->unfinished, count) > count;
		for (struct bdev_io *io; (io = list_pop(&finished, struct bdev_io, link));)
			reactor_send(io->channel->reactor, &io->message, finish_on_reactor);
	}
}

static void leave_to_worker(struct bdev_io **ios, unsigned int count)
{
	struct file_disk *disk = file_disk_of(ios[0]);
	struct uring_disk *own = disk->uring;
	bool is_served = atomic_fetch_add(&own->unfinished, count) > 0;

	for (unsigned int i = 0; i < count; i++)
		mailbox_put(&own->arrivals, &ios[i]->message);
	if (is_served)
		eventfd_write(disk->wake_fd, 1);
	else
		worker_pool_submit(disk->workers, NULL, &own->work, serve, NULL);
}

static int refuse(int code, struct error *error)
{
	return error_set(
		error, code, "cannot set up io_uring: %s; %s, or use bdev_aio_create", strerror(-code),
		code == -ENOMEM
			? "raise the limit on locked memory (ulimit -l)"
			: "allow it (kernel.io_uring_disabled, or the container's system call filter)");
}

static int uring_open_disk(struct file_disk *disk, struct error *error)
{
	struct uring_disk *own = calloc(1, sizeof(*own));
	int result = own ? mailbox_init(&own->arrivals, DISK_RING_DEPTH) : -ENOMEM;

	if (result == 0)
		result = io_uring_queue_init(DISK_RING_DEPTH, &own->uring, 0);
	if (result < 0) {
		if (own)
			mailbox_destroy(&own->arrivals);
		free(own);
		return refuse(result, error);
	}
	io_uring_register_iowq_max_workers(&own->uring,
					   (unsigned int[]){ MAX_KERNEL_THREADS, MAX_KERNEL_THREADS });
	own->disk = disk;
	disk->uring = own;
	disk->worker_wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	return disk->worker_wake_fd < 0 ? error_set_errno(error, -errno, "cannot set up io_uring") : 0;
}

static void uring_close_disk(struct file_disk *disk)
{
	if (disk->worker_wake_fd >= 0)
		close(disk->worker_wake_fd);
	if (!disk->uring)
		return;
	io_uring_queue_exit(&disk->uring->uring);
	mailbox_destroy(&disk->uring->arrivals);
	free(disk->uring);
}

/* A reactor's ring */

static void enter_kernel(struct timer *retry)
{
	struct uring_ring *own = container_of(retry, struct uring_ring, retry);

	if (submit_entries(&own->uring))
		timer_stop(retry);
	else
		reactor_start_timer(own->ring.reactor, retry, RETRY_DELAY, enter_kernel);
}

static void uring_submit(struct file_ring *ring, struct bdev_io **ios, unsigned int count)
{
	struct uring_ring *own = container_of(ring, struct uring_ring, ring);
	const struct file_disk *disk = file_disk_of(ios[0]);

	if (!disk->handle.is_device || !disk->handle.direct ||
	    file_channel_of(ios[0]->channel)->nowait_refused) {
		leave_to_worker(ios, count);
		return;
	}
	for (unsigned int i = 0; i < count; i++)
		describe(&own->uring, ios[i], disk->reactor_fd, RWF_NOWAIT);
	enter_kernel(&own->retry);
}

static void reap(struct watch *watch, uint32_t ready)
{
	struct uring_ring *own = container_of(watch, struct uring_ring, ring.watch);

	for (struct io_uring_cqe *entry; io_uring_peek_cqe(&own->uring, &entry) == 0;) {
		struct bdev_io *io = io_uring_cqe_get_data(entry);

		file_channel_of(io->channel)->nowait_refused |= entry->res == -EOPNOTSUPP;
		if (entry->res == -EAGAIN || entry->res == -EOPNOTSUPP)
			leave_to_worker(&io, 1);
		else
			file_ring_finish(io, entry->res);
		io_uring_cqe_seen(&own->uring, entry);
	}
}

static struct file_ring *uring_create_ring(struct error *error)
{
	struct uring_ring *own = calloc(1, sizeof(*own));
	int result = own ? io_uring_queue_init(FILE_RING_DEPTH, &own->uring, 0) : -ENOMEM;

	if (result < 0) {
		free(own);
		refuse(result, error);
		return NULL;
	}
	own->ring.watch = (struct watch){ .ready = reap, .fd = own->uring.ring_fd };
	return &own->ring;
}

static struct file_ring *uring_rings[CPU_SETSIZE];

static const struct file_engine uring_engine = {
	.module = FILE_MODULE("uring", "URING bdev"),
	.rings = uring_rings,
	.watch_events = EPOLLIN,
	.has_ring_per_file = true,
	.create_ring = uring_create_ring,
	.open_disk = uring_open_disk,
	.close_disk = uring_close_disk,
	.submit = uring_submit,
};

int bdev_uring_create(const struct bdev_file_options *options, bdev_created_fn *created, void *context,
		      struct error *error)
{
	return file_disk_create(&uring_engine, options, created, context, error);
}
