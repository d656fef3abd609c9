/* The NVM command set: its table, and what its commands share. */
#pragma once

#include "target/view.h"

/* NULL for a command that this transport does not offer. */
const struct command_type *io_command_type(uint8_t opcode, const struct transport_options *options);

/* ONCS bits. */
uint16_t io_offered_commands(const struct transport_options *options);

/* Its entry in the Commands Supported and Effects log. */
uint32_t io_command_effects(uint8_t opcode, const struct transport_options *options);

/* The first step of parsing. It also refuses to write a namespace that is read-only. */
struct namespace_view *io_parse_namespace(struct request *request, enum nvme_status *status);

/* For the layout of Read: the namespace, the blocks, and the length of the data. */
enum nvme_status io_parse_transfer(struct request *request);

/* BDEV_IO_FUA if the command or the controller asks for it. `control` is the command's field. */
static inline uint8_t io_write_flags(const struct request *request, le16 control)
{
	bool through = (from_le16(control) & NVME_RW_FUA) || (request_access(request) & ACCESS_WRITE_THROUGH);

	return through ? BDEV_IO_FUA : 0;
}

/* Sets request->io for blocks in `iov`, or for no data if that is NULL. */
static inline void io_prepare(struct request *request, enum bdev_io_type type, uint64_t block, uint64_t count,
			      const struct iovec *iov, uint16_t iov_count)
{
	struct bdev_io *io = &request->io;

	io->type = type;
	io->flags = 0;
	io->block = block;
	io->block_count = (uint32_t)count;
	io->iov = iov;
	io->iov_count = iov_count;
}

/* Submits request->io to the namespace that has admitted it. `done` comes in any case, maybe at once. */
static inline void io_submit(struct request *request, void (*done)(struct bdev_io *io))
{
	request->io.done = done;

	int result = bdev_submit(request->view->channel, &request->io);

	if (unlikely(result < 0)) {
		request->io.status = bdev_status_from_errno(result, request->io.type);
		done(&request->io);
	}
}

/* Gives an admitted request one large buffer, in scratch_iov. It releases `scratch` itself. */
void io_get_scratch(struct request *request, void (*resume)(struct request *request));

/* Flushes every namespace that the controller may write, and completes the request. On any queue. */
void io_flush_all(struct request *request);

#define request_of_io(pointer) container_of(pointer, struct request, io)
