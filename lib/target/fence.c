/* The fence between a host's closing queues and its live ones. */
#include "target/fence.h"

#include <stdlib.h>
#include <string.h>

#include "target/queue.h"
#include "util/text.h"

struct fence *fence_get(struct subsystem *subsystem, const char *hostnqn)
{
	list_for_each(struct fence, known, &subsystem->fences, link) {
		if (strcmp(known->hostnqn, hostnqn) == 0) {
			known->controllers++;
			return known;
		}
	}

	struct fence *fence = calloc(1, sizeof(*fence));

	if (!fence)
		return NULL;
	text_copy(fence->hostnqn, sizeof(fence->hostnqn), hostnqn);
	fence->controllers = 1;
	list_append(&subsystem->fences, &fence->link);
	return fence;
}

void fence_put(struct fence *fence)
{
	if (--fence->controllers > 0)
		return;
	list_remove(&fence->link);
	free(fence);
}

void fence_raise(struct queue *queue)
{
	/* Counted first, so that a lowering on the other thread never takes away another queue's share. */
	queue->binding.fence->raised++;
	if (atomic_exchange(&queue->raises_fence, true))
		queue->binding.fence->raised--;
}

void fence_lower(struct queue *queue)
{
	if (atomic_exchange(&queue->raises_fence, false))
		queue->binding.fence->raised--;
}
