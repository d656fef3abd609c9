/* Indexes and relations of the nodes. */
#include "module/lvol/catalog.h"

#include <stdlib.h>

void lvol_catalog_init(struct lvol_catalog *catalog)
{
	*catalog = (struct lvol_catalog){ 0 };
	list_init(&catalog->nodes);
	list_init(&catalog->unsettled);
}

void lvol_catalog_add(struct lvol_catalog *catalog, struct lvol_node *node)
{
	struct lvol_description *description = &node->description;

	if (!node->clones.next)
		list_init(&node->clones);
	list_append(&catalog->nodes, &node->link);
	hash_add(&catalog->by_id, &node->by_id, &description->id, sizeof(description->id));
	if (!lvol_node_is_volume(node))
		return;
	hash_add_string(&catalog->by_name, &node->by_name, description->name);
	hash_add(&catalog->by_uuid, &node->by_uuid, &description->uuid, sizeof(description->uuid));
}

void lvol_catalog_remove(struct lvol_catalog *catalog, struct lvol_node *node)
{
	list_remove(&node->link);
	hash_remove(&catalog->by_id, &node->by_id);
	if (!lvol_node_is_volume(node))
		return;
	hash_remove(&catalog->by_name, &node->by_name);
	hash_remove(&catalog->by_uuid, &node->by_uuid);
}

static struct lvol_node *find_id(const struct lvol_catalog *catalog, uint64_t id)
{
	return hash_entry(hash_find(&catalog->by_id, &id, sizeof(id)), struct lvol_node, by_id);
}

/* In the order of creation. */
static void add_clone(struct list *clones, struct lvol_node *node)
{
	struct list *before = clones->previous;

	while (before != clones && container_of(before, struct lvol_node, clone_link)->description.serial >
					   node->description.serial)
		before = before->previous;
	list_prepend(before, &node->clone_link);
}

void lvol_catalog_link(struct lvol_catalog *catalog, struct lvol_node *node)
{
	node->parent = find_id(catalog, node->description.parent);
	node->origin = find_id(catalog, node->description.origin);
	if (node->parent)
		node->parent->children++;
	if (node->origin)
		add_clone(&node->origin->clones, node);
	if (node->parent != node->origin)
		list_append(&catalog->unsettled, &node->unsettled_link);
}

void lvol_catalog_unlink(struct lvol_node *node)
{
	if (node->parent)
		node->parent->children--;
	list_remove_if_linked(&node->clone_link);
	list_remove_if_linked(&node->unsettled_link);
	node->parent = node->origin = NULL;
}

struct lvol_node *lvol_catalog_find_name(const struct lvol_catalog *catalog, const char *name)
{
	return hash_entry(hash_find_string(&catalog->by_name, name), struct lvol_node, by_name);
}

struct lvol_node *lvol_catalog_find_uuid(const struct lvol_catalog *catalog, const struct uuid *uuid)
{
	return hash_entry(hash_find(&catalog->by_uuid, uuid, sizeof(*uuid)), struct lvol_node, by_uuid);
}

static int compare_serials(const void *a, const void *b)
{
	uint64_t first = (*(struct lvol_node *const *)a)->description.serial;
	uint64_t second = (*(struct lvol_node *const *)b)->description.serial;

	return (first > second) - (first < second);
}

struct lvol_node **lvol_catalog_volumes(const struct lvol_catalog *catalog)
{
	struct lvol_node **volumes = calloc(catalog->by_uuid.count + 1, sizeof(struct lvol_node *));
	size_t count = 0;

	if (!volumes)
		return NULL;
	list_for_each(struct lvol_node, node, &catalog->nodes, link) {
		if (lvol_node_is_volume(node))
			volumes[count++] = node;
	}
	qsort(volumes, count, sizeof(struct lvol_node *), compare_serials);
	return volumes;
}

struct lvol_node *lvol_node_find_flag(struct lvol_node *node, uint32_t flags)
{
	while (node && !lvol_node_has(node, flags))
		node = node->parent;
	return node;
}

bool lvol_node_skips(const struct lvol_node *node, const struct lvol_node *ancestor)
{
	for (const struct lvol_node *each = node->parent; each && each != node->origin; each = each->parent) {
		if (each == ancestor)
			return true;
	}
	return false;
}

size_t lvol_node_clone_count(const struct lvol_node *node)
{
	size_t count = 0;

	list_for_each(struct lvol_node, clone, &node->clones, clone_link)
		count += lvol_node_is_volume(clone);
	return count;
}

bool lvol_node_is_snapshot(const struct lvol_node *node)
{
	return lvol_node_has(node, LVOL_SNAPSHOT) || !list_is_empty(&node->clones);
}

bool lvol_node_can_merge(const struct lvol_node *node)
{
	return lvol_node_has(node->parent, LVOL_HIDDEN) && !node->parent->external &&
	       node->parent->children == 1;
}

bool lvol_node_is_copying(const struct lvol_node *node)
{
	return node->parent != node->origin &&
	       (lvol_node_can_merge(node) || lvol_node_has(node, LVOL_COPYING));
}

uint64_t lvol_node_clusters(const struct lvol_node *node)
{
	return lvol_committed_by(&node->description, node->layer->allocated);
}
