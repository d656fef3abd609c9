/*
 * Each rate is a virtual clock, on which a reactor reserves an interval with one compare-and-swap. An I/O
 * starts when its interval does. A reactor reserves a little ahead, so that it seldom touches the clock.
 */
#include "bdev/qos.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "bdev/module.h"
#include "reactor/runtime.h"
#include "util/cache_line.h"

#define RESERVATIONS_PER_SECOND 4000
/* An unused allowance is kept at least this long. It makes up for timers that fire late. */
#define LEAST_BURST (10 * MILLISECOND)

/* The clocks run this far ahead of the reactors', so that a burst can reach back to before the boot. */
#define CLOCK_OFFSET (UINT64_C(1) << 60)

/* Reads and writes wait apart, so that a limit on one does not hold up the other. */
struct qos_queue {
	_Alignas(CACHE_LINE) struct list waiting;
	struct timer timer; /* Runs until `credit` may be spent. */
	uint64_t credit[QOS_RATES];
	struct qos_limit *limit;
	struct reactor *reactor;
};

struct qos_limit {
	struct qos_settings settings;
	struct reactor_iter iter;
	/* The time up to which the allowance is given out. */
	_Alignas(CACHE_LINE) _Atomic uint64_t spent_until[QOS_RATES];
	struct qos_queue queues[][2]; /* By reactor and `is_write`. */
};

static uint64_t rate_for(const struct qos_limit *limit, enum qos_rate rate, const struct qos_ticket *ticket)
{
	return rate == (ticket->is_write ? QOS_READ_BYTES : QOS_WRITE_BYTES) ? 0
									     : limit->settings.rates[rate];
}

static uint64_t cost_of(const struct qos_ticket *ticket, enum qos_rate rate)
{
	return rate == QOS_OPERATIONS ? 1 : ticket->bytes;
}

/* Returns the time until the interval starts. */
static uint64_t reserve(struct qos_limit *limit, enum qos_rate rate, uint64_t amount, uint64_t now)
{
	uint64_t duration = (uint64_t)((unsigned __int128)amount * SECOND / limit->settings.rates[rate]);
	uint64_t earliest = now - MAX(limit->settings.burst, LEAST_BURST);
	uint64_t seen = limit->spent_until[rate];

	while (!atomic_compare_exchange_weak(&limit->spent_until[rate], &seen,
					     MAX(seen, earliest) + duration))
		continue;
	return seen - MIN(seen, now);
}

static void serve(struct timer *timer);

/* Pays for the ticket. If the credit for that is not due yet, it starts the timer instead. */
static bool try_to_pay(struct qos_queue *queue, struct qos_ticket *ticket)
{
	uint64_t now = queue->reactor->now + CLOCK_OFFSET;
	uint64_t delay = 0;

	for (enum qos_rate rate = 0; rate < QOS_RATES; rate++) {
		uint64_t per_second = rate_for(queue->limit, rate, ticket);

		if (per_second == 0 || queue->credit[rate] >= cost_of(ticket, rate))
			continue;

		uint64_t amount = MAX(cost_of(ticket, rate) - queue->credit[rate],
				      per_second / RESERVATIONS_PER_SECOND);
		uint64_t until_due = reserve(queue->limit, rate, amount, now);

		delay = MAX(delay, until_due);
		queue->credit[rate] += amount;
	}
	if (delay > 0) {
		reactor_start_timer(queue->reactor, &queue->timer, delay, serve);
		return false;
	}
	for (enum qos_rate rate = 0; rate < QOS_RATES; rate++) {
		if (rate_for(queue->limit, rate, ticket) != 0)
			queue->credit[rate] -= cost_of(ticket, rate);
	}
	ticket->passed++;
	return true;
}

static void serve(struct timer *timer)
{
	struct qos_queue *queue = container_of(timer, struct qos_queue, timer);

	/* A `resume` may bring another ticket here, and so start the timer. */
	for (struct qos_ticket *ticket; !timer_is_running(timer) &&
					(ticket = list_first(&queue->waiting, struct qos_ticket, link)) &&
					try_to_pay(queue, ticket);) {
		list_remove(&ticket->link);
		ticket->resume(ticket);
	}
}

bool qos_pass(struct qos_limit *limit, struct reactor *reactor, struct qos_ticket *ticket)
{
	if (!limit) {
		ticket->passed++;
		return true;
	}

	struct qos_queue *queue = &limit->queues[reactor->index][ticket->is_write];

	if (list_is_empty(&queue->waiting) && !timer_is_running(&queue->timer) && try_to_pay(queue, ticket))
		return true;
	list_append(&queue->waiting, &ticket->link);
	return false;
}

const struct qos_settings *qos_limit_settings(const struct qos_limit *limit)
{
	static const struct qos_settings none;

	return limit ? &limit->settings : &none;
}

bool qos_limit_matches(const struct qos_limit *limit, const struct qos_settings *settings)
{
	const struct qos_settings *own = qos_limit_settings(limit);

	return memcmp(own->rates, settings->rates, sizeof(own->rates)) == 0 &&
	       (!limit || own->burst == settings->burst);
}

int qos_limit_create(const struct qos_settings *settings, struct qos_limit **created)
{
	*created = NULL;
	if (qos_limit_matches(NULL, settings))
		return 0;

	struct qos_limit *limit =
		calloc_lines(1, sizeof(*limit) + runtime_reactor_count() * sizeof(limit->queues[0]));

	if (!limit)
		return -ENOMEM;
	limit->settings = *settings;
	for (enum qos_rate rate = 0; rate < QOS_RATES; rate++)
		limit->spent_until[rate] = clock_now() + CLOCK_OFFSET - settings->burst;
	for (unsigned int i = 0; i < 2 * runtime_reactor_count(); i++) {
		struct qos_queue *queue = &limit->queues[i / 2][i % 2];

		list_init(&queue->waiting);
		queue->limit = limit;
		queue->reactor = runtime_reactor(i / 2);
	}
	*created = limit;
	return 0;
}

int qos_limit_copy(const struct qos_limit *limit, struct qos_limit **created)
{
	int result = qos_limit_create(qos_limit_settings(limit), created);

	for (enum qos_rate rate = 0; *created && rate < QOS_RATES; rate++)
		(*created)->spent_until[rate] = limit->spent_until[rate];
	return result;
}

static void retire_on_reactor(struct reactor_iter *iter, struct reactor *reactor)
{
	struct qos_queue *queues = container_of(iter, struct qos_limit, iter)->queues[reactor->index];

	for (struct qos_queue *queue = queues; queue < queues + 2; queue++) {
		timer_stop(&queue->timer);
		for (struct qos_ticket *ticket;
		     (ticket = list_pop(&queue->waiting, struct qos_ticket, link));)
			ticket->resume(ticket);
	}
	for_each_reactor_continue(iter);
}

static void finish_retiring(struct reactor_iter *iter)
{
	free(container_of(iter, struct qos_limit, iter));
	bdev_work_end();
}

void qos_limit_retire(struct qos_limit *limit)
{
	if (!limit)
		return;
	bdev_work_begin();
	for_each_reactor(&limit->iter, retire_on_reactor, runtime_control(), finish_retiring);
}
