/* What every unit test includes: cmocka with the headers that it needs first, and seeded randomness. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#include "util/random.h"

#define assert_contains(text, part)                                                 \
	do {                                                                        \
		if (!strstr((text), (part)))                                        \
			fail_msg("\"%s\" does not contain \"%s\"", (text), (part)); \
	} while (0)

/* For main() to return, if the system lacks what every test of the program needs. */
static inline int skip_all(const char *reason)
{
	print_message("1..0 # SKIP %s\n", reason);
	return 0;
}
