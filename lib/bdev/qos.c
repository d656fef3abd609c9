/*
 * Rate limits. Each limit is a virtual clock, on which a reactor reserves an interval with one
 * compare-and-swap. An I/O starts when its interval does. A reactor reserves a little ahead, so that it
 * seldom touches the clock.
 */
#include "bdev/core.h"

#define RESERVATIONS_PER_SECOND 4000
/* How far back an unused allowance can still be reserved. It makes up for timers that fire late. */
#define BURST (10 * MILLISECOND)

static bool rate_covers(enum bdev_rate rate, enum bdev_io_type type)
{
	if (!bdev_io_type_has_data(type) && type != BDEV_IO_COMPARE_AND_WRITE)
		return false;
	return rate != (type == BDEV_IO_READ ? BDEV_RATE_WRITE_BYTES : BDEV_RATE_READ_BYTES);
}

uint64_t bdev_get_rate_limit(const struct bdev *bdev, enum bdev_rate rate)
{
	return atomic_load_explicit(&bdev->core->rate_limits[rate], memory_order_relaxed);
}

bool bdev_qos_applies(const struct bdev *bdev, enum bdev_io_type type)
{
	for (enum bdev_rate rate = 0; rate < BDEV_RATES; rate++) {
		if (bdev_get_rate_limit(bdev, rate) != 0 && rate_covers(rate, type))
			return true;
	}
	return false;
}

/* Returns when the interval starts. */
static uint64_t reserve(struct bdev_core *core, enum bdev_rate rate, uint64_t amount, uint64_t limit,
			uint64_t now)
{
	_Atomic uint64_t *spent_until = &core->rate_spent_until[rate];
	uint64_t duration = (uint64_t)((unsigned __int128)amount * SECOND / limit);
	uint64_t earliest = now - MIN(now, BURST);
	uint64_t seen = *spent_until;

	while (!atomic_compare_exchange_weak(spent_until, &seen, MAX(seen, earliest) + duration))
		continue;
	/* A reservation under the old limit must not outlast the reset that comes with a new limit. */
	if (core->rate_limits[rate] != limit)
		*spent_until = now;
	return seen;
}

/* Returns when the I/O may start. */
static uint64_t charge(struct qos_queue *queue, const struct bdev_io *io)
{
	const struct bdev *bdev = queue->channel->bdev;
	uint64_t start = 0;

	for (enum bdev_rate rate = 0; rate < BDEV_RATES; rate++) {
		uint64_t limit = bdev_get_rate_limit(bdev, rate);
		uint64_t cost = rate == BDEV_RATE_OPERATIONS ? 1 : bdev_io_length(io);

		if (limit == 0 || !rate_covers(rate, io->type))
			continue;
		if (queue->credit[rate] < cost) {
			uint64_t amount = MAX(cost - queue->credit[rate], limit / RESERVATIONS_PER_SECOND);
			uint64_t reserved =
				reserve(bdev->core, rate, amount, limit, queue->channel->reactor->now);

			start = MAX(start, reserved);
			queue->credit[rate] += amount;
		}
		queue->credit[rate] -= cost;
	}
	return start;
}

static void turn_has_come(struct timer *timer);

static void serve(struct qos_queue *queue)
{
	struct reactor *reactor = queue->channel->reactor;

	for (struct bdev_io *io; (io = list_first(&queue->waiting, struct bdev_io, link));) {
		uint64_t start = queue->channel->expedited ? 0 : charge(queue, io);

		if (start > reactor->now) {
			reactor_start_timer(reactor, &queue->timer, start - reactor->now, turn_has_come);
			return;
		}
		list_remove(&io->link);
		bdev_lock_submit(io);
	}
}

static void turn_has_come(struct timer *timer)
{
	struct qos_queue *queue = container_of(timer, struct qos_queue, timer);

	bdev_lock_submit(list_pop(&queue->waiting, struct bdev_io, link));
	serve(queue);
}

void bdev_qos_submit(struct bdev_io *io)
{
	struct qos_queue *queue = &io->channel->core->qos_queues[io->type != BDEV_IO_READ];

	if (!bdev_qos_applies(io->channel->bdev, io->type)) {
		bdev_lock_submit(io);
		return;
	}
	list_append(&queue->waiting, &io->link);
	if (!timer_is_running(&queue->timer))
		serve(queue);
}

void bdev_qos_init(struct bdev_channel *channel)
{
	for (size_t i = 0; i < ARRAY_SIZE(channel->core->qos_queues); i++) {
		channel->core->qos_queues[i].channel = channel;
		list_init(&channel->core->qos_queues[i].waiting);
	}
}

/* What was reserved under the old limit is void. */
void bdev_qos_reconfigure(struct bdev_channel *channel)
{
	for (size_t i = 0; i < ARRAY_SIZE(channel->core->qos_queues); i++) {
		struct qos_queue *queue = &channel->core->qos_queues[i];

		timer_stop(&queue->timer);
		for (enum bdev_rate rate = 0; rate < BDEV_RATES; rate++)
			queue->credit[rate] = 0;
		serve(queue);
	}
}

void bdev_set_rate_limit(struct bdev *bdev, enum bdev_rate rate, uint64_t limit)
{
	if (atomic_exchange(&bdev->core->rate_limits[rate], limit) == limit)
		return;
	bdev->core->rate_spent_until[rate] = clock_now();
	bdev_update_fast_path(bdev);
	bdev_reconfigure(bdev);
}
