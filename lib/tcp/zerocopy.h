/*
 * MSG_ZEROCOPY. The kernel reads the memory of such a send whenever it transmits or
 * retransmits, and says on the socket's error queue when it has finished.
 *
 * The sender's `sent` comes as early as ever. Headers and digests are sent from a copy, so they are free
 * then. Data is free when its mark has been returned. A mark is a position in the stream; 0 stands for none.
 */
#pragma once

#include <sys/socket.h>

#include "tcp/output.h"
#include "util/clock.h"
#include "util/counter.h"

#define TCP_ZEROCOPY_MAX_PENDING 128 /* Divides 2^32, where the kernel's numbers wrap. */
#define TCP_ZEROCOPY_RING_SIZE (32 * KIB)

/* The connections of one thread may share these. */
struct tcp_zerocopy_stats {
	struct counter sends;
	struct counter bytes;
	struct counter outstanding; /* Sends that the kernel has not returned. */
	struct counter refusals;    /* By the kernel, for want of lockable or of socket memory. */
	struct counter stops;	    /* Connections on which the kernel copied anyway. */
};

struct tcp_pending_send {
	uint64_t start;	   /* In the stream. */
	uint64_t ring_end; /* Of its headers. */
	bool is_returned;
};

struct tcp_zerocopy {
	/* How many more PDUs' data the user can wait for. It keeps this up to date, if it has a limit. */
	uint32_t allowance;

	uint32_t threshold;
	uint32_t pause; /* Batches to copy before the kernel is asked again. */
	bool is_stopped;
	uint32_t oldest; /* The kernel's numbers of the pending sends: from this one, up to `next`. */
	uint32_t next;
	uint64_t pending_end; /* In the stream: of the last such send, */
	uint64_t retired_end; /* and of the last whole PDU. */
	uint64_t ring_start;
	uint64_t ring_end;
	struct tcp_zerocopy_stats *stats;
	struct tcp_pending_send pending[TCP_ZEROCOPY_MAX_PENDING];
	uint8_t ring[TCP_ZEROCOPY_RING_SIZE];
};

/*
 * For a socket that has sent nothing. A batch is sent without a copy if it has `threshold` bytes of data; 0
 * is the default. NULL if the kernel or the memory is lacking. free() it once it is idle; the user sets
 * `stats`.
 */
struct tcp_zerocopy *tcp_zerocopy_create(int fd, uint32_t threshold);

/* For the sender: sendmsg() at `position` in the stream. Segments within `stage` last only for this call. */
ssize_t tcp_zerocopy_send(struct tcp_zerocopy *zerocopy, int fd, struct msghdr *message, struct iovec stage,
			  uint64_t position);

/* `sent` must call this for every PDU. Returns the mark of its data, or 0 if all of that was copied. */
uint64_t tcp_zerocopy_retire(struct tcp_zerocopy *zerocopy, const struct tcp_output *output);

/* Reads the kernel's notices, which raise POLLERR. */
void tcp_zerocopy_collect(struct tcp_zerocopy *zerocopy, int fd);

/* One notice: the sends from `first` to `last` are complete. Notices may come in any order. */
void tcp_zerocopy_note(struct tcp_zerocopy *zerocopy, uint32_t first, uint32_t last, bool were_copied);

static inline bool tcp_zerocopy_is_idle(const struct tcp_zerocopy *zerocopy)
{
	return zerocopy->oldest == zerocopy->next;
}

static inline bool tcp_zerocopy_is_complete(const struct tcp_zerocopy *zerocopy, uint64_t mark)
{
	return tcp_zerocopy_is_idle(zerocopy) ||
	       zerocopy->pending[zerocopy->oldest % TCP_ZEROCOPY_MAX_PENDING].start >= mark;
}

/*
 * For closing, since a closed socket gives no notice while a NIC's queue may still hold its packets. Returns
 * whether all is back. If not, it has reset the connection: ask again after TCP_ZEROCOPY_ABORT_PERIOD.
 */
bool tcp_zerocopy_abort(struct tcp_zerocopy *zerocopy, int fd);
#define TCP_ZEROCOPY_ABORT_PERIOD MILLISECOND
