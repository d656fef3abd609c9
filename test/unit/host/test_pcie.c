/* The PCIe transport's rings and data pointers, against a device in software that is strict about both. */
#include "unit.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "host/transport/pcie.h"
#include "nvme/registers.h"

#define MEMORY_SIZE (4 * MIB)
#define RING_SIZE 16
#define DEPTH 12
#define QUEUES 3
#define MAX_PIECES 300

struct user {
	struct pcie_queue queue;
	struct host_request requests[DEPTH];
	struct host_request *unsent[DEPTH];
	struct nvme_completion parked[DEPTH];
	struct iovec iov[DEPTH][MAX_PIECES];
	bool is_asleep;
};

static struct {
	uint64_t seed;
	char *memory;
	uint64_t iova;
	uint32_t registers[2 * NVME_REGISTER_DOORBELLS / sizeof(uint32_t)];
	struct host_memory regions;
	struct pcie_endpoint endpoint;
	struct user users[QUEUES];
	struct pcie_ring *ring;

	/* The device's. */
	uint32_t fetched;
	uint32_t written;
	uint16_t held[RING_SIZE];
	uint32_t held_count;
} rig;

static uint32_t pick(uint32_t limit)
{
	return (uint32_t)random_below(&rig.seed, limit);
}

static int create(void *key, struct host_domain **domain, struct error *error)
{
	*domain = key;
	return 0;
}

static void destroy(struct host_domain *domain)
{
}

static int map(struct host_domain *domain, struct host_mapping *mapping, struct error *error)
{
	return env_dma_map(mapping->start, mapping->length, (struct env_dma **)&mapping->handle,
			   &mapping->device_address, error);
}

static void unmap(struct host_domain *domain, struct host_mapping *mapping)
{
	env_dma_unmap(mapping->handle);
}

static void add_user(struct user *user, uint16_t id, uint32_t sgl_alignment)
{
	struct error error;

	user->queue = (struct pcie_queue){
		.base = { .depth = DEPTH,
			  .requests = user->requests,
			  .completed_tail = &user->queue.base.completed },
		.endpoint = &rig.endpoint,
		.sgl_alignment = sgl_alignment,
		.unsent = user->unsent,
		.parked = user->parked,
		.id = id,
		.wake_fd = eventfd(0, EFD_NONBLOCK),
		.interrupt_fd = -1,
	};
	assert_int_equal(pcie_ring_join(&user->queue, &error), 0);
	assert_int_equal(host_memory_view_open(&user->queue.base.view, rig.endpoint.domain, &error), 0);
}

/* Three queues on the device's only ring: one without SGLs, one with any, and one with aligned ones. */
static int set_up(void **state)
{
	static const struct host_domain_ops ops = { create, destroy, map, unmap };
	static const uint32_t alignments[QUEUES] = { 0, 1, 4 };
	static struct host_domain domain;
	struct heddle_region *region;
	struct error error;

	rig.memory = aligned_alloc(NVME_PAGE_SIZE, MEMORY_SIZE);
	rig.endpoint = (struct pcie_endpoint){ .base.io_queue_count = 1,
					       .device.registers = { rig.registers, sizeof(rig.registers) },
					       .cap = nvme_field(NVME_CAP_MQES, RING_SIZE - 1) };
	list_init(&rig.endpoint.rings);
	host_memory_init(&rig.regions);
	assert_int_equal(host_domain_get(&rig.regions, &ops, &domain, &rig.endpoint.domain, &error), 0);
	assert_int_equal(host_memory_register(&rig.regions, rig.memory, MEMORY_SIZE, &region, &error), 0);
	for (uint16_t i = 0; i < QUEUES; i++)
		add_user(&rig.users[i], i + 1, alignments[i]);
	rig.ring = rig.users[0].queue.ring;
	rig.iova = host_translate(&rig.users[0].queue.base, rig.memory)->device_address;
	return 0;
}

static int tear_down(void **state)
{
	pcie_rings_stop(&rig.endpoint);
	for (struct user *user = rig.users; user < rig.users + QUEUES; user++) {
		host_memory_view_close(&user->queue.base.view);
		assert_true(pcie_ring_leave(&user->queue));
		close(user->queue.wake_fd);
	}
	host_domain_put(rig.endpoint.domain);
	host_memory_destroy(&rig.regions);
	free(rig.memory);
	return 0;
}

/* The device */

