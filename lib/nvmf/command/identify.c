/* The Identify command. */
#include "nvme/identify.h"

#include <string.h>

#include "nvmf/access.h"
#include "nvmf/command/admin.h"
#include "nvmf/command/copy.h"
#include "nvmf/command/fused.h"
#include "nvmf/command/io.h"
#include "nvmf/command/page.h"
#include "nvmf/namespace.h"
#include "util/text.h"

#define ANA_TRANSITION_SECONDS 10
#define ARBITRATION_BURST 6

union identify_data {
	struct nvme_identify_controller controller;
	struct nvme_identify_namespace ns;
	struct nvme_identify_nvm_controller nvm_controller;
	struct nvme_identify_independent_namespace independent;
	le32 nsids[NVME_NAMESPACE_LIST_ENTRIES];
	uint8_t bytes[NVME_IDENTIFY_SIZE];
};

static void describe_ana(const struct subsystem *subsystem, struct nvme_identify_controller *data)
{
	data->cmic |= NVME_CMIC_ANA;
	data->oaes = to_le32(from_le32(data->oaes) | NVME_AEC_ANA_CHANGE);
	data->anatt = ANA_TRANSITION_SECONDS;
	data->anacap = NVME_ANACAP_OPTIMIZED | NVME_ANACAP_NON_OPTIMIZED | NVME_ANACAP_INACCESSIBLE |
		       NVME_ANACAP_PERSISTENT_LOSS | NVME_ANACAP_CHANGE;
	data->anagrpmax = data->nanagrpid = to_le32(subsystem->options.max_namespaces);
}

static void describe_io_controller(const struct controller *controller, struct nvme_identify_controller *data)
{
	const struct subsystem *subsystem = controller->subsystem;
	const struct transport_options *options = controller->options;
	uint16_t oncs = io_offered_commands(options) | NVME_ONCS_SAVE_AND_SELECT;

	data->cntrltype = NVME_CNTRLTYPE_IO;
	data->rab = ARBITRATION_BURST;
	data->cmic = NVME_CMIC_MULTI_PORT | NVME_CMIC_MULTI_CONTROLLER;
	data->oaes = to_le32(NVME_AEC_NAMESPACE_CHANGED);
	for (size_t i = 0; i < ARRAY_SIZE(data->crdt); i++)
		data->crdt[i] = to_le16(target_options()->crdt[i]);
	data->frmw = NVME_FRMW_SLOT1_READ_ONLY | (uint8_t)nvme_field(NVME_FRMW_SLOTS, 1);
	data->lpa |= NVME_LPA_SMART_PER_NAMESPACE | NVME_LPA_EFFECTS | NVME_LPA_SUPPORTED_PAGES;
	data->wctemp = to_le16(TARGET_WARNING_TEMPERATURE);
	data->cctemp = to_le16(TARGET_CRITICAL_TEMPERATURE);
	data->nn = data->mnan = to_le32(subsystem->options.max_namespaces);
	data->oncs = to_le16(oncs);
	data->fuses = to_le16(fused_is_offered(options) ? NVME_FUSES_COMPARE_AND_WRITE : 0);
	data->ocfs = to_le16(oncs & NVME_ONCS_COPY ? NVME_OCFS_FORMAT_0 : 0);
	/* Also with no such namespace now: one that is added later must get its flushes. */
	data->vwc = NVME_VWC_PRESENT | NVME_VWC_FLUSH_ALL_SUPPORTED;
	if (subsystem->options.ana_reporting)
		describe_ana(subsystem, data);
}

static void describe_controller(const struct controller *controller, struct nvme_identify_controller *data)
{
	const struct subsystem *subsystem = controller->subsystem;
	const struct transport_options *options = controller->options;

	text_pad(data->sn, sizeof(data->sn), subsystem->options.serial_number);
	text_pad(data->mn, sizeof(data->mn), subsystem->options.model_number);
	text_pad(data->fr, sizeof(data->fr), HEDDLE_BUILD_VERSION);
	text_copy(data->subnqn, sizeof(data->subnqn), subsystem->nqn);
	data->mdts = (uint8_t)__builtin_ctz(options->max_io_size / NVME_PAGE_SIZE);
	data->cntlid = to_le16(controller->cntlid);
	data->ver = to_le32(TARGET_NVME_VERSION);
	data->ctratt = to_le32(NVME_CTRATT_HOST_ID_128);
	data->acl = TARGET_MAX_ABORTS - 1;
	data->aerl = EVENT_MAX_REQUESTS - 1;
	data->lpa = NVME_LPA_EXTENDED_DATA;
	data->elpe = ERROR_LOG_ENTRIES - 1;
	data->kas = to_le16((uint16_t)options->kas);
	data->sqes = NVME_SQES << 4 | NVME_SQES;
	data->cqes = NVME_CQES << 4 | NVME_CQES;
	data->maxcmd = to_le16((uint16_t)options->max_queue_depth);
	data->sgls = to_le32(controller->admin->ops->sgls &
			     ~(options->in_capsule_data_size ? 0 : NVME_SGLS_OFFSET));
	data->ioccsz =
		to_le32((sizeof(struct nvme_command) + options->in_capsule_data_size) / NVME_CAPSULE_UNIT);
	data->iorcsz = to_le32(sizeof(struct nvme_completion) / NVME_CAPSULE_UNIT);
	data->msdbd = 1;
	memcpy(data->vs, target_instance(), sizeof(struct nvme_instance));

	if (subsystem->is_discovery) {
		data->cntrltype = NVME_CNTRLTYPE_DISCOVERY;
		data->oaes = to_le32(NVME_AEC_DISCOVERY_CHANGE);
	} else {
		describe_io_controller(controller, data);
	}
}

