/* The NVM command set: its table, and what its commands share. */
#pragma once

#include "nvmf/ns_channel.h"

/* NULL for a command that this transport does not offer. */
const struct command_type *io_command_type(uint8_t opcode, const struct transport_options *options);

/* ONCS bits. */
uint16_t io_offered_commands(const struct transport_options *options);

/* Its entry in the Commands Supported and Effects log. */
uint32_t io_command_effects(uint8_t opcode, const struct transport_options *options);

/* The steps of parsing. Each includes the one before, and returns the namespace, or NULL and a status. */

static ALWAYS_INLINE struct ns_channel *
io_find_namespace(struct request *request, const struct command_type *type, enum nvme_status *status)
{
	struct ns_channel *ns_channel = ns_channel_find(request, type, status);

	if (unlikely(!ns_channel))
		return NULL;
	if (type->writes && unlikely(ns_channel->bdev->read_only)) {
		*status = REQUEST_SET_ERROR(request, NVME_STATUS_NAMESPACE_WRITE_PROTECTED, nsid);
		return NULL;
	}
	request->generation = ns_channel->generation;
	return ns_channel;
}

/* For the layout of Read. PRINFO is ignored, as it must be without protection information. */
static ALWAYS_INLINE struct ns_channel *
io_find_blocks(struct request *request, const struct command_type *type, enum nvme_status *status)
{
	struct ns_channel *ns_channel = io_find_namespace(request, type, status);

	if (unlikely(!ns_channel))
		return NULL;
	request->first_block = from_le64(request->command.rw.slba);
	request->block_count = from_le16(request->command.rw.nlb) + 1U;
	if (likely(bdev_has_blocks(ns_channel->bdev, request->first_block, request->block_count)))
		return ns_channel;
	*status = REQUEST_SET_ERROR(request, NVME_STATUS_LBA_OUT_OF_RANGE, rw.slba);
	return NULL;
}

/* For one whose data is those blocks. */
static ALWAYS_INLINE struct ns_channel *io_find_rw(struct request *request, const struct command_type *type,
						   enum nvme_status *status)
{
	struct ns_channel *ns_channel = io_find_blocks(request, type, status);

	if (likely(ns_channel))
		*status = request_expect_length(request, request->block_count * ns_channel->block_size);
	return likely(ns_channel && !*status) ? ns_channel : NULL;
}

/* io_find_rw() as a command's `parse`. */
enum nvme_status io_parse_rw(struct request *request);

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

/* Completes an I/O that the block layer has refused. */
static inline void io_fail_if_refused(struct bdev_io *io, int result)
{
	if (unlikely(result < 0)) {
		io->status = bdev_status_from_errno(result, io->type);
		io->done(io);
	}
}

/* Submits request->io to the namespace that has admitted it. `done` comes in any case, maybe at once. */
static inline void io_submit(struct request *request, void (*done)(struct bdev_io *io))
{
	request->io.done = done;
	io_fail_if_refused(&request->io, bdev_submit(request->ns_channel->channel, &request->io));
}

/* The same inside that `done`, for the command's next I/O. */
static inline void io_submit_next(struct request *request, void (*done)(struct bdev_io *io))
{
	request->io.done = done;
	io_fail_if_refused(&request->io, bdev_resubmit(&request->io));
}

/* The `done` of a command's last I/O. */
void io_complete(struct bdev_io *io);

#define request_of_io(pointer) container_of(pointer, struct request, io)
