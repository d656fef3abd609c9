/*
 * A write on a dead connection may still land. A fence says until when, and what a target must prove for a
 * path to be exempt. A close proves nothing: it may come from a proxy, or before the backend has drained.
 */
#pragma once

#include "host/path/io_qpair.h"

struct host_fence {
	uint64_t until;
	uint64_t lost_number; /* Of the last qpair with such writes. */
	/* The Heddle process and the kernel that had all of the writes. Each is zero if there is none. */
	struct uuid instance;
	struct uuid boot_id;
};

/*
 * The same process keeps new commands behind the writes of the qpairs that it has fenced. Another process on
 * the same kernel holds the namespace's storage exclusively only after the old one's I/O has ended.
 */
static inline bool host_fence_exempts(const struct host_fence *fence, const struct host_io_qpair *qpair,
				      bool is_exclusive)
{
	const struct host_limits *limits = &qpair->limits;

	if (qpair->fenced_through < fence->lost_number)
		return false;
	return (!uuid_is_zero(&fence->instance) && uuid_equal(&fence->instance, &limits->instance)) ||
	       (is_exclusive && !uuid_is_zero(&fence->boot_id) &&
		uuid_equal(&fence->boot_id, &limits->boot_id));
}

/* Makes `fence` stand for `other` too. A path stays exempt only if it is from both. */
static inline void host_fence_merge(struct host_fence *fence, const struct host_fence *other, uint64_t now)
{
	if (fence->until <= now)
		*fence = *other;
	fence->until = MAX(fence->until, other->until);
	fence->lost_number = MAX(fence->lost_number, other->lost_number);
	if (!uuid_equal(&fence->instance, &other->instance))
		fence->instance = (struct uuid){ 0 };
	if (!uuid_equal(&fence->boot_id, &other->boot_id))
		fence->boot_id = (struct uuid){ 0 };
}
