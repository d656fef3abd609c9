/* Recognizing a store or an array by the start of its disk. */
#include "module/raid/signature.h"

#include <string.h>

#include "module/lvol/format.h"
#include "module/raid/format.h"

static bool has_magic(const void *copy, const char *magic)
{
	return memcmp(copy, magic, strlen(magic)) == 0;
}

struct raid_signature raid_find_signature(const void *start)
{
	if (raid_foreign_array(start))
		return (struct raid_signature){ .kind = RAID_HOLDS_SPDK_ARRAY };
	if (has_magic(start, "SPDKBLOB"))
		return (struct raid_signature){ .kind = RAID_HOLDS_SPDK_STORE };
	/* A store and an array have their second superblock at the same offset. */
	for (size_t offset = 0; offset < RAID_MAP_OFFSET; offset += RAID_COPY_SIZE) {
		const struct lvol_disk_superblock *copy = (const void *)((const char *)start + offset);

		if (has_magic(copy, LVOL_MAGIC))
			return (struct raid_signature){ RAID_HOLDS_STORE, copy->uuid };
		if (has_magic(copy, RAID_SIGNATURE))
			return (struct raid_signature){ .kind = RAID_HOLDS_ARRAY };
	}
	return (struct raid_signature){ .kind = RAID_HOLDS_NOTHING };
}

const char *raid_signature_name(const struct raid_signature *signature)
{
	static const char *const names[] = { [RAID_HOLDS_NOTHING] = "data",
					     [RAID_HOLDS_STORE] = "a volume store",
					     [RAID_HOLDS_SPDK_STORE] = "an SPDK volume store",
					     [RAID_HOLDS_ARRAY] = "the superblock of an array",
					     [RAID_HOLDS_SPDK_ARRAY] = "the superblock of an SPDK array" };

	return names[signature->kind];
}
