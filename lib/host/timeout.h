/* Arithmetic on deadlines and timeouts, which are in nanoseconds. */
#pragma once

#include <heddle/heddle.h>
#include <limits.h>

#include "util/clock.h"
#include "util/macros.h"

#define HOST_MIN_BACKOFF (50 * MILLISECOND)
#define HOST_MAX_BACKOFF SECOND

/* `time` + `interval`, either of which may be NEVER. */
static inline uint64_t host_add_time(uint64_t time, uint64_t interval)
{
	return interval > UINT64_MAX - time ? UINT64_MAX : time + interval;
}

/* Unlike MIN(), it evaluates each argument once, and takes any two unsigned types. */
static inline uint64_t host_min(uint64_t a, uint64_t b)
{
	return MIN(a, b);
}

/* For poll(): the milliseconds until `deadline`, rounded up, or HEDDLE_FOREVER. */
static inline int host_timeout_ms(uint64_t deadline, uint64_t now)
{
	if (deadline == NEVER)
		return HEDDLE_FOREVER;
	if (deadline <= now)
		return 0;
	return (int)host_min((deadline - now - 1) / MILLISECOND + 1, INT_MAX);
}

/* The delay before the next attempt to connect, after so many have failed. */
static inline uint64_t host_backoff(unsigned int attempts)
{
	return host_min(HOST_MIN_BACKOFF << MIN(attempts, 16), HOST_MAX_BACKOFF);
}