static uint8_t reservation_capabilities(const struct controller *controller, const struct namespace *ns)
{
	if (!reservation_is_offered(ns, controller->options))
		return 0;
	return NVME_RESCAP_ALL_TYPES | NVME_RESCAP_IEKEY_1_3 | (ns->options.ptpl_file ? NVME_RESCAP_PTPL : 0);
}

static le16 zero_based(uint32_t blocks)
{
	return to_le16((uint16_t)(MIN(blocks, NVME_RW_MAX_BLOCKS) - 1));
}

static void describe_performance(const struct bdev *bdev, struct nvme_identify_namespace *data)
{
	const struct bdev_hints *hints = &bdev->hints;
	uint32_t physical = MAX(bdev->physical_block_size / bdev->block_size, 1);

	data->nsfeat |= NVME_NSFEAT_OPTPERF;
	data->npwg = zero_based(hints->preferred_write_granularity ?: physical);
	data->npwa = zero_based(hints->preferred_write_alignment ?: physical);
	data->npdg = zero_based(hints->preferred_unmap_granularity ?: physical);
	data->npda = zero_based(hints->preferred_unmap_alignment ?: physical);
	data->nows = zero_based(hints->optimal_write_size ?: physical);
	if (bdev->limits.boundary <= UINT16_MAX)
		data->noiob = to_le16((uint16_t)bdev->limits.boundary);
}

static void describe_independently(const struct controller *controller, const struct namespace *ns,
				   struct nvme_identify_independent_namespace *data)
{
	data->nmic = NVME_NMIC_SHARED;
	data->rescap = reservation_capabilities(controller, ns);
	data->anagrpid = to_le32(controller->subsystem->options.ana_reporting ? ns->options.anagrpid : 0);
	data->nsattr = ns->bdev->read_only ? NVME_NSATTR_WRITE_PROTECTED : 0;
	data->nstat = NVME_NSTAT_READY;
}

static void describe_namespace(const struct controller *controller, const struct namespace *ns,
			       struct nvme_identify_namespace *data)
{
	const struct bdev *bdev = ns->bdev;
	unsigned int access = controller->access[ns->options.nsid - 1];
	struct nvme_identify_independent_namespace common;
	uint64_t allocated;

	describe_independently(controller, ns, &common);
	data->nmic = common.nmic;
	data->rescap = common.rescap;
	data->anagrpid = common.anagrpid;
	data->nsattr = common.nsattr;

	data->nsze = data->ncap = to_le64(bdev->block_count);
	if (bdev_count_allocated(bdev, &allocated))
		data->nsfeat |= NVME_NSFEAT_THINP;
	if (!(access & (ACCESS_ANA_INACCESSIBLE | ACCESS_ANA_LOST)))
		data->nuse = to_le64(allocated);
	data->lbaf[0].lbads = (uint8_t)__builtin_ctz(bdev->block_size);
	memcpy(data->nguid, ns->options.nguid, sizeof(data->nguid));
	memcpy(data->eui64, ns->options.eui64, sizeof(data->eui64));
	if (bdev_supports(bdev, BDEV_IO_UNMAP) && bdev->unmapped_reads_zeros)
		data->dlfeat = NVME_DLFEAT_READ_ZEROES | NVME_DLFEAT_WRITE_ZEROES_DEAC;
	describe_performance(bdev, data);

	if (fused_is_offered(controller->options)) {
		data->nsfeat |= NVME_NSFEAT_NSABP;
		data->nacwu = zero_based(fused_max_blocks(bdev, controller->options));
	}
	if (io_offered_commands(controller->options) & NVME_ONCS_COPY) {
		data->mssrl = to_le16(COPY_MAX_RANGE_BLOCKS);
		data->mcl = to_le32(COPY_MAX_BLOCKS);
		data->msrc = COPY_MAX_RANGES - 1;
	}
}

static void write_descriptor(struct page *page, enum nvme_nidt type, const uint8_t *bytes, uint8_t length)
{
	page_write(page, &(struct nvme_namespace_descriptor){ .nidt = type, .nidl = length },
		   sizeof(struct nvme_namespace_descriptor));
	page_write(page, bytes, length);
}

