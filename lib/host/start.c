/* The steps that take a controller from a fresh admin queue to its first scan, or shut it down. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "host/controller.h"
#include "nvme/registers.h"
#include "util/text.h"

#define STATUS_POLL_INTERVAL (2 * MILLISECOND)

/* Larger commands gain nothing, and a target that names no limit still has to find memory for each. */
#define LARGEST_TRANSFER (8 * MIB)
#define UNSTATED_TRANSFER MIB

/* Many SSDs state no time for their shutdown, or too short a time for a full cache. */
#define SHORTEST_SHUTDOWN (10 * SECOND)
#define LONGEST_SHUTDOWN (60 * SECOND)
#define SHUTDOWN_MARGIN (3 * SECOND)

static uint32_t enabling_configuration(void)
{
	return NVME_CC_EN | nvme_field(NVME_CC_IOSQES, NVME_SQES) | nvme_field(NVME_CC_IOCQES, NVME_CQES);
}

static bool succeeded(const struct host_path *path)
{
	return nvme_status_code(path->steps.admin.status) == NVME_STATUS_SUCCESS;
}

static void step_feature(struct host_path *path, const char *name, uint8_t opcode, enum nvme_feature feature,
			 uint32_t value, host_step_fn *next)
{
	struct nvme_command command = { .opcode = opcode,
					.cdw10 = to_le32(feature),
					.cdw11 = to_le32(value) };

	host_step(path, name, command, (struct iovec){ 0 }, next);
}

/* Events are asked for before the scan, so that no change falls between the two. */
static void events_configured(struct host_path *path)
{
	if (succeeded(path))
		host_events_request(path);
	host_scan_namespaces(path);
}

static void queues_granted(struct host_path *path)
{
	uint64_t result = path->steps.admin.result;
	uint64_t count =
		host_min(nvme_field_get(result, NVME_QUEUES_NSQ), nvme_field_get(result, NVME_QUEUES_NCQ)) +
		1;
	uint32_t events = from_le32(path->identify.oaes) & (NVME_AEC_NAMESPACE_CHANGED | NVME_AEC_ANA_CHANGE);

	path->endpoint->io_queue_count = MIN(count, HOST_MAX_QUEUES);
	if (events)
		step_feature(path, NULL, NVME_ADMIN_SET_FEATURES, NVME_FEATURE_ASYNC_EVENT_CONFIGURATION,
			     events, events_configured);
	else
		host_scan_namespaces(path);
}

/* `nvm` is NULL if the controller has no such data. */
static void ask_for_queues(struct host_path *path, const struct nvme_identify_nvm_controller *nvm)
{
	struct host_limits *limits = &path->limits;

	/* Some SSDs apply MDTS to Write Zeroes, though it carries no data. */
	limits->max_write_zeroes = host_path_is_fabrics(path) ? UINT64_MAX : limits->max_transfer;
	limits->max_deallocate_blocks = UINT32_MAX;
	if (nvm) {
		if (nvm->wzsl)
			limits->max_write_zeroes = (uint64_t)NVME_PAGE_SIZE << MIN(nvm->wzsl, 32);
		if (from_le32(nvm->dmrsl))
			limits->max_deallocate_blocks = from_le32(nvm->dmrsl);
		if (from_le64(nvm->dmsl))
			limits->max_deallocate_blocks =
				host_min(limits->max_deallocate_blocks, from_le64(nvm->dmsl));
	}
	step_feature(path, "Set Features (Number of Queues)", NVME_ADMIN_SET_FEATURES,
		     NVME_FEATURE_NUMBER_OF_QUEUES,
		     nvme_field(NVME_QUEUES_NSQ, HOST_MAX_QUEUES - 1) |
			     nvme_field(NVME_QUEUES_NCQ, HOST_MAX_QUEUES - 1),
		     queues_granted);
}

static void command_set_identified(struct host_path *path)
{
	ask_for_queues(path, succeeded(path) ? &path->steps.data.nvm : NULL);
}

