/* Adds, changes and removes namespaces as the scans require, and posts the events for that. */
#include "host/multipath/merge.h"

static void post_event(struct heddle_namespace *ns, struct host_event *slot, enum heddle_event_type type)
{
	host_event_post(&ns->subsystem->events, slot, (struct heddle_event){ .type = type, .ns = ns });
}

static bool is_same(const struct heddle_namespace *ns, const struct host_ns_info *found)
{
	return ns->id == found->id && memcmp(&ns->identity, &found->identity, sizeof(ns->identity)) == 0;
}

static bool seen_by_other_live_path(const struct heddle_namespace *ns, const struct host_path *except)
{
	list_for_each(struct host_path, path, &ns->subsystem->paths, link) {
		if (path != except && host_path_is_usable(path) &&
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

/* Removes those that no path leads to. Returns whether there were any. */
static bool remove_unreachable(struct host_subsystem *subsystem)
{
	bool any = false;

	list_for_each(struct heddle_namespace, ns, &subsystem->namespaces, link) {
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
static struct heddle_namespace *get_handle(struct host_subsystem *subsystem,
					   const struct host_fence_table *fences,
					   const struct host_ns_info *found)
{
	struct list *position = &subsystem->namespaces;

	list_for_each(struct heddle_namespace, ns, &subsystem->namespaces, link) {
		if (is_same(ns, found) && host_has_identifier(&ns->identity))
			return ns;
		if (ns->id > found->id) {
			position = &ns->link;
			break;
		}
	}

	struct heddle_namespace *new = host_namespace_create(subsystem, found);

	if (new) {
		host_fence_table_apply(fences, new);
		list_append(position, &new->link);
	}
	return new;
}

static void refresh(struct heddle_namespace *ns, const struct host_path *path,
		    const struct host_ns_info *found)
{
	bool added = host_namespace_is_removed(ns);
	bool changed = ns->capacity != found->capacity || ns->flags != found->flags;
	uint32_t max_transfer = path->ctrlr.limits.max_transfer;

	list_for_each(struct host_path, other, &ns->subsystem->paths, link) {
		if (other->ctrlr.state == HOST_CTRLR_LIVE)
			max_transfer = MIN(max_transfer, other->ctrlr.limits.max_transfer);
	}
	ns->capacity = found->capacity;
	ns->max_transfer = max_transfer;
	ns->max_compare_and_write = MIN(found->max_compare_and_write, max_transfer);
	ns->boundary_blocks = found->boundary_blocks;
	ns->max_copy_blocks = found->max_copy_blocks;
	ns->physical_block_size = found->physical_block_size;
	ns->groups[path->slot] = found->group;
	ns->is_not_ready[path->slot] = false;
	ns->is_exclusive[path->slot] = found->is_exclusive;
	ns->ana_state[path->slot] = found->ana_state;
	ns->flags = found->flags;
	if (added)
		post_event(ns, &ns->added_event, HEDDLE_EVENT_NAMESPACE_ADDED);
	else if (changed)
		post_event(ns, &ns->changed_event, HEDDLE_EVENT_NAMESPACE_CHANGED);
}

static int add_or_update(struct host_subsystem *subsystem, const struct host_fence_table *fences,
			 const struct host_path *path, const struct host_ns_info *found)
{
	struct heddle_namespace *ns = host_namespace_find(subsystem, found->id);

	if (found->is_not_ready)
		return 0;
	if (ns && !is_same(ns, found)) {
		/* The other paths have yet to see the change, or this one is wrong. Keep the old one. */
		if (seen_by_other_live_path(ns, path))
			return 0;
		remove_namespace(ns);
		ns = NULL;
	}
	if (!ns)
		ns = get_handle(subsystem, fences, found);
	if (!ns)
		return -ENOMEM;
	refresh(ns, path, found);
	return 0;
}

static int check_consistency(struct host_subsystem *subsystem, const struct host_path *path,
			     const struct host_ns_info *found, struct error *error)
{
	list_for_each(struct heddle_namespace, ns, &subsystem->namespaces, link) {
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

/*
 * Marks the namespaces that the scan did not find as absent on this path, and returns whether there were any.
 * One that is not ready stays, and its I/O waits.
 */
static bool clear_missing(struct host_subsystem *subsystem, const struct host_path *path,
			  const struct host_ns_info *namespaces, size_t count)
{
	bool any = false;
	size_t i = 0;

	list_for_each(struct heddle_namespace, ns, &subsystem->namespaces, link) {
		while (i < count && namespaces[i].id < ns->id)
			i++;
		ns->is_not_ready[path->slot] = i < count && namespaces[i].id == ns->id &&
					       namespaces[i].is_not_ready && !host_namespace_is_removed(ns);
		if (ns->is_not_ready[path->slot])
			ns->ana_state[path->slot] = HEDDLE_ANA_INACCESSIBLE;
		else if (i == count || !is_same(ns, &namespaces[i]))
			any |= atomic_exchange(&ns->ana_state[path->slot], HEDDLE_ANA_ABSENT) !=
			       HEDDLE_ANA_ABSENT;
	}
	return any;
}

static void update_ana_states(struct host_subsystem *subsystem, const struct host_path *path,
			      const struct host_scan *scan)
{
	list_for_each(struct heddle_namespace, ns, &subsystem->namespaces, link) {
		if (ns->ana_state[path->slot] != HEDDLE_ANA_ABSENT && !ns->is_not_ready[path->slot])
			ns->ana_state[path->slot] = host_scan_ana_state(scan, ns->id, ns->groups[path->slot]);
	}
}

int host_merge_scan(struct host_subsystem *subsystem, const struct host_fence_table *fences,
		    const struct host_path *path, const struct host_scan *scan, struct error *error)
{
	assert(host_loop_is_in_pass(subsystem->loop));
	if (scan->ana_only) {
		update_ana_states(subsystem, path, scan);
		return 0;
	}
	for (size_t i = 0; i < scan->count && path->ctrlr.state != HOST_CTRLR_LIVE; i++) {
		if (!scan->namespaces[i].is_not_ready &&
		    check_consistency(subsystem, path, &scan->namespaces[i], error) < 0)
			return error->code;
	}
	/* Another path may have seen the replacement of a namespace, and waited for this one to agree. */
	if (clear_missing(subsystem, path, scan->namespaces, scan->count) &&
	    subsystem->paths.next != subsystem->paths.previous)
		host_subsystem_rescan(subsystem);
	remove_unreachable(subsystem);
	for (size_t i = 0; i < scan->count; i++) {
		if (add_or_update(subsystem, fences, path, &scan->namespaces[i]) < 0)
			return error_set(error, -ENOMEM, "no memory for a namespace");
	}
	return 0;
}

void host_merge_drop_path(struct host_subsystem *subsystem, const struct host_path *path)
{
	clear_missing(subsystem, path, NULL, 0);
	/* Only a live path shows that a namespace is gone, rather than out of reach. */
	list_for_each(struct host_path, other, &subsystem->paths, link) {
		if (host_path_is_usable(other) && remove_unreachable(subsystem))
			host_subsystem_rescan(subsystem);
	}
}
