/* A bdev's channel on one reactor: made, opened together with those of its bases, and closed. */
#include "bdev/core.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

/* The module's state follows the channel. */
#define STATE_OFFSET ROUND_UP(sizeof(struct bdev_channel), _Alignof(max_align_t))

void bdev_channel_free(struct bdev_channel *channel)
{
	if (channel->core) {
		assert(channel->core->users == 0);
		bdev_children_free(channel);
		free(channel->core->split_children);
	}
	bdev_accounts_retire(channel->accounts);
	free(channel->core);
	free(channel);
}

static void init_core(struct bdev_channel *channel)
{
	struct bdev_channel_core *core = channel->core;

	core->channel = channel;
	list_init(&core->locked_out);
	list_init(&core->drains);
	list_init(&core->free_children);
	list_init(&core->nomem_ios);
	bdev_emulate_init(channel);
}

static struct bdev_channel *create_channel(struct bdev *bdev, struct reactor *reactor)
{
	struct bdev_on_reactor *own = &bdev->core->reactors[reactor->index];
	struct bdev_channel *channel = calloc(1, STATE_OFFSET + bdev->module->ops.state_size);

	if (!channel)
		return NULL;
	channel->bdev = bdev;
	channel->reactor = reactor;
	channel->locks = own->locks;
	channel->submit = bdev->module->ops.submit;
	channel->completion_task.run = bdev_process_completions;
	list_init(&channel->in_flight);
	list_init(&channel->completed);
	channel->core = calloc(1, sizeof(*channel->core) + bdev->core->base_count * sizeof(void *));
	if (channel->core)
		init_core(channel);
	channel->accounts = bdev_accounts_create(reactor->index);
	if (!channel->core || !channel->accounts || bdev_split_init(channel) < 0 ||
	    bdev_children_init(channel) < 0) {
		bdev_channel_free(channel);
		return NULL;
	}
	own->channel = channel;
	return channel;
}

static void close_bases(struct bdev_channel *channel)
{
	for (unsigned int i = 0; i < channel->bdev->core->base_count; i++) {
		if (channel->core->bases[i])
			bdev_channel_close(channel->core->bases[i]);
		channel->core->bases[i] = NULL;
	}
}

static int open_bases(struct bdev_channel *channel)
{
	const struct bdev_core *core = channel->bdev->core;
	int result = 0;

	for (unsigned int i = 0; result == 0 && i < core->base_count; i++) {
		if (!core->bases[i].is_removed)
			result = bdev_channel_open(core->bases[i].bdev, channel->reactor,
						   &channel->core->bases[i]);
	}
	return result;
}

static void expedite_if_due(struct bdev_channel *channel)
{
	const struct heddle_bdev_ops *ops = &channel->bdev->module->ops;

	if (!channel->expedited || channel->core->has_called_expedite || !ops->expedite)
		return;
	channel->core->has_called_expedite = true;
	ops->expedite(channel->state);
}

static int open_in_module(struct bdev_channel *channel)
{
	const struct bdev *bdev = channel->bdev;
	const struct heddle_bdev_ops *ops = &bdev->module->ops;
	int result = open_bases(channel);

	channel->state =
		ops->state_size ? memset((char *)channel + STATE_OFFSET, 0, ops->state_size) : bdev->user;
	channel->expedited = bdev->core->expedited;
	channel->core->has_called_expedite = false;
	if (result == 0 && ops->open_channel)
		result = ops->open_channel(bdev->user, channel, &channel->state);
	if (result != 0) {
		close_bases(channel);
		return -abs(result);
	}
	expedite_if_due(channel);
	return 0;
}

int bdev_channel_open(struct bdev *bdev, struct reactor *reactor, struct bdev_channel **opened)
{
	assert(on_reactor(reactor) && reactor != runtime_control());

	struct bdev_channel *channel = bdev->core->reactors[reactor->index].channel;

	if (!channel)
		channel = create_channel(bdev, reactor);
	if (!channel)
		return -ENOMEM;

	int result = channel->core->users == 0 ? open_in_module(channel) : 0;

	if (result < 0)
		return result;
	channel->core->users++;
	*opened = channel;
	return 0;
}

void bdev_channel_close(struct bdev_channel *channel)
{
	const struct heddle_bdev_ops *ops = &channel->bdev->module->ops;

	assert(on_reactor(channel->reactor) && channel->core->users > 0);
	if (--channel->core->users > 0)
		return;
	assert(list_is_empty(&channel->in_flight));
	bdev_stop_watchdog(channel);
	if (ops->close_channel)
		ops->close_channel(channel->state);
	close_bases(channel);
}

void bdev_channel_reconfigure(struct bdev_channel *channel)
{
	const struct heddle_bdev_ops *ops = &channel->bdev->module->ops;

	if (channel->core->users == 0)
		return;
	channel->expedited = channel->bdev->core->expedited;
	if (channel->expedited)
		bdev_qos_expedite(channel);
	if (ops->reconfigure)
		ops->reconfigure(channel->state);
	expedite_if_due(channel);
}
