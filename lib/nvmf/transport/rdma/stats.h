/* What the RDMA transport counts, for each device and reactor. */
#pragma once

#include "nvmf/target.h"
#include "util/counter.h"

enum rdma_count {
	RDMA_POLLS,
	RDMA_IDLE_POLLS,
	RDMA_COMPLETIONS,
	RDMA_REQUESTS,
	RDMA_REQUEST_LATENCY, /* Nanoseconds from each command to the completion of its response. */
	RDMA_WAITS_FOR_SLOT,
	RDMA_WAITS_TO_READ,
	RDMA_WAITS_TO_WRITE,
	RDMA_WAITS_TO_SEND,
	RDMA_SEND_WORK_REQUESTS,
	RDMA_SEND_POSTS,
	RDMA_RECEIVE_WORK_REQUESTS,
	RDMA_RECEIVE_POSTS,
	RDMA_CAPSULE_COPIES,
	RDMA_COUNTS,
};

struct rdma_stats {
	_Alignas(CACHE_LINE) struct counter counts[RDMA_COUNTS];
};

/* On the control thread. Visits each device that a host has connected through. */
void rdma_transport_visit_stats(struct transport *base, unsigned int reactor_index,
				void (*visit)(void *context, const char *device,
					      const struct rdma_stats *stats),
				void *context);
