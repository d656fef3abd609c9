/* Admission of commands to a namespace, and their wait at a fence. */
#include "nvmf/ns_channel.h"

/* A fence or an overlap is rare, and ends on another reactor, so held commands simply look again. */
#define FENCE_RETRY_DELAY (500 * MICROSECOND)

static void retry_held(struct timer *timer)
{
	struct poll_group *group = container_of(timer, struct poll_group, retry);
	struct list held;

	list_init(&held);
	list_append_all(&held, &group->held);
	for (struct request *request; (request = list_pop(&held, struct request, link));) {
		if (request->queue->is_closing)
			request_cancel(request);
		else
			ns_channel_execute(request);
	}
}

static void hold(struct request *request)
{
	struct poll_group *group = request->queue->group;

	list_append(&group->held, &request->link);
	request_trace(request, TRACE_HELD);
	if (!timer_is_running(&group->retry))
		reactor_start_timer(group->reactor, &group->retry, FENCE_RETRY_DELAY, retry_held);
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
