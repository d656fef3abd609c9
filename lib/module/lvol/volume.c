/* A volume's bdev is named by its UUID, and exists while the volume can be read. */
#include "module/lvol/volume.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "bdev/module.h"
#include "bdev/origin.h"
#include "module/lvol/describe.h"
#include "module/lvol/external.h"
#include "module/lvol/io.h"
#include "util/log.h"

#define MAX_DISCARD_CLUSTERS 1024U /* The home reactor does so many in one go. */

static void submit(void *state, struct bdev_io *io)
{
	struct lvol_volume *volume = state;

	/* The write may have been held back while the volume became read-only. */
	if (unlikely(volume->bdev.read_only) && (BDEV_IO_BIT(io->type) & BDEV_WRITING_TYPES))
		bdev_io_complete(io, bdev_status_from_errno(-EROFS, io->type));
	else
		lvol_submit(volume->engine, atomic_load_explicit(&volume->layer, memory_order_acquire), io);
}

static void stop(void *user)
{
	struct lvol_store *store = ((struct lvol_volume *)user)->store;

	store->dying_volumes--;
	lvol_store_kick(store);
}

static bool count_allocated(const struct bdev *bdev, uint64_t *blocks)
{
	const struct lvol_node *node = bdev_is_deleted(bdev) ? NULL : lvol_volume_node(bdev);

	if (!node || lvol_node_has(node, LVOL_THICK))
		return false;
	*blocks = lvol_node_clusters(node) * (lvol_volume_of(bdev)->store->cluster_size / bdev->block_size);
	return true;
}

static const struct bdev_module lvol_module = {
	.name = "lvol",
	.product_name = "Logical Volume",
	.ops = { .submit = submit, .stop = stop },
	.describe = lvol_describe_bdev,
	.count_allocated = count_allocated,
};

struct lvol_volume *lvol_volume_of(const struct bdev *bdev)
{
	return bdev && bdev->module == &lvol_module ? container_of(bdev, struct lvol_volume, bdev) : NULL;
}

struct lvol_node *lvol_volume_node(const struct bdev *bdev)
{
	return lvol_catalog_find_uuid(&lvol_volume_of(bdev)->store->catalog, &bdev->uuid);
}

struct lvol_volume *lvol_node_volume(const struct lvol_store *store, const struct lvol_node *node)
{
	char name[UUID_TEXT_SIZE];

	uuid_to_text(&node->description.uuid, name);

	struct lvol_volume *volume = lvol_volume_of(bdev_find(name));

	return volume && volume->store == store && lvol_node_is_volume(node) ? volume : NULL;
}

struct bdev *lvol_volume_next(const struct lvol_store *store, const struct bdev *previous)
{
	struct list *link = previous ? lvol_volume_of(previous)->link.next : store->volumes.next;

	return link == &store->volumes ? NULL : &container_of(link, struct lvol_volume, link)->bdev;
}

static void bdev_removed(struct bdev *bdev)
{
	struct lvol_volume *volume = lvol_volume_of(bdev);

	if (!volume)
		return;
	list_remove(&volume->link);
	volume->store->dying_volumes++;
}

void lvol_volumes_init(void)
{
	static struct bdev_notifier notifier = { .removed = bdev_removed };

	bdev_register_notifier(&notifier);
}

int lvol_node_check_usable(struct lvol_node *node, struct error *error)
{
	const struct lvol_node *found = lvol_node_find_flag(node, LVOL_DAMAGED | LVOL_EXTERNAL);
	char uuid[UUID_TEXT_SIZE];

	if (lvol_node_has(found, LVOL_DAMAGED))
		return error_set(
			error, -ENODEV,
			"volume '%s' is offline, since the metadata of '%s' is damaged; delete it, or "
			"revert it to a sound snapshot",
			node->description.name, found->description.name);
	if (!found || found->external->state == LVOL_EXTERNAL_OPEN)
		return 0;
	uuid_to_text(&found->description.uuid, uuid);
	return error_set(error, -ENODEV,
			 "volume '%s' is degraded until its parent, the bdev %s, exists and is free",
			 node->description.name, uuid);
}

void lvol_alias(const struct lvol_store *store, const char *name, char alias[LVOL_ALIAS_SIZE])
{
	snprintf(alias, LVOL_ALIAS_SIZE, "%s/%s", store->name, name);
}

