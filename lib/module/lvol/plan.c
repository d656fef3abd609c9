/* A plan checks an operation against the catalog, and lists the layers that it changes. It changes nothing
 * itself. */
#include "module/lvol/plan.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <time.h>

#include "bdev/stack.h"
#include "module/lvol/external.h"
#include "module/lvol/volume.h"
#include "util/text.h"

/* Changes */

static struct lvol_change *change_of(struct lvol_operation *operation, struct lvol_node *node)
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

static struct lvol_description *edit(struct lvol_operation *operation, struct lvol_node *node)
{
	return &change_of(operation, node)->description;
}

/* An empty layer. NULL if there is no memory. */
static struct lvol_node *add_node(struct lvol_operation *operation, const char *name, uint32_t size)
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
	change_of(operation, node);
	return node;
}

static void set_parent(struct lvol_description *description, const struct lvol_node *parent)
{
	description->parent = description->origin = parent->description.id;
	description->overlap = MIN(description->size, parent->description.size);
}

/* A child leaves `node`. What then serves nothing goes, down to `kept`. */
static void leave(struct lvol_operation *operation, struct lvol_node *node, const struct lvol_node *kept)
{
	for (; node && node != kept && !lvol_node_is_volume(node) && node->children == 1; node = node->parent)
		change_of(operation, node)->is_deletion = true;
}

static void remove_volume(struct lvol_operation *operation, struct lvol_node *node)
{
	struct lvol_change *change = change_of(operation, node);

	change->is_deletion = node->children == 0;
	change->description.flags = (change->description.flags | LVOL_HIDDEN) & ~(uint32_t)LVOL_THICK;
	if (change->is_deletion)
		leave(operation, node->parent, NULL);
	list_for_each(struct lvol_node, clone, &node->clones, clone_link)
		edit(operation, clone)->origin = node->description.origin;
}

/* The volume goes on in a new, empty layer over `parent`. */
static struct lvol_node *continue_volume(struct lvol_operation *operation, const struct lvol_node *node,
					 const struct lvol_node *parent, uint32_t kept_flags)
{
	struct lvol_node *next = add_node(operation, node->description.name, parent->description.size);
	struct lvol_description *description = next ? edit(operation, next) : NULL;

	if (!next)
		return NULL;
	description->serial = node->description.serial;
	description->creation_time = node->description.creation_time;
	description->uuid = node->description.uuid;
	description->clear_method = node->description.clear_method;
	description->flags = node->description.flags & kept_flags;
	set_parent(description, parent);
	return next;
}

static void pause_volume(struct lvol_operation *operation, const struct lvol_node *node)
{
	struct lvol_volume *volume = lvol_node_volume(operation->store, node);

	if (volume)
		operation->pauses[operation->pause_count++].bdev = &volume->bdev;
}

/* Checks */

static struct lvol_node *find(struct lvol_operation *operation, const struct uuid *uuid)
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

static struct lvol_node *find_usable(struct lvol_operation *operation, const struct uuid *uuid)
{
	struct lvol_node *node = find(operation, uuid);

	return node && lvol_node_check_usable(node, &operation->error) == 0 ? node : NULL;
}

static struct lvol_node *find_parent(struct lvol_operation *operation, const struct uuid *uuid)
{
	struct lvol_node *node = find_usable(operation, uuid);

	if (!node || lvol_node_has(node, LVOL_READ_ONLY))
		return node;
	error_format(&operation->error, -EINVAL,
		     "volume '%s' is writable; take a snapshot of it, and name that", node->description.name);
	return NULL;
}

static int check_name(struct lvol_operation *operation, const char *name)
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

static int count_clusters(struct lvol_operation *operation, uint64_t bytes, uint32_t *clusters)
{
	uint64_t cluster_size = operation->store->cluster_size;

	*clusters = (uint32_t)DIV_ROUND_UP(bytes, cluster_size);
	if (bytes <= LVOL_MAX_CLUSTERS * cluster_size)
		return 0;
	return error_set(&operation->error, -EINVAL,
			 "a volume of this store has at most %" PRIu64 " MiB; is the size in bytes?",
			 LVOL_MAX_CLUSTERS * cluster_size / MIB);
}

