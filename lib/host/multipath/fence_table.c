/* The fences of disconnected controllers, and which namespaces they apply to. */
#include "host/multipath/fence_table.h"

#include <stdlib.h>

struct saved_fence {
	struct list link;
	struct host_fence fence;
	uint32_t id;
	struct host_namespace_identity identity;
	struct heddle_controller_info info; /* For the two NQNs. */
	struct uuid host_id;
};

static bool has_same_name(const struct saved_fence *saved, const struct heddle_namespace *ns)
{
	return ns->id == saved->id &&
	       strcmp(ns->subsystem->info.subsystem_nqn, saved->info.subsystem_nqn) == 0;
}

static bool has_same_identifiers(const struct saved_fence *saved, const struct heddle_namespace *ns)
{
	return host_has_identifier(&ns->identity) &&
	       memcmp(&ns->identity, &saved->identity, offsetof(struct host_namespace_identity, serial)) == 0;
}

static void apply_saved(struct heddle_namespace *ns, const struct saved_fence *saved, uint64_t now)
{
	const struct host_subsystem *subsystem = ns->subsystem;
	struct host_fence fence = { .until = saved->fence.until };

	/* Either is enough, since a needless wait does less harm than a missing one. */
	if (!has_same_name(saved, ns) && !has_same_identifiers(saved, ns))
		return;
	/* A target keeps the order only among the writes of one host to one of its namespaces. */
	if (has_same_name(saved, ns) && strcmp(subsystem->info.host_nqn, saved->info.host_nqn) == 0 &&
	    uuid_equal(&subsystem->host_id, &saved->host_id))
		fence = saved->fence;
	host_namespace_fence(ns, &fence, now);
}

static void describe(struct saved_fence *saved, struct heddle_namespace *ns)
{
	const struct host_subsystem *subsystem = ns->subsystem;

	*saved = (struct saved_fence){
		.id = ns->id, .identity = ns->identity, .info = subsystem->info, .host_id = subsystem->host_id
	};
	pthread_mutex_lock(&ns->fence_lock);
	saved->fence = ns->fence;
	pthread_mutex_unlock(&ns->fence_lock);
}

static void save(struct host_fence_table *table, struct heddle_namespace *ns, uint64_t now)
{
	struct saved_fence *kept = malloc(sizeof(*kept));
	struct saved_fence saved;

	describe(&saved, ns);
	list_for_each(struct host_subsystem, other, &table->subsystems, fence_link) {
		list_for_each(struct heddle_namespace, other_ns, &other->namespaces, link)
			apply_saved(other_ns, &saved, now);
	}
	if (kept) {
		*kept = saved;
		list_append(&table->saved, &kept->link);
	} else {
		table->all_fenced_until = MAX(table->all_fenced_until, saved.fence.until);
	}
}

static void expire(struct host_fence_table *table, uint64_t now)
{
	list_for_each_safe(struct saved_fence, saved, &table->saved, link) {
		if (saved->fence.until <= now) {
			list_remove(&saved->link);
			free(saved);
		}
	}
}

void host_fence_table_init(struct host_fence_table *table)
{
	list_init(&table->subsystems);
	list_init(&table->saved);
	table->all_fenced_until = 0;
	host_lost_qpairs_init(&table->lost_qpairs);
}

void host_fence_table_destroy(struct host_fence_table *table)
{
	expire(table, NEVER);
	host_lost_qpairs_destroy(&table->lost_qpairs);
}

void host_fence_table_add(struct host_fence_table *table, struct host_subsystem *subsystem)
{
	list_append(&table->subsystems, &subsystem->fence_link);
}

void host_fence_table_remove(struct host_fence_table *table, struct host_subsystem *subsystem)
{
	uint64_t now = clock_now();

	list_remove(&subsystem->fence_link);
	expire(table, now);
	list_for_each(struct heddle_namespace, ns, &subsystem->namespaces, link) {
		if (atomic_load(&ns->fenced_until) > now)
			save(table, ns, now);
	}
}

void host_fence_table_apply(const struct host_fence_table *table, struct heddle_namespace *ns)
{
	uint64_t now = clock_now();

	host_namespace_fence(ns, &(struct host_fence){ .until = table->all_fenced_until }, now);
	list_for_each(struct saved_fence, saved, &table->saved, link)
		apply_saved(ns, saved, now);
}
