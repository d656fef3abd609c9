/* The multipath policies. */
#include "host/multipath/select.h"

struct host_io_qpair *host_select_by_policy(struct heddle_queue *queue, const struct host_io *io)
{
	enum heddle_policy policy = host_load_relaxed(queue->subsystem->policy);
	uint32_t first = policy == HEDDLE_POLICY_ACTIVE_PASSIVE ? 0 : queue->last_index + 1;
	struct host_io_qpair *best = NULL;
	uint64_t best_cost = UINT64_MAX;
	uint32_t best_index = queue->last_index;

	for (uint32_t i = 0; i < queue->active_count; i++) {
		uint32_t index = (first + i) % queue->active_count;
		struct host_io_qpair *qpair = queue->active[index];
		uint64_t cost = (uint64_t)host_io_rank(io, qpair) << 32;

		if (cost == 0)
			continue;
		if (policy != HEDDLE_POLICY_ACTIVE_PASSIVE && !qpair->base.free)
			cost += UINT32_MAX;
		else if (policy == HEDDLE_POLICY_QUEUE_DEPTH)
			cost += qpair->base.in_flight;
		if (cost < best_cost) {
			best = qpair;
			best_cost = cost;
			best_index = index;
		}
	}
	queue->last_index = best_index;
	return best;
}