/* The next bytes of the data must be those at `iova`. */
static void expect(struct iov_cursor *data, uint64_t iova, uint32_t length)
{
	while (length > 0) {
		struct iovec piece = iov_next(data, length);

		assert_int_equal(iova, rig.iova + (uint64_t)((char *)piece.iov_base - rig.memory));
		iova += piece.iov_len;
		length -= piece.iov_len;
	}
}

static const void *list_at(const struct pcie_queue *queue, le64 pointer, size_t size)
{
	uint64_t offset = from_le64(pointer) - queue->lists.iova;

	assert_true(offset < queue->lists.size && offset % PCIE_LIST_SIZE + size <= PCIE_LIST_SIZE);
	return queue->lists.address + offset;
}

static void check_prp(const struct pcie_queue *queue, const union nvme_dptr *dptr, struct iov_cursor data,
		      uint32_t length)
{
	uint32_t first = MIN(length, NVME_PAGE_SIZE - from_le64(dptr->prp1) % NVME_PAGE_SIZE);
	uint32_t pages = DIV_ROUND_UP(length - first, NVME_PAGE_SIZE);
	const le64 *entry = pages > 1 ? list_at(queue, dptr->prp2, pages * sizeof(le64)) : &dptr->prp2;

	assert_int_equal(from_le64(dptr->prp1) % 4, 0);
	expect(&data, from_le64(dptr->prp1), first);
	for (uint32_t done = first; done < length; done += NVME_PAGE_SIZE, entry++) {
		assert_int_equal(from_le64(*entry) % NVME_PAGE_SIZE, 0);
		expect(&data, from_le64(*entry), MIN(length - done, NVME_PAGE_SIZE));
	}
}

static void check_sgl(const struct pcie_queue *queue, const struct nvme_sgl *sgl, struct iov_cursor data,
		      uint32_t length)
{
	size_t size = sgl->type == NVME_SGL_LAST_SEGMENT ? from_le32(sgl->length) : sizeof(*sgl);

	assert_int_not_equal(queue->sgl_alignment, 0);
	if (sgl->type == NVME_SGL_LAST_SEGMENT)
		sgl = list_at(queue, sgl->address, size);
	for (; size > 0; size -= sizeof(*sgl), sgl++) {
		assert_int_equal(sgl->type, NVME_SGL_DATA_BLOCK);
		assert_int_equal(
			(from_le64(sgl->address) | from_le32(sgl->length)) & (queue->sgl_alignment - 1), 0);
		assert_in_range(from_le32(sgl->length), 1, length);
		expect(&data, from_le64(sgl->address), from_le32(sgl->length));
		length -= from_le32(sgl->length);
	}
	assert_int_equal(length, 0);
}

static void fetch_commands(void)
{
	while (rig.fetched % RING_SIZE != le32toh(*(uint32_t *)rig.ring->tail_doorbell)) {
		const struct nvme_command *command = &rig.ring->commands[rig.fetched++ % RING_SIZE];
		const struct user *user = &rig.users[from_le32(command->nsid)];
		const struct host_request *request = &user->requests[from_le32(command->cdw10)];

		if (command->flags & NVME_PSDT)
			check_sgl(&user->queue, &command->dptr.sgl, request->data, request->length);
		else if (request->length > 0)
			check_prp(&user->queue, &command->dptr, request->data, request->length);
		assert_true(rig.held_count < RING_SIZE - 1);
		rig.held[rig.held_count++] = from_le16(command->cid);
	}
}

static void complete_one(void)
{
	uint32_t index = pick(rig.held_count);

	assert_int_not_equal((rig.written + 1) % RING_SIZE, le32toh(*(uint32_t *)rig.ring->head_doorbell));
	rig.ring->completions[rig.written % RING_SIZE] =
		(struct nvme_completion){ .cid = to_le16(rig.held[index]),
					  .status = to_le16(rig.written / RING_SIZE % 2 == 0) };
	rig.written++;
	rig.held[index] = rig.held[--rig.held_count];
}

/* The users */

