/* Queues PDUs, and sends many with one system call. It allocates nothing and copies no data. */
#pragma once

#include "tcp/output.h"
#include "tcp/pdu.h"
#include "util/iov.h"
#include "util/list.h"

struct tcp_sender {
	/* The user sets these after ICReq or ICResp. `alignment` is (the peer's HPDA or CPDA + 1) * 4. */
	struct tcp_digests digests;
	uint32_t alignment;
	struct tls *tls;	       /* The user sets this after the handshake, if there is one. */
	struct tcp_zerocopy *zerocopy; /* Or this, before the first PDU; then data outlasts `sent`. */

	uint64_t calls; /* System calls so far. */
	uint64_t bytes; /* Bytes that the kernel has taken so far. */

	void (*sent)(struct tcp_sender *sender, struct tcp_output *output);
	struct list queue;
	uint32_t first_sent; /* Bytes of the first PDU that have left. */
	bool has_backlog;    /* Of TLS records that the kernel has not taken, or of `unsent`. */
	struct iovec unsent; /* An earlier process's bytes, which go before any PDU. */
};

#define TCP_BATCH_SEGMENTS 256
#define TCP_STAGE_SIZE (8 * KIB)

/* What one call sends. Headers, padding and digests are copied side by side, so that they share segments. */
struct tcp_batch {
	struct iovec iov[TCP_BATCH_SEGMENTS];
	size_t count;
	size_t bytes;
	uint8_t *staged_end;
	uint8_t stage[TCP_STAGE_SIZE];
};

/* `sent` comes once the kernel, or TLS, has a whole PDU. It may queue more, but must not flush. */
void tcp_sender_init(struct tcp_sender *sender, void (*sent)(struct tcp_sender *, struct tcp_output *));

/*
 * The user has set the header's type, its flags other than the digests', and its specific fields; this sets
 * the rest. The header, the vector and the data must stay unchanged until `sent`.
 */
void tcp_sender_queue(struct tcp_sender *sender, struct tcp_output *output, struct nvme_tcp_header *header,
		      struct iov_cursor data, uint32_t data_length);

#define TCP_NO_DATA ((struct iov_cursor){ NULL, 0 })

/* Like tcp_sender_flush(), but it begins no PDU's data after `limit` bytes. Then it returns -EINPROGRESS. */
int tcp_sender_flush_some(struct tcp_sender *sender, int fd, size_t limit);

/* Returns 0 when the queue is empty, -EAGAIN if the socket is full, or another negative errno. */
int tcp_sender_flush(struct tcp_sender *sender, int fd);

/*
 * For a user who makes the system call, without TLS, zero-copy or a backlog. The first describes the next
 * PDU, and those without data that follow it. The second says how many of those bytes the kernel has taken.
 */
void tcp_sender_prepare(const struct tcp_sender *sender, struct tcp_batch *batch);
void tcp_sender_commit(struct tcp_sender *sender, size_t length);

static inline bool tcp_sender_is_idle(const struct tcp_sender *sender)
{
	return list_is_empty(&sender->queue) && !sender->has_backlog;
}

/* For a hand-over, without TLS. The first returns the number of bytes, and copies them unless `target` is
 * NULL. */
size_t tcp_sender_copy_unsent(const struct tcp_sender *sender, uint8_t *target);

/* They must stay unchanged until the sender is idle. */
static inline void tcp_sender_set_unsent(struct tcp_sender *sender, void *bytes, size_t length)
{
	sender->unsent = (struct iovec){ bytes, length };
	sender->has_backlog = true;
}

/* For closing: takes the first queued PDU off without sending it, or returns NULL. Flush no more after it. */
struct tcp_output *tcp_sender_take_back(struct tcp_sender *sender);

/* A termination request, with room for the header that it quotes. */
struct tcp_termination {
	struct tcp_output output;
	struct nvme_tcp_term_req pdu;
	struct iovec iov;
	uint8_t quoted[NVME_TCP_TERM_REQ_MAX_DATA];
};

/* `type` is NVME_TCP_H2C_TERM_REQ or NVME_TCP_C2H_TERM_REQ. The offending header is copied. */
void tcp_sender_queue_termination(struct tcp_sender *sender, struct tcp_termination *termination,
				  uint8_t type, struct tcp_fault fault, const void *offending,
				  size_t offending_length);
