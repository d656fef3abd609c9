/* The counting of an I/O command that has ended. On its reactor; host_stats.h adds the counters up. */
#pragma once

#include "nvmf/ns_channel.h"

static inline enum io_kind io_kind_of(uint8_t opcode)
{
	_Static_assert((int)IO_KIND_WRITE == NVME_NVM_WRITE && (int)IO_KIND_READ == NVME_NVM_READ,
		       "kinds are opcodes");
	return opcode < IO_KINDS ? opcode : IO_KIND_OTHER;
}

/* For its reactor, its queue, and `ns_channel` unless that is NULL. A cancelled command never had an outcome.
 */
static ALWAYS_INLINE void request_account(const struct request *request, enum io_kind kind,
					  struct ns_channel *ns_channel, enum nvme_status status)
{
	struct queue *queue = request->queue;
	uint64_t length = request->length;
	uint64_t latency = queue->reactor->now - request->received;

	if (likely(!status)) {
		io_counters_add(&queue->counters, kind, length, latency);
		if (ns_channel)
			io_counters_add(&ns_channel->counters, kind, length, latency);
	} else if (!request->is_cancelled) {
		counter_add(&queue->counters.errors, 1);
		if (ns_channel)
			counter_add(&ns_channel->counters.errors, 1);
	}
	if (unlikely(request->has_waited)) {
		counter_add(&queue->counters.buffer_waits, 1);
		if (ns_channel)
			counter_add(&ns_channel->counters.buffer_waits, 1);
	}
	counter_add(&queue->reactor->completed_io, 1);
}
