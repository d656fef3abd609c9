/* Merges the scans of a controller's paths into its namespaces, and tells the application what changed. */
#include "host/namespace.h"

#include <stdlib.h>
#include <string.h>

#include "host/controller.h"
#include "host/io_qpair.h"
#include "host/saved_fence.h"

static struct heddle_namespace *find_active(struct heddle_controller *controller, uint32_t lowest_id)
{
	list_for_each(struct heddle_namespace, ns, &controller->namespaces, link) {
		if (ns->id >= lowest_id && !host_namespace_is_removed(ns))
			return ns;
	}
	return NULL;
}

static struct heddle_namespace *find_exact(struct heddle_controller *controller, uint32_t id)
{
	struct heddle_namespace *ns = find_active(controller, id);

	return ns && ns->id == id ? ns : NULL;
}

static void post_event(struct heddle_namespace *ns, struct host_event *slot, enum heddle_event_type type)
{
	host_event_post(slot, (struct heddle_event){ .type = type, .controller = ns->controller, .ns = ns });
}

static bool is_same(const struct heddle_namespace *ns, const struct host_ns_info *found)
{
	return ns->id == found->id && memcmp(&ns->identity, &found->identity, sizeof(ns->identity)) == 0;
}

static bool seen_by_other_live_path(const struct heddle_namespace *ns, const struct host_path *except)
{
	list_for_each(struct host_path, path, &ns->controller->paths, link) {
		if (path != except && path->state == HOST_PATH_LIVE && !path->removing &&
		    ns->ana_state[path->slot] != HEDDLE_ANA_ABSENT)
			return true;
	}
	return false;
}

static void remove_namespace(struct heddle_namespace *ns)
{
	ns->flags |= HEDDLE_NAMESPACE_REMOVED;
	for (size_t i = 0; i < HOST_MAX_PATHS; i++)
		ns->ana_state[i] = HEDDLE_ANA_ABSENT;
	post_event(ns, &ns->removed_event, HEDDLE_EVENT_NAMESPACE_REMOVED);
}

void host_namespace_fence(struct heddle_namespace *ns, const struct host_fence *fence, uint64_t now)
{
	if (fence->until <= now)
		return;
	pthread_mutex_lock(&ns->fence_lock);
	host_fence_merge(&ns->fence, fence, now);
	atomic_store(&ns->fenced_until, ns->fence.until);
	pthread_mutex_unlock(&ns->fence_lock);
}

void host_namespaces_rescan(struct heddle_controller *controller)
{
	list_for_each(struct host_path, path, &controller->paths, link) {
		path->needs_scan = true;
		host_path_wake(path);
	}
}

/* Removes those that no path leads to. Returns whether there were any. */
static bool remove_unreachable(struct heddle_controller *controller)
{
	bool any = false;

	list_for_each(struct heddle_namespace, ns, &controller->namespaces, link) {
		bool seen = host_namespace_is_removed(ns);

		for (size_t i = 0; i < HOST_MAX_PATHS && !seen; i++)
			seen = ns->ana_state[i] != HEDDLE_ANA_ABSENT;
		if (!seen) {
			remove_namespace(ns);
			any = true;
		}
	}
	return any;
}

/* The handle for a new namespace: the one it had before, or a new one. It is still marked as removed. */
static struct heddle_namespace *get_handle(struct heddle_controller *controller,
					   const struct host_ns_info *found)
{
	struct list *position = &controller->namespaces;

	list_for_each(struct heddle_namespace, ns, &controller->namespaces, link) {
		if (is_same(ns, found) && host_has_identifier(&ns->identity))
			return ns;
		if (ns->id > found->id) {
			position = &ns->link;
			break;
		}
	}

	struct heddle_namespace *new = calloc(1, sizeof(*new));

	if (new) {
		new->controller = controller;
		new->id = found->id;
		new->identity = found->identity;
		new->flags = HEDDLE_NAMESPACE_REMOVED;
		pthread_mutex_init(&new->fence_lock, NULL);
		host_fences_inherit(new);
		list_append(position, &new->link);
	}
	return new;
}

static void refresh(struct heddle_namespace *ns, const struct host_path *path,
		    const struct host_ns_info *found)
{
	bool added = host_namespace_is_removed(ns);
	bool changed = ns->capacity != found->capacity || ns->flags != found->flags;
	uint32_t max_transfer = path->limits.max_transfer;

	list_for_each(struct host_path, other, &ns->controller->paths, link) {
		if (other->state == HOST_PATH_LIVE)
			max_transfer = MIN(max_transfer, other->limits.max_transfer);
	}
	ns->capacity = found->capacity;
	ns->max_transfer = max_transfer;
	ns->max_compare_and_write = MIN(found->max_compare_and_write, max_transfer);
	ns->boundary_blocks = found->boundary_blocks;
	ns->max_copy_blocks = found->max_copy_blocks;
	ns->physical_block_size = found->physical_block_size;
	ns->groups[path->slot] = found->group;
	ns->ana_state[path->slot] = found->ana_state;
	ns->flags = found->flags;
	if (added)
		post_event(ns, &ns->added_event, HEDDLE_EVENT_NAMESPACE_ADDED);
	else if (changed)
		post_event(ns, &ns->changed_event, HEDDLE_EVENT_NAMESPACE_CHANGED);
}

