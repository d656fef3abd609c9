/*
 * Each change holds new I/O back until the I/O on the old way has ended. Otherwise a Compare and Write on one
 * way would not be atomic against a write on the other.
 */
#include "nvmf/redirect.h"

#include <errno.h>
#include <stdlib.h>

#include "bdev/pool.h"
#include "nvmf/ns_channel.h"

static struct redirect *redirect_of(struct reactor_iter *iter)
{
	return container_of(iter, struct redirect, iter);
}

int redirect_begin(struct redirect *redirect, struct namespace *ns)
{
	assert(ns->state == NAMESPACE_LIVE && !ns->redirect);
	redirect->channels = calloc(runtime_reactor_count(), sizeof(struct bdev_channel *));
	if (!redirect->channels)
		return -ENOMEM;
	redirect->ns = ns;
	redirect->origin = ns->bdev;
	ns->redirect = redirect;
	return 0;
}

static void close_unused(struct reactor_iter *iter, struct reactor *reactor)
{
	struct bdev_channel **unused = &redirect_of(iter)->channels[reactor->index];

	if (*unused)
		bdev_channel_close(*unused);
	*unused = NULL;
	for_each_reactor_continue(iter);
}

/* Into the filter */

static void filter_resumed(struct bdev_lock *lock)
{
	struct redirect *redirect = container_of(lock, struct redirect, filter_lock);

	redirect->done(redirect, 0);
}

static void origin_drained(struct bdev_drain *drain)
{
	bdev_unlock(&container_of(drain, struct redirect, drain)->filter_lock, filter_resumed);
}

static void drain_origin(struct reactor_iter *iter)
{
	bdev_drain(redirect_of(iter)->origin, &redirect_of(iter)->drain, runtime_control(), origin_drained);
}

static void swap_channels(struct redirect *redirect, const struct reactor *reactor)
{
	struct ns_channel *ns_channel = &redirect->ns->ns_channels[reactor->index];
	struct bdev_channel *used = ns_channel->channel;

	ns_channel->channel = redirect->channels[reactor->index];
	redirect->channels[reactor->index] = used;
}

static void enter_filter(struct reactor_iter *iter, struct reactor *reactor)
{
	swap_channels(redirect_of(iter), reactor);
	for_each_reactor_continue(iter);
}

static void filter_is_ready(struct bdev_lock *lock)
{
	struct redirect *redirect = container_of(lock, struct redirect, filter_lock);

	for_each_reactor(&redirect->iter, enter_filter, runtime_control(), drain_origin);
}

static void report_failure(struct reactor_iter *iter)
{
	redirect_of(iter)->filter = NULL;
	redirect_of(iter)->done(redirect_of(iter), redirect_of(iter)->result);
}

static void filter_opened(struct reactor_iter *iter)
{
	struct redirect *redirect = redirect_of(iter);

	if (redirect->result < 0)
		for_each_reactor(iter, close_unused, runtime_control(), report_failure);
	else
		bdev_quiesce(redirect->filter, &redirect->filter_lock, runtime_control(), filter_is_ready);
}

static void open_filter(struct reactor_iter *iter, struct reactor *reactor)
{
	struct redirect *redirect = redirect_of(iter);

	if (redirect->result == 0 && redirect->ns->ns_channels[reactor->index].channel)
		redirect->result =
			bdev_channel_open(redirect->filter, reactor, &redirect->channels[reactor->index]);
	for_each_reactor_continue(iter);
}

void redirect_through(struct redirect *redirect, struct bdev *filter,
		      void (*done)(struct redirect *redirect, int result))
{
	redirect->filter = filter;
	redirect->done = done;
	for_each_reactor(&redirect->iter, open_filter, runtime_control(), filter_opened);
}

/* Out of it */

static void finish(struct reactor_iter *iter)
{
	struct redirect *redirect = redirect_of(iter);
	struct namespace *ns = redirect->ns;

	if (ns->bdev->block_count != redirect->origin->block_count ||
	    ns->bdev->unmapped_reads_zeros != redirect->origin->unmapped_reads_zeros)
		namespace_announce_change(ns);
	if (ns->bdev != redirect->origin)
		bdev_put(redirect->origin);
	free(redirect->channels);
	ns->redirect = NULL;
	if (redirect->is_removed)
		namespace_continue_removal(ns);
	redirect->done(redirect, 0);
}

static void resumed(struct bdev_lock *lock)
{
	for_each_reactor(&container_of(lock, struct redirect, lock)->iter, close_unused, runtime_control(),
			 finish);
}

static void filter_drained(struct bdev_drain *drain)
{
	bdev_unlock(&container_of(drain, struct redirect, drain)->lock, resumed);
}

static void drain_filter(struct bdev_lock *lock)
{
	struct redirect *redirect = container_of(lock, struct redirect, filter_lock);

	bdev_drain(redirect->filter, &redirect->drain, runtime_control(), filter_drained);
}

static void empty_filter(struct reactor_iter *iter)
{
	*redirect_of(iter)->filter_owns_lock = true;
	bdev_unlock(&redirect_of(iter)->filter_lock, drain_filter);
}

/* Commands that hold buffers or wait for them keep their accounts, which pass to the new channel. */
static void leave_filter(struct reactor_iter *iter, struct reactor *reactor)
{
	struct redirect *redirect = redirect_of(iter);
	struct bdev_channel **next = &redirect->channels[reactor->index];
	struct bdev_channel *origin = *next;

	if (origin && bdev_channel_open(redirect->ns->bdev, reactor, next) == 0) {
		struct bdev_accounts *accounts = origin->accounts;

		origin->accounts = (*next)->accounts;
		(*next)->accounts = accounts;
		bdev_channel_close(origin);
	}
	assert(!origin || (*next)->bdev == redirect->ns->bdev);
	redirect->ns->ns_channels[reactor->index].bdev = redirect->ns->bdev;
	swap_channels(redirect, reactor);
	for_each_reactor_continue(iter);
}

static void both_quiesced(struct bdev_lock *lock)
{
	for_each_reactor(&container_of(lock, struct redirect, lock)->iter, leave_filter, runtime_control(),
			 empty_filter);
}

static void filter_quiesced(struct bdev_lock *lock)
{
	struct redirect *redirect = container_of(lock, struct redirect, filter_lock);

	bdev_quiesce(redirect->ns->bdev, &redirect->lock, runtime_control(), both_quiesced);
}

void redirect_end(struct redirect *redirect, struct bdev *bdev,
		  void (*done)(struct redirect *redirect, int result))
{
	struct namespace *ns = redirect->ns;
	struct error error;

	redirect->done = done;
	if (bdev != ns->bdev) {
		bdev_get(ns->bdev);
		bdev_release(&ns->claim);
		ns->bdev = bdev;

		int result = bdev_claim(bdev, &ns->claim, &error);

		assert(result == 0);
	}
	if (redirect->filter)
		bdev_quiesce(redirect->filter, &redirect->filter_lock, runtime_control(), filter_quiesced);
	else
		finish(&redirect->iter);
}
