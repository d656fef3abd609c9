/* The PCIe transport's device: opening it, its registers, its queues, and its removal. */
#include "host/transport/pcie.h"

#include <errno.h>
#include <stdlib.h>

#include <rte_io.h>

#include "host/quirks.h"
#include "nvme/registers.h"

#define NVME_PCI_CLASS 0x010802
#define STATUS_POLL_INTERVAL (2 * MILLISECOND)

static struct pcie_endpoint *endpoint_of(struct host_endpoint *base)
{
	return container_of(base, struct pcie_endpoint, base);
}

static int create_domain(void *key, struct host_domain **domain, struct error *error)
{
	*domain = calloc(1, sizeof(**domain));
	return *domain ? 0 : error_set(error, -ENOMEM, "out of memory");
}

static void destroy_domain(struct host_domain *domain)
{
	free(domain);
}

static int map(struct host_domain *domain, struct host_mapping *mapping, struct error *error)
{
	struct env_dma *dma = NULL;
	int result = env_dma_map(mapping->start, mapping->length, &dma, &mapping->device_address, error);

	mapping->handle = dma;
	return result;
}

static void unmap(struct host_domain *domain, struct host_mapping *mapping)
{
	env_dma_unmap(mapping->handle);
}

static const struct host_domain_ops iommu_ops = { create_domain, destroy_domain, map, unmap };

uint32_t pcie_read_register(const struct pcie_endpoint *endpoint, uint32_t offset)
{
	return le32toh(rte_read32((char *)endpoint->device.registers.base + offset));
}

void pcie_write_register(const struct pcie_endpoint *endpoint, uint32_t offset, uint32_t value)
{
	rte_write32(htole32(value), (char *)endpoint->device.registers.base + offset);
}

/* In halves, low first: not every device takes 64 bits at once. */
static uint64_t read_wide_register(const struct pcie_endpoint *endpoint, uint32_t offset)
{
	uint64_t low = pcie_read_register(endpoint, offset);

	return low | (uint64_t)pcie_read_register(endpoint, offset + 4) << 32;
}

static void write_wide_register(const struct pcie_endpoint *endpoint, uint32_t offset, uint64_t value)
{
	pcie_write_register(endpoint, offset, (uint32_t)value);
	pcie_write_register(endpoint, offset + 4, (uint32_t)(value >> 32));
}

static int access_register(struct host_endpoint *base, uint32_t offset, unsigned int size, bool write,
			   uint64_t *value, struct error *error)
{
	struct pcie_endpoint *endpoint = endpoint_of(base);
	uint32_t status;

	if (write && size == sizeof(uint64_t))
		write_wide_register(endpoint, offset, *value);
	else if (write)
		pcie_write_register(endpoint, offset, (uint32_t)*value);
	else
		*value = size == sizeof(uint64_t) ? read_wide_register(endpoint, offset)
						  : pcie_read_register(endpoint, offset);
	if (write && offset == NVME_REGISTER_CC)
		endpoint->reset.enabled_at = clock_now();
	return pcie_read_status(endpoint, &status, error);
}

static void close_endpoint(struct host_endpoint *base)
{
	struct pcie_endpoint *endpoint = endpoint_of(base);

	if (endpoint->domain)
		host_domain_put(endpoint->domain);
	env_pci_close(&endpoint->device);
	free(endpoint);
}

static int check_registers(struct pcie_endpoint *endpoint, struct error *error)
{
	size_t size = endpoint->device.registers.size;

	if (size > NVME_REGISTER_DOORBELLS)
		endpoint->cap = read_wide_register(endpoint, NVME_REGISTER_CAP);
	if (endpoint->cap == UINT64_MAX)
		return error_set(error, -ENODEV,
				 "its registers read all ones: it has been removed, or has failed");
	if (nvme_cq_doorbell_offset(endpoint->cap, 1) >= size)
		return error_set(error, -EPROTO, "its %zu bytes of registers have no room for doorbells",
				 size);
	return 0;
}

static int open_endpoint(struct host_memory *memory, const struct host_endpoint_settings *settings,
			 struct host_endpoint **base, struct error *error)
{
	struct pcie_endpoint *endpoint = calloc(1, sizeof(*endpoint));

	if (!endpoint)
		return error_set(error, -ENOMEM, "out of memory");
	list_init(&endpoint->rings);
	if (env_pci_open(&endpoint->device, settings->id.address.traddr, NVME_PCI_CLASS, "an NVMe controller",
			 error) < 0 ||
	    check_registers(endpoint, error) < 0 ||
	    host_domain_get(memory, &iommu_ops, NULL, &endpoint->domain, error) < 0) {
		close_endpoint(&endpoint->base);
		return error->code;
	}
	endpoint->base.max_transfer = PCIE_MAX_TRANSFER;
	endpoint->base.numa_node = endpoint->device.numa_node;
	endpoint->base.quirks = host_quirks_find(endpoint->device.vendor_id, endpoint->device.device_id);
	pcie_read_timeouts(endpoint);
	*base = &endpoint->base;
	return 0;
}

