/* The fence between a host's closing queues and its live ones. */
#include "nvmf/fence.h"

#include <stdlib.h>
#include <string.h>

#include "nvmf/view.h"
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
	queue->binding.fence->everywhere--;
	queue->binding.fence->raised--;
}

void fence_count_writes(struct queue *queue)
{
	const struct queue_binding *binding = &queue->binding;

	/* A namespace that is being removed is not found here, but it admits nothing any more. */
	for (uint32_t i = 0; queue->backend_writes > 0 && i < binding->max_nsid; i++) {
		if (!binding->views[i])
			continue;
		list_for_each(struct request, request, &binding->views[i]->admitted, link) {
			if (request->queue != queue || !request->type->writes)
				continue;
			request->is_fenced_write = true;
			binding->fence->in_flight[i]++;
			binding->fence->raised++;
		}
	}
}

void fence_release_write(struct request *request)
{
	struct fence *fence = request->queue->binding.fence;

	request->is_fenced_write = false;
	fence->in_flight[from_le32(request->command.nsid) - 1]--;
	fence->raised--;
}