static void identify_command_set(struct host_path *path)
{
	uint8_t type = path->identify.cntrltype;

	if (type == NVME_CNTRLTYPE_DISCOVERY || type == NVME_CNTRLTYPE_ADMIN ||
	    strcmp(path->settings.endpoint.id.subnqn, NVME_DISCOVERY_NQN) == 0)
		host_path_go_live(path);
	else if (path->version < NVME_VERSION(1, 2, 0)) /* It would decode only the low bits of CNS. */
		ask_for_queues(path, NULL);
	else
		host_step_identify(path, NULL, NVME_CNS_CSI_CONTROLLER, 0, &path->steps.data,
				   command_set_identified);
}

static void keep_alive_read(struct host_path *path)
{
	uint64_t unit = (uint64_t)from_le16(path->identify.kas) * NVME_KAS_UNIT_MS * MILLISECOND;
	uint64_t granted = succeeded(path) ? (uint32_t)path->steps.admin.result * MILLISECOND : 0;

	if (granted == 0)
		granted = unit ? ROUND_UP(path->settings.keep_alive, unit) : path->settings.keep_alive;
	/* With traffic based Keep Alive, a controller may notice silence a whole interval late. */
	path->limits.fence = from_le32(path->identify.ctratt) & NVME_CTRATT_TBKAS ? 2 * granted : granted;
	if (!uuid_is_zero(&path->limits.instance))
		path->limits.fence = nvme_instance_expiry(granted);
	host_keep_alive_start(path, granted);
	identify_command_set(path);
}

static void read_limits(struct host_path *path)
{
	const struct nvme_identify_controller *identify = &path->identify;
	const struct nvme_instance *instance = (const void *)identify->vs;
	uint64_t transfer =
		identify->mdts ? (uint64_t)NVME_PAGE_SIZE << MIN(identify->mdts, 32) : UNSTATED_TRANSFER;

	if (path->endpoint->max_transfer)
		transfer = MIN(transfer, path->endpoint->max_transfer);
	path->limits = (struct host_limits){ .max_transfer = MIN(transfer, LARGEST_TRANSFER) };
	for (size_t i = 0; i < ARRAY_SIZE(identify->crdt); i++)
		path->limits.retry_delays[i + 1] =
			(uint64_t)from_le16(identify->crdt[i]) * NVME_CRDT_UNIT_MS * MILLISECOND;
	if (memcmp(instance->signature, NVME_INSTANCE_SIGNATURE, sizeof(instance->signature)) == 0)
		memcpy(&path->limits.instance, instance->uuid, sizeof(instance->uuid));
}

static void read_names(const struct host_path *path, struct heddle_controller_info *info)
{
	const struct nvme_identify_controller *identify = &path->identify;

	info->numa_node = path->endpoint->numa_node;
	info->version = path->version;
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
	const struct nvme_identify_controller *ours = &path->identify;
	const struct nvme_identify_controller *theirs = &other->identify;

	if (memcmp(ours->sn, theirs->sn, sizeof(ours->sn)) != 0)
		return "their serial numbers differ";
	/* An SSD that was unplugged may come back at another address. */
	if (other->device_gone)
		return NULL;
	if (!(ours->cmic & theirs->cmic & NVME_CMIC_MULTI_CONTROLLER))
		return "they do not report a subsystem of several controllers (CMIC)";
	if (from_le16(ours->cntlid) == from_le16(theirs->cntlid))
		return "they have the same controller ID";
	return NULL;
}

static bool accept_pcie_path(struct host_path *path)
{
	list_for_each(struct host_path, other, &path->controller->paths, link) {
		bool is_identified = other->limits.max_transfer > 0;

		if (other == path || host_path_is_fabrics(other) || !is_identified ||
		    (other->adding && other->removing))
			continue;

		const char *reason = ssd_mismatch(path, other);

		if (reason) {
			host_path_fail(path, -EXDEV,
				       "it is not the same SSD as %s, since %s: attach it as a controller of "
				       "its own",
				       other->settings.endpoint.id.address.traddr, reason);
			return false;
		}
	}
	return true;
}

