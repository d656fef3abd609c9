/* What the TCP transport counts for each reactor, to show whether its options are in effect. */
#pragma once

#include "nvmf/target.h"
#include "tcp/zerocopy.h"

struct tcp_stats {
	_Alignas(CACHE_LINE) struct tcp_zerocopy_stats zerocopy;

	/* The control thread's: connections that the reactor was given. */
	_Alignas(CACHE_LINE) uint64_t placed_as_wanted;
	uint64_t placed_for_balance; /* They wanted another reactor. */
	uint64_t placed_without_hint;
	uint64_t on_nic_node; /* These two count only if the reactors are on several nodes. */
	uint64_t off_nic_node;
	uint64_t with_napi_id; /* Busy polling does nothing for the others. */
};

const struct tcp_stats *tcp_transport_stats(struct transport *base, unsigned int reactor_index);
