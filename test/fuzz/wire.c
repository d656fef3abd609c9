/* Framing PDUs, damaging them on request, and moving them through a pair of sockets. */
#include "wire.h"

#include <sys/socket.h>
#include <unistd.h>

#include "util/crc32c.h"

#define LONGEST_DATA (8 * MIB)

/* More than this goes out in one piece, or a long write would take all the time. */
#define LONGEST_CUT 600

static struct list wires = LIST_INITIALIZER(wires);

int wire_open(struct wire *wire, enum tcp_role role, typeof(wire->take) take)
{
	int ends[2];

	require(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends) == 0);
	*wire = (struct wire){ .fd = ends[0], .piece = SIZE_MAX, .take = take };
	tcp_receiver_init(&wire->receiver, role);
	list_append(&wires, &wire->link);
	return ends[1];
}

void wire_close(struct wire *wire)
{
	if (wire->fd < 0)
		return;
	close(wire->fd);
	free(wire->unsent);
	free(wire->data.iov_base);
	list_remove(&wire->link);
	*wire = (struct wire){ .fd = -1, .has_ended = true };
}

void wire_put(struct wire *wire, const void *bytes, size_t length)
{
	if (wire->fd < 0 || length == 0)
		return;
	wire->unsent = realloc(wire->unsent, wire->unsent_end + length);
	require(wire->unsent);
	memcpy(wire->unsent + wire->unsent_end, bytes, length);
	wire->unsent_end += length;
}

void wire_take_back(struct wire *wire, size_t length)
{
	wire->unsent_end -= MIN(length, wire->unsent_end - wire->unsent_start);
}

static void put_digested(struct wire *wire, const void *bytes, size_t length, bool has_digest)
{
	wire_put(wire, bytes, length);
	if (has_digest)
		wire_put(wire, (le32[]){ to_le32(crc32c(0, bytes, length)) }, NVME_TCP_DIGEST_SIZE);
}

void wire_put_damaged(struct wire *wire, union nvme_tcp_pdu pdu, const void *data, uint32_t length,
		      uint8_t damage, struct input *input)
{
	struct nvme_tcp_header *header = &pdu.header;
	bool header_digest = wire->receiver.digests.header && !tcp_type_is_plain(header->type);
	bool data_digest = wire->receiver.digests.data && !tcp_type_is_plain(header->type) && length > 0;
	uint8_t hlen = tcp_header_length(header->type);
	uint8_t padding = length > 0 ? (damage >> 4 & 3) * 4 : 0;
	uint8_t offset = hlen + header_digest * NVME_TCP_DIGEST_SIZE + padding;
	size_t start = wire->unsent_end;

	header->flags &= ~(NVME_TCP_FLAG_HDGST | NVME_TCP_FLAG_DDGST);
	header->flags |= header_digest * NVME_TCP_FLAG_HDGST | data_digest * NVME_TCP_FLAG_DDGST;
	header->hlen = hlen;
	header->pdo = length > 0 ? offset : 0;
	header->plen = to_le32(offset + length + data_digest * NVME_TCP_DIGEST_SIZE);
	take_edits(input, damage & 3, &pdu, hlen);
	put_digested(wire, &pdu, hlen, header_digest);
	wire_put(wire, (uint32_t[3]){ 0 }, padding);
	put_digested(wire, data, length, data_digest);
	if (wire->fd >= 0)
		take_edits(input, damage >> 2 & 3, wire->unsent + start, wire->unsent_end - start);
}

static bool send_piece(struct wire *wire)
{
	size_t left = wire->unsent_end - wire->unsent_start;

	if (left == 0)
		return false;

	size_t length =
		left > LONGEST_CUT ? left - (wire->piece < left ? LONGEST_CUT : 0) : MIN(left, wire->piece);
	ssize_t sent = send(wire->fd, wire->unsent + wire->unsent_start, length, MSG_NOSIGNAL);

	if (sent < 0 && errno == EAGAIN)
		return false;
	wire->unsent_start += sent < 0 ? left : (size_t)sent;
	if (wire->unsent_start == wire->unsent_end)
		wire->unsent_start = wire->unsent_end = 0;
	return true;
}

static void take_header(struct wire *wire)
{
	struct tcp_receiver *receiver = &wire->receiver;
	uint8_t type = receiver->pdu->header.type;

	memcpy(&wire->pdu, receiver->pdu, receiver->pdu->header.hlen);
	require(receiver->data_length <= LONGEST_DATA);
	if (type == NVME_TCP_ICREQ || type == NVME_TCP_ICRESP)
		receiver->digests = tcp_digests_from_wire(wire->pdu.icreq.dgst);
	else if (tcp_type_is_plain(type))
		wire->has_ended = true;
	if (receiver->data_length == 0) {
		wire->take(wire, &wire->pdu, NULL, 0);
		return;
	}
	free(wire->data.iov_base);
	wire->data = (struct iovec){ malloc(receiver->data_length), receiver->data_length };
	require(wire->data.iov_base);
	tcp_receiver_deliver_to(receiver, (struct iov_cursor){ &wire->data, 0 });
}

static bool receive(struct wire *wire)
{
	static uint8_t scratch[TCP_SCRATCH_SIZE];
	struct tcp_input input;
	enum tcp_event event;

	if (wire->is_deaf || wire->has_ended)
		return false;

	ssize_t length = tcp_read(&wire->receiver, wire->fd, scratch, sizeof(scratch), &input);

	wire->has_ended = length < 0;
	while (length > 0 && !wire->has_ended &&
	       (event = tcp_receive(&wire->receiver, &input)) != TCP_NEED_INPUT) {
		require(event == TCP_HEADER || (event == TCP_DATA && wire->receiver.data_is_intact));
		if (event == TCP_HEADER)
			take_header(wire);
		else
			wire->take(wire, &wire->pdu, wire->data.iov_base, wire->data.iov_len);
	}
	return length != 0;
}

bool wires_move(void)
{
	bool moved = false;

	list_for_each(struct wire, wire, &wires, link)
		moved |= receive(wire);
	list_for_each(struct wire, wire, &wires, link)
		moved |= send_piece(wire);
	return moved;
}
