/* A write on a dead connection may still land. A fence says until when, and which paths need not wait. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "util/uuid.h"

struct host_fence {
	uint64_t until;
	/* A target that has closed its end keeps later writes behind the old ones itself. Zero for none. */
	uint32_t exempt_path_id;
	struct uuid exempt_instance; /* Any path to this Heddle process. */
};

/* Until when the path with this ID, which leads to this instance, must wait; or 0. */
static inline uint64_t host_fence_wait(const struct host_fence *fence, uint32_t path_id,
				       const struct uuid *instance)
{
	bool is_exempt = path_id == fence->exempt_path_id ||
			 (!uuid_is_zero(instance) && uuid_equal(instance, &fence->exempt_instance));

	return is_exempt ? 0 : fence->until;
}

/* Makes `fence` stand for `other` too. A path stays exempt only if it is from both. */
static inline void host_fence_merge(struct host_fence *fence, const struct host_fence *other, uint64_t now)
{
	if (fence->until <= now)
		*fence = *other;
	if (fence->until < other->until)
		fence->until = other->until;
	if (fence->exempt_path_id != other->exempt_path_id)
		fence->exempt_path_id = 0;
	if (!uuid_equal(&fence->exempt_instance, &other->exempt_instance))
		fence->exempt_instance = (struct uuid){ 0 };
}
