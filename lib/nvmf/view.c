/* Admission of commands to a namespace, and the waits that order them against others. */
#include "nvmf/view.h"

/* A fence is rare, and is lowered on another reactor, so held commands simply look again. */
#define FENCE_RETRY_DELAY (500 * MICROSECOND)

static void retry_held(struct poll_group *group)
{
	struct list held;

	list_init(&held);
	list_append_all(&held, &group->held);
	for (struct request *request; (request = list_pop(&held, struct request, link));) {
		if (request->queue->is_closing)
			request_cancel(request);
		else
			view_admit(request);
	}
}

static void retry_fenced(struct timer *timer)
{
	retry_held(container_of(timer, struct poll_group, retry));
}

static void hold(const struct namespace_view *view, struct request *request)
{
	struct poll_group *group = request->queue->group;

	list_append(&group->held, &request->link);
	request_trace(request, TRACE_HELD);
	/* The end of a lock calls it back. */
	if (!view_locks_out(view, request) && !timer_is_running(&group->retry))
		reactor_start_timer(group->reactor, &group->retry, FENCE_RETRY_DELAY, retry_fenced);
}

void view_admit(struct request *request)
{
	enum nvme_status status;
	struct namespace_view *view = view_find(request, request->type, &status);

	if (unlikely(!view || view->generation != request->generation)) {
		request_complete(request, view ? access_status(ACCESS_HIDDEN) : status);
		return;
	}
	if (unlikely(view_holds_back(view, request, request->type))) {
		hold(view, request);
		return;
	}
	view_enter(view, request, request->type);
	request->type->run(request);
}

static bool must_wait(const struct namespace_view *view, const struct view_waiter *waiter)
{
	list_for_each(struct request, request, &view->admitted, link) {
		if (waiter->waits_for(view, request))
			return true;
	}
	return false;
}

static void check_waiters(struct task *task)
{
	struct namespace_view *view = container_of(task, struct namespace_view, check_waiters);
	struct list ready;

	list_init(&ready);
	list_for_each_safe(struct view_waiter, waiter, &view->waiters, link) {
		if (!must_wait(view, waiter)) {
			list_remove(&waiter->link);
			list_append(&ready, &waiter->link);
		}
	}
	for (struct view_waiter *waiter; (waiter = list_pop(&ready, struct view_waiter, link));)
		for_each_reactor_continue(waiter->iter);
}

void view_wait(struct namespace_view *view, struct view_waiter *waiter, struct reactor_iter *iter,
	       bool (*waits_for)(const struct namespace_view *view, const struct request *request))
{
	waiter->waits_for = waits_for;
	waiter->iter = iter;
	if (must_wait(view, waiter))
		list_append(&view->waiters, &waiter->link);
	else
		for_each_reactor_continue(iter);
}

static bool precedes_barrier(const struct namespace_view *view, const struct request *request)
{
	return request->precedes_barrier;
}

void view_barrier(struct namespace_view *view, struct reactor_iter *iter)
{
	list_for_each(struct request, request, &view->admitted, link)
		request->precedes_barrier = true;
	view_wait(view, &view->barrier_waiter, iter, precedes_barrier);
}

void view_init(struct namespace_view *view, struct namespace_view *siblings, struct poll_group *group,
	       const struct bdev *bdev, uint64_t generation)
{
	view->bdev = bdev;
	view->generation = generation;
	view->block_size = bdev->block_size;
	view->group = group;
	view->siblings = siblings;
	view->check_waiters.run = check_waiters;
	list_init(&view->admitted);
	list_init(&view->lock_queue);
	list_init(&view->waiters);
}

static void take_lock(struct namespace_view *view, struct request *request)
{
	view->locked_first = request->first_block;
	view->locked_count = request->block_count;
	view_wait(view, &view->lock_waiter, &request->iter, view_locks_out);
}

static void lock_on_reactor(struct reactor_iter *iter, struct reactor *reactor)
{
	struct request *request = container_of(iter, struct request, iter);
	struct namespace_view *view = &request->view->siblings[reactor->index];

	/* Only the first reactor can be taken: on the others the last holder's unlock has come before. */
	if (view->locked_count > 0)
		list_append(&view->lock_queue, &iter->message.link);
	else
		take_lock(view, request);
}

static void unlock_on_reactor(struct reactor_iter *iter, struct reactor *reactor)
{
	struct namespace_view *view =
		&container_of(iter, struct request, iter)->view->siblings[reactor->index];
	struct request *next = list_pop(&view->lock_queue, struct request, iter.message.link);

	/* Held writes go before the next holder, so that a stream of locks cannot starve them. */
	view->locked_count = 0;
	retry_held(view->group);
	for_each_reactor_continue(iter);
	if (next)
		take_lock(view, next);
}

static void resume_request(struct reactor_iter *iter)
{
	struct request *request = container_of(iter, struct request, iter);

	request->resume(request);
}

void view_lock(struct request *request, void (*resume)(struct request *request))
{
	request->resume = resume;
	for_each_reactor(&request->iter, lock_on_reactor, request->queue->reactor, resume_request);
}

void view_unlock(struct request *request, void (*resume)(struct request *request))
{
	request->resume = resume;
	for_each_reactor(&request->iter, unlock_on_reactor, request->queue->reactor, resume_request);
}