static void controller_identified(struct host_path *path)
{
	struct heddle_controller *controller = path->controller;
	struct heddle_controller_info info = controller->info;

	read_names(path, &info);
	if (!controller->connected) {
		controller->info = info;
	} else if (strcmp(info.subsystem_nqn, controller->info.subsystem_nqn) != 0) {
		host_path_fail(path, -EXDEV, "it leads to subsystem %s, not to %s", info.subsystem_nqn,
			       controller->info.subsystem_nqn);
		return;
	}
	if (!host_path_is_fabrics(path) && path->adding && !accept_pcie_path(path))
		return;
	read_limits(path);
	if (!host_path_is_fabrics(path))
		path->controller_id = from_le16(path->identify.cntlid);
	if (host_path_is_fabrics(path) && path->settings.keep_alive)
		step_feature(path, NULL, NVME_ADMIN_GET_FEATURES, NVME_FEATURE_KEEP_ALIVE_TIMER, 0,
			     keep_alive_read);
	else
		identify_command_set(path);
}

static void version_read(struct host_path *path)
{
	path->version = (uint32_t)path->steps.admin.result;
	host_step_identify(path, "Identify Controller", NVME_CNS_CONTROLLER, 0, &path->identify,
			   controller_identified);
}

static void await_ready(struct host_path *path);

static void readiness_read(struct host_path *path)
{
	uint64_t status = path->steps.admin.result;

	if (status & NVME_CSTS_CFS)
		host_path_fail(path, -EIO, "the controller reports a fatal status when enabled");
	else if (status & NVME_CSTS_RDY)
		host_step_register(path, NVME_REGISTER_VS, NULL, version_read);
	else
		host_step_after(path, STATUS_POLL_INTERVAL, await_ready);
}

static void await_ready(struct host_path *path)
{
	host_step_register(path, NVME_REGISTER_CSTS, NULL, readiness_read);
}

static void capabilities_read(struct host_path *path)
{
	uint32_t configuration = enabling_configuration();

	path->cap = path->steps.admin.result;
	if (nvme_field_get(path->cap, NVME_CAP_MPSMIN) != 0 ||
	    nvme_field_get(path->cap, NVME_CAP_MQES) == 0) {
		host_path_fail(path, -EOPNOTSUPP,
			       "the controller takes no 4 KiB pages, or no queue of two entries");
		return;
	}
	if (!host_path_is_fabrics(path))
		path->deadline =
			host_path_now(path) + path->endpoint->ready_timeout + path->settings.connect_timeout;
	host_step_register(path, NVME_REGISTER_CC, &configuration, await_ready);
}

void host_start(struct host_path *path)
{
	host_step_register(path, NVME_REGISTER_CAP, NULL, capabilities_read);
}

static void await_shutdown(struct host_path *path);

static uint64_t shutdown_time(const struct host_path *path)
{
	uint64_t stated = host_min(from_le32(path->identify.rtd3e) * MICROSECOND, LONGEST_SHUTDOWN);

	return MAX(stated + SHUTDOWN_MARGIN, SHORTEST_SHUTDOWN);
}

static void give_up_shutdown(struct host_path *path)
{
	host_path_fail(path, -ETIMEDOUT,
		       "its shutdown did not finish in %" PRIu64
		       " s: writes that were not flushed may be lost",
		       shutdown_time(path) / SECOND);
	path->controller->shutdown_error = path->last_error;
}

static void shutdown_read(struct host_path *path)
{
	if (nvme_field_get(path->steps.admin.result, NVME_CSTS_SHST) == NVME_SHST_COMPLETE)
		host_path_fail(path, -ESHUTDOWN, "it was shut down");
	else if (host_path_now(path) >= path->shutdown_deadline)
		give_up_shutdown(path);
	else
		host_step_after(path, STATUS_POLL_INTERVAL, await_shutdown);
}

static void await_shutdown(struct host_path *path)
{
	host_step_register(path, NVME_REGISTER_CSTS, NULL, shutdown_read);
}

void host_shut_down(struct host_path *path)
{
	uint32_t configuration = enabling_configuration() | nvme_field(NVME_CC_SHN, NVME_SHN_NORMAL);

	/* An SSD's status is read once more when its time is up, so the path's own deadline must not come
	 * first. */
	path->shutdown_deadline = NEVER;
	if (!host_path_is_fabrics(path)) {
		path->shutdown_deadline = host_path_now(path) + shutdown_time(path);
		path->deadline = NEVER;
	}
	path->keep_alive.answered_at = NEVER;
	host_step_register(path, NVME_REGISTER_CC, &configuration, await_shutdown);
}
