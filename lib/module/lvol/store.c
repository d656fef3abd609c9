/* The list of stores, a store's claim on its base, and its closing. load.c opens one. */
#include "module/lvol/store.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "module/lvol/external.h"
#include "module/lvol/life.h"
#include "module/lvol/operation.h"
#include "module/lvol/volume.h"
#include "util/log.h"
#include "util/text.h"

static struct list stores = LIST_INITIALIZER(stores);

const struct list *lvol_stores(void)
{
	return &stores;
}

struct lvol_store *lvol_store_find_name(const char *name)
{
	lvol_store_for_each(store)
	{
		if (strcmp(store->name, name) == 0)
			return store;
	}
	return NULL;
}

struct lvol_store *lvol_store_find_uuid(const struct uuid *uuid)
{
	lvol_store_for_each(store)
	{
		if (uuid_equal(&store->uuid, uuid))
			return store;
	}
	return NULL;
}

int lvol_find(const char *name, struct lvol_store **found, struct lvol_node **node, struct error *error)
{
	struct uuid uuid;
	bool is_uuid = uuid_from_text(&uuid, name);

	*node = NULL;
	lvol_store_for_each(store)
	{
		size_t length = strlen(store->name);

		if (is_uuid)
			*node = lvol_catalog_find_uuid(&store->catalog, &uuid);
		else if (strncmp(name, store->name, length) == 0 && name[length] == '/')
			*node = lvol_catalog_find_name(&store->catalog, name + length + 1);
		*found = store;
		if (*node)
			return 0;
	}
	return error_set(
		error, -ENODEV,
		"volume '%s': No such device; give STORE/NAME or a UUID, as bdev_lvol_get_lvols lists them",
		name);
}

int lvol_store_check_name(const struct lvol_store *self, const char *name, struct error *error)
{
	if (!lvol_name_is_valid(name))
		return error_set(error, -EINVAL, "a store's name must be 1 to %d bytes of printable text",
				 LVOL_NAME_SIZE - 1);
	list_for_each(struct lvol_store, store, &stores, link) {
		if (store != self && !store->is_closing &&
		    (strcmp(store->name, name) == 0 || strcmp(store->next_name, name) == 0))
			return error_set(error, -EEXIST,
					 "volume store '%s' already exists on bdev '%s' (File exists)", name,
					 store->base->name);
	}
	return 0;
}

void lvol_store_set_name(struct lvol_store *store, const char *name)
{
	text_copy(store->name, sizeof(store->name), name);
	snprintf(store->owner, sizeof(store->owner), "volume store '%s'", name);
}

uint64_t lvol_store_free_clusters(const struct lvol_store *store)
{
	uint64_t committed = store->engine->metadata.committed;

	return store->data_clusters - MIN(committed, store->data_clusters);
}

void lvol_node_free(struct lvol_node *node)
{
	if (node->layer)
		lvol_layer_put(node->layer);
	if (node->external)
		lvol_external_put(node->external);
	free(node);
}

/* Closing */

static struct lvol_store *store_on(const struct bdev_claim *claim)
{
	list_for_each(struct lvol_store, store, &stores, link) {
		if (&store->engine->base.claim == claim)
			return store;
	}
	abort();
}

static void disk_closed(struct lvol_disk *disk, int result)
{
	struct lvol_store *store = store_on(&disk->claim);
	done_fn *closed = store->closed;
	void *context = store->closed_context;
	struct error error = { 0 };

	if (store->erasure.io.status != NVME_STATUS_SUCCESS)
		error_format(&error, -EIO, "cannot erase volume store '%s' from bdev '%s': %s", store->name,
			     store->base->name, nvme_status_name(store->erasure.io.status));
	list_remove(&store->link);
	task_cancel(&store->task);
	for (struct lvol_node *node; (node = list_first(&store->catalog.nodes, struct lvol_node, link));) {
		lvol_catalog_remove(&store->catalog, node);
		lvol_node_free(node);
	}
	bdev_release(&disk->claim);
	lvol_engine_free(store->engine);
	free(store);
	if (closed)
		closed(context, error.code ? &error : NULL);
}

static void erased(struct bdev_control_io *control_io)
{
	lvol_disk_close(&container_of(control_io, struct lvol_store, erasure)->engine->base, disk_closed);
}

static void engine_stopped(struct lvol_command *command)
{
	struct lvol_store *store = container_of(command, struct lvol_store, stop);

	if (command->result < 0)
		log_warning("volume store '%s' was not closed cleanly; its next load recovers it",
			    store->name);
	if (!store->erases) {
		lvol_disk_close(&store->engine->base, disk_closed);
		return;
	}
	_Static_assert(sizeof(bdev_zeros) >= LVOL_HEADER_SIZE, "one write erases both superblocks");
	store->zeros = (struct iovec){ (void *)bdev_zeros, LVOL_HEADER_SIZE };
	store->erasure.io =
		(struct bdev_io){ .type = BDEV_IO_WRITE,
				  .flags = BDEV_IO_FUA,
				  .iov_count = 1,
				  .block_count = (uint32_t)(LVOL_HEADER_SIZE / store->base->block_size),
				  .iov = &store->zeros };
	bdev_submit_from_control(store->base, &store->erasure, erased);
}

static void report_opened(struct lvol_store *store)
{
	void (*opened)(void *context, struct lvol_store *store) = store->opened;

	store->opened = NULL;
	if (opened)
		opened(store->opened_context, store);
}

