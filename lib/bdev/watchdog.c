/* Notices a bdev whose module has stopped answering. A channel is watched only while it has I/O in flight. */
#include <inttypes.h>

#include "bdev/core.h"
#include "bdev/pool.h"
#include "util/log.h"

#define WATCHDOG_PERIOD SECOND

/* NULL if the module has none. What waits for a rate limit or a lock is not the module's. */
static const struct bdev_io *oldest_started(const struct bdev_channel *channel)
{
	list_for_each(struct bdev_io, io, &channel->in_flight, in_flight) {
		if (!(io->state & STATE_NOT_STARTED) && !(io->completion_flags & COMPLETION_EMULATED))
			return io;
	}
	return NULL;
}

static void lend_buffers(struct bdev_channel *channel, bool lends)
{
	for (enum bdev_pool_kind kind = 0; kind < BDEV_DATA_POOLS; kind++)
		buffer_account_set_hung(&channel->accounts->of_kind[kind], lends);
}

/* The first reactor to see it hang says so, and the last to see it answer. */
static void set_hung(struct bdev_channel *channel, bool is_hung)
{
	struct bdev_core *core = channel->bdev->core;
	uint64_t now = channel->reactor->now;

	if (channel->core->is_hung == is_hung)
		return;
	channel->core->is_hung = is_hung;
	if (is_hung && core->hung_channels++ == 0) {
		core->hung_since = channel->core->suspect_started;
		log_warning("bdev '%s' has hung: an I/O has had no answer for %" PRIu64 " s",
			    channel->bdev->name, (now - channel->core->suspect_started) / SECOND);
	} else if (!is_hung && --core->hung_channels == 0) {
		log_notice("bdev '%s' has recovered after %" PRIu64 " s", channel->bdev->name,
			   (now - MIN(core->hung_since, now)) / SECOND);
	}
}

/* An I/O may be old because of its wait for a limit, so it also has to be seen in the module for long. */
static void check(struct timer *timer)
{
	struct bdev_channel *channel = container_of(timer, struct bdev_channel, watchdog);
	struct bdev_channel_core *core = channel->core;
	bool is_limited_below = !list_is_empty(&channel->in_flight) && bdev_is_limited_below(channel);
	bool is_limited = is_limited_below || counter_get(&core->throttled_ios) > 0;
	const struct bdev_io *oldest = is_limited_below ? NULL : oldest_started(channel);
	uint64_t now = channel->reactor->now;

	if (oldest != core->suspect || (oldest && oldest->started != core->suspect_started)) {
		core->suspect = oldest;
		core->suspect_started = oldest ? oldest->started : 0;
		core->suspected_since = now;
	}
	if (!oldest || now - oldest->started < BDEV_HUNG_TIME)
		set_hung(channel, false);
	else if (now - core->suspected_since >= BDEV_HUNG_TIME - WATCHDOG_PERIOD)
		set_hung(channel, true);
	/* What waits for a limit in the block layer already has its buffers, and keeps them as long. */
	lend_buffers(channel, core->is_hung || is_limited);
	if (is_limited)
		bdevs_request_survey();
	if (!list_is_empty(&channel->in_flight))
		bdev_start_watchdog(channel);
}

void bdev_start_watchdog(struct bdev_channel *channel)
{
	reactor_start_timer(channel->reactor, &channel->watchdog, WATCHDOG_PERIOD, check);
}

void bdev_stop_watchdog(struct bdev_channel *channel)
{
	timer_stop(&channel->watchdog);
	lend_buffers(channel, false);
	set_hung(channel, false);
}

bool bdev_is_hung(const struct bdev *bdev)
{
	return bdev->core->hung_channels > 0;
}
