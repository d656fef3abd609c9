/* A bdev is closed by the old process and opened by the new one, and must be the same disk for its hosts. */
#include "bdev/handover.h"

#include <errno.h>
#include <stdlib.h>

#include "bdev/lock.h"
#include "util/handover.h"

struct bdev_record {
	struct uuid uuid;
	uint64_t ram_generation;
	uint8_t uuid_is_random;
	uint8_t is_recreated_empty;
	uint8_t reserved[6];
};

struct probe {
	struct list link;
	struct bdev *bdev;
	struct bdev_drain drain;
	struct bdev_control_io flush;
};

static struct list probes = LIST_INITIALIZER(probes);

static void end_probe(struct probe *probe)
{
	list_remove(&probe->link);
	bdev_put(probe->bdev);
	free(probe);
}

static void flushed(struct bdev_control_io *flush)
{
	end_probe(container_of(flush, struct probe, flush));
}

/* So the close, for which hosts wait, finds little to write back. */
static void drained(struct bdev_drain *drain)
{
	struct probe *probe = container_of(drain, struct probe, drain);

	probe->flush.io.type = BDEV_IO_FLUSH;
	if (probe->bdev->write_cache)
		bdev_submit_from_control(probe->bdev, &probe->flush, flushed);
	else
		end_probe(probe);
}

int bdevs_start_probe(void)
{
	for (struct bdev *bdev = bdev_first(); bdev; bdev = bdev_next(bdev)) {
		struct probe *probe = calloc(1, sizeof(*probe));

		if (!probe)
			return -ENOMEM;
		probe->bdev = bdev;
		bdev_get(bdev);
		list_append(&probes, &probe->link);
		bdev_drain(bdev, &probe->drain, runtime_control(), drained);
	}
	return 0;
}

const struct bdev *bdevs_find_unanswered(void)
{
	const struct probe *first = list_first(&probes, struct probe, link);

	return first ? first->bdev : NULL;
}

void bdevs_hand_over(void)
{
	for (const struct bdev *bdev = bdev_first(); bdev; bdev = bdev_next(bdev)) {
		struct bdev_record record = { .uuid = bdev->uuid,
					      .ram_generation = bdev->generation,
					      .uuid_is_random = bdev->uuid_is_random,
					      .is_recreated_empty = bdev->is_recreated_empty };

		handover_add(&handover_outgoing, &record, sizeof(record), "bdev %s", bdev->name);
	}
}

void bdev_take_over(struct bdev *bdev, const char *name)
{
	const struct bdev_record *record =
		handover_record(handover_find(&handover_incoming, "bdev %s", name), sizeof(*record));

	if (!record)
		return;
	if (uuid_is_zero(&bdev->uuid) && record->uuid_is_random) {
		bdev->uuid = record->uuid;
		bdev->uuid_is_random = true;
	}
	if (bdev->is_in_memory)
		bdev->generation = record->ram_generation;
	bdev->is_recreated_empty &= record->is_recreated_empty != 0;
}
