/*
 * Rate limits, for a bdev, a named group of bdevs, or anything that a front end wants to limit. A limit never
 * changes: the control thread puts a new one in its place, and retires the old.
 */
#pragma once

#include "reactor/reactor.h"

enum qos_rate {
	QOS_OPERATIONS, /* Reads and writes. */
	QOS_BYTES,
	QOS_READ_BYTES,
	QOS_WRITE_BYTES,
	QOS_RATES,
};

struct qos_settings {
	uint64_t rates[QOS_RATES]; /* Per second, over all reactors together; 0 is no limit. */
	uint64_t burst;		   /* For how many nanoseconds an unused allowance is kept. */
};

/* One I/O on its way through one or more limits. */
struct qos_ticket {
	struct list link;
	void (*resume)(struct qos_ticket *ticket);
	uint64_t bytes;
	bool is_write;
	uint8_t passed; /* How many limits it has behind it. */
};

struct qos_limit;

/* On the control thread. *created is NULL if the settings limit nothing. Returns 0 or -ENOMEM. */
int qos_limit_create(const struct qos_settings *settings, struct qos_limit **created);

/* The same, for one that goes on where `limit` stands: what that has given out of its burst stays spent. */
int qos_limit_copy(const struct qos_limit *limit, struct qos_limit **created);

/* On the control thread, once no reactor can find it anew. Its tickets resume without having passed it. */
void qos_limit_retire(struct qos_limit *limit);

/* Any thread. These two take NULL for no limit. */
const struct qos_settings *qos_limit_settings(const struct qos_limit *limit);
bool qos_limit_matches(const struct qos_limit *limit, const struct qos_settings *settings);

/*
 * On a reactor, with the limit that the ticket has to pass next, or NULL. Returns true if it has passed.
 * Otherwise `resume` comes later, and `passed` then tells where to go on.
 */
bool qos_pass(struct qos_limit *limit, struct reactor *reactor, struct qos_ticket *ticket);

/* Ends a ticket's wait. `resume` is not called. */
static inline void qos_cancel(struct qos_ticket *ticket)
{
	list_remove(&ticket->link);
}
