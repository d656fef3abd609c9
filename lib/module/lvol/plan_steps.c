/* The changes and the checks that plans share. */
#include "module/lvol/plan_steps.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <time.h>

#include "module/lvol/volume.h"
#include "util/text.h"

/* Changes */

struct lvol_change *lvol_plan_change(struct lvol_operation *operation, struct lvol_node *node)
{
	struct lvol_commit *commit = &operation->commit;

	if (!node->change) {
		operation->nodes[commit->count] = node;
		commit->changes[commit->count] =
			(struct lvol_change){ .layer = node->layer, .description = node->description };
		node->change = ++commit->count;
	}
	return &commit->changes[node->change - 1];
}

struct lvol_description *lvol_plan_edit(struct lvol_operation *operation, struct lvol_node *node)
{
	return &lvol_plan_change(operation, node)->description;
}

struct lvol_node *lvol_plan_add_node(struct lvol_operation *operation, const char *name, uint32_t size)
{
	struct lvol_store *store = operation->store;
	uint64_t id = ++store->catalog.last_id;
	struct lvol_node *node = calloc(1, sizeof(*node));

	if (node)
		node->layer = lvol_layer_new(id);
	if (!node || !node->layer) {
		free(node);
		error_format_errno(&operation->error, -ENOMEM, "volume '%s'", name);
		return NULL;
	}
	node->description = (struct lvol_description){ .id = id,
						       .serial = id,
						       .creation_time = (uint64_t)MAX(time(NULL), 0),
						       .uuid = uuid_random(),
						       .size = size,
						       .clear_method = store->clear_method };
	text_copy(node->description.name, LVOL_NAME_SIZE, name);
	lvol_plan_change(operation, node);
	return node;
}

void lvol_description_set_parent(struct lvol_description *description, const struct lvol_node *parent)
{
	description->parent = description->origin = parent->description.id;
	description->overlap = MIN(description->size, parent->description.size);
}

void lvol_plan_leave(struct lvol_operation *operation, struct lvol_node *node, const struct lvol_node *kept)
{
	for (; node && node != kept && !lvol_node_is_volume(node) && node->children == 1; node = node->parent)
		lvol_plan_change(operation, node)->is_deletion = true;
}

void lvol_plan_pause(struct lvol_operation *operation, const struct lvol_node *node)
{
	struct lvol_volume *volume = lvol_node_volume(operation->store, node);

	if (volume)
		operation->pauses[operation->pause_count++].bdev = &volume->bdev;
}

int lvol_plan_add_clone(struct lvol_operation *operation, const struct lvol_node *parent)
{
	struct lvol_node *node = lvol_plan_add_node(operation, operation->name, parent->description.size);

	if (!node)
		return operation->error.code;
	lvol_description_set_parent(lvol_plan_edit(operation, node), parent);
	operation->result = node->description.uuid;
	return 0;
}

/* Checks */

struct lvol_node *lvol_plan_find(struct lvol_operation *operation, const struct uuid *uuid)
{
	struct lvol_node *node = lvol_catalog_find_uuid(&operation->store->catalog, uuid);
	char text[UUID_TEXT_SIZE];

	if (!node) {
		uuid_to_text(uuid, text);
		error_format(&operation->error, -ENODEV, "volume store '%s' has no volume %s: No such device",
			     operation->store->name, text);
	}
	return node;
}

struct lvol_node *lvol_plan_find_usable(struct lvol_operation *operation, const struct uuid *uuid)
{
	struct lvol_node *node = lvol_plan_find(operation, uuid);

	return node && lvol_node_check_usable(node, &operation->error) == 0 ? node : NULL;
}

struct lvol_node *lvol_plan_find_parent(struct lvol_operation *operation, const struct uuid *uuid)
{
	struct lvol_node *node = lvol_plan_find_usable(operation, uuid);

	if (!node || lvol_node_has(node, LVOL_READ_ONLY))
		return node;
	error_format(&operation->error, -EINVAL,
		     "volume '%s' is writable; take a snapshot of it, and name that", node->description.name);
	return NULL;
}

int lvol_plan_check_name(struct lvol_operation *operation, const char *name)
{
	char alias[LVOL_ALIAS_SIZE];

	if (!lvol_name_is_valid(name))
		return error_set(&operation->error, -EINVAL,
				 "a volume's name must be 1 to %d bytes of printable text",
				 LVOL_NAME_SIZE - 1);
	lvol_alias(operation->store, name, alias);
	if (lvol_catalog_find_name(&operation->store->catalog, name) || bdev_find(alias))
		return error_set(&operation->error, -EEXIST,
				 "'%s' already exists (File exists); choose another name", alias);
	return 0;
}

int lvol_plan_count_clusters(struct lvol_operation *operation, uint64_t bytes, uint32_t *clusters)
{
	uint64_t cluster_size = operation->store->cluster_size;

	*clusters = (uint32_t)DIV_ROUND_UP(bytes, cluster_size);
	if (bytes <= LVOL_MAX_CLUSTERS * cluster_size)
		return 0;
	return error_set(&operation->error, -EINVAL,
			 "a volume of this store has at most %" PRIu64 " MiB; is the size in bytes?",
			 LVOL_MAX_CLUSTERS * cluster_size / MIB);
}

int lvol_plan_check_no_copy(struct lvol_operation *operation, const struct lvol_node *node)
{
	const struct lvol_volume *volume = lvol_node_volume(operation->store, node);

	if (!volume || volume->copies == 0)
		return 0;
	return error_set(&operation->error, -EBUSY,
			 "volume '%s' is being copied; wait until that is complete", node->description.name);
}
