/* Takes a controller from a new admin queue to the point where I/O queues can be made. */
#include "host/path/init.h"

#include <string.h>

#include "nvme/registers.h"

/* Larger commands gain nothing, and a target that names no limit still has to find memory for each. */
#define MAX_TRANSFER (8 * MIB)
#define DEFAULT_MAX_TRANSFER MIB

uint32_t host_init_configuration(void)
{
	return NVME_CC_EN | nvme_field(NVME_CC_IOSQES, NVME_SQES) | nvme_field(NVME_CC_IOCQES, NVME_CQES);
}

static void version_read(struct host_sequence *sequence)
{
	sequence->ctrlr->version = (uint32_t)sequence->admin.result;
	host_step_identify(sequence, "Identify Controller", NVME_CNS_CONTROLLER, 0,
			   &sequence->ctrlr->identify, sequence->done);
}

static void await_ready(struct host_sequence *sequence);

static void readiness_read(struct host_sequence *sequence)
{
	uint64_t status = sequence->admin.result;

	if (status & NVME_CSTS_CFS)
		host_ctrlr_fail(sequence->ctrlr, -EIO, "the controller reports a fatal status when enabled");
	else if (status & NVME_CSTS_RDY)
		host_step_register(sequence, NVME_REGISTER_VS, NULL, version_read);
	else
		host_step_after(sequence, HOST_STATUS_POLL_INTERVAL, await_ready);
}

static void await_ready(struct host_sequence *sequence)
{
	host_step_register(sequence, NVME_REGISTER_CSTS, NULL, readiness_read);
}

static void capabilities_read(struct host_sequence *sequence)
{
	uint32_t configuration = host_init_configuration();

	sequence->ctrlr->cap = sequence->admin.result;
	if (nvme_field_get(sequence->ctrlr->cap, NVME_CAP_MPSMIN) != 0 ||
	    nvme_field_get(sequence->ctrlr->cap, NVME_CAP_MQES) == 0) {
		host_ctrlr_fail(sequence->ctrlr, -EOPNOTSUPP,
				"the controller takes no 4 KiB pages, or no queue of two entries");
		return;
	}
	if (!host_ctrlr_is_fabrics(sequence->ctrlr))
		sequence->ctrlr->deadline = host_ctrlr_now(sequence->ctrlr) +
					    sequence->ctrlr->endpoint->ready_timeout +
					    sequence->ctrlr->settings.connect_timeout;
	host_step_register(sequence, NVME_REGISTER_CC, &configuration, await_ready);
}

void host_init_enable(struct host_sequence *sequence, host_step_fn *done)
{
	host_sequence_begin(sequence, NULL, done);
	host_step_register(sequence, NVME_REGISTER_CAP, NULL, capabilities_read);
}

static void queues_granted(struct host_sequence *sequence)
{
	uint64_t result = sequence->admin.result;
	uint64_t count =
		host_min(nvme_field_get(result, NVME_QUEUES_NSQ), nvme_field_get(result, NVME_QUEUES_NCQ)) +
		1;

	sequence->ctrlr->endpoint->io_queue_count = MIN(count, HOST_MAX_QUEUES);
	sequence->done(sequence);
}

/* `nvm` is NULL if the controller has no such data. */
static void set_queue_count(struct host_sequence *sequence, const struct nvme_identify_nvm_controller *nvm)
{
	struct host_limits *limits = &sequence->ctrlr->limits;

	/* Some SSDs apply MDTS to Write Zeroes, though it carries no data. */
	limits->max_write_zeroes = host_ctrlr_is_fabrics(sequence->ctrlr) ? UINT64_MAX : limits->max_transfer;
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
	host_step_feature(sequence, "Set Features (Number of Queues)", NVME_ADMIN_SET_FEATURES,
			  NVME_FEATURE_NUMBER_OF_QUEUES,
			  nvme_field(NVME_QUEUES_NSQ, HOST_MAX_QUEUES - 1) |
				  nvme_field(NVME_QUEUES_NCQ, HOST_MAX_QUEUES - 1),
			  queues_granted);
}

static void command_set_identified(struct host_sequence *sequence)
{
	set_queue_count(sequence, host_step_succeeded(sequence) ? &sequence->data.nvm : NULL);
}

void host_init_io(struct host_sequence *sequence, host_step_fn *done)
{
	host_sequence_begin(sequence, NULL, done);
	/* An older controller would decode only the low bits of CNS. */
	if (sequence->ctrlr->version < NVME_VERSION(1, 2, 0))
		set_queue_count(sequence, NULL);
	else
		host_step_identify(sequence, NULL, NVME_CNS_CSI_CONTROLLER, 0, &sequence->data,
				   command_set_identified);
}

bool host_init_has_io(const struct host_ctrlr *ctrlr)
{
	uint8_t type = ctrlr->identify.cntrltype;

	return type != NVME_CNTRLTYPE_DISCOVERY && type != NVME_CNTRLTYPE_ADMIN &&
	       strcmp(ctrlr->settings.endpoint.id.subnqn, NVME_DISCOVERY_NQN) != 0;
}

void host_init_read_limits(struct host_ctrlr *ctrlr)
{
	const struct nvme_identify_controller *identify = &ctrlr->identify;
	const struct nvme_instance *instance = (const void *)identify->vs;
	uint64_t transfer =
		identify->mdts ? (uint64_t)NVME_PAGE_SIZE << MIN(identify->mdts, 32) : DEFAULT_MAX_TRANSFER;

	if (ctrlr->endpoint->max_transfer)
		transfer = MIN(transfer, ctrlr->endpoint->max_transfer);
	ctrlr->limits = (struct host_limits){ .max_transfer = MIN(transfer, MAX_TRANSFER) };
	for (size_t i = 0; i < ARRAY_SIZE(identify->crdt); i++)
		ctrlr->limits.retry_delays[i + 1] =
			(uint64_t)from_le16(identify->crdt[i]) * NVME_CRDT_UNIT_MS * MILLISECOND;
	if (memcmp(instance->signature, NVME_INSTANCE_SIGNATURE, sizeof(instance->signature)) == 0) {
		memcpy(&ctrlr->limits.instance, instance->uuid, sizeof(instance->uuid));
		memcpy(&ctrlr->limits.boot_id, instance->boot_id, sizeof(instance->boot_id));
	}
	if (!host_ctrlr_is_fabrics(ctrlr))
		ctrlr->id = from_le16(identify->cntlid);
}
