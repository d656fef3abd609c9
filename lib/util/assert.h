/*
 * Assertions state the program's own invariants. Never assert on a peer's input, or on a mistake for which
 * the API documents an error. Use assert(), except on the I/O path.
 */
#pragma once

#include <assert.h>

#include "util/built.h"

/* For the I/O path. It is evaluated only with -Ddebug_assertions=true, which the sanitizer builds set. */
#if BUILT_WITH_DEBUG_ASSERTIONS
#define debug_assert(condition) assert(condition)
#else
#define debug_assert(condition) ((void)sizeof(!(condition)))
#endif
