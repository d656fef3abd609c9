/* The public calls on namespaces. */
#include "host/multipath/controller.h"

struct heddle_namespace *heddle_namespace_find(struct heddle_controller *controller, uint32_t id)
{
	pthread_mutex_lock(&controller->subsystem.loop->lock);

	struct heddle_namespace *ns = host_namespace_find(&controller->subsystem, id);

	pthread_mutex_unlock(&controller->subsystem.loop->lock);
	return ns;
}

struct heddle_namespace *heddle_namespace_default(struct heddle_controller *controller,
						  struct heddle_error *error)
{
	pthread_mutex_lock(&controller->subsystem.loop->lock);

	uint32_t id = controller->settings.endpoint.id.nsid;
	struct heddle_namespace *ns = id ? host_namespace_find(&controller->subsystem, id)
					 : host_namespace_find_from(&controller->subsystem, 0);

	if (!ns && id)
		host_fail(error, -ENODEV, "%s has no namespace %u", controller->subsystem.info.subsystem_nqn,
			  id);
	else if (!ns)
		host_fail(error, -ENODEV, "%s has no namespace", controller->subsystem.info.subsystem_nqn);
	pthread_mutex_unlock(&controller->subsystem.loop->lock);
	return ns;
}

struct heddle_namespace *heddle_namespace_next(struct heddle_controller *controller,
					       const struct heddle_namespace *previous)
{
	pthread_mutex_lock(&controller->subsystem.loop->lock);

	struct heddle_namespace *ns =
		host_namespace_find_from(&controller->subsystem, previous ? previous->id + 1 : 0);

	pthread_mutex_unlock(&controller->subsystem.loop->lock);
	return ns;
}

int heddle_namespace_get_info(const struct heddle_namespace *ns, struct heddle_namespace_info *info)
{
	pthread_mutex_lock(&ns->subsystem->loop->lock);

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

	pthread_mutex_unlock(&ns->subsystem->loop->lock);
	memcpy(known.uuid, ns->identity.uuid, sizeof(known.uuid));
	memcpy(known.nguid, ns->identity.nguid, sizeof(known.nguid));
	memcpy(known.eui64, ns->identity.eui64, sizeof(known.eui64));
	return sized_export(info, &known, sizeof(known), HOST_MIN_SIZE_NAMESPACE_INFO);
}
