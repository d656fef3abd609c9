/* A step is a byte with the connection in its two low bits and the action above them, and what that action
 * takes. */
#include "streams.h"

#include "peer.h"

#define HOST "nqn.2016-06.io.example:a"
#define BYSTANDER "nqn.2016-06.io.example:b"

enum {
	IO,
	ADMIN,
	NEW,
	SECOND_IO,
	CONNECTIONS
};

enum action {
	RAW,
	ANY_PDU,
	TRANSFER,
	ANSWER_R2T,
	SETTLE,
	WAIT,
	CUT,
	DEAFEN,
	HANG_UP,
	GREET,
	STOP_SHORT,
	ACTIONS
};

static struct peer peers[CONNECTIONS];
static bool is_open[CONNECTIONS];
static bool stays_deaf[CONNECTIONS];
static uint8_t digests;

static struct peer *open_connection(size_t index)
{
	struct peer_options options = { .hostnqn = HOST, .subnqn = RIG_SUBNQN, .digests = digests };
	struct peer *peer = &peers[index];

	if (is_open[index])
		return peer;
	is_open[index] = true;
	if (index == IO || index == SECOND_IO) {
		options.admin = open_connection(ADMIN);
		options.qid = index + 1;
	}
	if (index == NEW)
		peer_dial(peer);
	else
		peer_connect(peer, &options);
	peer->is_unruly = true;
	return peer;
}

static void hang_up(size_t index)
{
	if (is_open[index])
		wire_close(&peers[index].wire);
	is_open[index] = stays_deaf[index] = false;
}

/* The data is that of a Connect, with zeros after it. */
static void put(struct peer *peer, union nvme_tcp_pdu pdu, size_t length, struct input *input)
{
	static union {
		struct nvme_connect_data connect;
		uint8_t bytes[RIG_MAX_IO_SIZE + 4096];
	} data;

	data.connect = peer_connect_data(&(struct peer_options){ .hostnqn = HOST, .subnqn = RIG_SUBNQN });
	wire_put_damaged(&peer->wire, pdu, data.bytes, MIN(length, sizeof(data)), take_byte(input), input);
}

static void put_any(struct peer *peer, struct input *input)
{
	union nvme_tcp_pdu pdu = { .header.type = take_byte(input) };

	pdu.header.flags = take_byte(input);
	take_bytes(input, (uint8_t *)&pdu + sizeof(pdu.header),
		   pdu.header.type == NVME_TCP_CAPSULE_CMD ? sizeof(struct nvme_command) : 16);
	put(peer, pdu, take_number(input, 2), input);
}

/* Reads, writes and comparisons that are right until they are damaged. */
static void put_transfers(struct peer *peer, struct input *input)
{
	static const uint8_t opcodes[] = { NVME_NVM_READ, NVME_NVM_WRITE, NVME_NVM_WRITE, NVME_NVM_COMPARE };
	uint8_t choice = take_byte(input);
	uint16_t blocks = take_byte(input);
	uint32_t length = (blocks + 1U) * (choice & 4 ? 4096 : 512);
	bool in_capsule = choice % 4 == 1 || choice & 8;
	struct nvme_command command = {
		.opcode = opcodes[choice % 4],
		.flags = NVME_PSDT_SGL | (choice >> 4 & NVME_FUSE),
		.cid = to_le16(choice),
		.nsid = to_le32(choice & 4 ? 2 : 1),
		.dptr.sgl = { .length = to_le32(length),
			      .type = in_capsule ? NVME_SGL_IN_CAPSULE : NVME_SGL_TRANSPORT },
		.rw.nlb = to_le16(blocks),
	};
	union nvme_tcp_pdu pdu = { .capsule_cmd = { .header.type = NVME_TCP_CAPSULE_CMD,
						    .command = command } };

	for (int copies = in_capsule ? 0 : (choice >> 6) * 6; copies > 0; copies--)
		wire_put_pdu(&peer->wire, pdu, NULL, 0);
	put(peer, pdu, in_capsule ? length : 0, input);
}

/* All or a part of what the last R2T still asks for. */
static void answer_r2t(struct peer *peer, struct input *input)
{
	rig_settle();

	union nvme_tcp_pdu pdu = peer->last_r2t;
	uint32_t left = from_le32(pdu.r2t.r2tl);
	uint32_t length = take_number(input, 2);

	if (length == 0 || length > left)
		length = left;
	pdu.header = (struct nvme_tcp_header){ .type = NVME_TCP_H2C_DATA,
					       .flags = length == left ? NVME_TCP_FLAG_LAST_PDU : 0 };
	pdu.data.datal = to_le32(length);
	peer->last_r2t.r2t.r2to = to_le32(from_le32(pdu.r2t.r2to) + length);
	peer->last_r2t.r2t.r2tl = to_le32(left - length);
	put(peer, pdu, length, input);
}

static void act(struct peer *peer, enum action action, struct input *input)
{
	if (action == RAW) {
		struct input bytes = take_part(input, take_byte(input));

		wire_put(&peer->wire, bytes.data, bytes.size);
	} else if (action == ANY_PDU) {
		put_any(peer, input);
	} else if (action == TRANSFER) {
		put_transfers(peer, input);
	} else if (action == ANSWER_R2T) {
		answer_r2t(peer, input);
	} else if (action == CUT) {
		peer->wire.piece = take_byte(input) + 3U;
	} else if (action == STOP_SHORT) {
		wire_take_back(&peer->wire, take_number(input, 2));
	} else if (action == DEAFEN) {
		peer->wire.is_deaf = stays_deaf[peer - peers] || !peer->wire.is_deaf;
	} else {
		peer_greet(peer, digests);
	}
}

void streams_step(struct input *input)
{
	uint8_t step = take_byte(input);
	enum action action = step / CONNECTIONS % ACTIONS;
	size_t index = step % CONNECTIONS;

	if (action == SETTLE) {
		rig_settle();
	} else if (action == WAIT) {
		rig_wait(MILLISECOND << take_byte(input) % 16);
	} else if (action == HANG_UP) {
		wires_move();
		hang_up(index);
	} else {
		act(open_connection(index), action, input);
	}
}

void streams_begin(struct input *input)
{
	rig_begin(input);
	digests = take_byte(input) & (NVME_TCP_DGST_HEADER | NVME_TCP_DGST_DATA);
}

void streams_deafen(void)
{
	for (size_t i = 0; i < CONNECTIONS; i++)
		stays_deaf[i] = peers[i].wire.is_deaf = is_open[i];
}

void streams_end(void)
{
	static struct peer bystander;

	rig_settle();
	require(peer_connect(&bystander,
			     &(struct peer_options){ .hostnqn = BYSTANDER, .subnqn = RIG_SUBNQN }));
	wire_close(&bystander.wire);
	for (size_t i = 0; i < CONNECTIONS; i++)
		hang_up(i);
	rig_end();
}
