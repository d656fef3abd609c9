/* The plans that give a volume a parent outside the store, another parent, or none. */
#include "module/lvol/plan.h"

#include <errno.h>

#include "bdev/stack.h"
#include "module/lvol/external.h"
#include "module/lvol/plan_steps.h"
#include "module/lvol/volume.h"

/* Parents outside the store */

static bool lies_on(const struct bdev *bdev, const struct bdev *base)
{
	for (const struct bdev *upper = NULL; (upper = bdev_next_stacked(base, upper));) {
		if (upper == bdev || lies_on(bdev, upper))
			return true;
	}
	return false;
}

static int check_outside_parent(struct lvol_operation *operation, const struct bdev *bdev, uint32_t *size)
{
	const struct lvol_store *store = operation->store;
	uint64_t bytes = bdev->block_count * bdev->block_size;

	if (lies_on(bdev, store->base))
		return error_set(&operation->error, -EINVAL, "bdev '%s' lies in volume store '%s' itself",
				 bdev->name, store->name);
	if (bytes % store->cluster_size != 0 || bdev->block_size > store->block_size)
		return error_set(
			&operation->error, -EINVAL,
			"bdev '%s' must be a whole number of clusters of %u bytes, in blocks of at most %u",
			bdev->name, store->cluster_size, store->block_size);
	return lvol_plan_count_clusters(operation, bytes, size);
}

static int add_outside_parent(struct lvol_operation *operation, struct lvol_node **node)
{
	uint32_t block_size = operation->store->block_size;
	char uuid[UUID_TEXT_SIZE];
	struct bdev *bdev;
	uint32_t size;

	uuid_to_text(&operation->other, uuid);
	if (bdev_lookup(uuid, &bdev, &operation->error) < 0 ||
	    check_outside_parent(operation, bdev, &size) < 0)
		return operation->error.code;
	operation->external = operation->external ?: lvol_external_get(&operation->other, block_size);
	if (!operation->external)
		return error_set_errno(&operation->error, -ENOMEM, "bdev '%s'", bdev->name);

	int result = lvol_external_open(operation->external, &operation->error);

	if (result < 0)
		return result;
	*node = lvol_plan_add_node(operation, uuid, size);
	if (!*node)
		return operation->error.code;
	(*node)->external = lvol_external_get(&operation->other, block_size);
	(*node)->layer->external = &operation->external->disk;
	lvol_plan_edit(operation, *node)->uuid = operation->other;
	lvol_plan_edit(operation, *node)->flags = LVOL_EXTERNAL | LVOL_READ_ONLY;
	return 0;
}

int lvol_plan_clone_bdev(struct lvol_operation *operation)
{
	struct lvol_node *parent = NULL;
	int result =
		lvol_plan_check_name(operation, operation->name) ?: add_outside_parent(operation, &parent);

	return parent ? lvol_plan_add_clone(operation, parent) : result;
}

/* Leaving a parent */

/* Its owner may delete or change an outside parent as soon as the call has answered, so that waits for the
 * copy. */
static int wait_for_outside_parent(struct lvol_node *node)
{
	const struct lvol_node *outside = lvol_node_find_flag(node, LVOL_EXTERNAL);

	while (outside && node && node != outside)
		node = node->origin;
	return outside && !node ? -EAGAIN : 0;
}

static void detach(struct lvol_operation *operation, struct lvol_node *node, const struct lvol_node *origin)
{
	struct lvol_description *description = lvol_plan_edit(operation, node);

	description->origin = origin ? origin->description.id : 0;
	description->flags |= node->parent ? LVOL_COPYING : 0;
	operation->plans_again = lvol_node_find_flag(node, LVOL_EXTERNAL) != NULL;
}

int lvol_plan_inflate(struct lvol_operation *operation)
{
	struct lvol_node *node = lvol_plan_find_usable(operation, &operation->volume);

	if (!node)
		return operation->error.code;
	if (operation->has_committed)
		return wait_for_outside_parent(node);
	detach(operation, node, NULL);
	if (node->parent || !lvol_node_has(node, LVOL_SNAPSHOT))
		lvol_plan_edit(operation, node)->flags |= LVOL_THICK;
	return 0;
}