static uint32_t sgl_alignment(const struct host_endpoint *endpoint)
{
	if (endpoint->quirks & HOST_QUIRK_NO_SGL)
		return 0;
	switch (from_le32(endpoint->identify->sgls) & NVME_SGLS_SUPPORT) {
	case NVME_SGLS_BYTE_ALIGNED:
		return 1;
	case NVME_SGLS_DWORD_ALIGNED:
		return 4;
	default:
		return 0;
	}
}

static void free_queue(struct pcie_queue *queue)
{
	free(queue->unsent);
	free(queue->parked);
	free(queue);
}

static int open_queue(struct host_endpoint *base, const struct host_qpair_settings *settings,
		      struct host_transport_queue **result, struct error *error)
{
	struct pcie_queue *queue = malloc(sizeof(*queue));

	if (!queue)
		return error_set(error, -ENOMEM, "no memory for a queue");
	*queue = (struct pcie_queue){
		.base = { .depth = settings->depth, .domain = endpoint_of(base)->domain },
		.endpoint = endpoint_of(base),
		.sgl_alignment = settings->id > 0 ? sgl_alignment(base) : 0,
		.unsent = calloc(settings->depth, sizeof(struct host_request *)),
		.parked = calloc(settings->depth, sizeof(*queue->parked)),
		.id = settings->id,
		.wake_fd = settings->wake_fd,
		.interrupt_fd = -1,
	};
	if (!queue->unsent || !queue->parked) {
		free_queue(queue);
		return error_set(error, -ENOMEM, "no memory for a queue");
	}
	*result = &queue->base;
	return 0;
}

static int connect_admin_queue(struct pcie_queue *queue, struct error *error)
{
	struct pcie_endpoint *endpoint = queue->endpoint;
	int result = pcie_reset(endpoint, error);

	queue->has_stopped = result < 0 && result != -EINPROGRESS;
	if (result < 0)
		return result;
	if (pcie_ring_join(queue, error) < 0)
		return error->code;

	const struct pcie_ring *ring = queue->ring;

	pcie_write_register(endpoint, NVME_REGISTER_AQA,
			    nvme_field(NVME_AQA_ASQS, ring->size - 1) |
				    nvme_field(NVME_AQA_ACQS, ring->size - 1));
	write_wide_register(endpoint, NVME_REGISTER_ASQ, ring->memory.iova);
	write_wide_register(endpoint, NVME_REGISTER_ACQ, pcie_completions_iova(ring));
	return env_pci_set_bus_master(&endpoint->device, true, error);
}

static int connect_io_queue(struct pcie_queue *queue, struct error *error)
{
	int result = queue->ring ? 0 : pcie_ring_join(queue, error);

	return result < 0 ? result : pcie_ring_create(queue->ring, error);
}

static int connect_queue(struct host_transport_queue *base, struct error *error)
{
	struct pcie_queue *queue = pcie_queue_of(base);
	int result = queue->id == 0 ? connect_admin_queue(queue, error) : connect_io_queue(queue, error);

	queue->ready = result == 0;
	return result;
}

/* Returns true once the device can no longer touch memory. */
static bool stop_device(struct pcie_queue *admin)
{
	struct pcie_endpoint *endpoint = admin->endpoint;
	struct error ignored;

	if (endpoint->device.fd < 0)
		return true;
	if (!admin->has_stopped && pcie_reset(endpoint, &ignored) == -EINPROGRESS)
		return false;
	admin->has_stopped = true;
	pcie_stop_dma(endpoint);
	if (endpoint->gone)
		env_pci_release(&endpoint->device);
	return true;
}

static enum host_close close_queue(struct host_transport_queue *base)
{
	struct pcie_queue *queue = pcie_queue_of(base);

	queue->ready = false;
	if ((queue->id == 0 && !stop_device(queue)) || !pcie_ring_leave(queue))
		return HOST_CLOSE_PENDING;
	free_queue(queue);
	return HOST_CLOSE_DONE;
}

static int poll_queue(struct host_transport_queue *base, struct error *error)
{
	struct pcie_queue *queue = pcie_queue_of(base);
	int result = pcie_reap(queue, error);
	uint32_t status;

	if (likely(queue->id > 0))
		return result;
	if (pcie_read_status(queue->endpoint, &status, error) < 0)
		return error->code;
	return status & NVME_CSTS_CFS ? error_set(error, -EIO, "the controller reports a fatal status")
				      : result;
}

static uint64_t arm_queue(struct host_transport_queue *base)
{
	struct pcie_queue *queue = pcie_queue_of(base);

	base->pollfds[1] = (struct pollfd){ .fd = queue->endpoint->device.request_fd,
					    .events = queue->ready && queue->id == 0 ? POLLIN : 0 };
	if (queue->ready)
		return pcie_prepare_sleep(queue);
	base->pollfds[0].events = 0;
	return queue->ring && queue->ring->admin_in_flight ? NEVER : STATUS_POLL_INTERVAL;
}

const struct host_transport host_pcie_transport = {
	.open = open_endpoint,
	.close = close_endpoint,
	.queue_open = open_queue,
	.queue_connect = connect_queue,
	.queue_close = close_queue,
	.submit = pcie_submit,
	.flush = pcie_flush,
	.poll = poll_queue,
	.arm = arm_queue,
	.fit = pcie_fit,
	.access_register = access_register,
	.shares_queues = true,
};
