/* The bytes that hosts send to the target. Whatever they are, the answers are well-formed. */
#include "streams.h"

#define MAX_STEPS 60

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct input input = { data, size };

	streams_begin(&input);
	for (int steps = 0; input.size > 0 && steps < MAX_STEPS; steps++)
		streams_step(&input);
	streams_end();
	return 0;
}
