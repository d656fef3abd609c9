/* What one block may hold. Each change has a version, higher than all before it, and its data names both. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define BLOCK_ZEROS 0			 /* As a version in data: all zeros. */
#define BLOCK_FORBIDDEN (UINT64_MAX - 1) /* The data of a command that must not write. */
#define BLOCK_GARBAGE UINT64_MAX	 /* Nothing that was ever written to this block. */

/* It holds one of the changes from `oldest` to `newest`. All but the first of them have failed. */
struct block {
	uint64_t oldest, newest;
	uint64_t zeroed; /* The last change that was to zeros. */
	bool unsettled;	 /* A failed change may still be on its way, so a read does not rule it out. */
	bool busy;
};

enum outcome {
	OUTCOME_DONE,
	OUTCOME_FAILED,
	OUTCOME_ABANDONED
};

/* `place` is different for each block of each disk. */
void block_fill(void *data, size_t size, uint64_t place, uint64_t version);
uint64_t block_identify(const void *data, size_t size, uint64_t place);

void block_change(struct block *block, uint64_t version, bool to_zeros, enum outcome outcome);

/* A read has shown this version. Returns false if the block cannot hold it. */
bool block_observe(struct block *block, uint64_t version);

static inline bool block_is_known(const struct block *block)
{
	return block->oldest == block->newest;
}

/* The version in the data of a block that is known. */
static inline uint64_t block_content(const struct block *block)
{
	return block->zeroed == block->newest ? BLOCK_ZEROS : block->newest;
}
