/* Creating, finding and fencing a namespace. */
#include "host/multipath/namespace.h"

#include <stdlib.h>

struct heddle_namespace *host_namespace_create(struct host_subsystem *subsystem,
					       const struct host_ns_info *found)
{
	struct heddle_namespace *ns = calloc(1, sizeof(*ns));

	if (!ns)
		return NULL;
	ns->subsystem = subsystem;
	ns->id = found->id;
	ns->identity = found->identity;
	ns->flags = HEDDLE_NAMESPACE_REMOVED;
	pthread_mutex_init(&ns->fence_lock, NULL);
	return ns;
}

void host_namespace_free(struct heddle_namespace *ns)
{
	pthread_mutex_destroy(&ns->fence_lock);
	free(ns);
}

struct heddle_namespace *host_namespace_find_from(struct host_subsystem *subsystem, uint32_t lowest_id)
{
	list_for_each(struct heddle_namespace, ns, &subsystem->namespaces, link) {
		if (ns->id >= lowest_id && !host_namespace_is_removed(ns))
			return ns;
	}
	return NULL;
}

struct heddle_namespace *host_namespace_find(struct host_subsystem *subsystem, uint32_t id)
{
	struct heddle_namespace *ns = host_namespace_find_from(subsystem, id);

	return ns && ns->id == id ? ns : NULL;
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
