/*
 * The regions of a bdev that have had an emulated Compare and Write. Writes to them go through overlap.c,
 * where the next Compare and Write finds them without a visit to any reactor. Other writes only read a bit
 * here, and reads do not even that. A bdev with serialize_overlap needs none of this.
 */
#include "bdev/core.h"

#include <stdlib.h>

#include "util/cache_line.h"

#define REGIONS 32768U

struct bdev_regions {
	unsigned int shift;			/* The last region has no end, since the bdev may grow. */
	_Atomic uint64_t tracked[REGIONS / 64]; /* New writes go through overlap.c. */
	_Atomic uint64_t drained[REGIONS / 64]; /* And the earlier ones have ended. */
};

void bdev_regions_create(struct bdev *bdev)
{
	assert(on_control_thread());
	if (bdev->core->regions)
		return;

	struct bdev_regions *regions = calloc_lines(1, sizeof(*regions));

	if (!regions || bdev_overlaps_create(bdev) < 0) {
		free(regions);
		return;
	}
	while (bdev->block_count >> regions->shift > REGIONS)
		regions->shift++;
	/* In this order, so that whoever finds the regions knows that no new write passes them by. */
	bdev_update_fast_path(bdev);
	bdev->core->regions = regions;
}

static uint64_t region_of(const struct bdev_regions *regions, uint64_t block)
{
	return MIN(block >> regions->shift, REGIONS - 1);
}

/* The I/O's regions in one word of a bitmap. */
static uint64_t mask_of(const struct bdev_regions *regions, const struct bdev_io *io, uint64_t word)
{
	uint64_t first = MAX(region_of(regions, io->block), word * 64);
	uint64_t last = MIN(region_of(regions, io->block + io->block_count - 1), word * 64 + 63);

	return UINT64_MAX << first % 64 & UINT64_MAX >> (63 - last % 64);
}

#define for_each_word(word, regions, io)                           \
	for (uint64_t word = region_of(regions, (io)->block) / 64; \
	     word <= region_of(regions, (io)->block + (io)->block_count - 1) / 64; word++)

bool bdev_regions_track(const struct bdev_io *io)
{
	const struct bdev_regions *regions = io->channel->bdev->core->regions;

	if (!regions)
		return false;
	for_each_word(word, regions, io)
	{
		if (regions->tracked[word] & mask_of(regions, io, word))
			return true;
	}
	return false;
}

bool bdev_regions_are_drained(const struct bdev_regions *regions, const struct bdev_io *io)
{
	for_each_word(word, regions, io)
	{
		if (~regions->drained[word] & mask_of(regions, io, word))
			return false;
	}
	return true;
}

void bdev_regions_lock(struct bdev_regions *regions, const struct bdev_io *io, struct bdev_lock *lock,
		       void (*locked)(struct bdev_lock *lock))
{
	uint64_t first = region_of(regions, io->block);
	uint64_t end = region_of(regions, io->block + io->block_count - 1) + 1;

	for_each_word(word, regions, io) regions->tracked[word] |= mask_of(regions, io, word);
	bdev_lock_range(io->channel->bdev, lock, first << regions->shift,
			end == REGIONS ? UINT64_MAX : (end - first) << regions->shift, io->channel->reactor,
			locked);
}

void bdev_regions_set_drained(struct bdev_regions *regions, const struct bdev_io *io)
{
	for_each_word(word, regions, io) regions->drained[word] |= mask_of(regions, io, word);
}
