/* SPDK's members come first, with its meanings. */
#include "module/lvol/describe.h"

#include <stdlib.h>

#include "control/result.h"
#include "module/lvol/volume.h"

json_t *lvol_uuid_json(const struct uuid *uuid)
{
	char text[UUID_TEXT_SIZE];

	uuid_to_text(uuid, text);
	return json_string(text);
}

static void count_volumes(const struct lvol_store *store, json_t *object)
{
	uint64_t provisioned = 0;
	size_t damaged = 0;
	size_t copying = 0;

	list_for_each(struct lvol_node, node, &store->catalog.nodes, link) {
		copying += lvol_node_is_copying(node);
		if (!lvol_node_is_volume(node))
			continue;
		provisioned += lvol_node_has(node, LVOL_READ_ONLY) ? 0 : node->description.size;
		damaged += !lvol_node_volume(store, node) && lvol_node_find_flag(node, LVOL_DAMAGED);
	}
	put_number(object, "provisioned_clusters", provisioned);
	put_number(object, "num_volumes", store->catalog.by_uuid.count);
	put_number(object, "num_damaged_volumes", damaged);
	put_number(object, "num_copying_volumes", copying);
}

json_t *lvol_describe_store(const struct lvol_store *store)
{
	json_t *object = json_pack("{s:o, s:s, s:s}", "uuid", lvol_uuid_json(&store->uuid), "name",
				   store->name, "base_bdev", store->base->name);
	uint64_t free_clusters = lvol_store_free_clusters(store);
	uint64_t used = store->data_clusters - free_clusters;

	put_number(object, "total_data_clusters", store->data_clusters);
	put_number(object, "free_clusters", free_clusters);
	put_number(object, "block_size", store->block_size);
	put_number(object, "cluster_size", store->cluster_size);
	put_number(object, "max_growable_size", (uint64_t)LVOL_MAX_CLUSTERS * store->cluster_size);
	put_number(object, "warning_percent", store->warning_percent);
	put_boolean(object, "above_warning_level",
		    used * 100 >= (uint64_t)store->data_clusters * store->warning_percent);
	count_volumes(store, object);
	put_number(object, "refused_writes", store->engine->refused_writes);
	return object;
}

json_t *lvol_describe_stores(void)
{
	json_t *stores = json_array();

	lvol_store_for_each(store) json_array_append_new(stores, lvol_describe_store(store));
	return stores;
}

static json_t *describe_volume(const struct lvol_store *store, struct lvol_node *node)
{
	const struct lvol_description *description = &node->description;
	bool is_offline = !lvol_node_volume(store, node);
	char alias[LVOL_ALIAS_SIZE];
	struct error cause;

	lvol_alias(store, description->name, alias);

	json_t *object = json_pack("{s:s, s:o, s:s}", "alias", alias, "uuid",
				   lvol_uuid_json(&description->uuid), "name", description->name);

	put_boolean(object, "is_thin_provisioned", !lvol_node_has(node, LVOL_THICK));
	put_boolean(object, "is_snapshot", lvol_node_is_snapshot(node));
	put_boolean(object, "is_clone", lvol_node_is_volume(node->origin));
	put_boolean(object, "is_esnap_clone", lvol_node_has(node->origin, LVOL_EXTERNAL));
	put_boolean(object, "is_degraded", is_offline);
	put_number(object, "num_allocated_clusters", lvol_node_clusters(node));
	json_object_set_new(
		object, "lvs",
		json_pack("{s:s, s:o}", "name", store->name, "uuid", lvol_uuid_json(&store->uuid)));
	put_number(object, "size", (uint64_t)description->size * store->cluster_size);
	put_boolean(object, "is_read_only", lvol_node_has(node, LVOL_READ_ONLY));
	put_boolean(object, "is_copying", lvol_node_is_copying(node));
	put_boolean(object, "is_damaged", is_offline && lvol_node_find_flag(node, LVOL_DAMAGED));
	/* A deleted snapshot is no longer an origin, but its data may still show through. */
	put_boolean(object, "is_empty", lvol_node_clusters(node) == 0 && !node->parent);
	put_number(object, "creation_time", description->creation_time);
	if (lvol_node_is_volume(node->origin))
		put_string(object, "parent", node->origin->description.name);
	if (is_offline && lvol_node_check_usable(node, &cause) < 0)
		put_string(object, "cause", cause.message);
	return object;
}

json_t *lvol_describe_volumes(const struct lvol_store *only)
{
	json_t *volumes = json_array();

	lvol_store_for_each(store)
	{
		if (only && store != only)
			continue;

		struct lvol_node **nodes = lvol_catalog_volumes(&store->catalog);

		if (!nodes) {
			json_decref(volumes);
			return NULL;
		}
		for (size_t i = 0; nodes[i]; i++)
			json_array_append_new(volumes, describe_volume(store, nodes[i]));
		free(nodes);
	}
	return volumes;
}

static json_t *describe_clones(const struct lvol_node *node)
{
	json_t *names = json_array();

	list_for_each(struct lvol_node, clone, &node->clones, clone_link) {
		if (lvol_node_is_volume(clone))
			json_array_append_new(names, json_string(clone->description.name));
	}
	return names;
}

json_t *lvol_describe_bdev(const struct bdev *bdev)
{
	const struct lvol_store *store = lvol_volume_of(bdev)->store;
	const struct lvol_node *node = lvol_volume_node(bdev);
	json_t *object = json_pack("{s:o, s:s}", "lvol_store_uuid", lvol_uuid_json(&store->uuid), "base_bdev",
				   store->base->name);

	put_boolean(object, "thin_provision", !lvol_node_has(node, LVOL_THICK));
	put_number(object, "num_allocated_clusters", lvol_node_clusters(node));
	put_boolean(object, "snapshot", lvol_node_is_snapshot(node));
	put_boolean(object, "clone", lvol_node_is_volume(node->origin));
	if (lvol_node_is_volume(node->origin))
		put_string(object, "base_snapshot", node->origin->description.name);
	if (lvol_node_clone_count(node) > 0)
		json_object_set_new(object, "clones", describe_clones(node));
	put_boolean(object, "esnap_clone", lvol_node_has(node->origin, LVOL_EXTERNAL));
	if (lvol_node_has(node->origin, LVOL_EXTERNAL))
		json_object_set_new(object, "external_snapshot_name",
				    lvol_uuid_json(&node->origin->description.uuid));
	return json_pack("{s:o}", "lvol", object);
}
