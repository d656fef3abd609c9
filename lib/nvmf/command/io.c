/* Write Zeroes, Flush and Dataset Management, and the table of all I/O commands. */
#include "nvmf/command/io.h"

#include "nvme/identify.h"
#include "nvmf/command/compare.h"
#include "nvmf/command/copy.h"
#include "nvmf/command/rw.h"
#include "nvmf/reservation/reservation.h"

#define ALL_OPTIONAL_COMMANDS                                                        \
	(NVME_ONCS_COMPARE | NVME_ONCS_DATASET_MANAGEMENT | NVME_ONCS_WRITE_ZEROES | \
	 NVME_ONCS_RESERVATIONS | NVME_ONCS_COPY)

enum nvme_status io_parse_rw(struct request *request)
{
	enum nvme_status status;

	io_find_rw(request, request->type, &status);
	return status;
}

void io_complete(struct bdev_io *io)
{
	request_complete(request_of_io(io), io->status);
}

static enum nvme_status parse_write_zeroes(struct request *request)
{
	enum nvme_status status;

	io_find_blocks(request, request->type, &status);
	return status;
}

static void run_write_zeroes(struct request *request)
{
	io_prepare(request, BDEV_IO_WRITE_ZEROES, request->first_block, request->block_count, NULL, 0);
	request->io.flags = io_write_flags(request, request->command.rw.control);
	if (from_le16(request->command.rw.control) & NVME_RW_DEAC)
		request->io.flags |= BDEV_IO_MAY_DEALLOCATE;
	io_submit(request, io_complete);
}

static void run_flush(struct request *request)
{
	io_prepare(request, BDEV_IO_FLUSH, 0, 0, NULL, 0);
	io_submit(request, io_complete);
}

static void flush_next_namespace(struct request *request);

static void finish_flush_of_one(struct bdev_io *io)
{
	struct request *request = request_of_io(io);

	/* One failure must not leave the other namespaces unflushed. */
	if (io->status)
		request->status = io->status;
	ns_channel_leave(request, request->type);
	flush_next_namespace(request);
}

static void flush_next_namespace(struct request *request)
{
	const struct queue_binding *binding = &request->queue->binding;

	while (request->step < binding->max_nsid) {
		struct ns_channel *ns_channel = binding->ns_channels[request->step];
		unsigned int access = binding->access[request->step++];

		if (!ns_channel || (access & ACCESS_HIDDEN))
			continue;
		if (access & request->type->denied_by) {
			if (!request->status)
				request->status = access_status(access & request->type->denied_by);
		} else if (ns_channel->bdev->write_cache) {
			ns_channel_enter(ns_channel, request, request->type);
			io_prepare(request, BDEV_IO_FLUSH, 0, 0, NULL, 0);
			io_submit(request, finish_flush_of_one);
			return;
		}
	}
	request_complete(request, request->status);
}

static void flush_all(struct request *request)
{
	request->step = 0;
	request->status = NVME_STATUS_SUCCESS;
	flush_next_namespace(request);
}

static enum nvme_status parse_flush(struct request *request)
{
	enum nvme_status status = NVME_STATUS_SUCCESS;

	if (from_le32(request->command.nsid) != NVME_NSID_ALL)
		io_find_namespace(request, request->type, &status);
	return status;
}

static void execute_flush(struct request *request)
{
	if (from_le32(request->command.nsid) == NVME_NSID_ALL)
		flush_all(request);
	else
		ns_channel_execute(request);
}

static uint32_t dataset_ranges(const struct request *request)
{
	return (from_le32(request->command.cdw10) & NVME_DSM_NR) + 1;
}

static struct nvme_dsm_range dataset_range(const struct request *request, uint32_t index)
{
	struct nvme_dsm_range range;

	request_read_data(request, index * sizeof(range), &range, sizeof(range));
	return range;
}

static enum nvme_status parse_dataset_management(struct request *request)
{
	size_t needed = dataset_ranges(request) * sizeof(struct nvme_dsm_range);
	enum nvme_status status;

	if (!io_find_namespace(request, request->type, &status))
		return status;
	/* Some hosts send a whole page, whatever the number of ranges. */
	return request->length < needed ? request_expect_length(request, needed) : NVME_STATUS_SUCCESS;
}

