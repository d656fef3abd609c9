/* Checks I/O descriptors, and cuts them into commands. */
#include "host/multipath/command.h"

enum {
	HAS_RANGE = 1 << 0,
	HAS_DATA = 1 << 1,
	AT_MOST_ONCE = 1 << 2,
	CHANGES = 1 << 3,
};

static const struct operation {
	uint8_t opcode;
	uint8_t traits;
	uint16_t flags; /* That it takes. */
	uint32_t needs; /* Of the namespace. */
} operations[] = {
	[HEDDLE_OP_READ] = { NVME_NVM_READ, HAS_RANGE | HAS_DATA, HEDDLE_IO_FUA, 0 },
	[HEDDLE_OP_WRITE] = { NVME_NVM_WRITE, HAS_RANGE | HAS_DATA | CHANGES, HEDDLE_IO_FUA, 0 },
	[HEDDLE_OP_FLUSH] = { NVME_NVM_FLUSH, 0, 0, 0 },
	[HEDDLE_OP_WRITE_ZEROES] = { NVME_NVM_WRITE_ZEROES, HAS_RANGE | CHANGES,
				     HEDDLE_IO_FUA | HEDDLE_IO_MAY_DEALLOCATE,
				     HEDDLE_NAMESPACE_CAN_WRITE_ZEROES },
	[HEDDLE_OP_DEALLOCATE] = { NVME_NVM_DATASET_MANAGEMENT, HAS_RANGE | CHANGES, 0,
				   HEDDLE_NAMESPACE_CAN_DEALLOCATE },
	[HEDDLE_OP_RAW] = { 0, HAS_DATA | AT_MOST_ONCE | CHANGES, 0, 0 },
	[HEDDLE_OP_COMPARE] = { NVME_NVM_COMPARE, HAS_RANGE | HAS_DATA, HEDDLE_IO_FUA,
				HEDDLE_NAMESPACE_CAN_COMPARE },
	[HEDDLE_OP_COMPARE_AND_WRITE] = { NVME_NVM_WRITE, HAS_RANGE | HAS_DATA | AT_MOST_ONCE | CHANGES,
					  HEDDLE_IO_FUA, HEDDLE_NAMESPACE_CAN_COMPARE_AND_WRITE },
	[HEDDLE_OP_COPY] = { NVME_NVM_COPY, HAS_RANGE | CHANGES, HEDDLE_IO_FUA, HEDDLE_NAMESPACE_CAN_COPY },
	[HEDDLE_OP_RESERVATION_REGISTER] = { NVME_NVM_RESERVATION_REGISTER, AT_MOST_ONCE | CHANGES, 0,
					     HEDDLE_NAMESPACE_CAN_RESERVE },
	[HEDDLE_OP_RESERVATION_ACQUIRE] = { NVME_NVM_RESERVATION_ACQUIRE, AT_MOST_ONCE | CHANGES, 0,
					    HEDDLE_NAMESPACE_CAN_RESERVE },
	[HEDDLE_OP_RESERVATION_RELEASE] = { NVME_NVM_RESERVATION_RELEASE, AT_MOST_ONCE | CHANGES, 0,
					    HEDDLE_NAMESPACE_CAN_RESERVE },
	[HEDDLE_OP_RESERVATION_REPORT] = { NVME_NVM_RESERVATION_REPORT, HAS_DATA, 0,
					   HEDDLE_NAMESPACE_CAN_RESERVE },
};

bool host_io_is_at_most_once(const struct heddle_io *spec)
{
	return operations[spec->op].traits & AT_MOST_ONCE;
}

bool host_io_changes_data(const struct heddle_io *spec)
{
	return operations[spec->op].traits & CHANGES;
}

bool host_raw_is_valid(const struct heddle_command *command, uint64_t length)
{
	enum nvme_direction direction = command->opcode & 3;

	if (command->opcode > UINT8_MAX || command->opcode == NVME_OPCODE_FABRICS)
		return false;
	return length == 0 || direction == NVME_DATA_TO_CONTROLLER || direction == NVME_DATA_TO_HOST;
}

struct nvme_command host_raw_command(const struct heddle_command *command, uint32_t nsid)
{
	return (struct nvme_command){
		.opcode = (uint8_t)command->opcode,
		.nsid = to_le32(nsid),
		.cdw2 = to_le32(command->cdw2),
		.cdw3 = to_le32(command->cdw3),
		.cdw10 = to_le32(command->cdw10),
		.cdw11 = to_le32(command->cdw11),
		.cdw12 = to_le32(command->cdw12),
		.cdw13 = to_le32(command->cdw13),
		.cdw14 = to_le32(command->cdw14),
		.cdw15 = to_le32(command->cdw15),
	};
}

