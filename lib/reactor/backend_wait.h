/*
 * Keeps a reactor polling while it expects a polled backend to answer. A flash read outlasts the idle spin,
 * and a sleep would add an interrupt and a wake-up to each one. On the reactor's own thread.
 */
#pragma once

#include "reactor/moderation.h"
#include "util/macros.h"

/* How long after a submission the reactor polls for its completion. */
#define BACKEND_SPIN (200 * MICROSECOND)

/* Random arrivals seldom give so many in a row. */
#define BACKEND_SERIAL_IOS 4U

/* A zeroed one is ready. */
struct backend_wait {
	const void *newest; /* The last I/O that was submitted, until it completes. */
	uint64_t since;	    /* When it was submitted, and then when it completed. */
	unsigned int
		serial; /* I/Os in a row that came within the idle spin after the one before had completed. */
	bool is_slow;	/* The last completion took longer than the reactor would poll. */
};

static inline void backend_wait_submitted(struct backend_wait *wait, const void *io, uint64_t now)
{
	bool follows = !wait->newest && now - wait->since < MODERATION_SPIN;

	wait->serial = follows ? MIN(wait->serial + 1, BACKEND_SERIAL_IOS) : 0;
	wait->newest = io;
	wait->since = now;
}

static inline void backend_wait_completed(struct backend_wait *wait, const void *io, uint64_t started,
					  uint64_t now)
{
	wait->is_slow = now - started > BACKEND_SPIN;
	if (io == wait->newest) {
		wait->newest = NULL;
		wait->since = now;
	}
}

/*
 * A host at depth 1 overrides the choice to sleep. Beside the time of a flash read the wake-ups cost it only
 * some percent, which the experiment behind that choice cannot tell from chance.
 */
static inline bool backend_wait_spins(const struct backend_wait *wait, enum waiting choice, uint64_t now)
{
	bool may_spin = choice == WAIT_SPIN || (choice == WAIT_SLEEP && wait->serial == BACKEND_SERIAL_IOS);

	return may_spin && !wait->is_slow &&
	       now - wait->since < (wait->newest ? BACKEND_SPIN : MODERATION_SPIN);
}
