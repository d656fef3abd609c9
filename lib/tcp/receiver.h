/*
 * Turns a byte stream, cut anywhere, into checked PDU headers and data in the user's buffers. It keeps no
 * pointer into its input, so one scratch buffer serves all the connections of a thread:
 *
 *     if (tcp_read(receiver, fd, scratch, size, &input) > 0)
 *             while ((event = tcp_receive(receiver, &input)) != TCP_NEED_INPUT)
 *                     ...
 */
#pragma once

#include <sys/types.h>

#include "tcp/input.h"
#include "tcp/pdu.h"
#include "util/iov.h"

/* Less per call costs speed; more gains nothing. */
#define TCP_SCRATCH_SIZE (256 * KIB)

enum tcp_event {
	TCP_NEED_INPUT,
	/*
	 * `pdu` is a header that the peer may send, with a right HLEN, PDO and digest. If `data_length` is
	 * not 0, call tcp_receiver_deliver_to(), or that data is skipped; either way TCP_DATA follows. The
	 * data of a termination request is not read: stop there.
	 */
	TCP_HEADER,
	TCP_DATA,  /* The PDU's data has all arrived. Check `data_is_intact`. */
	TCP_FAULT, /* See `fault`. Only more of the same follows. */
};

struct tcp_receiver {
	struct tcp_digests digests; /* The user sets these after ICReq or ICResp. */
	struct tls *tls;	    /* The user sets this after the handshake, if there is one. */

	/* After TCP_HEADER or TCP_FAULT, until the next call: the header, as far as it came. */
	const union nvme_tcp_pdu *pdu;
	uint32_t pdu_length;
	uint32_t data_length;
	bool data_is_intact;
	struct tcp_fault fault;

	enum {
		TCP_IN_HEADER,
		TCP_IN_PADDING,
		TCP_IN_DATA,
		TCP_IN_DIGEST,
		TCP_FAILED
	} state;
	uint16_t allowed_types;
	uint32_t padding_left;
	uint32_t data_left;
	uint32_t crc;
	size_t max_read_size; /* Into `scratch`. Small after a large PDU, so that the next one's data is not
				 copied. */
	struct iov_cursor destination;
	uint32_t collected_length;
	uint8_t collected[sizeof(union nvme_tcp_pdu)];
};

/* `role` is that of this end. */
void tcp_receiver_init(struct tcp_receiver *receiver, enum tcp_role role);

/*
 * One non-blocking read. Large data goes straight to its destination, and the rest into `scratch`, which
 * `input` then describes. Returns the number of bytes; 0 if there were none; -EPIPE at the stream's end;
 * -EBADMSG for a TLS record that was tampered with or is an alert; or another negative errno.
 */
ssize_t tcp_read(struct tcp_receiver *receiver, int fd, void *scratch, size_t size, struct tcp_input *input);

enum tcp_event tcp_receive(struct tcp_receiver *receiver, struct tcp_input *input);

/* The user has checked that `data_length` bytes fit. The vector must stay until TCP_DATA or the next call. */
static inline void tcp_receiver_deliver_to(struct tcp_receiver *receiver, struct iov_cursor destination)
{
	receiver->destination = destination;
}

/* Gives the destination back at once. The rest of the PDU's data is skipped. */
static inline void tcp_receiver_skip_data(struct tcp_receiver *receiver)
{
	receiver->destination.iov = NULL;
}
