/*
 * When to post commands. An initiator that is faster than its target sees responses one by one, and would
 * ring the doorbell for each new command. While the target has plenty to do, a few can wait for each other.
 */
#pragma once

#include <stdbool.h>

#include "util/clock.h"
#include "util/macros.h"

#define DOORBELL_BUSY_TARGET 64 /* Commands that the target has. */
#define DOORBELL_BATCH 8
#define DOORBELL_MAX_WAIT (10 * MILLISECOND)
/* The response rate is sampled over this many. A wait lasts at most half as long as they took. */
#define DOORBELL_SAMPLE_RESPONSES 32
/* If waits keep timing out, the target's commands are stuck, and waiting only delays the new ones. */
#define DOORBELL_MAX_WASTED_WAITS 3
#define DOORBELL_RESPONSES_TO_RETRY 1024

/* A new queue's is all zero. */
struct doorbell {
	uint32_t posted; /* And not answered yet. */
	uint32_t unposted;
	uint32_t responses;
	uint32_t wasted_waits;
	uint64_t sampled_at;
	uint64_t max_wait;
	uint64_t wait_ends; /* 0 while nothing waits. */
};

/* Whether the unposted commands can go now without a look at the clock. */
static inline bool doorbell_is_due(const struct doorbell *doorbell)
{
	return doorbell->posted < DOORBELL_BUSY_TARGET || doorbell->unposted >= DOORBELL_BATCH ||
	       doorbell->wasted_waits >= DOORBELL_MAX_WASTED_WAITS;
}

/* Otherwise: whether they have waited long enough. */
static inline bool doorbell_is_overdue(struct doorbell *doorbell, uint64_t now)
{
	if (doorbell->wait_ends == 0)
		doorbell->wait_ends = now + doorbell->max_wait;
	if (now < doorbell->wait_ends)
		return false;
	doorbell->wasted_waits += doorbell->max_wait > 0;
	return true;
}

static inline void doorbell_ring(struct doorbell *doorbell)
{
	if (doorbell->unposted >= DOORBELL_BATCH)
		doorbell->wasted_waits = 0;
	doorbell->posted += doorbell->unposted;
	doorbell->unposted = 0;
	doorbell->wait_ends = 0;
}

/* Returns whether the caller must call doorbell_sample_rate(). */
static inline bool doorbell_note_response(struct doorbell *doorbell)
{
	/* A hostile target may answer what was never posted. */
	doorbell->posted -= doorbell->posted > 0;
	return ++doorbell->responses % DOORBELL_SAMPLE_RESPONSES == 0;
}

static inline void doorbell_sample_rate(struct doorbell *doorbell, uint64_t now)
{
	if (doorbell->sampled_at)
		doorbell->max_wait = MIN((now - doorbell->sampled_at) / 2, DOORBELL_MAX_WAIT);
	doorbell->sampled_at = now;
	if (doorbell->responses % DOORBELL_RESPONSES_TO_RETRY == 0)
		doorbell->wasted_waits = 0;
}