static void describe(struct lvol_volume *volume, const struct lvol_node *node)
{
	const struct lvol_store *store = volume->store;
	const struct bdev *base = store->base;
	uint32_t subcluster = LVOL_SUBCLUSTER / store->block_size;
	uint32_t cluster = store->cluster_size / store->block_size;
	uint32_t max_discard = cluster * MIN(MAX_DISCARD_CLUSTERS, UINT32_MAX / cluster);
	const struct uuid identity[] = { store->uuid, node->description.uuid };

	volume->bdev = (struct bdev){
		.user = volume,
		.uuid = node->description.uuid,
		.block_size = store->block_size,
		.physical_block_size = LVOL_SUBCLUSTER,
		/* A bdev may shrink to nothing, but not start so. */
		.block_count = MAX((uint64_t)node->description.size * cluster, 1),
		.numa_node = base->numa_node,
		.io_types = BDEV_IO_BIT(BDEV_IO_READ) | BDEV_IO_BIT(BDEV_IO_WRITE) |
			    BDEV_IO_BIT(BDEV_IO_FLUSH) | BDEV_IO_BIT(BDEV_IO_WRITE_ZEROES) |
			    BDEV_IO_BIT(BDEV_IO_UNMAP) | BDEV_SEEK_TYPES,
		.read_only = base->read_only,
		.write_cache = base->write_cache,
		.allows_write_cache = base->write_cache,
		.unmapped_reads_zeros = true,
		.indirect_base = store->base,
		.layers = base->layers + 1,
		.hints = { .preferred_write_granularity = subcluster,
			   .preferred_write_alignment = subcluster,
			   .preferred_unmap_granularity = subcluster,
			   .preferred_unmap_alignment = subcluster },
		.limits.max_blocks = { [BDEV_IO_WRITE_ZEROES] = max_discard, [BDEV_IO_UNMAP] = max_discard },
	};
	bdev_set_storage_id(&volume->bdev, identity, sizeof(identity));
}

static struct lvol_volume *create(struct lvol_store *store, const struct lvol_node *node, struct error *error)
{
	struct lvol_volume *volume = calloc(1, sizeof(*volume));
	char name[UUID_TEXT_SIZE];

	uuid_to_text(&node->description.uuid, name);
	if (!volume) {
		error_format_errno(error, -ENOMEM, "bdev '%s'", name);
		return NULL;
	}
	volume->engine = store->engine;
	volume->layer = node->layer;
	volume->store = store;
	describe(volume, node);
	if (bdev_register(&volume->bdev, &lvol_module, name, NULL, error) < 0) {
		free(volume);
		return NULL;
	}
	list_append(&store->volumes, &volume->link);
	return volume;
}

int lvol_volume_update(struct lvol_store *store, struct lvol_node *node, struct error *error)
{
	struct lvol_volume *volume = lvol_node_volume(store, node);
	char alias[LVOL_ALIAS_SIZE];

	if (!lvol_node_is_volume(node) || store->is_closing || (!volume && bdev_is_shutting_down()))
		return 0;
	if (lvol_node_check_usable(node, error) < 0) {
		if (!volume)
			return 0;
		log_warning("volume store '%s': %s", store->name, error->message);
		bdev_delete(&volume->bdev, NULL, NULL);
		return 0;
	}
	volume = volume ?: create(store, node, error);
	if (!volume)
		return error->code;
	volume->layer = node->layer;
	volume->bdev.skips_examine = !lvol_node_has(node, LVOL_EXAMINED);
	if (lvol_node_has(node, LVOL_READ_ONLY) && !volume->bdev.read_only)
		bdev_set_read_only(&volume->bdev);
	bdev_resize(&volume->bdev,
		    (uint64_t)node->description.size * (store->cluster_size / store->block_size));
	lvol_alias(store, node->description.name, alias);
	return bdev_set_alias(&volume->bdev, alias, error);
}

void lvol_volumes_refresh(struct lvol_store *store)
{
	struct lvol_node **nodes = lvol_catalog_volumes(&store->catalog);
	struct error error;

	if (!nodes)
		log_error("volume store '%s' has no memory to bring its volumes online", store->name);
	for (size_t i = 0; nodes && nodes[i]; i++) {
		if (lvol_volume_update(store, nodes[i], &error) < 0)
			log_error("volume '%s/%s': %s", store->name, nodes[i]->description.name,
				  error.message);
	}
	free(nodes);
}

void lvol_volumes_delete(struct lvol_store *store)
{
	for (struct bdev *bdev; (bdev = lvol_volume_next(store, NULL));)
		bdev_delete(bdev, NULL, NULL);
}
