/* The stores and arrays that the start of a disk may hold. No I/O. */
#pragma once

#include <stdbool.h>

#include "util/uuid.h"

enum raid_signature_kind {
	RAID_HOLDS_NOTHING,
	RAID_HOLDS_STORE,
	RAID_HOLDS_SPDK_STORE,
	RAID_HOLDS_ARRAY,
	RAID_HOLDS_SPDK_ARRAY,
};

struct raid_signature {
	enum raid_signature_kind kind;
	struct uuid store; /* All zeros unless it is a store of Heddle's. */
};

/* In RAID_MAP_OFFSET bytes. What is at the very start counts before a second superblock. */
struct raid_signature raid_find_signature(const void *start);
const char *raid_signature_name(const struct raid_signature *signature);

static inline bool raid_is_store(const struct raid_signature *signature)
{
	return signature->kind == RAID_HOLDS_STORE || signature->kind == RAID_HOLDS_SPDK_STORE;
}

/* Of the formats without a UUID here, any two of one kind match. */
static inline bool raid_signatures_match(const struct raid_signature *a, const struct raid_signature *b)
{
	return a->kind == b->kind && uuid_equal(&a->store, &b->store);
}
