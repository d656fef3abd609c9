/* The Compare command. */
#include "nvmf/command/compare.h"

#include "nvme/identify.h"
#include "nvmf/command/io.h"

void compare_count(const struct request *request, enum nvme_status status)
{
	if (status && nvme_status_code(status) != NVME_STATUS_COMPARE_FAILURE)
		return;
	counter_add(&request->ns_channel->compares, 1);
	counter_add(&request->ns_channel->blocks_compared, request->block_count);
}

static void finish_compare(struct bdev_io *io)
{
	compare_count(request_of_io(io), io->status);
	io_complete(io);
}

static void run_compare(struct request *request)
{
	io_prepare(request, BDEV_IO_COMPARE, request->first_block, request->block_count, request->iov,
		   request->iov_count);
	io_submit(request, finish_compare);
}

const struct command_type compare_command = {
	.parse = io_parse_rw,
	.execute = ns_channel_execute,
	.run = run_compare,
	.denied_by = ACCESS_NO_READ,
	.oncs = NVME_ONCS_COMPARE,
};