/* From the first that it deallocates to the last. */
static void find_dataset_blocks(struct request *request)
{
	bool deallocates = from_le32(request->command.cdw11) & NVME_DSM_DEALLOCATE;
	uint64_t first = UINT64_MAX;
	uint64_t end = 0;

	for (uint32_t i = 0; deallocates && i < dataset_ranges(request); i++) {
		struct nvme_dsm_range range = dataset_range(request, i);

		if (from_le32(range.length) > 0) {
			first = MIN(first, from_le64(range.slba));
			end = MAX(end, from_le64(range.slba) + from_le32(range.length));
		}
	}
	request->first_block = first;
	request->block_count = end > first ? end - first : 0;
}

static void execute_dataset_management(struct request *request)
{
	find_dataset_blocks(request);
	ns_channel_execute(request);
}

/* Returns false if no range with blocks is left. */
static bool prepare_next_range(struct request *request)
{
	while (request->step < dataset_ranges(request)) {
		struct nvme_dsm_range range = dataset_range(request, request->step++);

		if (from_le32(range.length) > 0) {
			io_prepare(request, BDEV_IO_UNMAP, from_le64(range.slba), from_le32(range.length),
				   NULL, 0);
			request->io.flags = io_write_flags(request, to_le16(0));
			return true;
		}
	}
	return false;
}

static void range_deallocated(struct bdev_io *io)
{
	if (!io->status && prepare_next_range(request_of_io(io)))
		io_submit_next(request_of_io(io), range_deallocated);
	else
		io_complete(io);
}

static void run_dataset_management(struct request *request)
{
	/* All are checked first, so that a bad command changes nothing. */
	for (uint32_t i = 0; i < dataset_ranges(request); i++) {
		struct nvme_dsm_range range = dataset_range(request, i);

		if (from_le32(range.length) > 0 &&
		    !bdev_has_blocks(request->ns_channel->bdev, from_le64(range.slba),
				     from_le32(range.length))) {
			request_complete(request, NVME_STATUS_LBA_OUT_OF_RANGE | NVME_STATUS_DNR);
			return;
		}
	}
	request->step = 0;
	/* The command is advice, so a device that cannot deallocate has nothing to do. */
	if ((from_le32(request->command.cdw11) & NVME_DSM_DEALLOCATE) &&
	    bdev_supports(request->ns_channel->bdev, BDEV_IO_UNMAP) && prepare_next_range(request))
		io_submit(request, range_deallocated);
	else
		request_complete(request, NVME_STATUS_SUCCESS);
}

static const struct command_type write_zeroes_command = {
	.parse = parse_write_zeroes,
	.execute = ns_channel_execute,
	.run = run_write_zeroes,
	.denied_by = ACCESS_NO_WRITE,
	.writes = true,
	.oncs = NVME_ONCS_WRITE_ZEROES,
};

static const struct command_type flush_command = {
	.parse = parse_flush,
	.execute = execute_flush,
	.run = run_flush,
	.denied_by = ACCESS_NO_WRITE,
};

static const struct command_type dataset_management_command = {
	.parse = parse_dataset_management,
	.execute = execute_dataset_management,
	.run = run_dataset_management,
	.denied_by = ACCESS_NO_WRITE,
	.writes = true,
	.oncs = NVME_ONCS_DATASET_MANAGEMENT,
};

const struct command_type *io_command_type(uint8_t opcode, const struct transport_options *options)
{
	static const struct command_type *const types[] = {
		[NVME_NVM_FLUSH] = &flush_command,
		[NVME_NVM_WRITE] = &write_command,
		[NVME_NVM_READ] = &read_command,
		[NVME_NVM_COMPARE] = &compare_command,
		[NVME_NVM_WRITE_ZEROES] = &write_zeroes_command,
		[NVME_NVM_DATASET_MANAGEMENT] = &dataset_management_command,
		[NVME_NVM_RESERVATION_REGISTER] = &reservation_command,
		[NVME_NVM_RESERVATION_REPORT] = &reservation_command,
		[NVME_NVM_RESERVATION_ACQUIRE] = &reservation_command,
		[NVME_NVM_RESERVATION_RELEASE] = &reservation_command,
		[NVME_NVM_COPY] = &copy_command,
	};
	const struct command_type *type = opcode < ARRAY_SIZE(types) ? types[opcode] : NULL;

	return type && !(type->oncs & options->masked_oncs) ? type : NULL;
}

uint16_t io_offered_commands(const struct transport_options *options)
{
	return ALL_OPTIONAL_COMMANDS & ~options->masked_oncs;
}

uint32_t io_command_effects(uint8_t opcode, const struct transport_options *options)
{
	const struct command_type *type = io_command_type(opcode, options);

	if (!type)
		return 0;
	return NVME_EFFECTS_CSUPP | (type->writes ? NVME_EFFECTS_LBCC : 0);
}
