/* Moves I/O queues off a reactor that is near its limit while another has room. On the control thread. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "util/counter.h"

struct scheduler_options {
	uint64_t period; /* Between two looks at the load, in nanoseconds. 0 turns it off. */
	unsigned int
		core_limit; /* A reactor that is busy for this percentage of a period is near its limit. */
};

/* Embedded in the queue. */
struct queue_cost {
	struct counter
		time; /* Its transport adds the nanoseconds that it spends on the queue, while asked to. */

	uint64_t time_before;
	uint64_t in_period;
	uint64_t rest; /* How long it stays after its last move. */
	uint64_t rests_until;
};

/* At any time, also before target_start(). */
void scheduler_configure(const struct scheduler_options *options);

/* While it is suspended it begins no move. */
void scheduler_suspend(bool is_suspended);

/* For target_stop(). */
void scheduler_stop(void);

/* Any thread. An idle target sets no timer, so a transport calls this about once a second for a busy queue.
 */
void scheduler_wake(void);
