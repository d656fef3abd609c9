/* The Get Log Page command. */
#include <stdlib.h>

#include "nvme/identify.h"
#include "nvmf/access.h"
#include "nvmf/command/admin.h"
#include "nvmf/command/features.h"
#include "nvmf/command/io.h"
#include "nvmf/discovery.h"
#include "nvmf/namespace.h"
#include "nvmf/pending.h"
#include "util/text.h"

#define HOUR (3600 * SECOND)

typedef enum nvme_status log_writer(struct request *request, struct page *page);

static log_writer *find_writer(const struct controller *controller, uint8_t lid);

static enum nvme_status write_supported_pages(struct request *request, struct page *page)
{
	struct nvme_log_supported_pages log;

	for (size_t lid = 0; lid < ARRAY_SIZE(log.lids); lid++)
		log.lids[lid] =
			to_le32(find_writer(request->queue->controller, (uint8_t)lid) ? NVME_LID_LSUPP : 0);
	page_write(page, &log, sizeof(log));
	return NVME_STATUS_SUCCESS;
}

static enum nvme_status write_errors(struct request *request, struct page *page)
{
	struct nvme_log_error_entry entries[ERROR_LOG_ENTRIES];

	error_log_read(&request->queue->controller->errors, entries);
	page_write(page, entries, sizeof(entries));
	return NVME_STATUS_SUCCESS;
}

static enum nvme_status write_smart(struct request *request, struct page *page)
{
	const struct controller *controller = request->queue->controller;
	const struct subsystem *subsystem = controller->subsystem;
	uint32_t nsid = from_le32(request->command.nsid);
	struct smart_totals totals = { 0 };

	if (nsid == 0 || nsid == NVME_NSID_ALL) {
		totals = subsystem->retired;
		for (uint32_t i = 0; i < subsystem->options.max_namespaces; i++) {
			if (subsystem->by_nsid[i])
				namespace_add_smart_totals(subsystem->by_nsid[i], &totals);
		}
	} else if (access_find(controller, nsid)) {
		namespace_add_smart_totals(access_find(controller, nsid), &totals);
	} else {
		return REQUEST_SET_ERROR(request, NVME_STATUS_INVALID_NAMESPACE, nsid);
	}

	struct nvme_log_smart log = {
		.critical_warning = features_critical_warning(&controller->features),
		.composite_temperature = to_le16(TARGET_NOMINAL_TEMPERATURE),
		.available_spare = 100,
		.data_units_read.low = to_le64(DIV_ROUND_UP(totals.bytes_read, NVME_SMART_DATA_UNIT)),
		.data_units_written.low = to_le64(DIV_ROUND_UP(totals.bytes_written, NVME_SMART_DATA_UNIT)),
		.host_read_commands.low = to_le64(totals.read_commands),
		.host_write_commands.low = to_le64(totals.write_commands),
		.power_on_hours.low = to_le64((runtime_control()->now - subsystem->created) / HOUR),
		.media_errors.low = to_le64(totals.media_errors),
		.error_log_entries.low = to_le64(controller->errors.count),
	};

	page_write(page, &log, sizeof(log));
	return NVME_STATUS_SUCCESS;
}

static enum nvme_status write_firmware_slot(struct request *request, struct page *page)
{
	struct nvme_log_firmware_slot log = { .afi = 1 };

	text_pad(log.frs[0], sizeof(log.frs[0]), HEDDLE_BUILD_VERSION);
	page_write(page, &log, sizeof(log));
	return NVME_STATUS_SUCCESS;
}

static enum nvme_status write_changed_namespaces(struct request *request, struct page *page)
{
	struct nvme_log_changed_namespaces log;

	events_read_changed_namespaces(&request->queue->controller->events, &log);
	page_write(page, &log, sizeof(log));
	return NVME_STATUS_SUCCESS;
}

/* nvme-cli asks for the zoned command set too, and gives up at an error. So other sets have no I/O commands.
 */
static enum nvme_status write_effects(struct request *request, struct page *page)
{
	struct nvme_log_effects log = { 0 };

	for (size_t opcode = 0; opcode < ARRAY_SIZE(log.acs); opcode++) {
		log.acs[opcode] = to_le32(admin_command_effects((uint8_t)opcode));
		if (request->command.get_log.csi == NVME_CSI_NVM)
			log.iocs[opcode] =
				to_le32(io_command_effects((uint8_t)opcode, request->queue->options));
	}
	page_write(page, &log, sizeof(log));
	return NVME_STATUS_SUCCESS;
}

static enum nvme_status write_feature_effects(struct request *request, struct page *page)
{
	struct nvme_log_feature_effects log;

	for (size_t fid = 0; fid < ARRAY_SIZE(log.fids); fid++)
		log.fids[fid] = to_le32(features_effects(request->queue->controller, (uint8_t)fid));
	page_write(page, &log, sizeof(log));
	return NVME_STATUS_SUCCESS;
}

struct ana_member {
	uint32_t group;
	uint32_t nsid;
};

static int compare_members(const void *first, const void *second)
{
	const struct ana_member *a = first;
	const struct ana_member *b = second;

	return a->group != b->group ? (int)(a->group - b->group) : (int)(a->nsid - b->nsid);
}