static void list_descriptors(const struct namespace *ns, union identify_data *data)
{
	static const uint8_t none[sizeof(ns->options.nguid)];
	struct page page = { .iov = &(struct iovec){ data, sizeof(*data) }, .length = sizeof(*data) };

	if (memcmp(ns->options.eui64, none, sizeof(ns->options.eui64)) != 0)
		write_descriptor(&page, NVME_NIDT_EUI64, ns->options.eui64, sizeof(ns->options.eui64));
	if (memcmp(ns->options.nguid, none, sizeof(ns->options.nguid)) != 0)
		write_descriptor(&page, NVME_NIDT_NGUID, ns->options.nguid, sizeof(ns->options.nguid));
	write_descriptor(&page, NVME_NIDT_UUID, ns->options.uuid.bytes, sizeof(ns->options.uuid));
	write_descriptor(&page, NVME_NIDT_CSI, &(uint8_t){ NVME_CSI_NVM }, 1);
}

static enum nvme_status list_namespaces(struct request *request, union identify_data *data)
{
	const struct controller *controller = request->queue->controller;
	uint32_t after = from_le32(request->command.nsid);
	size_t count = 0;

	if (after >= NVME_NSID_ALL - 1)
		return REQUEST_SET_ERROR(request, NVME_STATUS_INVALID_NAMESPACE, nsid);
	for (uint32_t nsid = after + 1;
	     nsid <= controller->subsystem->options.max_namespaces && count < ARRAY_SIZE(data->nsids);
	     nsid++) {
		if (access_find(controller, nsid) || access_is_pending(controller, nsid))
			data->nsids[count++] = to_le32(nsid);
	}
	return NVME_STATUS_SUCCESS;
}

static enum nvme_status identify_namespace(struct request *request, union identify_data *data)
{
	const struct controller *controller = request->queue->controller;
	uint32_t nsid = from_le32(request->command.nsid);
	const struct namespace *ns = access_find(controller, nsid);
	uint8_t cns = request->command.identify.cns;

	if (nsid == 0 || nsid > controller->subsystem->options.max_namespaces)
		return REQUEST_SET_ERROR(request, NVME_STATUS_INVALID_NAMESPACE, nsid);
	/* Its size is unknown. Zeros, or Do Not Retry, would make Linux delete the disk. */
	if (access_is_pending(controller, nsid))
		return NVME_STATUS_NAMESPACE_NOT_READY;
	if (!ns && cns == NVME_CNS_NAMESPACE_DESCRIPTORS)
		return REQUEST_SET_ERROR(request, NVME_STATUS_INVALID_NAMESPACE, nsid);
	/* An inactive NSID gives zeros. So does CNS 05h, which is all about protection information. */
	if (ns && cns == NVME_CNS_NAMESPACE)
		describe_namespace(controller, ns, &data->ns);
	if (ns && cns == NVME_CNS_NAMESPACE_DESCRIPTORS)
		list_descriptors(ns, data);
	if (ns && cns == NVME_CNS_INDEPENDENT_NAMESPACE)
		describe_independently(controller, ns, &data->independent);
	return NVME_STATUS_SUCCESS;
}

static enum nvme_status fill(struct request *request, union identify_data *data)
{
	const struct controller *controller = request->queue->controller;
	const struct nvme_command_identify *identify = &request->command.identify;
	bool names_command_set =
		identify->cns >= NVME_CNS_CSI_NAMESPACE && identify->cns <= NVME_CNS_CSI_ACTIVE_NAMESPACES;

	if (controller->subsystem->is_discovery && identify->cns != NVME_CNS_CONTROLLER)
		return REQUEST_BAD_FIELD(request, identify.cns);
	if (names_command_set && identify->csi != NVME_CSI_NVM)
		return REQUEST_BAD_FIELD(request, identify.csi);
	switch (identify->cns) {
	case NVME_CNS_CONTROLLER:
		describe_controller(controller, &data->controller);
		return NVME_STATUS_SUCCESS;
	case NVME_CNS_CSI_CONTROLLER:
		data->nvm_controller.wzsl = controller->subsystem->options.wzsl;
		data->nvm_controller.dmrsl = to_le32(controller->subsystem->options.dmrsl);
		return NVME_STATUS_SUCCESS;
	case NVME_CNS_COMMAND_SETS:
		data->bytes[0] = 1 << NVME_CSI_NVM;
		return NVME_STATUS_SUCCESS;
	case NVME_CNS_ACTIVE_NAMESPACES:
	case NVME_CNS_CSI_ACTIVE_NAMESPACES:
		return list_namespaces(request, data);
	case NVME_CNS_NAMESPACE:
	case NVME_CNS_NAMESPACE_DESCRIPTORS:
	case NVME_CNS_CSI_NAMESPACE:
	case NVME_CNS_INDEPENDENT_NAMESPACE:
		return identify_namespace(request, data);
	default:
		return REQUEST_BAD_FIELD(request, identify.cns);
	}
}

enum nvme_status admin_identify(struct request *request)
{
	union identify_data data = { .bytes = { 0 } };
	enum nvme_status status = request_expect_length(request, sizeof(data));

	if (!status)
		status = fill(request, &data);
	if (!status)
		iov_scatter(&(struct iov_cursor){ request->iov, 0 }, &data, sizeof(data));
	return status;
}
