/* The harness's end of an NVMe/TCP connection. It sends anything; what our code sends must be well-formed. */
#pragma once

#include "fuzz.h"
#include "tcp/receiver.h"
#include "util/list.h"

struct wire {
	struct list link;
	int fd;	      /* -1 once closed. */
	size_t piece; /* The most that one send carries. */
	bool is_deaf; /* It reads nothing for now. */
	bool has_ended;

	/* Gets each whole PDU, whose data it may change. */
	void (*take)(struct wire *wire, union nvme_tcp_pdu *pdu, uint8_t *data, uint32_t length);

	struct tcp_receiver receiver; /* Its digests, which it learns from the greeting, hold both ways. */
	union nvme_tcp_pdu pdu;
	struct iovec data;
	uint8_t *unsent;
	size_t unsent_start;
	size_t unsent_end;
};

/* Returns the other end of a new pair of sockets. `role` is this end's. */
int wire_open(struct wire *wire, enum tcp_role role, typeof(wire->take) take);

/* Idempotent. */
void wire_close(struct wire *wire);

void wire_put(struct wire *wire, const void *bytes, size_t length);

/* Drops up to `length` bytes from the end of what is queued. */
void wire_take_back(struct wire *wire, size_t length);

/*
 * Sets the lengths and digests of a PDU, and queues it. Two bits of `damage` each, from the lowest, count the
 * edits of the header that the digest covers, those of the finished PDU, and the dwords of padding.
 */
void wire_put_damaged(struct wire *wire, union nvme_tcp_pdu pdu, const void *data, uint32_t length,
		      uint8_t damage, struct input *input);

static inline void wire_put_pdu(struct wire *wire, union nvme_tcp_pdu pdu, const void *data, uint32_t length)
{
	wire_put_damaged(wire, pdu, data, length, 0, NULL);
}

/* Sends and receives once on every wire. Returns whether anything moved. */
bool wires_move(void);