static int check_no_copy(struct lvol_operation *operation, const struct lvol_node *node)
{
	const struct lvol_volume *volume = lvol_node_volume(operation->store, node);

	if (!volume || volume->copies == 0)
		return 0;
	return error_set(&operation->error, -EBUSY,
			 "volume '%s' is being copied; wait until that is complete", node->description.name);
}

/* New volumes */

int lvol_plan_create(struct lvol_operation *operation)
{
	uint32_t size;

	if (check_name(operation, operation->name) < 0 ||
	    count_clusters(operation, operation->size, &size) < 0)
		return operation->error.code;

	struct lvol_node *node = add_node(operation, operation->name, size);

	if (!node)
		return operation->error.code;
	edit(operation, node)->flags = operation->flag ? 0 : LVOL_THICK;
	edit(operation, node)->clear_method = operation->number;
	operation->result = node->description.uuid;
	return 0;
}

/* The layer becomes the snapshot. It keeps a reservation only for what it still has to copy. */
static int snapshot_one(struct lvol_operation *operation, size_t index)
{
	struct lvol_node *node = find_usable(operation, &operation->volumes[index]);
	const char *name = operation->names[index];

	if (!node || check_name(operation, name) < 0)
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

	struct lvol_description *snapshot = edit(operation, node);

	snapshot->serial = next->description.serial;
	snapshot->creation_time = next->description.creation_time;
	snapshot->uuid = operation->volumes[index] = next->description.uuid;
	snapshot->flags &= lvol_node_has(node, LVOL_COPYING) ? LVOL_COPYING | LVOL_THICK : 0;
	snapshot->flags |= LVOL_READ_ONLY | LVOL_SNAPSHOT;
	text_copy(snapshot->name, sizeof(snapshot->name), name);
	pause_volume(operation, node);
	return 0;
}

int lvol_plan_snapshot(struct lvol_operation *operation)
{
	int result = 0;

	for (size_t i = 0; result == 0 && i < operation->count; i++)
		result = snapshot_one(operation, i);
	return result;
}

static int add_clone(struct lvol_operation *operation, const struct lvol_node *parent)
{
	struct lvol_node *node = add_node(operation, operation->name, parent->description.size);

	if (!node)
		return operation->error.code;
	set_parent(edit(operation, node), parent);
	operation->result = node->description.uuid;
	return 0;
}

int lvol_plan_clone(struct lvol_operation *operation)
{
	const struct lvol_node *parent = find_parent(operation, &operation->volume);

	if (!parent || check_name(operation, operation->name) < 0)
		return operation->error.code;
	return add_clone(operation, parent);
}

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
	return count_clusters(operation, bytes, size);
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
	*node = add_node(operation, uuid, size);
	if (!*node)
		return operation->error.code;
	(*node)->external = lvol_external_get(&operation->other, block_size);
	(*node)->layer->external = &operation->external->disk;
	edit(operation, *node)->uuid = operation->other;
	edit(operation, *node)->flags = LVOL_EXTERNAL | LVOL_READ_ONLY;
	return 0;
}

int lvol_plan_clone_bdev(struct lvol_operation *operation)
{
	struct lvol_node *parent = NULL;
	int result = check_name(operation, operation->name) ?: add_outside_parent(operation, &parent);

	return parent ? add_clone(operation, parent) : result;
}

/* Changes of one volume */

int lvol_plan_resize(struct lvol_operation *operation)
{
	struct lvol_node *node = find_usable(operation, &operation->volume);
	uint32_t size;

	if (!node || count_clusters(operation, operation->size, &size) < 0)
		return operation->error.code;
	if (lvol_node_has(node, LVOL_READ_ONLY))
		return error_set(&operation->error, -EPERM, "volume '%s' is read-only",
				 node->description.name);
	edit(operation, node)->size = size;
	edit(operation, node)->overlap = MIN(node->description.overlap, size);
	if (size < node->description.size)
		pause_volume(operation, node);
	return 0;
}

int lvol_plan_rename(struct lvol_operation *operation)
{
	struct lvol_node *node = find(operation, &operation->volume);

	if (node && strcmp(node->description.name, operation->name) == 0)
		return 0;
	if (!node || check_name(operation, operation->name) < 0)
		return operation->error.code;
	text_copy(edit(operation, node)->name, LVOL_NAME_SIZE, operation->name);
	return 0;
}

