/* The io_uring engine. The kernel itself hands to its own threads whatever would block. */
#include "module/file/disk.h"

#include <errno.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>

#include <liburing.h>

#define RETRY_DELAY MILLISECOND

struct uring_ring {
	struct file_ring ring;
	struct io_uring uring;
	struct timer retry;
};

/* Entries that the kernel does not take, for lack of memory, stay in the ring. */
static void enter_kernel(struct timer *retry)
{
	struct uring_ring *own = container_of(retry, struct uring_ring, retry);

	while (io_uring_submit(&own->uring) > 0 && io_uring_sq_ready(&own->uring) > 0)
		continue;
	if (io_uring_sq_ready(&own->uring) > 0)
		reactor_start_timer(own->ring.reactor, retry, RETRY_DELAY, enter_kernel);
	else
		timer_stop(retry);
}

static void uring_submit(struct file_ring *ring, struct bdev_io **ios, unsigned int count)
{
	struct uring_ring *own = container_of(ring, struct uring_ring, ring);

	for (unsigned int i = 0; i < count; i++) {
		/* There is an entry for every I/O that may be in the kernel. */
		struct io_uring_sqe *entry = io_uring_get_sqe(&own->uring);
		struct bdev_io *io = ios[i];

		io_uring_prep_rw(io->type == BDEV_IO_READ ? IORING_OP_READV : IORING_OP_WRITEV, entry,
				 file_disk_of(io)->handle.fd, io->iov, io->iov_count, bdev_io_offset(io));
		entry->rw_flags = file_rw_flags(io);
		io_uring_sqe_set_data(entry, io);
	}
	enter_kernel(&own->retry);
}

static void reap(struct watch *watch, uint32_t ready)
{
	struct uring_ring *own = container_of(watch, struct uring_ring, ring.watch);

	for (struct io_uring_cqe *entry; io_uring_peek_cqe(&own->uring, &entry) == 0;) {
		file_ring_finish(io_uring_cqe_get_data(entry), entry->res);
		io_uring_cqe_seen(&own->uring, entry);
	}
}

static struct file_ring *uring_create_ring(struct error *error)
{
	struct uring_ring *own = calloc(1, sizeof(*own));
	int result = own ? io_uring_queue_init(FILE_RING_DEPTH, &own->uring, 0) : -ENOMEM;

	if (result < 0) {
		free(own);
		error_format(
			error, result,
			"cannot set up io_uring: %s; allow it (kernel.io_uring_disabled, or the container's "
			"system call filter), or use bdev_aio_create",
			strerror(-result));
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
	.create_ring = uring_create_ring,
	.submit = uring_submit,
};

int bdev_uring_create(const struct bdev_file_options *options, bdev_created_fn *created, void *context,
		      struct error *error)
{
	return file_disk_create(&uring_engine, options, created, context, error);
}
