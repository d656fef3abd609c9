/* The receiving half of the PDU stream. */
#include "tcp/receiver.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>

#include "tcp/tls.h"
#include "util/crc32c.h"

/* From this size on, the rest of a PDU's data is read straight into its destination. */
#define DIRECT_DATA_SIZE (32 * KIB)
#define DIRECT_SEGMENTS 64
/* From this size on, a system call per PDU is cheaper than a copy out of the scratch buffer. */
#define LARGE_DATA_SIZE (96 * KIB)
/* How far to read past such data: enough for some headers, but little of the next PDU's data. */
#define SHORT_READ_SIZE (2 * KIB)

void tcp_receiver_init(struct tcp_receiver *receiver, enum tcp_role role)
{
	const uint16_t from_host = 1 << NVME_TCP_ICREQ | 1 << NVME_TCP_H2C_TERM_REQ |
				   1 << NVME_TCP_CAPSULE_CMD | 1 << NVME_TCP_H2C_DATA;
	const uint16_t from_controller = 1 << NVME_TCP_ICRESP | 1 << NVME_TCP_C2H_TERM_REQ |
					 1 << NVME_TCP_CAPSULE_RESP | 1 << NVME_TCP_C2H_DATA |
					 1 << NVME_TCP_R2T;

	*receiver = (struct tcp_receiver){
		.allowed_types = role == TCP_ROLE_CONTROLLER ? from_host : from_controller,
		.max_read_size = SIZE_MAX,
	};
}

static enum tcp_event fail(struct tcp_receiver *receiver, struct tcp_fault fault)
{
	receiver->fault = fault;
	receiver->state = TCP_FAILED;
	return TCP_FAULT;
}

static void consume(struct tcp_input *input, size_t length)
{
	input->next += length;
	input->length -= length;
}

/* Gathers bytes across inputs. Returns whether `wanted` of them are there. */
static bool collect(struct tcp_receiver *receiver, struct tcp_input *input, uint32_t wanted)
{
	if (receiver->collected_length < wanted) {
		size_t length = MIN(wanted - receiver->collected_length, input->length);

		memcpy(receiver->collected + receiver->collected_length, input->next, length);
		receiver->collected_length += (uint32_t)length;
		consume(input, length);
	}
	return receiver->collected_length >= wanted;
}

/* Checks the first 8 bytes. Returns the length of the header and its digest, or 0 after a fault. */
static uint32_t check_common_header(struct tcp_receiver *receiver, const struct nvme_tcp_header *header)
{
	bool plain = tcp_type_is_plain(header->type);
	bool digest = receiver->digests.header && !plain;
	uint32_t length = header->hlen + (digest ? NVME_TCP_DIGEST_SIZE : 0);

	if (unlikely(header->type > NVME_TCP_R2T || !(receiver->allowed_types >> header->type & 1)))
		fail(receiver,
		     TCP_BAD_FIELD(header.type, tcp_type_is_tls(header->type)
							? "TLS; a host with a psk needs a secure_channel "
							  "listener, and the reverse"
							: "a PDU type that this peer may not send"));
	else if (unlikely(header->hlen != tcp_header_length(header->type)))
		fail(receiver, TCP_BAD_FIELD(header.hlen, "a wrong header length"));
	else if (unlikely(!plain && digest != !!(header->flags & NVME_TCP_FLAG_HDGST)))
		fail(receiver, TCP_BAD_FIELD(header.flags, "a header digest flag other than agreed"));
	else if (unlikely(from_le32(header->plen) < length))
		fail(receiver, TCP_BAD_FIELD(header.plen, "a PDU shorter than its header"));
	else
		return length;
	return 0;
}

static enum tcp_event begin_data(struct tcp_receiver *receiver, const struct nvme_tcp_header *header)
{
	uint32_t trailer = receiver->digests.data ? NVME_TCP_DIGEST_SIZE : 0;
	uint32_t plen = from_le32(header->plen);