int lvol_plan_set_read_only(struct lvol_operation *operation)
{
	struct lvol_node *node = find_usable(operation, &operation->volume);

	if (!node)
		return operation->error.code;
	edit(operation, node)->flags |= LVOL_READ_ONLY;
	pause_volume(operation, node);
	return 0;
}

int lvol_plan_set_examined(struct lvol_operation *operation)
{
	struct lvol_node *node = find(operation, &operation->volume);

	if (!node)
		return operation->error.code;
	if (lvol_node_has(node, LVOL_EXAMINED) != operation->flag)
		edit(operation, node)->flags ^= LVOL_EXAMINED;
	return 0;
}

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
	struct lvol_description *description = edit(operation, node);

	description->origin = origin ? origin->description.id : 0;
	description->flags |= node->parent ? LVOL_COPYING : 0;
	operation->plans_again = lvol_node_find_flag(node, LVOL_EXTERNAL) != NULL;
}

int lvol_plan_inflate(struct lvol_operation *operation)
{
	struct lvol_node *node = find_usable(operation, &operation->volume);

	if (!node)
		return operation->error.code;
	if (operation->has_committed)
		return wait_for_outside_parent(node);
	detach(operation, node, NULL);
	if (node->parent || !lvol_node_has(node, LVOL_SNAPSHOT))
		edit(operation, node)->flags |= LVOL_THICK;
	return 0;
}

int lvol_plan_decouple(struct lvol_operation *operation)
{
	struct lvol_node *node = find_usable(operation, &operation->volume);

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
	struct lvol_description *description = edit(operation, node);

	for (const struct lvol_node *skipped = node->parent; skipped != until; skipped = skipped->parent) {
		description->overlap = MIN(description->overlap, skipped->description.overlap);
		description->flags |= skipped->description.flags & LVOL_COPYING;
	}
	description->parent = until ? until->description.id : 0;
	if (until == node->origin)
		description->flags &=
			~(uint32_t)(LVOL_COPYING | (lvol_node_has(node, LVOL_SNAPSHOT) ? LVOL_THICK : 0));
	leave(operation, node->parent, until);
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
	edit(operation, node)->flags |= LVOL_COPYING;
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
	return check_no_copy(operation, node);
}

static void replace_parent(struct lvol_operation *operation, struct lvol_node *node,
			   const struct lvol_node *parent)
{
	set_parent(edit(operation, node), parent);
	leave(operation, node->parent, NULL);
	pause_volume(operation, node);
	/* A degraded volume's clones come back with it. */
	operation->store->needs_refresh |= !lvol_node_volume(operation->store, node);
}

int lvol_plan_set_parent(struct lvol_operation *operation)
{
	struct lvol_node *node = find(operation, &operation->volume);
	const struct lvol_node *parent = node ? find_parent(operation, &operation->other) : NULL;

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
	struct lvol_node *node = find(operation, &operation->volume);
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

/* Reverting and deleting */

int lvol_plan_revert(struct lvol_operation *operation)
{
	struct lvol_node *node = find(operation, &operation->volume);
	const struct lvol_node *snapshot = node ? find_parent(operation, &operation->other) : NULL;

	if (!snapshot)
		return operation->error.code;
	if (lvol_node_has(node, LVOL_READ_ONLY))
		return error_set(&operation->error, -EPERM, "volume '%s' is read-only",
				 node->description.name);

	const struct lvol_volume *volume = lvol_node_volume(operation->store, node);

	if (volume && volume->bdev.claim &&
	    (volume->bdev.claim->next_stacked || bdev_next_stacked(&volume->bdev, NULL)))
		return bdev_check_unclaimed(&volume->bdev, &operation->error);
	if (!continue_volume(operation, node, snapshot, LVOL_THICK))
		return operation->error.code;
	remove_volume(operation, node);
	pause_volume(operation, node);
	return 0;
}

int lvol_plan_delete(struct lvol_operation *operation)
{
	struct lvol_node *node = find(operation, &operation->volume);

	if (!node || check_no_copy(operation, node) < 0)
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
		if (check_no_copy(operation, node) < 0)
			return operation->error.code;
	}
	operation->deletes_store = true;
	return 0;
}
