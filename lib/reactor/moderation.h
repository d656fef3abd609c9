/*
 * Chooses how a reactor waits when a pass finds no work.
 *
 * Spinning pays only if the hosts wait for answers before they send more. A load that keeps its own pace
 * looks the same from here, so only an experiment can tell: count the completions while spinning, then stop
 * spinning, and go back as soon as they fall behind. Each failure doubles the time until the next experiment.
 */
#pragma once

#include <stdbool.h>

#include "util/clock.h"

#define MODERATION_SPIN (50 * MICROSECOND) /* The idle spin. */
#define MODERATION_NAP (50 * MICROSECOND)

enum waiting {
	WAIT_SPIN,  /* For the idle spin, and then sleep. */
	WAIT_SLEEP, /* Until the next event. */
	WAIT_NAP,   /* For MODERATION_NAP, whatever comes, so that one wake-up serves several commands. */
};

/* A reactor's I/O since its start. */
struct progress {
	uint64_t commands;
	uint64_t bytes;
};

/* A zeroed one is ready. */
struct moderation {
	enum waiting choice;
	unsigned int failures;
	uint64_t last_call;
	uint64_t since;
	struct progress before;

	/* The start of a shorter stretch, in which a sudden heavy load stands out. */
	uint64_t window_start;
	uint64_t window_commands;

	/* The last stretch of spinning. */
	uint64_t reference_time;
	uint64_t reference_count;
};

/* For each pass without work. */
enum waiting moderation_choose(struct moderation *moderation, uint64_t now, struct progress done);