int lvol_plan_decouple(struct lvol_operation *operation)
{
	struct lvol_node *node = lvol_plan_find_usable(operation, &operation->volume);

	if (!node)
		return operation->error.code;
	if (operation->has_committed)
		return wait_for_outside_parent(node);
	if (!node->origin)
		return error_set(&operation->error, -EINVAL, "volume '%s' has no parent",
				 node->description.name);

	uint64_t theirs =
		node->origin->external ? node->origin->description.size : node->origin->layer->allocated;

	if (MIN(theirs, node->description.overlap) >
	    lvol_node_clusters(node) + lvol_store_free_clusters(operation->store))
		return error_set(
			&operation->error, -ENOSPC,
			"No space left on device: volume store '%s' cannot hold a copy of the parent of '%s'",
			operation->store->name, node->description.name);
	detach(operation, node, node->origin->origin);
	return 0;
}

void lvol_plan_relink(struct lvol_operation *operation, struct lvol_node *node, struct lvol_node *until)
{
	struct lvol_description *description = lvol_plan_edit(operation, node);

	for (const struct lvol_node *skipped = node->parent; skipped != until; skipped = skipped->parent) {
		description->overlap = MIN(description->overlap, skipped->description.overlap);
		description->flags |= skipped->description.flags & LVOL_COPYING;
	}
	description->parent = until ? until->description.id : 0;
	if (until == node->origin)
		description->flags &=
			~(uint32_t)(LVOL_COPYING | (lvol_node_has(node, LVOL_SNAPSHOT) ? LVOL_THICK : 0));
	lvol_plan_leave(operation, node->parent, until);
}

/* Another parent */

/* What is still to be copied out of the node's ancestors, into it or through it, must not change. */
static int settle(struct lvol_operation *operation, struct lvol_node *node)
{
	bool must_wait = false;

	list_for_each(struct lvol_node, other, &operation->store->catalog.unsettled, unsettled_link) {
		if (other != node && !lvol_node_skips(other, node))
			continue;
		if (lvol_node_check_usable(other, &operation->error) < 0)
			return operation->error.code;
		must_wait = true;
	}
	if (node->parent == node->origin || lvol_node_is_copying(node))
		return must_wait ? -EAGAIN : 0;
	lvol_plan_edit(operation, node)->flags |= LVOL_COPYING;
	operation->plans_again = true;
	return 0;
}

static int check_new_parent(struct lvol_operation *operation, const struct lvol_node *node)
{
	if (node->origin && uuid_equal(&node->origin->description.uuid, &operation->other))
		return error_set(&operation->error, -EEXIST, "that is the parent of '%s' already",
				 node->description.name);
	if (lvol_node_has(node, LVOL_THICK) && !node->origin)
		return error_set(&operation->error, -EINVAL, "volume '%s' is thick, and can have no parent",
				 node->description.name);
	return lvol_plan_check_no_copy(operation, node);
}

static void replace_parent(struct lvol_operation *operation, struct lvol_node *node,
			   const struct lvol_node *parent)
{
	lvol_description_set_parent(lvol_plan_edit(operation, node), parent);
	lvol_plan_leave(operation, node->parent, NULL);
	lvol_plan_pause(operation, node);
	/* A degraded volume's clones come back with it. */
	operation->store->needs_refresh |= !lvol_node_volume(operation->store, node);
}

int lvol_plan_set_parent(struct lvol_operation *operation)
{
	struct lvol_node *node = lvol_plan_find(operation, &operation->volume);
	const struct lvol_node *parent = node ? lvol_plan_find_parent(operation, &operation->other) : NULL;

	if (!parent || check_new_parent(operation, node) < 0)
		return operation->error.code;
	if (parent->description.size != node->description.size)
		return error_set(&operation->error, -EINVAL, "'%s' and '%s' differ in size",
				 node->description.name, parent->description.name);

	int result = settle(operation, node);

	if (result < 0 || operation->plans_again)
		return result;
	for (const struct lvol_node *ancestor = parent; ancestor; ancestor = ancestor->parent) {
		if (ancestor == node)
			return error_set(&operation->error, -EINVAL, "volume '%s' would be its own ancestor",
					 node->description.name);
	}
	replace_parent(operation, node, parent);
	return 0;
}

int lvol_plan_set_parent_bdev(struct lvol_operation *operation)
{
	struct lvol_node *node = lvol_plan_find(operation, &operation->volume);
	struct lvol_node *parent = NULL;

	if (!node || check_new_parent(operation, node) < 0)
		return operation->error.code;

	int result = settle(operation, node);

	if (result == 0 && !operation->plans_again)
		result = add_outside_parent(operation, &parent);
	if (parent)
		replace_parent(operation, node, parent);
	return result;
}
