/* Public structures that begin with their own size as a uint32_t, so that they can grow. */
#pragma once

#include <errno.h>
#include <stdbool.h>
#include <stddef.h>
#include <string.h>

#include "util/macros.h"

/* Far beyond any real structure, so that a size that was never set is noticed. */
#define SIZED_MAXIMUM 4096

/* The size that a structure had when `last` was its last member. */
#define SIZED_UP_TO(type, last) (offsetof(struct type, last) + sizeof(((struct type *)NULL)->last))

/* `least` is the size in the first release: a smaller one is a mistake, such as the sizeof a pointer. */
static inline bool sized_is_possible(size_t size, size_t least)
{
	return size >= least && size <= SIZED_MAXIMUM;
}

/* Copies an entry of `theirs` bytes into one of `ours`. -E2BIG if it sets what this version does not know. */
static inline int sized_copy(void *target, size_t ours, const void *source, size_t theirs)
{
	memset(target, 0, ours);
	if (theirs < sizeof(uint32_t) || theirs > SIZED_MAXIMUM)
		return -EINVAL;
	for (size_t i = ours; i < theirs; i++) {
		if (((const char *)source)[i] != 0)
			return -E2BIG;
	}
	memcpy(target, source, MIN(ours, theirs));
	return 0;
}

static inline int sized_import(void *target, size_t size, size_t least, const void *source)
{
	uint32_t theirs = source ? *(const uint32_t *)source : 0;

	return sized_copy(target, size, source, sized_is_possible(theirs, least) ? theirs : 0);
}

/* Fills as much of `target` as both sides know, and zeroes the rest. -EINVAL leaves it untouched. */
static inline int sized_export(void *target, const void *source, size_t size, size_t least)
{
	uint32_t wanted = *(const uint32_t *)target;

	if (!sized_is_possible(wanted, least))
		return -EINVAL;
	memset(target, 0, wanted);
	memcpy(target, source, MIN(size, wanted));
	*(uint32_t *)target = wanted;
	return 0;
}
