/* Memory that shares no cache line with anything else, for what one thread writes while others run. */
#pragma once

#include <stdlib.h>
#include <string.h>

#include "util/macros.h"

/* As calloc(), for sizes that the program chooses. */
static inline void *calloc_lines(size_t count, size_t size)
{
	size_t total = ROUND_UP(count * size, CACHE_LINE);
	void *memory = aligned_alloc(CACHE_LINE, total);

	return memory ? memset(memory, 0, total) : NULL;
}