static int check_copy(const struct heddle_io *spec)
{
	uint64_t distance = MAX(spec->offset, spec->source_offset) - MIN(spec->offset, spec->source_offset);

	return distance < spec->length ? -EINVAL
				       : host_check_range(spec->ns, spec->source_offset, spec->length);
}

static bool reservation_is_valid(const struct heddle_reservation *reservation, bool registers)
{
	uint32_t flags = reservation->flags & ~HEDDLE_RESERVATION_IGNORE_KEY;

	if (reservation->action > NVME_RESERVATION_ACTION)
		return false;
	if (!registers)
		return reservation->type <= UINT8_MAX && !flags;
	return !reservation->type &&
	       (!flags || flags == HEDDLE_RESERVATION_PERSIST || flags == HEDDLE_RESERVATION_NO_PERSIST);
}

static int check_op_fields(const struct heddle_io *spec)
{
	bool fits = spec->length <= host_load_relaxed(spec->ns->max_transfer);
	bool valid = true;

	switch (spec->op) {
	case HEDDLE_OP_COPY:
		return check_copy(spec);
	case HEDDLE_OP_FLUSH:
		valid = spec->length == 0;
		break;
	case HEDDLE_OP_RAW:
		valid = fits && host_raw_is_valid(&spec->command, spec->length) &&
			(!spec->command.nsid || spec->command.nsid == spec->ns->id);
		break;
	case HEDDLE_OP_COMPARE_AND_WRITE:
		valid = spec->expected && spec->length <= host_load_relaxed(spec->ns->max_compare_and_write);
		break;
	case HEDDLE_OP_RESERVATION_REGISTER:
	case HEDDLE_OP_RESERVATION_ACQUIRE:
	case HEDDLE_OP_RESERVATION_RELEASE:
		valid = spec->length == 0 &&
			reservation_is_valid(&spec->reservation, spec->op == HEDDLE_OP_RESERVATION_REGISTER);
		break;
	case HEDDLE_OP_RESERVATION_REPORT:
		valid = fits && spec->length > 0 && spec->length % 4 == 0;
		break;
	default:
		break;
	}
	return valid ? 0 : -EINVAL;
}

int host_io_check(const struct heddle_queue *queue, const struct heddle_io *spec)
{
	const struct heddle_namespace *ns = spec->ns;

	if (unlikely(spec->op == 0 || spec->op >= ARRAY_SIZE(operations) || !ns ||
		     ns->subsystem != queue->subsystem))
		return -EINVAL;

	const struct operation *operation = &operations[spec->op];
	uint32_t flags = host_load_relaxed(ns->flags);

	if (unlikely(flags & HEDDLE_NAMESPACE_REMOVED))
		return -ENODEV;
	if (unlikely((operation->needs & ~flags) || ns->identity.metadata_size))
		return -EOPNOTSUPP;
	if (unlikely(spec->flags & ~operation->flags))
		return -EINVAL;
	if ((operation->traits & HAS_DATA) && spec->length > 0 &&
	    unlikely(spec->iov_count ? !spec->iov || iov_length(spec->iov, spec->iov_count) < spec->length
				     : !spec->buffer))
		return -EINVAL;

	int result = operation->traits & HAS_RANGE ? host_check_range(ns, spec->offset, spec->length) : 0;

	return result < 0 || spec->op <= HEDDLE_OP_WRITE ? result : check_op_fields(spec);
}

static inline le16 control_bits(const struct heddle_io *spec)
{
	if (likely(!spec->flags))
		return to_le16(0);
	return to_le16((spec->flags & HEDDLE_IO_FUA ? NVME_RW_FUA : 0) |
		       (spec->flags & HEDDLE_IO_MAY_DEALLOCATE ? NVME_RW_DEAC : 0));
}

static inline void set_blocks(struct host_request *request, const struct host_io *io, uint64_t length)
{
	unsigned int shift = io->spec.ns->identity.block_shift;

	request->command.rw.slba = to_le64((io->spec.offset + io->issued) >> shift);
	request->command.rw.nlb = to_le16((uint16_t)((length >> shift) - 1));
	request->command.rw.control = control_bits(&io->spec);
}

static inline void begin_command(struct host_request *request, const struct host_io *io, uint8_t opcode)
{
	request->command = (struct nvme_command){ .opcode = opcode, .nsid = to_le32(io->spec.ns->id) };
	request->length = 0;
}

static inline void send_command(struct heddle_queue *queue, struct host_io *io, struct host_io_qpair *qpair)
{
	debug_assert(qpair->state == HOST_QPAIR_ENABLED && !qpair->deactivated);
	debug_assert(io->outstanding && (!io->qpair || io->qpair == qpair));
	queue->counters.commands++;
	if (unlikely(qpair->base.free->bounce.iov_base) && (operations[io->spec.op].traits & HAS_DATA))
		queue->counters.bounces++;
	io->commands++;
	io->qpair = qpair;
	host_qpair_submit(&qpair->base, io, queue->now);
}