	if (header->type == NVME_TCP_H2C_TERM_REQ || header->type == NVME_TCP_C2H_TERM_REQ)
		return TCP_HEADER;
	if (unlikely(header->type != NVME_TCP_C2H_DATA && header->type != NVME_TCP_CAPSULE_CMD &&
		     header->type != NVME_TCP_H2C_DATA))
		return fail(receiver, TCP_BAD_FIELD(header.plen, "data in a PDU that has none"));
	if (unlikely(receiver->digests.data != !!(header->flags & NVME_TCP_FLAG_DDGST)))
		return fail(receiver, TCP_BAD_FIELD(header.flags, "a data digest flag other than agreed"));
	if (unlikely(header->pdo < receiver->pdu_length || header->pdo % 4 != 0 || header->pdo >= plen))
		return fail(receiver, TCP_BAD_FIELD(header.pdo, "a wrong data offset"));
	if (unlikely(plen - header->pdo <= trailer))
		return fail(receiver, TCP_BAD_FIELD(header.plen, "a data digest without data"));

	receiver->data_length = receiver->data_left = plen - header->pdo - trailer;
	receiver->padding_left = header->pdo - receiver->pdu_length;
	receiver->state = receiver->padding_left ? TCP_IN_PADDING : TCP_IN_DATA;
	receiver->destination.iov = NULL;
	receiver->crc = 0;
	receiver->max_read_size = receiver->data_length >= LARGE_DATA_SIZE ? SHORT_READ_SIZE : SIZE_MAX;
	return TCP_HEADER;
}

static enum tcp_event finish_header(struct tcp_receiver *receiver)
{
	const struct nvme_tcp_header *header = &receiver->pdu->header;

	if (receiver->pdu_length > header->hlen) {
		uint32_t digest = from_le32(*(const le32 *)((const uint8_t *)header + header->hlen));

		if (unlikely(digest != crc32c(0, header, header->hlen)))
			return fail(receiver, (struct tcp_fault){ NVME_TCP_FES_HEADER_DIGEST_ERROR, digest,
								  "a wrong header digest" });
	}
	receiver->data_length = 0;
	return from_le32(header->plen) > receiver->pdu_length ? begin_data(receiver, header) : TCP_HEADER;
}

/* For a header near the end of the input, or begun in an earlier one. */
static enum tcp_event collect_header(struct tcp_receiver *receiver, struct tcp_input *input)
{
	receiver->pdu = (const union nvme_tcp_pdu *)receiver->collected;
	if (!collect(receiver, input, sizeof(struct nvme_tcp_header)))
		return TCP_NEED_INPUT;

	uint32_t length = check_common_header(receiver, &receiver->pdu->header);
	bool whole = length && collect(receiver, input, length);

	receiver->pdu_length = receiver->collected_length;
	if (!whole)
		return length ? TCP_NEED_INPUT : TCP_FAULT;
	receiver->collected_length = 0;
	return finish_header(receiver);
}

static enum tcp_event receive_header(struct tcp_receiver *receiver, struct tcp_input *input)
{
	if (receiver->collected_length > 0 || input->length < sizeof(union nvme_tcp_pdu))
		return collect_header(receiver, input);

	receiver->pdu = (const union nvme_tcp_pdu *)input->next;
	receiver->pdu_length = check_common_header(receiver, &receiver->pdu->header);
	if (unlikely(receiver->pdu_length == 0)) {
		receiver->pdu_length = sizeof(struct nvme_tcp_header);
		return TCP_FAULT;
	}
	consume(input, receiver->pdu_length);
	return finish_header(receiver);
}

static enum tcp_event end_data(struct tcp_receiver *receiver, bool intact)
{
	receiver->data_is_intact = intact;
	receiver->state = TCP_IN_HEADER;
	return TCP_DATA;
}

static enum tcp_event receive_digest(struct tcp_receiver *receiver, struct tcp_input *input)
{
	if (!collect(receiver, input, NVME_TCP_DIGEST_SIZE))
		return TCP_NEED_INPUT;
	receiver->collected_length = 0;
	return end_data(receiver, from_le32(*(const le32 *)receiver->collected) == receiver->crc);
}