static int add_or_update(struct host_path *path, const struct host_ns_info *found)
{
	struct heddle_namespace *ns = find_exact(path->controller, found->id);

	if (ns && !is_same(ns, found)) {
		/* The other paths have yet to hear of the change, or this one is wrong. It waits. */
		if (seen_by_other_live_path(ns, path))
			return 0;
		remove_namespace(ns);
		ns = NULL;
	}
	if (!ns)
		ns = get_handle(path->controller, found);
	if (!ns)
		return -ENOMEM;
	refresh(ns, path, found);
	return 0;
}

static int check_consistency(struct host_path *path, const struct host_ns_info *found, struct error *error)
{
	list_for_each(struct heddle_namespace, ns, &path->controller->namespaces, link) {
		if (host_namespace_is_removed(ns) || is_same(ns, found))
			continue;

		bool renumbered = host_has_identifier(&ns->identity) &&
				  memcmp(&ns->identity, &found->identity, sizeof(ns->identity)) == 0;

		if ((ns->id != found->id && !renumbered) ||
		    (!path->adding && !seen_by_other_live_path(ns, path)))
			continue;
		if (ns->identity.private_to != found->identity.private_to)
			return error_set(
				error, -EXDEV,
				"namespace %u is private to one controller (NMIC): attach this one as "
				"a controller of its own",
				ns->id);
		return error_set(error, -EXDEV,
				 "namespace %u has another ID, other identifiers or another format than "
				 "on the other paths: every path must present the same device, with the "
				 "same UUID and NGUID",
				 ns->id);
	}
	return 0;
}

/* Withdraws the path from the namespaces that its scan did not find. Returns whether there were any. */
static bool clear_missing(struct host_path *path, const struct host_ns_info *namespaces, size_t count)
{
	bool any = false;
	size_t i = 0;

	list_for_each(struct heddle_namespace, ns, &path->controller->namespaces, link) {
		while (i < count && namespaces[i].id < ns->id)
			i++;
		if (i == count || !is_same(ns, &namespaces[i]))
			any |= atomic_exchange(&ns->ana_state[path->slot], HEDDLE_ANA_ABSENT) !=
			       HEDDLE_ANA_ABSENT;
	}
	return any;
}

int host_namespaces_update(struct host_path *path, const struct host_ns_info *namespaces, size_t count,
			   struct error *error)
{
	struct heddle_controller *controller = path->controller;
	int result = 0;

	for (size_t i = 0; i < count && path->state != HOST_PATH_LIVE; i++) {
		if (check_consistency(path, &namespaces[i], error) < 0)
			return error->code;
	}
	/* The others may be waiting to take in what has replaced a namespace. */
	if (clear_missing(path, namespaces, count) && controller->paths.next != controller->paths.previous)
		host_namespaces_rescan(controller);
	remove_unreachable(controller);
	for (size_t i = 0; i < count && result == 0; i++)
		result = add_or_update(path, &namespaces[i]);
	host_queues_notify(controller);
	return result < 0 ? error_set(error, result, "no memory for a namespace") : 0;
}

void host_namespaces_forget_path(struct host_path *path)
{
	struct heddle_controller *controller = path->controller;

	clear_missing(path, NULL, 0);
	/* Only a live path shows that a namespace is gone, rather than out of reach. */
	list_for_each(struct host_path, other, &controller->paths, link) {
		if (other->state == HOST_PATH_LIVE && !other->removing && remove_unreachable(controller))
			host_namespaces_rescan(controller);
	}
	host_queues_notify(controller);
}

struct heddle_namespace *heddle_namespace_find(struct heddle_controller *controller, uint32_t id)
{
	pthread_mutex_lock(&controller->context->lock);

	struct heddle_namespace *ns = find_exact(controller, id);

	pthread_mutex_unlock(&controller->context->lock);
	return ns;
}

struct heddle_namespace *heddle_namespace_next(struct heddle_controller *controller,
					       const struct heddle_namespace *previous)
{
	pthread_mutex_lock(&controller->context->lock);

	struct heddle_namespace *ns = find_active(controller, previous ? previous->id + 1 : 0);

	pthread_mutex_unlock(&controller->context->lock);
	return ns;
}

int heddle_namespace_get_info(const struct heddle_namespace *ns, struct heddle_namespace_info *info)
{
	pthread_mutex_lock(&ns->controller->context->lock);

	struct heddle_namespace_info known = {
		.id = ns->id,
		.capacity = ns->capacity,
		.block_size = 1U << ns->identity.block_shift,
		.metadata_size = ns->identity.metadata_size,
		.flags = ns->flags,
		.max_transfer = ns->max_transfer,
		.max_compare_and_write = ns->max_compare_and_write,
		.physical_block_size = ns->physical_block_size,
	};

	pthread_mutex_unlock(&ns->controller->context->lock);
	memcpy(known.uuid, ns->identity.uuid, sizeof(known.uuid));
	memcpy(known.nguid, ns->identity.nguid, sizeof(known.nguid));
	memcpy(known.eui64, ns->identity.eui64, sizeof(known.eui64));
	return sized_export(info, &known, sizeof(known), HOST_LEAST_NAMESPACE_INFO);
}