/* Read, Write and Compare. No qpair's limit exceeds the 65,536 blocks that a command can name. */
static inline int send_transfer(struct heddle_queue *queue, struct host_io *io, struct host_io_qpair *qpair)
{
	struct host_request *request = qpair->base.free;
	const struct heddle_namespace *ns = io->spec.ns;
	uint32_t block_size = 1U << ns->identity.block_shift;
	uint64_t boundary = host_load_relaxed(ns->boundary_blocks);
	uint64_t length =
		host_min(io->spec.length - io->issued, qpair->limits.max_transfer & ~(block_size - 1));

	if (unlikely(boundary)) {
		boundary *= block_size;
		length = host_min(length, boundary - (io->spec.offset + io->issued) % boundary);
	}
	request->data = io->cursor;
	request->length = (uint32_t)length;

	int result = host_qpair_map_data(&qpair->base, request, block_size);

	if (unlikely(result < 0))
		return result;
	set_blocks(request, io, request->length);
	io->issued += request->length;
	io->cursor.offset += request->length;
	while (unlikely(io->issued < io->spec.length) && io->cursor.offset >= io->cursor.iov->iov_len)
		io->cursor.offset -= io->cursor.iov++->iov_len;
	send_command(queue, io, qpair);
	return 0;
}

static int send_fused_pair(struct heddle_queue *queue, struct host_io *io, struct host_io_qpair *qpair)
{
	struct host_qpair *base = &qpair->base;
	struct host_request *compare = base->free;
	struct host_request *write = compare->next;

	if (!write)
		return base->in_flight > 0 ? -EAGAIN : -EOPNOTSUPP;
	begin_command(compare, io, NVME_NVM_COMPARE);
	begin_command(write, io, NVME_NVM_WRITE);
	compare->command.flags = NVME_FUSE_FIRST;
	write->command.flags = NVME_FUSE_SECOND;
	set_blocks(compare, io, io->spec.length);
	set_blocks(write, io, io->spec.length);
	host_request_set_data(compare, io->spec.expected, io->spec.length);
	write->data = io->cursor;
	write->length = (uint32_t)io->spec.length;

	int result = host_qpair_map_data(base, compare, 0);

	if (result == 0)
		result = host_qpair_map_data(base, write, 0);
	if (result < 0) {
		if (compare->bounce.iov_base)
			host_qpair_unbounce(base, compare, false);
		return result;
	}
	io->issued = io->spec.length;
	send_command(queue, io, qpair);
	send_command(queue, io, qpair);
	return 0;
}

/* These three return how many bytes of the range the command covers. */
static uint64_t make_write_zeroes(struct host_request *request, const struct host_io *io,
				  const struct host_io_qpair *qpair)
{
	unsigned int shift = io->spec.ns->identity.block_shift;
	uint64_t blocks = host_min(MAX(qpair->limits.max_write_zeroes >> shift, 1), NVME_RW_MAX_BLOCKS);
	uint64_t length = host_min(io->spec.length - io->issued, blocks << shift);

	set_blocks(request, io, length);
	return length;
}

static uint64_t make_deallocate(struct host_request *request, const struct host_io *io,
				const struct host_io_qpair *qpair)
{
	unsigned int shift = io->spec.ns->identity.block_shift;
	uint64_t blocks =
		host_min((io->spec.length - io->issued) >> shift, qpair->limits.max_deallocate_blocks);

	request->command.cdw11 = to_le32(NVME_DSM_DEALLOCATE);
	request->payload.deallocate =
		(struct nvme_dsm_range){ .length = to_le32((uint32_t)blocks),
					 .slba = to_le64((io->spec.offset + io->issued) >> shift) };
	host_request_set_data(request, &request->payload, sizeof(request->payload.deallocate));
	return blocks << shift;
}

static uint64_t make_copy(struct host_request *request, const struct host_io *io)
{
	unsigned int shift = io->spec.ns->identity.block_shift;
	uint32_t limit = host_load_relaxed(io->spec.ns->max_copy_blocks);
	uint64_t blocks = host_min((io->spec.length - io->issued) >> shift, MAX(limit, 1));

	request->command.copy.sdlba = to_le64((io->spec.offset + io->issued) >> shift);
	request->command.copy.control = control_bits(&io->spec);
	request->payload.copy =
		(struct nvme_copy_range){ .slba = to_le64((io->spec.source_offset + io->issued) >> shift),
					  .nlb = to_le16((uint16_t)(blocks - 1)) };
	host_request_set_data(request, &request->payload, sizeof(request->payload.copy));
	return blocks << shift;
}

