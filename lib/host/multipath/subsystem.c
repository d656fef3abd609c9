/* Questions about all the paths of a subsystem, and the check that a new path belongs with them. */
#include "host/multipath/subsystem.h"

#include <stdio.h>
#include <string.h>

#include "util/text.h"

struct host_path *host_subsystem_find_path(struct host_subsystem *subsystem,
					   const struct nvme_transport_id *id)
{
	list_for_each(struct host_path, path, &subsystem->paths, link) {
		if (!path->removing && nvme_transport_id_same_path(&path->ctrlr.settings.endpoint.id, id))
			return path;
	}
	return NULL;
}

int host_subsystem_find_slot(struct host_subsystem *subsystem, const struct nvme_transport_id *id,
			     unsigned int *slot, struct error *error)
{
	uint32_t used = 0;

	if (host_subsystem_find_path(subsystem, id))
		return error_set(error, -EALREADY, "the controller has this path already");
	list_for_each(struct host_path, path, &subsystem->paths, link)
		used |= 1U << path->slot;
	*slot = (unsigned int)__builtin_ctz(~used);
	if (*slot >= HOST_MAX_PATHS)
		return error_set(error, -ENOSPC, "a controller has at most %d paths", HOST_MAX_PATHS);
	return 0;
}

uint64_t host_subsystem_due(const struct host_subsystem *subsystem)
{
	uint64_t due = NEVER;

	list_for_each(struct host_path, path, &subsystem->paths, link)
		due = MIN(due, path->ctrlr.poller.due);
	return due;
}

uint32_t host_subsystem_max_queues(const struct host_subsystem *subsystem)
{
	uint32_t count = HOST_MAX_QUEUES;

	list_for_each(struct host_path, path, &subsystem->paths, link) {
		if (host_path_is_attached(path))
			count = MIN(count, host_ctrlr_max_queues(&path->ctrlr));
	}
	return count;
}

int host_subsystem_no_path_error(const struct host_subsystem *subsystem, struct error *error)
{
	list_for_each(struct host_path, path, &subsystem->paths, link) {
		if (host_path_is_attached(path) && path->ctrlr.state != HOST_CTRLR_LIVE)
			return error_set(error, -ENOTCONN, "%s", path->ctrlr.last_error.message);
	}
	list_for_each(struct host_path, path, &subsystem->paths, link) {
		if (host_path_is_attached(path) && path->ctrlr.last_error.code)
			return error_set(error, -ENOTCONN, "%s", path->ctrlr.last_error.message);
	}
	return error_set(error, -ENOTCONN, "%s: no path has access to the namespace",
			 subsystem->info.subsystem_nqn);
}

void host_subsystem_rescan(struct host_subsystem *subsystem)
{
	list_for_each(struct host_path, path, &subsystem->paths, link) {
		path->ctrlr.needs_scan = true;
		host_path_wake(path);
	}
}

static void read_names(const struct host_ctrlr *ctrlr, struct heddle_controller_info *info)
{
	const struct nvme_identify_controller *identify = &ctrlr->identify;

	info->numa_node = ctrlr->endpoint->numa_node;
	info->version = ctrlr->version;
	info->vendor_id = from_le16(identify->vid);
	text_unpad(info->serial, identify->sn, sizeof(identify->sn));
	text_unpad(info->model, identify->mn, sizeof(identify->mn));
	text_unpad(info->firmware, identify->fr, sizeof(identify->fr));
	text_unpad(info->subsystem_nqn, identify->subnqn, NVME_NQN_MAX_LENGTH);
	/* The name that the specification gives to subsystems from before NVMe 1.2.1. */
	if (!info->subsystem_nqn[0])
		snprintf(info->subsystem_nqn, sizeof(info->subsystem_nqn),
			 "nqn.2014.08.org.nvmexpress:%04x%04x%-20s%-40s", info->vendor_id,
			 from_le16(identify->ssvid), info->serial, info->model);
}

/* Why two PCIe controllers cannot be ports of one SSD, or NULL. Some models all report the same NQN. */
static const char *ssd_mismatch(const struct host_path *path, const struct host_path *other)
{
	const struct nvme_identify_controller *ours = &path->ctrlr.identify;
	const struct nvme_identify_controller *theirs = &other->ctrlr.identify;

	if (memcmp(ours->sn, theirs->sn, sizeof(ours->sn)) != 0)
		return "their serial numbers differ";
	/* An SSD that was unplugged may come back at another address. */
	if (other->reconnect.device_gone)
		return NULL;
	if (!(ours->cmic & theirs->cmic & NVME_CMIC_MULTI_CONTROLLER))
		return "they do not report a subsystem of several controllers (CMIC)";
	if (from_le16(ours->cntlid) == from_le16(theirs->cntlid))
		return "they have the same controller ID";
	return NULL;
}

static int check_same_ssd(const struct host_subsystem *subsystem, const struct host_path *path,
			  struct error *error)
{
	list_for_each(struct host_path, other, &subsystem->paths, link) {
		bool is_identified = other->ctrlr.limits.max_transfer > 0;

		if (other == path || host_ctrlr_is_fabrics(&other->ctrlr) || !is_identified ||
		    (other->adding && other->removing))
			continue;

		const char *reason = ssd_mismatch(path, other);

		if (reason)
			return error_set(
				error, -EXDEV,
				"it is not the same SSD as %s, since %s: attach it as a controller of "
				"its own",
				other->ctrlr.settings.endpoint.id.address.traddr, reason);
	}
	return 0;
}

int host_subsystem_check_path(struct host_subsystem *subsystem, const struct host_path *path,
			      struct error *error)
{
	struct heddle_controller_info info = subsystem->info;

	read_names(&path->ctrlr, &info);
	if (!subsystem->is_connected)
		subsystem->info = info;
	else if (strcmp(info.subsystem_nqn, subsystem->info.subsystem_nqn) != 0)
		return error_set(error, -EXDEV, "it leads to subsystem %s, not to %s", info.subsystem_nqn,
				 subsystem->info.subsystem_nqn);
	return path->adding && !host_ctrlr_is_fabrics(&path->ctrlr) ? check_same_ssd(subsystem, path, error)
								    : 0;
}
