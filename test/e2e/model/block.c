/* The model of a block, and the data that is written to it. */
#include "block.h"

#include "util/macros.h"
#include "util/random.h"

/* The first word is the version, and the others count on from a start that follows from it and the place. */
static uint64_t step_of(uint64_t place, uint64_t version)
{
	uint64_t state = random_next(&place) ^ version;

	return version == BLOCK_ZEROS ? 0 : random_next(&state) | 1;
}

void block_fill(void *data, size_t size, uint64_t place, uint64_t version)
{
	uint64_t step = step_of(place, version);
	uint64_t *words = data;

	for (size_t i = 0; i < size / sizeof(*words); i++)
		words[i] = version + i * step;
}

uint64_t block_identify(const void *data, size_t size, uint64_t place)
{
	const uint64_t *words = data;
	uint64_t version = words[0];
	uint64_t step = step_of(place, version);

	for (size_t i = 1; i < size / sizeof(*words); i++) {
		if (words[i] != version + i * step)
			return BLOCK_GARBAGE;
	}
	return version;
}

void block_change(struct block *block, uint64_t version, bool to_zeros, enum outcome outcome)
{
	block->newest = version;
	if (to_zeros)
		block->zeroed = version;
	if (outcome == OUTCOME_DONE)
		block->oldest = version;
	if (outcome != OUTCOME_FAILED)
		block->unsettled = outcome == OUTCOME_ABANDONED;
}

bool block_observe(struct block *block, uint64_t version)
{
	bool is_zeros = version == BLOCK_ZEROS;

	if (is_zeros)
		version = block->zeroed;
	if (version < block->oldest || version > block->newest)
		return false;
	if (!block->unsettled) {
		block->oldest = block->newest = version;
		block->zeroed = is_zeros ? version : 0;
	} else {
		/* Zeros do not tell which of several changes made them. */
		block->oldest = is_zeros ? MIN(block->oldest + 1, version) : version;
	}
	return true;
}
