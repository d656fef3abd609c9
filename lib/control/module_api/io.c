/* The functions of <heddle/module.h> for I/O. */
#include <stdlib.h>

#include "bdev/stack.h"
#include "control/module_api/bdev.h"
#include "util/sized.h"

#define SAME(public, own) \
	_Static_assert((int)(public) == (int)(own), #public " is translated without a table")
SAME(HEDDLE_BDEV_READ, MODULE_FIRST_OP + BDEV_IO_READ);
SAME(HEDDLE_BDEV_WRITE, MODULE_FIRST_OP + BDEV_IO_WRITE);
SAME(HEDDLE_BDEV_FLUSH, MODULE_FIRST_OP + BDEV_IO_FLUSH);
SAME(HEDDLE_BDEV_WRITE_ZEROES, MODULE_FIRST_OP + BDEV_IO_WRITE_ZEROES);
SAME(HEDDLE_BDEV_UNMAP, MODULE_FIRST_OP + BDEV_IO_UNMAP);
SAME(HEDDLE_BDEV_COPY, MODULE_FIRST_OP + BDEV_IO_COPY);
SAME(HEDDLE_BDEV_COMPARE_AND_WRITE, MODULE_FIRST_OP + BDEV_IO_COMPARE_AND_WRITE);
SAME(HEDDLE_BDEV_IO_FUA, BDEV_IO_FUA);
SAME(HEDDLE_BDEV_IO_MAY_DEALLOCATE, BDEV_IO_MAY_DEALLOCATE);

#define KNOWN_IO_FLAGS (HEDDLE_BDEV_IO_FUA | HEDDLE_BDEV_IO_MAY_DEALLOCATE)
#define MAX_STATUS 0x7fff
#define LEAST_REQUEST SIZED_UP_TO(heddle_bdev_request, compare_iov_count)

struct module_control_io {
	struct bdev_control_io control_io;
	void (*done)(void *user, int result);
	void *user;
};

static uint32_t count_segments(const struct iovec *iov, uint64_t length)
{
	uint32_t count = 0;

	for (uint64_t covered = 0; covered < length; count++)
		covered += iov[count].iov_len;
	return count;
}

int heddle_bdev_io_get(const struct heddle_bdev_io *io, struct heddle_bdev_request *request)
{
	struct heddle_bdev_request all = { .op = MODULE_FIRST_OP + io->type, .flags = io->flags };

	/* Then the core sees to it. */
	if (!io->channel->bdev->native_fua)
		all.flags &= ~HEDDLE_BDEV_IO_FUA;
	if (io->type != BDEV_IO_FLUSH) {
		all.block = io->block;
		all.block_count = io->block_count;
	}
	if (io->type <= BDEV_IO_WRITE || io->type == BDEV_IO_COMPARE_AND_WRITE) {
		all.iov = io->iov;
		all.iov_count = io->iov_count;
	}
	if (io->type == BDEV_IO_COPY)
		all.source_block = io->source_block;
	if (io->type == BDEV_IO_COMPARE_AND_WRITE) {
		all.compare_iov = io->compare_iov;
		all.compare_iov_count = count_segments(io->compare_iov, bdev_io_length(io));
	}
	return sized_export(request, &all, sizeof(all), LEAST_REQUEST);
}

void **heddle_bdev_io_slot(struct heddle_bdev_io *io)
{
	return &io->scratch.pointer;
}

static enum nvme_status status_of(const struct bdev_io *io, int result)
{
	return result > 0 && result <= MAX_STATUS ? (enum nvme_status)result
						  : bdev_status_from_errno(result, io->type);
}

void heddle_bdev_io_complete(struct heddle_bdev_io *io, int result)
{
	bdev_io_complete(io, status_of(io, result));
}

static void complete_on_reactor(struct message *message)
{
	struct bdev_io *io = container_of(message, struct bdev_io, message);

	bdev_io_complete(io, io->status);
}

void heddle_bdev_io_complete_async(struct heddle_bdev_io *io, int result)
{
	io->status = status_of(io, result);
	reactor_send(io->channel->reactor, &io->message, complete_on_reactor);
}

static int import_request(struct bdev_io *io, const struct heddle_bdev_request *given)
{
	struct heddle_bdev_request request;

	if (sized_import(&request, sizeof(request), LEAST_REQUEST, given) < 0 ||
	    request.op < MODULE_FIRST_OP || request.op > HEDDLE_BDEV_COMPARE_AND_WRITE ||
	    (request.flags & ~KNOWN_IO_FLAGS) || request.iov_count > UINT16_MAX)
		return -EINVAL;
	*io = (struct bdev_io){ .type = (uint8_t)(request.op - MODULE_FIRST_OP),
				.flags = (uint8_t)request.flags,
				.iov_count = (uint16_t)request.iov_count,
				.block_count = request.block_count,
				.block = request.block,
				.iov = request.iov,
				.source_block = request.source_block };
	if (request.op == HEDDLE_BDEV_COMPARE_AND_WRITE)
		io->compare_iov = request.compare_iov;
	return 0;
}

int heddle_bdev_channel_submit(struct heddle_bdev_channel *channel, unsigned int base,
			       const struct heddle_bdev_request *request,
			       void (*done)(void *user, int result), void *user)
{
	struct bdev_io io;

	return import_request(&io, request) < 0 ? -EINVAL : bdev_submit_child(channel, base, &io, done, user);
}

static void control_io_done(struct bdev_control_io *control_io)
{
	struct module_control_io *own = container_of(control_io, struct module_control_io, control_io);

	own->done(own->user, (int)control_io->io.status);
	free(own);
}

int heddle_bdev_submit(struct heddle_bdev *bdev, const struct heddle_bdev_request *request,
		       void (*done)(void *user, int result), void *user)
{
	struct bdev_io io;

	if (import_request(&io, request) < 0)
		return -EINVAL;
	if (!bdev || !bdev_takes_io((struct bdev *)bdev))
		return -ENODEV;

	struct module_control_io *own = malloc(sizeof(*own));

	if (!own)
		return -ENOMEM;
	*own = (struct module_control_io){ .control_io.io = io, .done = done, .user = user };
	bdev_submit_from_control((struct bdev *)bdev, &own->control_io, control_io_done);
	return 0;
}

struct heddle_loop *heddle_bdev_channel_loop(struct heddle_bdev_channel *channel)
{
	return (struct heddle_loop *)channel->reactor;
}
