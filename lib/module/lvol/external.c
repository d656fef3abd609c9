/* Each change of state has the stores look again at which of their volumes can have a bdev. */
#include "module/lvol/external.h"

#include <errno.h>
#include <stdlib.h>

#include "bdev/module.h"
#include "module/lvol/volume.h"
#include "util/log.h"

static struct list externals = LIST_INITIALIZER(externals);

static void schedule(struct lvol_external *external)
{
	reactor_defer(runtime_control(), &external->task);
}

static void refresh_stores(void)
{
	list_for_each(struct lvol_store, store, lvol_stores(), link) {
		store->needs_refresh = true;
		lvol_store_kick(store);
	}
}

static void destroy(struct lvol_external *external)
{
	list_remove(&external->link);
	task_cancel(&external->task);
	lvol_disk_destroy(&external->disk);
	free(external);
}

static void closed(struct lvol_disk *disk, int result)
{
	struct lvol_external *external = container_of(disk, struct lvol_external, disk);

	bdev_release(&disk->claim);
	external->state = LVOL_EXTERNAL_ABSENT;
	refresh_stores();
	if (external->references == 0)
		destroy(external);
	else if (!external->has_failed)
		schedule(external);
}

static void close_if_due(struct lvol_external *external)
{
	if (external->state != LVOL_EXTERNAL_OPEN ||
	    (external->references > 0 && !bdev_is_deleted(external->disk.claim.bdev)))
		return;
	external->state = LVOL_EXTERNAL_CLOSING;
	lvol_disk_close(&external->disk, closed);
	refresh_stores();
}

static void opened(struct lvol_disk *disk, int result)
{
	struct lvol_external *external = container_of(disk, struct lvol_external, disk);

	external->has_failed = result < 0;
	external->state = result < 0 ? LVOL_EXTERNAL_CLOSING : LVOL_EXTERNAL_OPEN;
	if (result < 0) {
		log_error("cannot open bdev '%s', the parent of some volumes: %s", disk->claim.bdev->name,
			  strerror(-result));
		lvol_disk_close(disk, closed);
	}
	close_if_due(external);
	refresh_stores();
}

static struct bdev *bdev_of(const struct lvol_external *external)
{
	char uuid[UUID_TEXT_SIZE];

	uuid_to_text(&external->uuid, uuid);
	return bdev_find(uuid);
}

int lvol_external_open(struct lvol_external *external, struct error *error)
{
	struct bdev *bdev = bdev_of(external);

	if (external->state != LVOL_EXTERNAL_ABSENT)
		return external->state == LVOL_EXTERNAL_OPEN ? 0 : -EAGAIN;
	if (external->has_failed) {
		external->has_failed = false;
		return error_set(error, -EIO, "the parent bdev cannot be opened");
	}
	if (!bdev)
		return error_set(error, -ENODEV, "the parent bdev does not exist");
	if (bdev->block_size > external->max_block_size)
		return error_set(error, -EINVAL, "bdev '%s' has blocks of %u bytes, but the volumes of %u",
				 bdev->name, bdev->block_size, external->max_block_size);
	if (bdev_claim(bdev, &external->disk.claim, error) < 0)
		return error->code;
	external->state = LVOL_EXTERNAL_OPENING;
	lvol_disk_open(&external->disk, opened);
	return -EAGAIN;
}

static void try_to_open(struct task *task)
{
	struct error error;
	int result = lvol_external_open(container_of(task, struct lvol_external, task), &error);

	if (result < 0 && result != -EAGAIN && result != -ENODEV)
		log_error("some volumes are degraded, since their parent cannot be used: %s", error.message);
	refresh_stores();
}

static struct lvol_external *find(const struct uuid *uuid)
{
	list_for_each(struct lvol_external, external, &externals, link) {
		if (uuid_equal(&external->uuid, uuid))
			return external;
	}
	return NULL;
}

static void bdev_added(struct bdev *bdev)
{
	struct lvol_external *external = find(&bdev->uuid);

	if (!external)
		return;
	external->has_failed = false;
	schedule(external);
}

static void bdev_changed(struct bdev_claim *claim, enum bdev_event event)
{
	close_if_due(container_of(claim, struct lvol_external, disk.claim));
}

static struct bdev *next_clone(const struct bdev_claim *claim, const struct bdev *previous)
{
	const struct lvol_external *external = container_of(claim, struct lvol_external, disk.claim);
	const struct lvol_store *resume = previous ? lvol_volume_of(previous)->store : NULL;

	list_for_each(struct lvol_store, store, lvol_stores(), link) {
		if (resume && store != resume)
			continue;
		for (struct bdev *bdev = lvol_volume_next(store, resume ? previous : NULL); bdev;
		     bdev = lvol_volume_next(store, bdev)) {
			const struct lvol_node *root =
				lvol_node_find_flag(lvol_volume_node(bdev), LVOL_EXTERNAL);

			if (root && root->external == external)
				return bdev;
		}
		resume = NULL;
	}
	return NULL;
}

struct lvol_external *lvol_external_get(const struct uuid *uuid, uint32_t block_size)
{
	static struct bdev_notifier notifier = { .added = bdev_added };
	struct lvol_external *external = find(uuid);

	if (!external) {
		external = calloc(1, sizeof(*external));
		if (!external || lvol_disk_init(&external->disk) < 0) {
			free(external);
			return NULL;
		}
		external->uuid = *uuid;
		external->max_block_size = block_size;
		external->task.run = try_to_open;
		external->disk.claim = (struct bdev_claim){ .owner = "its clones in a volume store",
							    .event = bdev_changed,
							    .next_stacked = next_clone };
		list_append(&externals, &external->link);
		bdev_register_notifier(&notifier);
	}
	external->max_block_size = MIN(external->max_block_size, block_size);
	external->references++;
	if (external->state != LVOL_EXTERNAL_OPEN)
		schedule(external);
	return external;
}

void lvol_external_put(struct lvol_external *external)
{
	if (--external->references == 0 && external->state == LVOL_EXTERNAL_ABSENT)
		destroy(external);
	else
		close_if_due(external);
}

bool lvol_externals_are_opening(void)
{
	list_for_each(struct lvol_external, external, &externals, link) {
		if (external->state == LVOL_EXTERNAL_OPENING || list_is_linked(&external->task.link))
			return true;
	}
	return false;
}
