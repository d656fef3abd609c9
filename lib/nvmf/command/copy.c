/* Copy within a namespace: by the backend where it can, otherwise through a scratch buffer. */
#include "nvmf/command/copy.h"

#include "nvme/identify.h"
#include "nvmf/command/io.h"

struct source_range {
	uint64_t first;
	uint64_t count;
};

static uint32_t range_count(const struct request *request)
{
	return request->command.copy.nr + 1U;
}

static struct source_range source_range(const struct request *request, uint32_t index)
{
	struct nvme_copy_range range;

	request_read_data(request, index * sizeof(range), &range, sizeof(range));
	return (struct source_range){ from_le64(range.slba), from_le16(range.nlb) + 1U };
}

static void finish(struct request *request, enum nvme_status status)
{
	buffer_claim_release(&request->scratch);
	if (status)
		request->result = request->step; /* The first range that was not copied. */
	else
		counter_add(&request->view->copies, 1);
	request_complete(request, status);
}

static void copy_piece(struct request *request);

static void finish_piece(struct bdev_io *io)
{
	struct request *request = request_of_io(io);

	if (io->status) {
		finish(request, io->status);
		return;
	}
	request->next_block += io->block_count;
	request->blocks_done += io->block_count;
	if (request->blocks_done == source_range(request, request->step).count) {
		request->blocks_done = 0;
		request->step++;
	}
	if (request->step < range_count(request))
		copy_piece(request);
	else
		finish(request, NVME_STATUS_SUCCESS);
}

static void write_piece(struct bdev_io *io)
{
	struct request *request = request_of_io(io);

	if (io->status) {
		finish(request, io->status);
		return;
	}
	io_prepare(request, BDEV_IO_WRITE, request->next_block, io->block_count, &request->scratch_iov, 1);
	io->flags = io_write_flags(request, request->command.copy.control);
	io_submit(request, finish_piece);
}

static void copy_piece(struct request *request)
{
	struct source_range range = source_range(request, request->step);
	uint32_t block_size = request->view->block_size;

	if (bdev_supports(request->view->bdev, BDEV_IO_COPY)) {
		io_prepare(request, BDEV_IO_COPY, request->next_block, range.count, NULL, 0);
		request->io.source_block = range.first;
		request->io.flags = io_write_flags(request, request->command.copy.control);
		io_submit(request, finish_piece);
		return;
	}

	uint64_t count = MIN(range.count - request->blocks_done, TARGET_LARGE_BUFFER / block_size);

	request->scratch_iov.iov_len = count * block_size;
	io_prepare(request, BDEV_IO_READ, range.first + request->blocks_done, count, &request->scratch_iov,
		   1);
	io_submit(request, write_piece);
}

static enum nvme_status check_ranges(struct request *request)
{
	if (request->block_count > COPY_MAX_BLOCKS)
		return NVME_STATUS_COMMAND_SIZE_LIMIT_EXCEEDED | NVME_STATUS_DNR;
	if (!bdev_has_blocks(request->view->bdev, request->first_block, request->block_count))
		return REQUEST_FAULT(request, NVME_STATUS_LBA_OUT_OF_RANGE, copy.sdlba);
	for (uint32_t i = 0; i < range_count(request); i++) {
		struct source_range range = source_range(request, i);

		if (range.count > COPY_MAX_RANGE_BLOCKS)
			return NVME_STATUS_COMMAND_SIZE_LIMIT_EXCEEDED | NVME_STATUS_DNR;
		if (!bdev_has_blocks(request->view->bdev, range.first, range.count))
			return NVME_STATUS_LBA_OUT_OF_RANGE | NVME_STATUS_DNR;
		/* The result would depend on the order of the pieces, and a retry would give another. */
		if (range.first < request->first_block + request->block_count &&
		    request->first_block < range.first + range.count)
			return NVME_STATUS_OVERLAPPING_RANGE | NVME_STATUS_DNR;
	}
	return NVME_STATUS_SUCCESS;
}

static void run_copy(struct request *request)
{
	enum nvme_status status = check_ranges(request);

	request->step = 0;
	request->blocks_done = 0;
	request->next_block = request->first_block;
	if (status)
		request_complete(request, status);
	else if (bdev_supports(request->view->bdev, BDEV_IO_COPY))
		copy_piece(request);
	else
		io_get_scratch(request, copy_piece);
}

static void execute_copy(struct request *request)
{
	request->first_block = from_le64(request->command.copy.sdlba);
	request->block_count = 0;
	for (uint32_t i = 0; i < range_count(request); i++)
		request->block_count += source_range(request, i).count;
	view_admit(request);
}

static enum nvme_status parse_copy(struct request *request)
{
	size_t needed = range_count(request) * sizeof(struct nvme_copy_range);
	enum nvme_status status;

	if (!io_find_namespace(request, request->type, &status))
		return status;
	if (request->command.copy.format & NVME_COPY_DESFMT)
		return REQUEST_BAD_FIELD(request, copy.format);
	if (range_count(request) > COPY_MAX_RANGES)
		return REQUEST_FAULT(request, NVME_STATUS_COMMAND_SIZE_LIMIT_EXCEEDED, copy.nr);
	return request->length < needed ? request_expect_length(request, needed) : NVME_STATUS_SUCCESS;
}

const struct command_type copy_command = {
	.parse = parse_copy,
	.execute = execute_copy,
	.run = run_copy,
	.denied_by = ACCESS_NO_WRITE,
	.writes = true,
	.oncs = NVME_ONCS_COPY,
};
