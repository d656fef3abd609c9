/* Compare, on any backend: the blocks are read into a scratch buffer, piece by piece. */
#include "nvmf/command/compare.h"

#include <string.h>

#include "nvme/identify.h"
#include "nvmf/command/io.h"

static bool matches(const struct request *request)
{
	struct iov_cursor expected = { request->iov, request->blocks_done * request->view->block_size };
	const char *found = request->scratch_iov.iov_base;

	for (size_t done = 0; done < request->scratch_iov.iov_len;) {
		struct iovec piece = iov_next(&expected, request->scratch_iov.iov_len - done);

		if (memcmp(piece.iov_base, found + done, piece.iov_len) != 0)
			return false;
		done += piece.iov_len;
	}
	return true;
}

void compare_count(const struct request *request)
{
	counter_add(&request->view->compares, 1);
	counter_add(&request->view->blocks_compared, request->block_count);
}

static void read_piece(struct request *request);

static void check_piece(struct bdev_io *io)
{
	struct request *request = request_of_io(io);

	if (!io->status && !matches(request))
		io->status = NVME_STATUS_COMPARE_FAILURE | NVME_STATUS_DNR;
	request->blocks_done += io->block_count;
	if (!io->status && request->blocks_done < request->block_count) {
		read_piece(request);
		return;
	}
	if (!io->status || nvme_status_code(io->status) == NVME_STATUS_COMPARE_FAILURE)
		compare_count(request);
	buffer_claim_release(&request->scratch);
	request->compared(io);
}

static void read_piece(struct request *request)
{
	uint32_t block_size = request->view->block_size;
	uint64_t count = MIN(request->block_count - request->blocks_done, TARGET_LARGE_BUFFER / block_size);

	request->scratch_iov.iov_len = count * block_size;
	io_prepare(request, BDEV_IO_READ, request->first_block + request->blocks_done, count,
		   &request->scratch_iov, 1);
	io_submit(request, check_piece);
}

void compare_blocks(struct request *request, void (*done)(struct bdev_io *io))
{
	request->blocks_done = 0;
	request->compared = done;
	io_get_scratch(request, read_piece);
}

static void run_compare(struct request *request)
{
	compare_blocks(request, io_complete);
}

const struct command_type compare_command = {
	.parse = io_parse_transfer,
	.execute = view_admit,
	.run = run_compare,
	.denied_by = ACCESS_NO_READ,
	.oncs = NVME_ONCS_COMPARE,
};
