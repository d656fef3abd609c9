/* Which ring a queue uses, and the making and deleting of rings. */
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <unistd.h>

#include "host/transport/pcie.h"
#include "nvme/registers.h"

#define SHARED_RING_SIZE 1024U

static int alloc_memory(struct pcie_memory *memory, size_t size, struct error *error)
{
	void *address = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (address == MAP_FAILED)
		return error_set_errno(error, -errno, "cannot allocate a queue");
	madvise(address, size, MADV_DONTFORK);
	memory->address = address;
	memory->size = size;
	return env_dma_map(address, size, &memory->dma, &memory->iova, error);
}

static void free_memory(struct pcie_memory *memory)
{
	env_dma_unmap(memory->dma);
	if (memory->address)
		munmap(memory->address, memory->size);
	*memory = (struct pcie_memory){ 0 };
}

/* A ring needs its doorbells and, unless the device has too few for any, a vector. */
static uint32_t count_rings(const struct pcie_endpoint *endpoint)
{
	uint32_t count = endpoint->base.io_queue_count;

	if (endpoint->device.vectors > 1)
		count = MIN(count, endpoint->device.vectors - 1);
	while (count > 1 && nvme_cq_doorbell_offset(endpoint->cap, count) >= endpoint->device.registers.size)
		count--;
	return count;
}

/*
 * A ring cannot gain a lock while a thread uses it without one. So the lower half of the rings are for one
 * queue each, and the upper half take all further queues in turn.
 */
static uint16_t choose_ring(struct pcie_endpoint *endpoint, uint16_t queue_id, bool *shared)
{
	if (queue_id > 0 && endpoint->ring_count == 0)
		endpoint->ring_count = count_rings(endpoint);

	uint32_t exclusive = endpoint->ring_count / 2;

	*shared = queue_id > exclusive;
	return *shared ? exclusive + 1 + (queue_id - exclusive - 1) % (endpoint->ring_count - exclusive)
		       : queue_id;
}

static void stop_ring(struct pcie_ring *ring)
{
	struct error ignored;

	pcie_ring_lock(ring);
	atomic_store(&ring->stopped, true);
	pcie_ring_unlock(ring);
	if (ring->interrupt_fd >= 0)
		env_pci_route_vector(&ring->endpoint->device, ring->id, -1, &ignored);
	ring->stage = PCIE_RING_ABSENT;
	list_remove(&ring->link);
}

void pcie_rings_stop(struct pcie_endpoint *endpoint)
{
	list_for_each_safe(struct pcie_ring, ring, &endpoint->rings, link)
		stop_ring(ring);
}

static void free_ring(struct pcie_ring *ring)
{
	if (list_is_linked(&ring->link))
		stop_ring(ring);
	if (ring->interrupt_fd >= 0)
		close(ring->interrupt_fd);
	free_memory(&ring->memory);
	pthread_mutex_destroy(&ring->lock);
	free(ring);
}

static int init_ring(struct pcie_ring *ring, struct error *error)
{
	struct pcie_endpoint *endpoint = ring->endpoint;
	char *registers = endpoint->device.registers.base;
	size_t commands_size = ROUND_UP(ring->size * sizeof(*ring->commands), NVME_PAGE_SIZE);

	if (alloc_memory(&ring->memory, commands_size + ring->size * sizeof(*ring->completions), error) < 0)
		return error->code;
	ring->commands = (struct nvme_command *)ring->memory.address;
	ring->completions = (struct nvme_completion *)(ring->memory.address + commands_size);
	ring->tail_doorbell = registers + nvme_sq_doorbell_offset(endpoint->cap, ring->id);
	ring->head_doorbell = registers + nvme_cq_doorbell_offset(endpoint->cap, ring->id);
	if (ring->id >= endpoint->device.vectors)
		return 0;
	ring->interrupt_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	if (ring->interrupt_fd < 0)
		return error_set_errno(error, -errno, "cannot make a descriptor for an interrupt");
	return env_pci_route_vector(&endpoint->device, ring->id, ring->interrupt_fd, error);
}

static struct pcie_ring *make_ring(struct pcie_queue *queue, uint16_t id, bool shared, struct error *error)
{
	struct pcie_endpoint *endpoint = queue->endpoint;
	uint32_t largest = (uint32_t)nvme_field_get(endpoint->cap, NVME_CAP_MQES) + 1;
	struct pcie_ring *ring = malloc(sizeof(*ring));

	if (!ring) {
		error_format(error, -ENOMEM, "no memory for a queue");
		return NULL;
	}
	*ring = (struct pcie_ring){ .endpoint = endpoint,
				    .id = id,
				    .size = queue->base.depth + 1,
				    .phase = NVME_COMPLETION_PHASE,
				    .polls_to_mask = PCIE_MIN_POLLS_TO_MASK,
				    .shared = shared,
				    .lock = PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP,
				    .interrupt_fd = -1 };
	if (shared)
		ring->size = MAX(ring->size, MIN(largest, SHARED_RING_SIZE));
	list_init(&ring->queues);
	list_append(&endpoint->rings, &ring->link);
	if (init_ring(ring, error) == 0)
		return ring;
	free_ring(ring);
	return NULL;
}

static void set_owner(struct pcie_ring *ring, const struct pcie_queue *queue, struct pcie_queue *owner)
{
	for (uint32_t cid = 0; cid < queue->base.depth; cid += PCIE_CID_BLOCK)
		ring->owners[(queue->base.abort_first_cid + cid) / PCIE_CID_BLOCK] = owner;
}

