/*
 * How long a reactor without work polls by default. A wake-up adds to a command's latency, so it goes on
 * polling while it has reason to expect I/O soon. On the reactor's own thread.
 */
#pragma once

#include <stdbool.h>

#include "util/clock.h"
#include "util/macros.h"

#define IDLE_SPIN_DEFAULT (50 * MICROSECOND) /* After any work. */

/* After a completion of steady traffic, and after a submission while a backend has I/O. */
#define IDLE_SPIN_FOR_IO (2 * MILLISECOND)

/* Traffic is steady after so many completions in a row, each within IDLE_SPIN_FOR_IO of the last. */
#define IDLE_SPIN_STEADY 4U

/*
 * A long yield shows that another thread needed the core, and the reactor then spins little for a period.
 * That thread may have had just one job. So the period starts short, and grows while long yields recur.
 */
#define IDLE_SPIN_LONG_YIELD MILLISECOND
#define IDLE_SPIN_LEAST_SHARED (4 * MILLISECOND)
#define IDLE_SPIN_MOST_SHARED SECOND
#define IDLE_SPIN_YIELDS_TO_FORGET 256U

/* A zeroed one is ready. */
struct idle_spin {
	uint64_t completed;
	uint64_t completed_at;
	unsigned int in_a_row;
	unsigned int in_backends;
	uint64_t submitted_at;
	uint64_t shares_core_until;
	uint64_t shared_period;
	unsigned int short_yields; /* Since the last long one. */
};

/* For backends that answer later. */
static inline void idle_spin_submitted(struct idle_spin *spin, unsigned int count, uint64_t now)
{
	spin->in_backends += count;
	spin->submitted_at = now;
}

static inline void idle_spin_answered(struct idle_spin *spin)
{
	spin->in_backends--;
}

static inline void idle_spin_yielded(struct idle_spin *spin, uint64_t duration, uint64_t now)
{
	if (duration < IDLE_SPIN_LONG_YIELD) {
		if (++spin->short_yields == IDLE_SPIN_YIELDS_TO_FORGET)
			spin->shared_period = 0;
		return;
	}
	spin->short_yields = 0;
	spin->shared_period =
		MIN(MAX(4 * spin->shared_period, IDLE_SPIN_LEAST_SHARED), IDLE_SPIN_MOST_SHARED);
	spin->shares_core_until = now + spin->shared_period;
}

/* For each pass without work. `completed` counts the reactor's commands. */
static inline bool idle_spin_expects_io(struct idle_spin *spin, uint64_t completed, uint64_t now)
{
	if (completed != spin->completed) {
		uint64_t before = now - spin->completed_at < IDLE_SPIN_FOR_IO ? spin->in_a_row : 0;

		spin->in_a_row = (unsigned int)MIN(before + (completed - spin->completed), IDLE_SPIN_STEADY);
		spin->completed = completed;
		spin->completed_at = now;
	}
	return now >= spin->shares_core_until &&
	       ((spin->in_a_row == IDLE_SPIN_STEADY && now - spin->completed_at < IDLE_SPIN_FOR_IO) ||
		(spin->in_backends > 0 && now - spin->submitted_at < IDLE_SPIN_FOR_IO));
}
