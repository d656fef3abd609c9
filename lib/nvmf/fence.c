/* The fence between a host's closing queues and its live ones. */
#include "nvmf/fence.h"

#include <stdlib.h>
#include <string.h>

#include "nvmf/request.h"
#include "util/text.h"

struct fence *fence_get(struct subsystem *subsystem, const char *hostnqn)
{
	list_for_each(struct fence, known, &subsystem->fences, link) {
		if (strcmp(known->hostnqn, hostnqn) == 0) {
			known->controllers++;
			return known;
		}
	}

	struct fence *fence =
		calloc(1, sizeof(*fence) + subsystem->options.max_namespaces * sizeof(fence->in_flight[0]));

	if (!fence)
		return NULL;
	text_copy(fence->hostnqn, sizeof(fence->hostnqn), hostnqn);
	fence->controllers = 1;
	list_append(&subsystem->fences, &fence->link);
	return fence;
}

void fence_put(struct fence *fence)
{
	assert(fence->controllers > 0);
	if (--fence->controllers > 0)
		return;
	list_remove(&fence->link);
	free(fence);
}

void fence_raise(struct queue *queue)
{
	if (queue->info.qid == 0 || !queue->is_admitted)
		return;
	queue->raises_fence = true;
	queue->binding.fence->everywhere++;
	queue->binding.fence->raised++;
}

void fence_lower(struct queue *queue)
{
	if (!queue->raises_fence)
		return;
	assert(queue->binding.fence->everywhere > 0);
	queue->binding.fence->everywhere--;
	assert(queue->binding.fence->raised > 0);
	queue->binding.fence->raised--;
}

void fence_count_writes(struct queue *queue)
{
	struct fence *fence = queue->binding.fence;

	list_for_each(struct request, request, &queue->backend_writes, link) {
		request->is_fenced_write = true;
		fence->in_flight[from_le32(request->command.nsid) - 1]++;
		fence->raised++;
	}
}

void fence_release_write(struct request *request)
{
	struct fence *fence = request->queue->binding.fence;

	assert(fence->in_flight[from_le32(request->command.nsid) - 1] > 0);
	request->is_fenced_write = false;
	fence->in_flight[from_le32(request->command.nsid) - 1]--;
	fence->raised--;
}
