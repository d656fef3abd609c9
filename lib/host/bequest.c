/* The fences that disconnected controllers have left, and which namespaces inherit them. */
#include "host/bequest.h"

#include <stdlib.h>

#include "host/controller.h"

struct bequest {
	struct list link;
	struct host_fence fence;
	struct nvme_transport_id exempt_path; /* With fence.exempt_order, which only its controller knew. */
	uint32_t id;
	struct host_namespace_identity identity;
	struct heddle_controller_info info; /* For the two NQNs. */
	struct uuid host_id;
};

static bool has_same_name(const struct bequest *bequest, const struct heddle_namespace *ns)
{
	return ns->id == bequest->id &&
	       strcmp(ns->controller->info.subsystem_nqn, bequest->info.subsystem_nqn) == 0;
}

static bool has_same_identifiers(const struct bequest *bequest, const struct heddle_namespace *ns)
{
	return host_has_identifier(&ns->identity) &&
	       memcmp(&ns->identity, &bequest->identity, offsetof(struct host_namespace_identity, serial)) ==
		       0;
}

static void inherit(struct heddle_namespace *ns, const struct bequest *bequest, uint64_t now)
{
	const struct heddle_controller *heir = ns->controller;
	struct host_fence fence = { .until = bequest->fence.until };

	/* Either is enough, since a needless wait does less harm than a missing one. */
	if (!has_same_name(bequest, ns) && !has_same_identifiers(bequest, ns))
		return;
	/* A target keeps the order only among the writes of one host to one of its namespaces. */
	if (has_same_name(bequest, ns) && strcmp(heir->info.host_nqn, bequest->info.host_nqn) == 0 &&
	    uuid_equal(&heir->host_id, &bequest->host_id)) {
		fence.exempt_instance = bequest->fence.exempt_instance;
		list_for_each(struct host_path, path, &heir->paths, link) {
			if (bequest->fence.exempt_order &&
			    nvme_transport_id_same_path(&path->settings.endpoint.id, &bequest->exempt_path))
				fence.exempt_order = path->order;
		}
	}
	host_namespace_fence(ns, &fence, now);
}

static void describe(struct bequest *bequest, struct heddle_namespace *ns)
{
	const struct heddle_controller *controller = ns->controller;
	uint32_t exempt_order = 0;

	*bequest = (struct bequest){ .id = ns->id,
				     .identity = ns->identity,
				     .info = controller->info,
				     .host_id = controller->host_id };
	pthread_mutex_lock(&ns->fence_lock);
	bequest->fence = ns->fence;
	pthread_mutex_unlock(&ns->fence_lock);
	list_for_each(struct host_path, path, &controller->paths, link) {
		if (path->order == bequest->fence.exempt_order) {
			bequest->exempt_path = path->settings.endpoint.id;
			exempt_order = path->order;
		}
	}
	bequest->fence.exempt_order = exempt_order;
}

static void leave(struct heddle_namespace *ns, uint64_t now)
{
	struct heddle_context *context = ns->controller->context;
	struct bequest *kept = malloc(sizeof(*kept));
	struct bequest bequest;

	describe(&bequest, ns);
	list_for_each(struct heddle_controller, other, &context->controllers, link) {
		if (atomic_load(&other->closing))
			continue;
		list_for_each(struct heddle_namespace, heir, &other->namespaces, link)
			inherit(heir, &bequest, now);
	}
	if (kept) {
		*kept = bequest;
		list_append(&context->bequests, &kept->link);
	} else {
		context->all_fenced_until = MAX(context->all_fenced_until, bequest.fence.until);
	}
}

void host_bequests_leave(struct heddle_controller *controller)
{
	uint64_t now = clock_now();

	host_bequests_expire(controller->context, now);
	list_for_each(struct heddle_namespace, ns, &controller->namespaces, link) {
		if (atomic_load(&ns->fenced_until) > now)
			leave(ns, now);
	}
}

void host_bequests_inherit(struct heddle_namespace *ns)
{
	struct heddle_context *context = ns->controller->context;
	uint64_t now = clock_now();

	host_namespace_fence(ns, &(struct host_fence){ .until = context->all_fenced_until }, now);
	list_for_each(struct bequest, bequest, &context->bequests, link)
		inherit(ns, bequest, now);
}

void host_bequests_expire(struct heddle_context *context, uint64_t now)
{
	list_for_each_safe(struct bequest, bequest, &context->bequests, link) {
		if (bequest->fence.until <= now) {
			list_remove(&bequest->link);
			free(bequest);
		}
	}
}
