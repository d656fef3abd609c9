/*
 * The plans that create, change and delete volumes and stores. A plan checks an operation against the
 * catalog, and lists the layers that it changes. It changes nothing itself.
 */
#include "module/lvol/plan.h"

#include <errno.h>

#include "module/lvol/plan_steps.h"
#include "module/lvol/volume.h"
#include "nvmf/access.h"
#include "nvmf/controller.h"
#include "nvmf/namespace.h"
#include "util/text.h"

static void remove_volume(struct lvol_operation *operation, struct lvol_node *node)
{
	struct lvol_change *change = lvol_plan_change(operation, node);

	change->is_deletion = node->children == 0;
	change->description.flags = (change->description.flags | LVOL_HIDDEN) & ~(uint32_t)LVOL_THICK;
	if (change->is_deletion)
		lvol_plan_leave(operation, node->parent, NULL);
	list_for_each(struct lvol_node, clone, &node->clones, clone_link)
		lvol_plan_edit(operation, clone)->origin = node->description.origin;
}

/* The volume goes on in a new, empty layer over `parent`. */
static struct lvol_node *continue_volume(struct lvol_operation *operation, const struct lvol_node *node,
					 const struct lvol_node *parent, uint32_t kept_flags)
{
	struct lvol_node *next =
		lvol_plan_add_node(operation, node->description.name, parent->description.size);
	struct lvol_description *description = next ? lvol_plan_edit(operation, next) : NULL;

	if (!next)
		return NULL;
	description->serial = node->description.serial;
	description->creation_time = node->description.creation_time;
	description->uuid = node->description.uuid;
	description->clear_method = node->description.clear_method;
	description->flags = node->description.flags & kept_flags;
	lvol_description_set_parent(description, parent);
	return next;
}

/* New volumes */

int lvol_plan_create(struct lvol_operation *operation)
{
	uint32_t size;

	if (lvol_plan_check_name(operation, operation->name) < 0 ||
	    lvol_plan_count_clusters(operation, operation->size, &size) < 0)
		return operation->error.code;

	struct lvol_node *node = lvol_plan_add_node(operation, operation->name, size);

	if (!node)
		return operation->error.code;
	lvol_plan_edit(operation, node)->flags = operation->flag ? 0 : LVOL_THICK;
	lvol_plan_edit(operation, node)->clear_method = operation->number;
	operation->result = node->description.uuid;
	return 0;
}

/* The layer becomes the snapshot. It keeps a reservation only for what it still has to copy. */
static int snapshot_one(struct lvol_operation *operation, size_t index)
{
	struct lvol_node *node = lvol_plan_find_usable(operation, &operation->volumes[index]);
	const char *name = operation->names[index];

	if (!node || lvol_plan_check_name(operation, name) < 0)
		return operation->error.code;
	if (lvol_node_has(node, LVOL_READ_ONLY))
		return error_set(&operation->error, -EINVAL,
				 "volume '%s' is read-only, and can be cloned as it is",
				 node->description.name);
	if (node->change)
		return error_set(&operation->error, -EINVAL, "volume '%s' is named twice",
				 node->description.name);
	for (size_t i = 0; i < index; i++) {
		if (strcmp(operation->names[i], name) == 0)
			return error_set(&operation->error, -EEXIST, "snapshot '%s' is named twice", name);
	}

	const struct lvol_node *next = continue_volume(operation, node, node, LVOL_EXAMINED);

	if (!next)
		return operation->error.code;

	struct lvol_description *snapshot = lvol_plan_edit(operation, node);

	snapshot->serial = next->description.serial;
	snapshot->creation_time = next->description.creation_time;
	snapshot->uuid = operation->volumes[index] = next->description.uuid;
	snapshot->flags &= lvol_node_has(node, LVOL_COPYING) ? LVOL_COPYING | LVOL_THICK : 0;
	snapshot->flags |= LVOL_READ_ONLY | LVOL_SNAPSHOT;
	text_copy(snapshot->name, sizeof(snapshot->name), name);
	lvol_plan_pause(operation, node);
	return 0;
}

int lvol_plan_snapshot(struct lvol_operation *operation)
{
	int result = 0;

	for (size_t i = 0; result == 0 && i < operation->count; i++)
		result = snapshot_one(operation, i);
	return result;
}

int lvol_plan_clone(struct lvol_operation *operation)
{
	const struct lvol_node *parent = lvol_plan_find_parent(operation, &operation->volume);

	if (!parent || lvol_plan_check_name(operation, operation->name) < 0)
		return operation->error.code;
	return lvol_plan_add_clone(operation, parent);
}

/* Changes of one volume */

/* Only hosts can be told of a change. A store, an array, a clone or a copy relies on size and contents. */
static int check_nothing_stacked(struct lvol_operation *operation, const struct lvol_node *node)
{
	const struct lvol_volume *volume = lvol_node_volume(operation->store, node);

	if (volume && volume->bdev.claim && !namespace_of_bdev(&volume->bdev))
		return bdev_check_unclaimed(&volume->bdev, &operation->error);
	return 0;
}