static void submit(struct user *user, uint32_t index)
{
	static const uint32_t grains[] = { 1, 4, 512, NVME_PAGE_SIZE, NVME_PAGE_SIZE };
	struct host_request *request = &user->requests[index];
	uint32_t grain = grains[pick(ARRAY_SIZE(grains))];
	uint32_t count = pick(2) ? 1 + pick(3) : 1 + pick(MAX_PIECES);
	uint32_t longest = count > 3 ? 2 * NVME_PAGE_SIZE : 2 * PCIE_MAX_TRANSFER;

	for (uint32_t i = 0; i < count; i++)
		user->iov[index][i] = (struct iovec){ rig.memory + (size_t)pick(MIB / grain) * grain,
						      (size_t)(1 + pick(longest / grain)) * grain };
	*request = (struct host_request){ .command = { .opcode = NVME_NVM_READ,
						       .cid = to_le16(index),
						       .nsid = to_le32(user - rig.users),
						       .cdw10 = to_le32(index) },
					  .data.iov = user->iov[index],
					  .active = true };

	uint32_t length = MIN(iov_length(user->iov[index], count), PCIE_MAX_TRANSFER);

	request->length = pcie_fit(&user->queue.base, &request->command, request->data, length);
	if (grain == NVME_PAGE_SIZE || (count == 1 && grain >= 4))
		assert_int_equal(request->length, length);
	request->length -= request->length % 512;
	pcie_submit(&user->queue.base, request);
	pcie_flush(&user->queue.base);
}

static uint32_t reap(struct user *user)
{
	struct host_transport_queue *base = &user->queue.base;
	struct error error;
	uint32_t count = 0;

	assert_int_equal(pcie_reap(&user->queue, &error), 0);
	for (; base->completed; base->completed = base->completed->next)
		count++;
	base->completed_tail = &base->completed;
	return count;
}

/* A sleeper with something to do must have been woken. What is still in the ring, the interrupt covers. */
static void check_sleeper(struct user *user)
{
	const struct pcie_queue *queue = &user->queue;
	eventfd_t wakes;

	user->is_asleep &= eventfd_read(queue->wake_fd, &wakes) < 0;
	if (user->is_asleep) {
		assert_int_equal(queue->parked_count, 0);
		assert_true(queue->unsent_count == 0 || rig.ring->in_flight == RING_SIZE - 1);
	}
}

static void queues_that_share_a_ring_get_their_own_data_and_completions(void **state)
{
	uint32_t submitted = 0;
	uint32_t reaped = 0;

	for (uint32_t step = 0; step < 60000 || reaped < submitted; step++) {
		struct user *user = &rig.users[pick(QUEUES)];
		uint32_t index = pick(DEPTH);
		uint32_t action = pick(8);

		assert_true(step < 70000);
		if (action < 4 && step < 60000 && !user->is_asleep && !user->requests[index].active) {
			submit(user, index);
			submitted++;
		} else if (action == 4) {
			user->is_asleep = false;
			reaped += reap(user);
		} else if (action == 5) {
			pcie_prepare_sleep(&user->queue);
			user->is_asleep = user->queue.sleeping;
		} else if (action > 5 && rig.held_count > 0) {
			complete_one();
		}
		fetch_commands();
		for (user = rig.users; user < rig.users + QUEUES; user++)
			check_sleeper(user);
	}
	assert_int_equal(reaped, rig.written);
	assert_true(reaped > 3000);
}

static void a_completion_that_names_no_command_fails_the_queue(void **state)
{
	struct error error;

	submit(rig.users, 0);
	fetch_commands();
	rig.held[0] = UINT16_MAX;
	complete_one();
	assert_int_equal(pcie_reap(&rig.users[0].queue, &error), -EPROTO);
}

static void addresses_are_reused_and_fit_39_bits(void **state)
{
	struct env_dma *dma[2];
	uint64_t iova[2];
	struct error error;

	for (int round = 0; round < 3; round++) {
		assert_int_equal(env_dma_map(rig.memory + 5, 500 * GIB, &dma[0], &iova[0], &error), 0);
		assert_true(iova[0] + 500 * GIB <= UINT64_C(1) << 39);
		assert_int_equal(iova[0] % (2 * MIB), (uintptr_t)(rig.memory + 5) % (2 * MIB));
		assert_int_equal(env_dma_map(rig.memory, 10 * GIB, &dma[1], &iova[1], &error), -ENOSPC);
		env_dma_unmap(dma[0]);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(queues_that_share_a_ring_get_their_own_data_and_completions),
		cmocka_unit_test(a_completion_that_names_no_command_fails_the_queue),
		cmocka_unit_test(addresses_are_reused_and_fit_39_bits),
	};

	return cmocka_run_group_tests(tests, set_up, tear_down);
}
