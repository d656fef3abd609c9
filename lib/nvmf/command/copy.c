/* Copy within a namespace, one source range after the other. */
#include "nvmf/command/copy.h"

#include "nvme/identify.h"
#include "nvmf/admission.h"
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

static void prepare_range(struct request *request)
{
	struct source_range range = source_range(request, request->step);

	io_prepare(request, BDEV_IO_COPY, request->next_block, range.count, NULL, 0);
	request->io.source_block = range.first;
	request->io.flags = io_write_flags(request, request->command.copy.control);
	request->next_block += range.count;
}

static void range_copied(struct bdev_io *io)
{
	struct request *request = request_of_io(io);

	if (io->status) {
		request->result = request->step; /* The first range that was not copied. */
		io_complete(io);
	} else if (++request->step < range_count(request)) {
		prepare_range(request);
		io_submit_next(request, range_copied);
	} else {
		counter_add(&request->ns_channel->copies, 1);
		io_complete(io);
	}
}

static enum nvme_status check_ranges(struct request *request)
{
	if (request->block_count > COPY_MAX_BLOCKS)
		return NVME_STATUS_COMMAND_SIZE_LIMIT_EXCEEDED | NVME_STATUS_DNR;
	if (!bdev_has_blocks(request->ns_channel->bdev, request->first_block, request->block_count))
		return REQUEST_SET_ERROR(request, NVME_STATUS_LBA_OUT_OF_RANGE, copy.sdlba);
	for (uint32_t i = 0; i < range_count(request); i++) {
		struct source_range range = source_range(request, i);

		if (range.count > COPY_MAX_RANGE_BLOCKS)
			return NVME_STATUS_COMMAND_SIZE_LIMIT_EXCEEDED | NVME_STATUS_DNR;
		if (!bdev_has_blocks(request->ns_channel->bdev, range.first, range.count))
			return NVME_STATUS_LBA_OUT_OF_RANGE | NVME_STATUS_DNR;
		/* The result would depend on the order of the writes, and a retry would give another. */
		if (range.first < request->first_block + request->block_count &&
		    request->first_block < range.first + range.count)
			return NVME_STATUS_OVERLAPPING_RANGE | NVME_STATUS_DNR;
	}
	return NVME_STATUS_SUCCESS;
}

static void run_copy(struct request *request)
{
	enum nvme_status status = check_ranges(request);

	if (status) {
		request_complete(request, status);
		return;
	}
	request->step = 0;
	request->next_block = request->first_block;
	prepare_range(request);
	io_submit(request, range_copied);
}

static void execute_copy(struct request *request)
{
	request->first_block = from_le64(request->command.copy.sdlba);
	request->block_count = 0;
	for (uint32_t i = 0; i < range_count(request); i++)
		request->block_count += source_range(request, i).count;
	/* One that is too large copies nothing. */
	if (request->block_count > COPY_MAX_BLOCKS)
		ns_channel_execute(request);
	else
		admission_limit_copy(request, ns_channel_execute);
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
		return REQUEST_SET_ERROR(request, NVME_STATUS_COMMAND_SIZE_LIMIT_EXCEEDED, copy.nr);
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
