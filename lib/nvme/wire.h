/* What all wire formats share: layout assertions, and fields that are named by their masks. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "util/endian.h"

/* Every member is made of bytes, so these structures have no padding and may lie at any address. */
#define NVME_ASSERT_SIZE(type, size) _Static_assert(sizeof(type) == (size), "size of " #type)
#define NVME_ASSERT_OFFSET(type, member, offset) \
	_Static_assert(offsetof(type, member) == (offset), "offset of " #member)

/* The size of an NQN field. The name itself has at most NVME_NQN_MAX_LENGTH bytes. */
#define NVME_NQN_SIZE 256

/* The unit of MDTS and the smallest memory page (CAP.MPSMIN = 0). */
#define NVME_PAGE_SIZE 4096U

struct nvme_le128 {
	le64 low;
	le64 high;
};

/* The field of `word` that `mask` covers, such as nvme_field_get(cap, NVME_CAP_TO). */
static inline uint64_t nvme_field_get(uint64_t word, uint64_t mask)
{
	return (word & mask) >> __builtin_ctzll(mask);
}

/* `value` in the place of `mask`, to be combined with other fields. */
static inline uint64_t nvme_field(uint64_t mask, uint64_t value)
{
	return (value << __builtin_ctzll(mask)) & mask;
}