int lvol_plan_resize(struct lvol_operation *operation)
{
	struct lvol_node *node = lvol_plan_find_usable(operation, &operation->volume);
	uint32_t size;

	if (!node || lvol_plan_count_clusters(operation, operation->size, &size) < 0)
		return operation->error.code;
	if (lvol_node_has(node, LVOL_READ_ONLY))
		return error_set(&operation->error, -EPERM, "volume '%s' is read-only",
				 node->description.name);
	if (size < node->description.size && check_nothing_stacked(operation, node) < 0)
		return operation->error.code;
	lvol_plan_edit(operation, node)->size = size;
	lvol_plan_edit(operation, node)->overlap = MIN(node->description.overlap, size);
	if (size < node->description.size)
		lvol_plan_pause(operation, node);
	return 0;
}

int lvol_plan_rename(struct lvol_operation *operation)
{
	struct lvol_node *node = lvol_plan_find(operation, &operation->volume);

	if (node && strcmp(node->description.name, operation->name) == 0)
		return 0;
	if (!node || lvol_plan_check_name(operation, operation->name) < 0)
		return operation->error.code;
	text_copy(lvol_plan_edit(operation, node)->name, LVOL_NAME_SIZE, operation->name);
	return 0;
}

int lvol_plan_set_read_only(struct lvol_operation *operation)
{
	struct lvol_node *node = lvol_plan_find_usable(operation, &operation->volume);

	if (!node)
		return operation->error.code;
	lvol_plan_edit(operation, node)->flags |= LVOL_READ_ONLY;
	lvol_plan_pause(operation, node);
	return 0;
}

int lvol_plan_set_examined(struct lvol_operation *operation)
{
	struct lvol_node *node = lvol_plan_find(operation, &operation->volume);

	if (!node)
		return operation->error.code;
	if (lvol_node_has(node, LVOL_EXAMINED) != operation->flag)
		lvol_plan_edit(operation, node)->flags ^= LVOL_EXAMINED;
	return 0;
}

/* Reverting and deleting */

/* A file system that is mounted would go on with what it remembers of the later contents. */
static int check_no_hosts(struct lvol_operation *operation, const struct bdev *bdev)
{
	const struct namespace *ns = namespace_of_bdev(bdev);

	if (!ns)
		return 0;
	list_for_each(struct controller, controller, &ns->subsystem->controllers, link) {
		if (access_is_visible(controller, ns))
			return error_set(
				&operation->error, -EBUSY,
				"host %s may have %s mounted, and would corrupt it. Disconnect first; or "
				"unmount it, and give force",
				controller->hostnqn, bdev->alias ?: bdev->name);
	}
	return 0;
}

int lvol_plan_revert(struct lvol_operation *operation)
{
	struct lvol_node *node = lvol_plan_find(operation, &operation->volume);
	const struct lvol_node *snapshot = node ? lvol_plan_find_parent(operation, &operation->other) : NULL;

	if (!snapshot)
		return operation->error.code;
	if (lvol_node_has(node, LVOL_READ_ONLY))
		return error_set(&operation->error, -EPERM, "volume '%s' is read-only",
				 node->description.name);

	const struct lvol_volume *volume = lvol_node_volume(operation->store, node);

	if (check_nothing_stacked(operation, node) < 0)
		return operation->error.code;
	if (volume && !operation->flag && check_no_hosts(operation, &volume->bdev) < 0)
		return operation->error.code;
	if (!continue_volume(operation, node, snapshot, LVOL_THICK))
		return operation->error.code;
	remove_volume(operation, node);
	lvol_plan_pause(operation, node);
	return 0;
}

int lvol_plan_delete(struct lvol_operation *operation)
{
	struct lvol_node *node = lvol_plan_find(operation, &operation->volume);

	if (!node || lvol_plan_check_no_copy(operation, node) < 0)
		return operation->error.code;
	if (lvol_node_clone_count(node) > 1 && !operation->flag)
		return error_set(
			&operation->error, -EPERM,
			"snapshot '%s' has %zu clones; delete those first, or give force, and its space "
			"is freed with them",
			node->description.name, lvol_node_clone_count(node));
	remove_volume(operation, node);
	operation->to_delete = node;
	return 0;
}

/* The store */

static struct lvol_settings *configure(struct lvol_operation *operation)
{
	operation->configures = true;
	operation->settings.warning_percent = operation->store->warning_percent;
	text_copy(operation->settings.name, LVOL_NAME_SIZE, operation->store->name);
	return &operation->settings;
}

int lvol_plan_rename_store(struct lvol_operation *operation)
{
	if (lvol_store_check_name(operation->store, operation->name, &operation->error) < 0)
		return operation->error.code;
	text_copy(operation->store->next_name, LVOL_NAME_SIZE, operation->name);
	text_copy(configure(operation)->name, LVOL_NAME_SIZE, operation->name);
	return 0;
}

int lvol_plan_set_warning(struct lvol_operation *operation)
{
	configure(operation)->warning_percent = operation->number;
	return 0;
}

int lvol_plan_grow_store(struct lvol_operation *operation)
{
	const struct bdev *base = operation->store->base;

	configure(operation)->base_bytes = base->block_count * base->block_size;
	return 0;
}

int lvol_plan_delete_store(struct lvol_operation *operation)
{
	list_for_each(struct lvol_node, node, &operation->store->catalog.nodes, link) {
		if (lvol_plan_check_no_copy(operation, node) < 0)
			return operation->error.code;
	}
	operation->deletes_store = true;
	return 0;
}
