/* The fence between a host's closing queues and its live ones. */
#include "nvmf/fence.h"

#include <stdlib.h>
#include <string.h>

#include "util/clock.h"
#include "util/text.h"

struct enrolment {
	struct message message;
	struct queue *queue;
};

static void add_write(struct request *request, uint64_t admitted)
{
	const struct queue_binding *binding = &request->queue->binding;
	uint64_t first = request->first_block;

	request->overlap = (struct overlap_entry){
		.controller = binding->access, /* Each controller has its own. */
		.nsid = from_le32(request->command.nsid),
		.first_block = first,
		.end_block = first + MIN(request->block_count, UINT64_MAX - first), /* Not yet checked. */
		.admitted = admitted,
	};
	request->is_ordered_write = true;
	overlap_add(binding->fence->writes, &request->overlap);
}

static void enrol_writes(const struct list *requests)
{
	list_for_each(struct request, request, requests, link) {
		if (request->type->writes && !request->is_ordered_write &&
		    (request->wait == REQUEST_DOES_NOT_WAIT || request->iov_count > 0))
			add_write(request, 0);
	}
}

/* Enters the writes from before the table was in use. */
static void enrol(struct message *message)
{
	struct enrolment *enrolment = container_of(message, struct enrolment, message);
	struct queue *queue = enrolment->queue;

	enrol_writes(&queue->backend_writes);
	enrol_writes(&queue->held);
	enrol_writes(&queue->waiting);
	queue->binding.fence->everywhere--;
	queue->binding.fence->raised--;
	free(enrolment);
}

static bool enrol_queues(struct fence *fence, const struct controller *controller)
{
	list_for_each(struct queue_info, info, &controller->queues, link) {
		if (info->qid == 0 || info->is_closing)
			continue;

		struct enrolment *enrolment = malloc(sizeof(*enrolment));

		if (!enrolment)
			return false;
		enrolment->queue = queue_of_info(info);
		fence->everywhere++;
		fence->raised++;
		reactor_send(info->reactor, &enrolment->message, enrol);
	}
	return true;
}

/* Returns false if there is no memory. The writes of closing queues need no entry, since they raise the
 * fence.
 */
static bool start_ordering(struct fence *fence, const struct subsystem *subsystem)
{
	if (!fence->writes && !(fence->writes = overlap_table_create()))
		return false;
	fence->orders_writes = true;
	list_for_each(struct controller, controller, &subsystem->controllers, link) {
		if (controller->fence == fence && !enrol_queues(fence, controller)) {
			fence->orders_writes = false;
			return false;
		}
	}
	return true;
}

bool fence_order_write(struct request *request)
{
	struct fence *fence = request->queue->binding.fence;

	if (likely(!request->type->writes || !fence->orders_writes))
		return false;
	if (!request->is_ordered_write)
		add_write(request, clock_now());
	return overlap_must_wait(fence->writes, &request->overlap);
}

struct fence *fence_get(struct subsystem *subsystem, const char *hostnqn)
{
	list_for_each(struct fence, known, &subsystem->fences, link) {
		if (strcmp(known->hostnqn, hostnqn) != 0)
			continue;
		if (known->controllers == 1 && !subsystem->is_discovery && !start_ordering(known, subsystem))
			return NULL;
		known->controllers++;
		return known;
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
	if (--fence->controllers == 1)
		fence->orders_writes = false;
	if (fence->controllers > 0)
		return;
	overlap_table_free(fence->writes);
	list_remove(&fence->link);
	free(fence);
}

void fence_raise(struct queue *queue)
{
	if (queue->info.qid == 0 || !queue->is_established)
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

/* A queue without writes may be in its Connect, and then the control thread is setting its binding. */
void fence_count_writes(struct queue *queue)
{
	list_for_each(struct request, request, &queue->backend_writes, link) {
		struct fence *fence = queue->binding.fence;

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