static enum tcp_event receive_data(struct tcp_receiver *receiver, struct tcp_input *input)
{
	size_t length = MIN(receiver->data_left, input->length);

	if (receiver->destination.iov)
		iov_scatter(&receiver->destination, input->next, length);
	if (receiver->digests.data)
		receiver->crc = crc32c(receiver->crc, input->next, length);
	consume(input, length);
	receiver->data_left -= (uint32_t)length;
	if (receiver->data_left > 0)
		return TCP_NEED_INPUT;
	if (!receiver->digests.data)
		return end_data(receiver, true);
	receiver->state = TCP_IN_DIGEST;
	return receive_digest(receiver, input);
}

static enum tcp_event receive_padding(struct tcp_receiver *receiver, struct tcp_input *input)
{
	size_t length = MIN(receiver->padding_left, input->length);

	consume(input, length);
	receiver->padding_left -= (uint32_t)length;
	if (receiver->padding_left > 0)
		return TCP_NEED_INPUT;
	receiver->state = TCP_IN_DATA;
	return receive_data(receiver, input);
}

enum tcp_event tcp_receive(struct tcp_receiver *receiver, struct tcp_input *input)
{
	switch (receiver->state) {
	case TCP_IN_HEADER:
		return input->length ? receive_header(receiver, input) : TCP_NEED_INPUT;
	case TCP_IN_PADDING:
		return receive_padding(receiver, input);
	case TCP_IN_DATA:
		return receive_data(receiver, input);
	case TCP_IN_DIGEST:
		return receive_digest(receiver, input);
	default:
		return TCP_FAULT;
	}
}

/* Accounts for data that the kernel has put straight into the destination. */
static void pass_direct_data(struct tcp_receiver *receiver, size_t length)
{
	receiver->data_left -= (uint32_t)length;
	while (length > 0) {
		struct iovec piece = iov_next(&receiver->destination, length);

		if (receiver->digests.data)
			receiver->crc = crc32c(receiver->crc, piece.iov_base, piece.iov_len);
		length -= piece.iov_len;
	}
}

/* Reads into the destination first. *direct becomes the number of bytes that went there. */
static ssize_t read_direct(struct tcp_receiver *receiver, int fd, struct iovec scratch, size_t *direct)
{
	struct iovec iov[DIRECT_SEGMENTS + 1];
	struct iov_cursor cursor = receiver->destination;
	size_t room = receiver->data_left;
	size_t count = iov_slice(&cursor, &room, iov, DIRECT_SEGMENTS);

	iov[count++] = scratch;

	ssize_t length = recvmsg(fd, &(struct msghdr){ .msg_iov = iov, .msg_iovlen = count }, MSG_DONTWAIT);

	if (length > 0) {
		*direct = MIN((size_t)length, room);
		pass_direct_data(receiver, *direct);
	}
	return length;
}

ssize_t tcp_read(struct tcp_receiver *receiver, int fd, void *scratch, size_t size, struct tcp_input *input)
{
	size_t read_size = MIN(size, receiver->max_read_size);
	size_t direct = 0;
	ssize_t length;

	if (unlikely(receiver->tls)) {
		length = tls_read(receiver->tls, fd, scratch, size);
		*input = (struct tcp_input){ scratch, length > 0 ? (size_t)length : 0 };
		return length;
	}
	if (receiver->state == TCP_IN_DATA && receiver->destination.iov &&
	    receiver->data_length >= DIRECT_DATA_SIZE)
		length = read_direct(receiver, fd, (struct iovec){ scratch, read_size }, &direct);
	else
		length = recv(fd, scratch, read_size, MSG_DONTWAIT);

	*input = (struct tcp_input){ scratch, length > 0 ? (size_t)length - direct : 0 };
	if (length <= 0)
		return tcp_read_failure(length);
	/* The next large PDU narrows it again. */
	if (input->length == read_size && read_size < size)
		receiver->max_read_size = read_size * 8;
	return length;
}
