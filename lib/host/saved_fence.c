/* The fences that disconnected controllers have left, and which namespaces inherit them. */
#include "host/saved_fence.h"

#include <stdlib.h>

#include "host/controller.h"

struct saved_fence {
	struct list link;
	struct host_fence fence;
	struct nvme_transport_id exempt_path; /* With fence.exempt_order, which only its controller knew. */
	uint32_t id;
	struct host_namespace_identity identity;
	struct heddle_controller_info info; /* For the two NQNs. */
	struct uuid host_id;
};

static bool has_same_name(const struct saved_fence *saved, const struct heddle_namespace *ns)
{
	return ns->id == saved->id &&
	       strcmp(ns->controller->info.subsystem_nqn, saved->info.subsystem_nqn) == 0;
}

static bool has_same_identifiers(const struct saved_fence *saved, const struct heddle_namespace *ns)
{
	return host_has_identifier(&ns->identity) &&
	       memcmp(&ns->identity, &saved->identity, offsetof(struct host_namespace_identity, serial)) == 0;
}

static void inherit(struct heddle_namespace *ns, const struct saved_fence *saved, uint64_t now)
{
	const struct heddle_controller *controller = ns->controller;
	struct host_fence fence = { .until = saved->fence.until };

	/* Either is enough, since a needless wait does less harm than a missing one. */
	if (!has_same_name(saved, ns) && !has_same_identifiers(saved, ns))
		return;
	/* A target keeps the order only among the writes of one host to one of its namespaces. */
	if (has_same_name(saved, ns) && strcmp(controller->info.host_nqn, saved->info.host_nqn) == 0 &&
	    uuid_equal(&controller->host_id, &saved->host_id)) {
		fence.exempt_instance = saved->fence.exempt_instance;
		list_for_each(struct host_path, path, &controller->paths, link) {
			if (saved->fence.exempt_path_id &&
			    nvme_transport_id_same_path(&path->settings.endpoint.id, &saved->exempt_path))
				fence.exempt_path_id = path->path_id;
		}
	}
	host_namespace_fence(ns, &fence, now);
}

static void describe(struct saved_fence *saved, struct heddle_namespace *ns)
{
	const struct heddle_controller *controller = ns->controller;
	uint32_t exempt_path_id = 0;

	*saved = (struct saved_fence){ .id = ns->id,
				       .identity = ns->identity,
				       .info = controller->info,
				       .host_id = controller->host_id };
	pthread_mutex_lock(&ns->fence_lock);
	saved->fence = ns->fence;
	pthread_mutex_unlock(&ns->fence_lock);
	list_for_each(struct host_path, path, &controller->paths, link) {
		if (path->path_id == saved->fence.exempt_path_id) {
			saved->exempt_path = path->settings.endpoint.id;
			exempt_path_id = path->path_id;
		}
	}
	saved->fence.exempt_path_id = exempt_path_id;
}

static void save(struct heddle_namespace *ns, uint64_t now)
{
	struct heddle_context *context = ns->controller->context;
	struct saved_fence *kept = malloc(sizeof(*kept));
	struct saved_fence saved;

	describe(&saved, ns);
	list_for_each(struct heddle_controller, other, &context->controllers, link) {
		if (atomic_load(&other->closing))
			continue;
		list_for_each(struct heddle_namespace, other_ns, &other->namespaces, link)
			inherit(other_ns, &saved, now);
	}
	if (kept) {
		*kept = saved;
		list_append(&context->saved_fences, &kept->link);
	} else {
		context->all_fenced_until = MAX(context->all_fenced_until, saved.fence.until);
	}
}

void host_fences_save(struct heddle_controller *controller)
{
	uint64_t now = clock_now();

	host_fences_expire(controller->context, now);
	list_for_each(struct heddle_namespace, ns, &controller->namespaces, link) {
		if (atomic_load(&ns->fenced_until) > now)
			save(ns, now);
	}
}

void host_fences_inherit(struct heddle_namespace *ns)
{
	struct heddle_context *context = ns->controller->context;
	uint64_t now = clock_now();

	host_namespace_fence(ns, &(struct host_fence){ .until = context->all_fenced_until }, now);
	list_for_each(struct saved_fence, saved, &context->saved_fences, link)
		inherit(ns, saved, now);
}

void host_fences_expire(struct heddle_context *context, uint64_t now)
{
	list_for_each_safe(struct saved_fence, saved, &context->saved_fences, link) {
		if (saved->fence.until <= now) {
			list_remove(&saved->link);
			free(saved);
		}
	}
}