static int find_command_ids(const struct pcie_ring *ring, struct pcie_queue *queue, struct error *error)
{
	uint32_t needed = DIV_ROUND_UP(queue->base.depth, PCIE_CID_BLOCK);
	uint32_t run = 0;

	for (uint32_t block = 0; block < PCIE_CID_BLOCKS; block++) {
		run = ring->owners[block] ? 0 : run + 1;
		if (run == needed) {
			queue->base.abort_first_cid = (block + 1 - needed) * PCIE_CID_BLOCK;
			return 0;
		}
	}
	return error_set(error, -ENOSPC, "the device has no command IDs left: use fewer or shallower queues");
}

static int attach_queue(struct pcie_queue *queue, struct pcie_ring *ring, struct error *error)
{
	queue->base.depth = MIN(queue->base.depth, ring->size - 1);
	queue->base.abort_sqid = ring->id;
	if (find_command_ids(ring, queue, error) < 0)
		return error->code;
	pcie_ring_lock(ring);
	set_owner(ring, queue, queue);
	list_append(&ring->queues, &queue->link);
	pcie_ring_unlock(ring);
	queue->ring = ring;
	if (ring->interrupt_fd >= 0) {
		queue->interrupt_fd = fcntl(ring->interrupt_fd, F_DUPFD_CLOEXEC, 0);
		if (queue->interrupt_fd < 0)
			return error_set_errno(error, -errno, "cannot make a descriptor for an interrupt");
	}
	return alloc_memory(&queue->lists, queue->base.depth * PCIE_LIST_SIZE, error);
}

int pcie_ring_join(struct pcie_queue *queue, struct error *error)
{
	bool shared;
	uint16_t id = choose_ring(queue->endpoint, queue->id, &shared);

	list_for_each(struct pcie_ring, ring, &queue->endpoint->rings, link) {
		if (ring->id == id)
			return ring->deleting ? -EINPROGRESS : attach_queue(queue, ring, error);
	}

	struct pcie_ring *ring = make_ring(queue, id, shared, error);

	return ring ? attach_queue(queue, ring, error) : error->code;
}

static void step_done(struct host_admin *admin, int failure)
{
	struct pcie_ring *ring = container_of(admin, struct pcie_ring, admin);
	uint8_t opcode = admin->command.opcode;

	ring->admin_in_flight = false;
	if (failure)
		return;
	/* A ring that the device will not delete is idle, and the IOMMU guards its memory. */
	if (opcode == NVME_ADMIN_DELETE_SQ || opcode == NVME_ADMIN_DELETE_CQ)
		ring->stage--;
	else if (nvme_status_code(admin->status) == NVME_STATUS_SUCCESS)
		ring->stage++;
	else
		ring->refused = true;
}

/* If the admin queue is closing, nothing is sent, and the ring stops with the device. */
static void step(struct pcie_ring *ring, struct nvme_command command)
{
	struct host_endpoint *endpoint = &ring->endpoint->base;

	command.create_queue.qid = to_le16(ring->id);
	ring->admin = (struct host_admin){ .command = command, .done = step_done };
	ring->admin_in_flight = endpoint->send_admin(endpoint->admin_context, &ring->admin);
}

static struct nvme_command create_command(const struct pcie_ring *ring)
{
	struct nvme_command command = { .create_queue.qsize = to_le16(ring->size - 1) };
	bool interrupts = ring->interrupt_fd >= 0;

	if (ring->stage == PCIE_RING_ABSENT) {
		command.opcode = NVME_ADMIN_CREATE_CQ;
		command.dptr.prp1 = to_le64(pcie_completions_iova(ring));
		command.create_queue.flags = to_le16(NVME_QUEUE_PC | (interrupts ? NVME_QUEUE_IEN : 0));
		command.create_queue.iv = to_le16(interrupts ? ring->id : 0);
	} else {
		command.opcode = NVME_ADMIN_CREATE_SQ;
		command.dptr.prp1 = to_le64(ring->memory.iova);
		command.create_queue.flags = to_le16(NVME_QUEUE_PC);
		command.create_queue.cqid = to_le16(ring->id);
	}
	return command;
}

int pcie_ring_create(struct pcie_ring *ring, struct error *error)
{
	if (ring->refused) {
		ring->deleting = true;
		return error_set(error, -EIO, "the device refuses queue %u: %s", ring->id,
				 nvme_status_name(ring->admin.status));
	}
	if (ring->stage == PCIE_RING_CREATED)
		return 0;
	if (!ring->admin_in_flight)
		step(ring, create_command(ring));
	return -EINPROGRESS;
}

static bool delete_ring(struct pcie_ring *ring)
{
	ring->deleting = true;
	if (ring->admin_in_flight)
		return false;
	if (ring->stage == PCIE_RING_ABSENT)
		return true;
	step(ring,
	     (struct nvme_command){ .opcode = ring->stage == PCIE_RING_CREATED ? NVME_ADMIN_DELETE_SQ
									       : NVME_ADMIN_DELETE_CQ });
	return false;
}

bool pcie_ring_leave(struct pcie_queue *queue)
{
	struct pcie_ring *ring = queue->ring;

	if (!ring)
		return true;

	bool is_last = ring->queues.next == ring->queues.previous;
	/* Until its reset has ended, a controller may still write what it has fetched. */
	bool has_stopped = atomic_load(&ring->stopped) && queue->endpoint->reset.stage != PCIE_RESET_FUNCTION;

	if ((queue->outstanding > 0 && !has_stopped) || (is_last && !delete_ring(ring)))
		return false;
	pcie_ring_lock(ring);
	ring->sleepers -= queue->sleeping;
	set_owner(ring, queue, NULL);
	list_remove(&queue->link);
	pcie_ring_unlock(ring);
	if (queue->interrupt_fd >= 0)
		close(queue->interrupt_fd);
	free_memory(&queue->lists);
	if (is_last)
		free_ring(ring);
	return true;
}
