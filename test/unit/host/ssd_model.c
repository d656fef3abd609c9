/* The registers, queues and resets of the SSDs in software. An address for them is an ordinary one. */
#include "ssd_model.h"

#include "unit.h"

#include <sys/eventfd.h>
#include <unistd.h>

#define FUNCTION_RESET_TIME (200 * MILLISECOND)

struct model_ssd model_ssds[MODEL_SSDS];

static _Atomic uint64_t now = SECOND;

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name) */
int clock_gettime(clockid_t clock, struct timespec *time)
{
	*time = (struct timespec){ (time_t)(now / SECOND), (long)(now % SECOND) };
	return 0;
}

static le32 *register_at(struct model_ssd *ssd, size_t offset)
{
	return (le32 *)((char *)ssd->registers + offset);
}

static void *address_of(uint64_t iova)
{
	return (void *)(uintptr_t)iova; /* NOLINT(performance-no-int-to-ptr) */
}

static void *address_in(struct model_ssd *ssd, size_t offset)
{
	return address_of(from_le64(*(le64 *)register_at(ssd, offset)));
}

/* VFIO */

static struct model_ssd *ssd_of(const struct env_pci_device *device)
{
	return &model_ssds[device->group];
}

int env_pci_open(struct env_pci_device *device, const char *address, uint32_t class, const char *kind,
		 struct error *error)
{
	int index = strcmp(address, "0000:01:00.0") != 0;
	struct model_ssd *ssd = &model_ssds[index];

	*device = (struct env_pci_device){ .vendor_id = ssd->vendor_id,
					   .device_id = ssd->device_id,
					   .registers = { ssd->registers, sizeof(ssd->registers) },
					   .vectors = MODEL_QUEUES,
					   .request_fd = eventfd(0, EFD_NONBLOCK),
					   .group = index };
	*(le64 *)register_at(ssd, NVME_REGISTER_CAP) = to_le64(ssd->cap);
	*register_at(ssd, NVME_REGISTER_VS) = to_le32(NVME_VERSION(2, 0, 0));
	*register_at(ssd, NVME_REGISTER_CRTO) = to_le32(ssd->crto);
	ssd->device = device;
	return 0;
}

void env_pci_release(struct env_pci_device *device)
{
	device->fd = -1;
}

void env_pci_close(struct env_pci_device *device)
{
	close(device->request_fd);
	ssd_of(device)->device = NULL;
}

int env_pci_set_bus_master(struct env_pci_device *device, bool on, struct error *error)
{
	assert_false(ssd_of(device)->is_resetting);
	ssd_of(device)->is_bus_master = on;
	return 0;
}

int env_pci_reset(struct env_pci_device *device)
{
	sem_wait(&ssd_of(device)->reset_may_end);
	return ssd_of(device)->reset_result;
}

int env_pci_route_vector(struct env_pci_device *device, unsigned int vector, int event_fd,
			 struct error *error)
{
	assert_false(ssd_of(device)->is_resetting);
	ssd_of(device)->vectors[vector] = event_fd;
	return 0;
}

void env_pci_mask_vector(struct env_pci_device *device, unsigned int vector, bool masked)
{
	ssd_of(device)->mask_writes++;
	now += ssd_of(device)->mask_time;
}

int env_dma_map(void *start, size_t length, struct env_dma **dma, uint64_t *iova, struct error *error)
{
	*iova = (uintptr_t)start;
	return 0;
}

void env_dma_unmap(struct env_dma *dma)
{
}

/* Commands */

static enum nvme_status identify(const struct model_ssd *ssd, const struct nvme_command *command)
{
	void *data = address_of(from_le64(command->dptr.prp1));

	memset(data, 0, NVME_IDENTIFY_SIZE);
	if (command->identify.cns == NVME_CNS_CONTROLLER)
		memcpy(data, &ssd->identify, sizeof(ssd->identify));
	else if (command->identify.cns == NVME_CNS_NAMESPACE)
		memcpy(data, &ssd->ns, sizeof(ssd->ns));
	else if (command->identify.cns == NVME_CNS_ACTIVE_NAMESPACES)
		*(le32 *)data = to_le32(1);
	else if (command->identify.cns == NVME_CNS_NAMESPACE_DESCRIPTORS && ssd->fails_descriptor_list)
		return NVME_STATUS_INTERNAL_ERROR;
	return NVME_STATUS_SUCCESS;
}

static void make_queue(struct model_ssd *ssd, uint16_t id, void *completions, uint32_t size)
{
	ssd->queues[id] = (struct model_queue){ .completions = completions, .size = size, .phase = 1 };
}

static enum nvme_status administer(struct model_ssd *ssd, const struct nvme_command *command)
{
	uint16_t id = from_le16(command->create_queue.qid);
	void *memory = address_of(from_le64(command->dptr.prp1));

	if (command->opcode == NVME_ADMIN_IDENTIFY)
		return identify(ssd, command);
	if (command->opcode == NVME_ADMIN_CREATE_CQ)
		make_queue(ssd, id, memory, from_le16(command->create_queue.qsize) + 1U);
	if (command->opcode == NVME_ADMIN_CREATE_SQ) {
		ssd->queues[id].commands = memory;
		*register_at(ssd, nvme_sq_doorbell_offset(ssd->cap, id)) = to_le32(0);
	}
	if (command->opcode == NVME_ADMIN_DELETE_SQ)
		ssd->queues[id].commands = NULL;
	return NVME_STATUS_SUCCESS;
}

