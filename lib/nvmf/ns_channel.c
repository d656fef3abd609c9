/* Admission of commands to a namespace, and their wait at a fence. */
#include "nvmf/ns_channel.h"

/*
 * A fence or an overlap is rare, and ends on another reactor, so held commands simply look again. Behind a
 * hung backend there may be thousands, so they do that less often as they grow old.
 */
#define SHORTEST_RETRY_DELAY (500 * MICROSECOND)
#define LONGEST_RETRY_DELAY (50 * MILLISECOND)
#define AGE_PER_RETRY_DELAY 8

static void retry_held(struct timer *timer)
{
	struct queue *queue = container_of(timer, struct queue, held_retry);
	struct list held;

	list_init(&held);
	list_append_all(&held, &queue->held);
	for (struct request *request; (request = list_pop(&held, struct request, link));) {
		if (queue->is_closing)
			request_cancel(request);
		else
			ns_channel_execute(request);
	}
}

static void hold(struct request *request)
{
	struct queue *queue = request->queue;
	uint64_t now = queue->reactor->now;
	uint64_t delay = (now - request->received) / AGE_PER_RETRY_DELAY;

	delay = MIN(MAX(delay, SHORTEST_RETRY_DELAY), LONGEST_RETRY_DELAY);
	list_append(&queue->held, &request->link);
	request_trace(request, TRACE_HELD);
	if (!timer_is_running(&queue->held_retry) || queue->held_retry.deadline > now + delay)
		reactor_start_timer(queue->reactor, &queue->held_retry, delay, retry_held);
}

void ns_channel_execute(struct request *request)
{
	enum nvme_status status;
	struct ns_channel *ns_channel = ns_channel_find(request, request->type, &status);

	if (unlikely(!ns_channel || ns_channel->generation != request->generation)) {
		request_complete(request, ns_channel ? access_status(ACCESS_HIDDEN) : status);
		return;
	}
	/* In this order, so that a write has its place while it waits for the fence. */
	if (unlikely(fence_order_write(request) || request_is_fenced(request))) {
		hold(request);
		return;
	}
	ns_channel_enter(ns_channel, request, request->type);
	request->type->run(request);
}
