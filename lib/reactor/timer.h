/* Timers in an intrusive pairing heap: starting one allocates nothing. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* All zero is a stopped timer. */
struct timer {
	void (*expired)(struct timer *timer);
	uint64_t deadline;
	struct timer *child;
	struct timer *sibling;
	struct timer **anchor; /* The pointer that leads here; NULL while stopped. */
};

struct timer_heap {
	struct timer *earliest;
};

static inline bool timer_is_running(const struct timer *timer)
{
	return timer->anchor;
}

void timer_heap_insert(struct timer_heap *heap, struct timer *timer);

/* On the thread that started it. A stopped timer is left alone. */
void timer_stop(struct timer *timer);