static void stop(struct lvol_store *store)
{
	report_opened(store);
	store->is_stopping = true;
	timer_stop(&store->background_retry);
	store->stop.done = engine_stopped;
	if (store->has_started)
		lvol_engine_stop(store->engine, &store->stop);
	else
		engine_stopped(&store->stop);
}

void lvol_store_close(struct lvol_store *store)
{
	store->is_closing = true;
	lvol_volumes_delete(store);
	lvol_store_kick(store);
}

/* An operation may free a layer, so it waits until no deleted bdev has I/O left. */
static void run(struct task *task)
{
	struct lvol_store *store = container_of(task, struct lvol_store, task);

	if (store->is_loading || store->is_stopping)
		return;
	lvol_operations_preempt(store);
	if (store->current || store->dying_volumes > 0)
		return;
	if (store->is_closing) {
		stop(store);
		return;
	}
	if (store->needs_refresh) {
		store->needs_refresh = false;
		lvol_volumes_refresh(store);
		lvol_operations_unpark(store);
		lvol_store_kick(store);
		return;
	}
	if (!lvol_externals_are_opening())
		report_opened(store);
	lvol_operations_run(store);
}

void lvol_store_kick(struct lvol_store *store)
{
	reactor_defer(runtime_control(), &store->task);
}

/* Opening */

static void base_changed(struct bdev_claim *claim, enum bdev_event event)
{
	if (event == BDEV_EVENT_REMOVED)
		lvol_store_close(store_on(claim));
}

static struct bdev *next_volume(const struct bdev_claim *claim, const struct bdev *previous)
{
	return lvol_volume_next(store_on(claim), previous);
}

struct lvol_store *lvol_store_new(struct bdev *base, struct error *error)
{
	struct lvol_store *store = calloc(1, sizeof(*store));
	struct lvol_engine *engine = store ? lvol_engine_new() : NULL;

	if (!engine) {
		free(store);
		error_format_errno(error, -ENOMEM, "the volume store on bdev '%s'", base->name);
		return NULL;
	}
	engine->base.claim = (struct bdev_claim){ .owner = store->owner,
						  .event = base_changed,
						  .next_stacked = next_volume };
	if (bdev_claim(base, &engine->base.claim, error) < 0) {
		lvol_engine_free(engine);
		free(store);
		return NULL;
	}
	engine->has_write_cache = base->write_cache;
	*store = (struct lvol_store){
		.engine = engine, .base = base, .owner = "a volume store", .is_loading = true, .task.run = run
	};
	lvol_catalog_init(&store->catalog);
	list_init(&store->volumes);
	list_init(&store->queue);
	list_init(&store->parked);
	list_append(&stores, &store->link);
	lvol_volumes_init();
	return store;
}

/* Only the loss of a page can leave two volumes with one name. */
static void make_unique(const struct lvol_store *store, struct lvol_node *node)
{
	struct lvol_description *description = &node->description;

	if (!lvol_node_is_volume(node) || (!lvol_catalog_find_name(&store->catalog, description->name) &&
					   !lvol_catalog_find_uuid(&store->catalog, &description->uuid)))
		return;
	log_error("volume store '%s' has volume '%s' twice; the second is offline as damaged-%" PRIu64,
		  store->name, description->name, description->id);
	snprintf(description->name, sizeof(description->name), "damaged-%" PRIu64, description->id);
	description->uuid = uuid_random();
	description->flags |= LVOL_DAMAGED;
}

static int adopt_layer(struct lvol_store *store, struct lvol_layer *layer)
{
	struct lvol_node *node = calloc(1, sizeof(*node));

	if (!node)
		return -ENOMEM;
	node->description = layer->description;
	node->layer = layer;
	layer->references++;
	make_unique(store, node);
	lvol_catalog_add(&store->catalog, node);
	if (!lvol_node_has(node, LVOL_EXTERNAL))
		return 0;
	node->external = lvol_external_get(&node->description.uuid, store->block_size);
	if (!node->external)
		return -ENOMEM;
	layer->external = &node->external->disk;
	return 0;
}

int lvol_store_adopt(struct lvol_store *store, uint64_t last_id, struct error *error)
{
	const struct lvol_metadata *metadata = &store->engine->metadata;
	const struct lvol_superblock *superblock = &metadata->superblock;

	list_for_each(struct lvol_store, other, &stores, link) {
		if (other != store && uuid_equal(&other->uuid, &superblock->uuid))
			return error_set(error, -EEXIST, "it is a copy of volume store '%s' on bdev '%s'",
					 other->name, other->base->name);
	}
	if (lvol_store_check_name(store, superblock->name, error) < 0)
		return error->code;
	if (superblock->block_size < store->base->block_size)
		return error_set(error, -EINVAL,
				 "its volumes have blocks of %u bytes, but the bdev of %u; create the bdev "
				 "with block_size %u",
				 superblock->block_size, store->base->block_size, superblock->block_size);
	lvol_store_set_name(store, superblock->name);
	store->uuid = superblock->uuid;
	store->cluster_size = superblock->cluster_size;
	store->block_size = superblock->block_size;
	store->data_clusters = metadata->geometry.data_clusters;
	store->clear_method = superblock->clear_method;
	store->warning_percent = superblock->warning_percent;
	store->catalog.last_id = last_id;
	store->needs_refresh = true;
	list_for_each(struct lvol_layer, layer, &metadata->layers, link) {
		if (adopt_layer(store, layer) < 0)
			return error_set_errno(error, -ENOMEM, "cannot list its volumes");
	}
	list_for_each(struct lvol_node, node, &store->catalog.nodes, link)
		lvol_catalog_link(&store->catalog, node);
	return 0;
}