static void make_reservation(struct host_request *request, const struct heddle_io *spec)
{
	const struct heddle_reservation *reservation = &spec->reservation;
	uint32_t word = reservation->action |
			(reservation->flags & HEDDLE_RESERVATION_IGNORE_KEY ? NVME_RESERVATION_IEKEY : 0);

	if (spec->op != HEDDLE_OP_RESERVATION_REGISTER)
		word |= nvme_field(NVME_RESERVATION_RTYPE, reservation->type);
	else if (reservation->flags & HEDDLE_RESERVATION_PERSIST)
		word |= nvme_field(NVME_RESERVATION_CPTPL, NVME_CPTPL_PERSIST);
	else if (reservation->flags & HEDDLE_RESERVATION_NO_PERSIST)
		word |= nvme_field(NVME_RESERVATION_CPTPL, NVME_CPTPL_CLEAR);
	request->command.cdw10 = to_le32(word);
	request->payload.keys = (struct nvme_reservation_keys){ .crkey = to_le64(reservation->key),
								.nrkey = to_le64(reservation->other_key) };
	host_request_set_data(request, &request->payload,
			      spec->op == HEDDLE_OP_RESERVATION_RELEASE ? sizeof(le64)
									: sizeof(request->payload.keys));
}

static uint64_t make_other(struct host_request *request, const struct host_io *io,
			   const struct host_io_qpair *qpair)
{
	const struct heddle_io *spec = &io->spec;

	switch (spec->op) {
	case HEDDLE_OP_WRITE_ZEROES:
		return make_write_zeroes(request, io, qpair);
	case HEDDLE_OP_DEALLOCATE:
		return make_deallocate(request, io, qpair);
	case HEDDLE_OP_COPY:
		return make_copy(request, io);
	case HEDDLE_OP_FLUSH:
		return 0;
	case HEDDLE_OP_RAW:
		request->command = host_raw_command(&spec->command, spec->ns->id);
		break;
	case HEDDLE_OP_RESERVATION_REPORT:
		request->command.cdw10 = to_le32((uint32_t)(spec->length / 4 - 1));
		request->command.cdw11 = to_le32(NVME_RESERVATION_EDS);
		break;
	default:
		make_reservation(request, spec);
		return 0;
	}
	request->data = io->cursor;
	request->length = (uint32_t)spec->length;
	return spec->length;
}

static OUT_OF_LINE int send_other(struct heddle_queue *queue, struct host_io *io, struct host_io_qpair *qpair)
{
	if ((operations[io->spec.op].traits & HAS_DATA) && io->spec.length > qpair->limits.max_transfer)
		return -EMSGSIZE;
	if (io->spec.op == HEDDLE_OP_COMPARE_AND_WRITE)
		return send_fused_pair(queue, io, qpair);

	uint64_t length = make_other(qpair->base.free, io, qpair);
	int result = host_qpair_map_data(&qpair->base, qpair->base.free, 0);

	if (result == 0) {
		io->issued += length;
		send_command(queue, io, qpair);
	}
	return result;
}

int host_io_send_next(struct heddle_queue *queue, struct host_io *io, struct host_io_qpair *qpair)
{
	uint16_t op = io->spec.op;

	if (!qpair->base.free)
		return -EAGAIN;
	begin_command(qpair->base.free, io, operations[op].opcode);
	if (likely(op <= HEDDLE_OP_WRITE || op == HEDDLE_OP_COMPARE))
		return send_transfer(queue, io, qpair);
	return send_other(queue, io, qpair);
}

int host_status_to_errno(enum nvme_status status)
{
	switch (nvme_status_code(status)) {
	case NVME_STATUS_SUCCESS:
		return 0;
	case NVME_STATUS_COMPARE_FAILURE:
		return -EILSEQ;
	case NVME_STATUS_RESERVATION_CONFLICT:
		return -EBADE;
	case NVME_STATUS_CAPACITY_EXCEEDED:
		return -ENOSPC;
	case NVME_STATUS_NAMESPACE_WRITE_PROTECTED:
	case NVME_STATUS_WRITE_TO_READ_ONLY_RANGE:
		return -EROFS;
	case NVME_STATUS_INVALID_FIELD:
		return -EINVAL;
	case NVME_STATUS_LBA_OUT_OF_RANGE:
		return -ERANGE;
	case NVME_STATUS_INVALID_OPCODE:
		return -EOPNOTSUPP;
	case NVME_STATUS_INVALID_NAMESPACE:
		return -ENODEV;
	default:
		return -EIO;
	}
}
