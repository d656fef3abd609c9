/* Public structures that begin with their own size as a uint32_t, so that they can grow. */
#pragma once

#include <errno.h>
#include <string.h>

#include "util/macros.h"

/* Far beyond any real structure, so that a size that was never set is noticed. */
#define SIZED_MAXIMUM 4096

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

static inline int sized_import(void *target, size_t size, const void *source)
{
	return sized_copy(target, size, source, source ? *(const uint32_t *)source : 0);
}

/* Fills as much of `target` as both sides know, and zeroes the rest. */
static inline void sized_export(void *target, const void *source, size_t size)
{
	uint32_t wanted = *(const uint32_t *)target;

	if (wanted < sizeof(wanted))
		return;
	memset(target, 0, wanted);
	memcpy(target, source, MIN(size, wanted));
	*(uint32_t *)target = wanted;
}
