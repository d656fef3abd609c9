/* Works out each controller's access from masking, ANA states, reservations and features. */
#include "nvmf/access.h"

#include "nvmf/controller.h"
#include "nvmf/event.h"
#include "nvmf/namespace.h"
#include "nvmf/pending.h"
#include "nvmf/reservation/state.h"

enum nvme_status access_status(unsigned int denial)
{
	/* Linux gives up after five other errors, Namespace Not Ready too, but never after a path error. */
	if (denial & ACCESS_PENDING)
		return denial & ACCESS_ANA_INACCESSIBLE ? NVME_STATUS_ANA_INACCESSIBLE
							: NVME_STATUS_INTERNAL_PATH_ERROR;
	if (denial & ACCESS_HIDDEN)
		return NVME_STATUS_INVALID_NAMESPACE | NVME_STATUS_DNR;
	/* Path errors never have Do Not Retry, or the host would not fail over. */
	if (denial & ACCESS_ANA_INACCESSIBLE)
		return NVME_STATUS_ANA_INACCESSIBLE;
	if (denial & ACCESS_ANA_LOST)
		return NVME_STATUS_ANA_PERSISTENT_LOSS;
	if (denial & ACCESS_ANA_CHANGING)
		return NVME_STATUS_ANA_TRANSITION;
	return NVME_STATUS_RESERVATION_CONFLICT | NVME_STATUS_DNR;
}

static uint8_t compute_absence(const struct controller *controller, uint32_t nsid)
{
	if (!pending_namespace_find(controller, nsid))
		return ACCESS_HIDDEN;
	return ACCESS_HIDDEN | ACCESS_PENDING |
	       (controller->subsystem->options.ana_reporting ? ACCESS_ANA_INACCESSIBLE : 0);
}

static uint8_t compute_access(const struct controller *controller, uint32_t nsid)
{
	const struct namespace *ns = namespace_find(controller->subsystem, nsid);

	if (!ns || (ns->options.no_auto_visible && !host_list_find(&ns->hosts, controller->hostnqn)))
		return compute_absence(controller, nsid);

	enum nvme_ana_state ana_state = listener_ana_state(controller->listener, ns->options.anagrpid);
	uint8_t access = 0;

	if (ana_state == NVME_ANA_INACCESSIBLE)
		access |= ACCESS_ANA_INACCESSIBLE;
	if (ana_state == NVME_ANA_PERSISTENT_LOSS)
		access |= ACCESS_ANA_LOST;
	if (ana_state == NVME_ANA_CHANGE)
		access |= ACCESS_ANA_CHANGING;
	if (!reservation_allows_read(&ns->reservation.state, &controller->hostid))
		access |= ACCESS_RESERVED_AGAINST_READS;
	if (!reservation_allows_write(&ns->reservation.state, &controller->hostid))
		access |= ACCESS_RESERVED_AGAINST_WRITES;
	if (!controller->features.write_cache)
		access |= ACCESS_WRITE_THROUGH;
	return access;
}

static void update(struct controller *controller, uint32_t nsid)
{
	uint8_t access = compute_access(controller, nsid);
	uint8_t before = atomic_exchange(&controller->access[nsid - 1], access);

	if (!((before ^ access) & (ACCESS_HIDDEN | ACCESS_PENDING)))
		return;
	event_namespace_changed(controller, nsid);
	/* Older Linux hosts learn the state of a new group only from this. */
	if (access != ACCESS_HIDDEN)
		event_ana_changed(controller);
	else
		controller->ana_changes++;
}

void access_update_controller(struct controller *controller)
{
	const struct subsystem *subsystem = controller->subsystem;

	list_for_each(struct namespace, ns, &subsystem->namespaces, link)
		update(controller, ns->options.nsid);
	for (size_t i = 0; i < subsystem->pending_count; i++)
		update(controller, subsystem->pending[i].nsid);
}

void access_update_nsid(const struct subsystem *subsystem, uint32_t nsid)
{
	list_for_each(struct controller, controller, &subsystem->controllers, link)
		update(controller, nsid);
}

void access_update_namespace(const struct namespace *ns)
{
	access_update_nsid(ns->subsystem, ns->options.nsid);
}

bool access_is_pending(const struct controller *controller, uint32_t nsid)
{
	return controller->access[nsid - 1] & ACCESS_PENDING;
}

bool access_is_visible(const struct controller *controller, const struct namespace *ns)
{
	return !(controller->access[ns->options.nsid - 1] & ACCESS_HIDDEN);
}

struct namespace *access_find(const struct controller *controller, unsigned int nsid)
{
	struct namespace *ns = namespace_find(controller->subsystem, nsid);

	return ns && access_is_visible(controller, ns) ? ns : NULL;
}