/* Every result is that of Set Features (Number of Queues). No I/O moves any data. */
static void serve(struct model_ssd *ssd, uint16_t id)
{
	struct model_queue *queue = &ssd->queues[id];
	uint32_t tail = from_le32(*register_at(ssd, nvme_sq_doorbell_offset(ssd->cap, id)));

	for (; queue->commands && queue->position != tail;
	     queue->position = (queue->position + 1) % queue->size) {
		const struct nvme_command *command = &queue->commands[queue->position];
		enum nvme_status status = id == 0 ? administer(ssd, command) : NVME_STATUS_SUCCESS;

		ssd->io_commands += id > 0;
		ssd->sgl_commands += (command->flags & NVME_PSDT) != NVME_PSDT_PRP;
		queue->completions[queue->tail] = (struct nvme_completion){
			.result = to_le64((MODEL_QUEUES - 2) * UINT64_C(0x10001)),
			.cid = command->cid,
			.status = to_le16(status << 1 | queue->phase),
		};
		queue->tail = (queue->tail + 1) % queue->size;
		queue->phase ^= queue->tail == 0;
		ssd->interrupts += eventfd_write(ssd->vectors[id], 1) == 0;
	}
}

/* Registers */

static bool has_passed(const struct model_ssd *ssd, uint64_t time)
{
	return now - ssd->changed_at >= time;
}

static void note_configuration(struct model_ssd *ssd)
{
	uint32_t configuration = from_le32(*register_at(ssd, NVME_REGISTER_CC));

	if (configuration == ssd->configuration)
		return;
	if (!(configuration & NVME_CC_EN)) {
		ssd->interrupted_enables += !(ssd->status & NVME_CSTS_RDY);
		memset(ssd->queues, 0, sizeof(ssd->queues));
	}
	ssd->configuration = configuration;
	ssd->changed_at = now;
}

static void follow_configuration(struct model_ssd *ssd)
{
	if (!(ssd->configuration & NVME_CC_EN)) {
		if (has_passed(ssd, ssd->disable_time))
			ssd->status = 0;
	} else if (ssd->configuration & NVME_CC_SHN) {
		if (!(ssd->status & NVME_CSTS_SHST) && has_passed(ssd, ssd->shutdown_time)) {
			ssd->status |= nvme_field(NVME_CSTS_SHST, NVME_SHST_COMPLETE);
			ssd->finished_shutdowns++;
		}
	} else if (!(ssd->status & NVME_CSTS_RDY) && has_passed(ssd, ssd->enable_time)) {
		uint32_t sizes = from_le32(*register_at(ssd, NVME_REGISTER_AQA));

		make_queue(ssd, 0, address_in(ssd, NVME_REGISTER_ACQ),
			   nvme_field_get(sizes, NVME_AQA_ACQS) + 1);
		ssd->queues[0].commands = address_in(ssd, NVME_REGISTER_ASQ);
		*register_at(ssd, nvme_sq_doorbell_offset(ssd->cap, 0)) = to_le32(0);
		ssd->status = NVME_CSTS_RDY;
	}
}

static bool driver_awaits_reset(const struct model_ssd *ssd)
{
	return ssd->device &&
	       container_of(ssd->device, struct pcie_endpoint, device)->reset.stage == PCIE_RESET_FUNCTION;
}

/* It goes by the driver's state, since the thread that calls env_pci_reset() runs in real time. */
static void follow_function_reset(struct model_ssd *ssd)
{
	if (!ssd->driver_waited && driver_awaits_reset(ssd)) {
		assert_false(ssd->is_bus_master);
		ssd->is_resetting = true;
		ssd->reset_began = now;
		ssd->function_resets++;
	}
	ssd->driver_waited = driver_awaits_reset(ssd);
	if (!ssd->is_resetting || now < ssd->reset_began + FUNCTION_RESET_TIME)
		return;
	if (ssd->reset_result == 0 && !ssd->stays_hung) {
		ssd->is_hung = false;
		ssd->status = 0;
	}
	ssd->is_resetting = false;
	ssd->reset_ended = now;
	sem_post(&ssd->reset_may_end);
}

static void advance(struct model_ssd *ssd)
{
	note_configuration(ssd);
	follow_function_reset(ssd);
	if (!ssd->is_hung)
		follow_configuration(ssd);
	for (uint16_t id = 0; id < MODEL_QUEUES && !ssd->is_hung && ssd->is_bus_master; id++)
		serve(ssd, id);

	bool is_silent = ssd->is_resetting ||
			 (!(ssd->configuration & NVME_CC_EN) && !has_passed(ssd, ssd->silent_time));

	*register_at(ssd, NVME_REGISTER_CSTS) = to_le32(is_silent ? UINT32_MAX : ssd->status);
}

void model_advance(uint64_t time)
{
	for (struct model_ssd *ssd = model_ssds; ssd < model_ssds + MODEL_SSDS; ssd++) {
		advance(ssd);
		/* The clock all but stands while that thread has yet to end. */
		if (ssd->driver_waited && !ssd->is_resetting) {
			time = 10 * MICROSECOND;
			usleep(100);
		}
	}
	now += time;
}

void model_init(void)
{
	now += 10 * SECOND;
	for (struct model_ssd *ssd = model_ssds; ssd < model_ssds + MODEL_SSDS; ssd++) {
		*ssd = (struct model_ssd){
			.cap = nvme_field(NVME_CAP_MQES, 63) | nvme_field(NVME_CAP_TO, 40),
			.identify = { .sn = "one",
				      .subnqn = "nqn.2016-06.io.example:every-unit",
				      .oncs = to_le16(NVME_ONCS_WRITE_ZEROES),
				      .sgls = to_le32(NVME_SGLS_BYTE_ALIGNED) },
			.ns = { .nsze = to_le64(1 << 20), .nguid = { 1 }, .lbaf = { { .lbads = 9 } } },
		};
		sem_init(&ssd->reset_may_end, 0, 0);
	}
}