/* Returns the number of groups. */
static uint16_t write_ana_groups(const struct request *request, struct page *page,
				 const struct ana_member *members, size_t count)
{
	const struct controller *controller = request->queue->controller;
	bool groups_only = request->command.get_log.lsp & NVME_ANA_RGO;
	uint16_t groups = 0;

	for (size_t first = 0, end = 0; first < count; first = end, groups++) {
		bool is_pending = true;

		while (end < count && members[end].group == members[first].group)
			is_pending &= access_is_pending(controller, members[end++].nsid);

		struct nvme_ana_group group = {
			.grpid = to_le32(members[first].group),
			.nnsids = to_le32(groups_only ? 0 : (uint32_t)(end - first)),
			.chgcnt = to_le64(controller->ana_changes),
			.state = is_pending ? NVME_ANA_INACCESSIBLE
					    : listener_ana_state(controller->listener, members[first].group),
		};

		page_write(page, &group, sizeof(group));
		for (size_t i = first; i < end && !groups_only; i++) {
			le32 nsid = to_le32(members[i].nsid);

			page_write(page, &nsid, sizeof(nsid));
		}
	}
	return groups;
}

static enum nvme_status write_ana(struct request *request, struct page *page)
{
	const struct controller *controller = request->queue->controller;
	const struct subsystem *subsystem = controller->subsystem;
	struct ana_member *members =
		calloc(subsystem->namespace_count + subsystem->pending_count + 1, sizeof(*members));
	size_t count = 0;

	if (!members)
		return NVME_STATUS_INTERNAL_ERROR;
	list_for_each(struct namespace, ns, &controller->subsystem->namespaces, link) {
		if (access_is_visible(controller, ns))
			members[count++] = (struct ana_member){ ns->options.anagrpid, ns->options.nsid };
	}
	for (size_t i = 0; i < subsystem->pending_count; i++) {
		const struct pending_namespace *ns = &subsystem->pending[i];

		if (access_is_pending(controller, ns->nsid) &&
		    pending_namespace_find(controller, ns->nsid) == ns)
			members[count++] = (struct ana_member){ ns->anagrpid, ns->nsid };
	}
	qsort(members, count, sizeof(*members), compare_members);

	struct nvme_log_ana header = {
		.chgcnt = to_le64(controller->ana_changes),
		.ngrps = to_le16(write_ana_groups(request, &(struct page){ 0 }, members, count)),
	};

	page_write(page, &header, sizeof(header));
	write_ana_groups(request, page, members, count);
	free(members);
	return NVME_STATUS_SUCCESS;
}

static enum nvme_status write_discovery(struct request *request, struct page *page)
{
	discovery_write_log(request->queue->controller, page);
	return NVME_STATUS_SUCCESS;
}

static enum nvme_status write_notification(struct request *request, struct page *page)
{
	struct nvme_log_reservation_notification log;

	/* Reading takes the notification away, so a bad offset has to be found first. */
	if (page->offset >= sizeof(log))
		return REQUEST_BAD_FIELD(request, get_log.lpo);
	events_take_notification(&request->queue->controller->events, &log);
	page_write(page, &log, sizeof(log));
	return NVME_STATUS_SUCCESS;
}

static log_writer *find_writer(const struct controller *controller, uint8_t lid)
{
	if (lid == NVME_LOG_SUPPORTED_PAGES)
		return write_supported_pages;
	if (controller->subsystem->is_discovery)
		return lid == NVME_LOG_DISCOVERY ? write_discovery : NULL;
	switch (lid) {
	case NVME_LOG_ERROR:
		return write_errors;
	case NVME_LOG_SMART:
		return write_smart;
	case NVME_LOG_FIRMWARE_SLOT:
		return write_firmware_slot;
	case NVME_LOG_CHANGED_NAMESPACES:
		return write_changed_namespaces;
	case NVME_LOG_EFFECTS:
		return write_effects;
	case NVME_LOG_ANA:
		return controller->subsystem->options.ana_reporting ? write_ana : NULL;
	case NVME_LOG_FEATURE_EFFECTS:
		return write_feature_effects;
	case NVME_LOG_RESERVATION_NOTIFICATION:
		return io_offered_commands(controller->options) & NVME_ONCS_RESERVATIONS ? write_notification
											 : NULL;
	default:
		return NULL;
	}
}

enum nvme_status admin_get_log_page(struct request *request)
{
	const struct nvme_command_get_log *get_log = &request->command.get_log;
	log_writer *writer = find_writer(request->queue->controller, get_log->lid);
	uint64_t offset = from_le64(get_log->lpo);

	if (!writer)
		return REQUEST_SET_ERROR(request, NVME_STATUS_INVALID_LOG_PAGE, get_log.lid);
	if (offset % 4 != 0)
		return REQUEST_BAD_FIELD(request, get_log.lpo);
	if (get_log->ot & NVME_LOG_OT)
		return REQUEST_BAD_FIELD(request, get_log.ot);

	enum nvme_status status =
		request_expect_length(request, (from_le32(get_log->numd) + UINT64_C(1)) * 4);

	if (status)
		return status;

	struct page page = page_open(request->iov, offset, request->length);

	status = writer(request, &page);
	if (status)
		return status;
	/* These two may shrink between a host's reads, which it finds out from their counters. */
	if (offset > page.position && get_log->lid != NVME_LOG_DISCOVERY && get_log->lid != NVME_LOG_ANA)
		return REQUEST_BAD_FIELD(request, get_log.lpo);
	if (!(get_log->lsp & NVME_LOG_RAE))
		events_log_was_read(request->queue->controller, get_log->lid);
	return NVME_STATUS_SUCCESS;
}
