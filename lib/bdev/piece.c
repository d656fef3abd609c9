/*
 * Cuts an I/O that is beyond a bdev's limits into pieces, from a small pool of the channel's. The whole keeps
 * its first error in `status`, and in `scratch` the number of blocks that have been given to pieces.
 */
#include "bdev/core.h"

#include <errno.h>
#include <stdlib.h>

/* Never written, so it takes no memory. */
static _Alignas(4096) char zeros[256 * KIB];

static bool emulates_zeroes(const struct bdev *bdev, enum bdev_io_type type)
{
	return type == BDEV_IO_WRITE_ZEROES && !(bdev->io_types & BDEV_IO_BIT(type));
}

static bool may_need_pieces(const struct bdev *bdev)
{
	for (enum bdev_io_type type = 0; type < BDEV_IO_TYPES; type++) {
		if (bdev->limits.max_blocks[type] || emulates_zeroes(bdev, type))
			return true;
	}
	return bdev->limits.boundary || bdev->limits.max_segments;
}

int bdev_pieces_init(struct bdev_channel *channel)
{
	struct bdev_channel_core *core = channel->core;

	list_init(&core->splitting);
	list_init(&core->free_pieces);
	if (!may_need_pieces(channel->bdev))
		return 0;
	core->pieces = malloc(BDEV_PIECES * sizeof(*core->pieces));
	if (!core->pieces)
		return -ENOMEM;
	for (unsigned int i = 0; i < BDEV_PIECES; i++)
		list_append(&core->free_pieces, &core->pieces[i].io.link);
	return 0;
}

/* How many of the I/O's blocks the size and boundary limits let through. */
static uint32_t blocks_allowed(const struct bdev_limits *limits, const struct bdev_io *io)
{
	uint32_t count = io->block_count;

	if (limits->max_blocks[io->type])
		count = MIN(count, limits->max_blocks[io->type]);
	if (limits->boundary && bdev_io_type_has_data(io->type))
		count = MIN(count, limits->boundary - (uint32_t)(io->block % limits->boundary));
	return count;
}

bool bdev_io_needs_pieces(const struct bdev_io *io)
{
	const struct bdev *bdev = io->channel->bdev;
	uint16_t max_segments = bdev->limits.max_segments;

	if (io->type == BDEV_IO_FLUSH)
		return false;
	if (max_segments && bdev_io_type_has_data(io->type) && io->iov_count > max_segments)
		return true;
	return emulates_zeroes(bdev, io->type) || blocks_allowed(&bdev->limits, io) < io->block_count;
}

/* Shortens the piece to the whole blocks that its segments can hold, which may be none. */
static void slice_data(struct bdev_piece *piece, uint64_t skipped_blocks)
{
	const struct bdev *bdev = piece->io.channel->bdev;
	const struct iov_cursor start = { piece->whole->iov, skipped_blocks * bdev->block_size };
	size_t segments = bdev->limits.max_segments ? bdev->limits.max_segments : BDEV_PIECE_SEGMENTS;
	size_t length = bdev_io_length(&piece->io);
	struct iov_cursor cursor = start;

	segments = MIN(segments, BDEV_PIECE_SEGMENTS);
	segments = iov_slice(&cursor, &length, piece->iov, segments);
	if (length % bdev->block_size != 0) {
		cursor = start;
		length -= length % bdev->block_size;
		segments = iov_slice(&cursor, &length, piece->iov, segments);
	}
	piece->io.iov_count = (uint16_t)segments;
	piece->io.block_count = (uint32_t)(length / bdev->block_size);
}

static void cut_next(struct bdev_piece *piece, struct bdev_io *whole)
{
	const struct bdev *bdev = whole->channel->bdev;
	uint32_t skipped = (uint32_t)whole->scratch.number;
	bool writes_zeros = emulates_zeroes(bdev, whole->type);
	struct bdev_io *io = &piece->io;

	piece->whole = whole;
	*io = (struct bdev_io){
		.type = writes_zeros ? BDEV_IO_WRITE : whole->type,
		.flags = bdev->native_fua ? whole->flags : whole->flags & ~BDEV_IO_FUA,
		.block = whole->block + skipped,
		.block_count = whole->block_count - skipped,
		.iov = piece->iov,
		.route = ROUTE_PIECE,
		.channel = whole->channel,
		.started = whole->started,
	};
	io->block_count = blocks_allowed(&bdev->limits, io);
	if (writes_zeros) {
		io->block_count = MIN(io->block_count, (uint32_t)(sizeof(zeros) / bdev->block_size));
		io->iov_count = 1;
		piece->iov[0] = (struct iovec){ zeros, bdev_io_length(io) };
	} else if (io->type == BDEV_IO_COPY) {
		io->source_block = whole->source_block + skipped;
	} else if (bdev_io_type_has_data(io->type)) {
		slice_data(piece, skipped);
	}
}

/* The I/Os take turns, so that a huge one does not hold up the rest. */
static void issue_pieces(struct bdev_channel *channel)
{
	struct bdev_channel_core *core = channel->core;

	while (!list_is_empty(&core->splitting) && !list_is_empty(&core->free_pieces)) {
		struct bdev_io *whole = list_pop(&core->splitting, struct bdev_io, link);
		struct bdev_piece *piece = list_pop(&core->free_pieces, struct bdev_piece, io.link);

		cut_next(piece, whole);
		whole->pieces++;
		if (piece->io.block_count == 0) {
			/* One block lies in more segments than the device takes. */
			bdev_io_complete(&piece->io, NVME_STATUS_INVALID_FIELD | NVME_STATUS_DNR);
			continue;
		}
		whole->scratch.number += piece->io.block_count;
		if (whole->scratch.number < whole->block_count)
			list_append(&core->splitting, &whole->link);
		channel->submit(channel, &piece->io);
	}
}

void bdev_io_split(struct bdev_io *io)
{
	io->status = NVME_STATUS_SUCCESS;
	io->pieces = 0;
	io->scratch.number = 0;
	list_append(&io->channel->core->splitting, &io->link);
	issue_pieces(io->channel);
}

void bdev_piece_completed(struct bdev_io *io)
{
	struct bdev_io *whole = container_of(io, struct bdev_piece, io)->whole;
	struct bdev_channel *channel = io->channel;

	if (io->status != NVME_STATUS_SUCCESS && whole->status == NVME_STATUS_SUCCESS) {
		whole->status = io->status;
		list_remove_if_linked(&whole->link);
	}
	if (--whole->pieces == 0 && !list_is_linked(&whole->link))
		bdev_io_complete(whole, whole->status);
	list_prepend(&channel->core->free_pieces, &io->link);
	issue_pieces(channel);
}
