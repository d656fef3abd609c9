/* Describing a command's data with PRP entries or SGL descriptors (NVMe 2.0, 4.1). */
#include "host/transport/pcie.h"

#define DWORD 4U
#define SGL_THRESHOLD (32 * KIB)
#define MAX_DESCRIPTORS (PCIE_LIST_SIZE / sizeof(struct nvme_sgl))

struct walk {
	struct host_transport_queue *queue;
	struct iov_cursor data;
	uint32_t done;
	uint32_t length;
};

/* A piece that is contiguous for the device. */
struct extent {
	uint64_t iova;
	uint32_t length;
};

/* Where a command's description goes. */
struct list_space {
	void *entries;
	uint64_t iova;
	union nvme_dptr *dptr;
};

/* False at the end, and at memory that is not mapped. The caller adds what it takes to `done`. */
static inline bool next_extent(struct walk *walk, struct extent *extent)
{
	if (walk->done == walk->length)
		return false;

	struct iovec segment = iov_next(&walk->data, walk->length - walk->done);
	const struct host_mapping *mapping = host_translate(walk->queue, segment.iov_base);

	if (!mapping)
		return false;

	size_t offset = (size_t)((char *)segment.iov_base - mapping->start);

	extent->iova = mapping->device_address + offset;
	extent->length = (uint32_t)MIN(segment.iov_len, mapping->length - offset);
	walk->data.offset -= segment.iov_len - extent->length;
	return true;
}

/* These two return how many bytes they can describe. Without `space` they only count. */
static inline uint32_t walk_prp(struct walk walk, const struct list_space *space)
{
	le64 *list = space ? space->entries : NULL;
	struct extent extent;
	uint32_t count = 0;
	uint64_t end = 0;

	for (; next_extent(&walk, &extent); walk.done += extent.length) {
		if (walk.done == 0 ? extent.iova % DWORD
				   : extent.iova != end && (extent.iova | end) % NVME_PAGE_SIZE)
			break;
		end = extent.iova + extent.length;
		if (!space)
			continue;
		if (walk.done == 0)
			space->dptr->prp1 = to_le64(extent.iova);
		for (uint64_t page = ROUND_UP(extent.iova + (walk.done == 0), NVME_PAGE_SIZE); page < end;
		     page += NVME_PAGE_SIZE)
			list[count++] = to_le64(page);
	}
	if (space)
		space->dptr->prp2 = count == 1 ? list[0] : to_le64(count > 1 ? space->iova : 0);
	return walk.done;
}

static uint32_t walk_sgl(struct walk walk, uint32_t alignment, const struct list_space *space)
{
	struct nvme_sgl *list = space ? space->entries : NULL;
	struct extent extent;
	uint32_t count = 0;

	for (; count < MAX_DESCRIPTORS && next_extent(&walk, &extent); walk.done += extent.length, count++) {
		if ((extent.iova | extent.length) & (alignment - 1))
			break;
		if (space)
			list[count] = (struct nvme_sgl){ .address = to_le64(extent.iova),
							 .length = to_le32(extent.length),
							 .type = NVME_SGL_DATA_BLOCK };
	}
	if (space)
		space->dptr->sgl = count == 1 ? list[0]
					      : (struct nvme_sgl){ .address = to_le64(space->iova),
								   .length = to_le32(count * sizeof(*list)),
								   .type = NVME_SGL_LAST_SEGMENT };
	return walk.done;
}

/* Some SSDs mishandle SGLs on other commands. */
static inline bool may_use_sgl(const struct pcie_queue *queue, const struct nvme_command *command)
{
	return queue->sgl_alignment &&
	       (command->opcode == NVME_NVM_READ || command->opcode == NVME_NVM_WRITE ||
		command->opcode == NVME_NVM_COMPARE);
}

uint32_t pcie_fit(struct host_transport_queue *base, const struct nvme_command *command,
		  struct iov_cursor data, uint32_t length)
{
	const struct pcie_queue *queue = pcie_queue_of(base);
	struct walk walk = { .queue = base, .data = data, .length = length };
	uint32_t by_prp = walk_prp(walk, NULL);

	if (by_prp == length || !may_use_sgl(queue, command))
		return by_prp;

	uint32_t by_sgl = walk_sgl(walk, queue->sgl_alignment, NULL);

	return MAX(by_prp, by_sgl);
}

bool pcie_set_dptr(struct pcie_queue *queue, const struct host_request *request, struct nvme_command *command)
{
	size_t offset = (size_t)(request - queue->base.requests) * PCIE_LIST_SIZE;
	struct list_space space = { queue->lists.address + offset, queue->lists.iova + offset,
				    &command->dptr };
	struct walk walk = { .queue = &queue->base, .data = request->data, .length = request->length };

	/* An SGL pays only where it stands for many PRP entries. The first piece is taken as typical. */
	bool is_fine_grained = MIN(request->length, request->data.iov->iov_len) < SGL_THRESHOLD;

	if (is_fine_grained && walk_prp(walk, &space) == request->length)
		return true;
	if (may_use_sgl(queue, command) && walk_sgl(walk, queue->sgl_alignment, &space) == request->length) {
		command->flags |= NVME_PSDT_SGL;
		return true;
	}
	return walk_prp(walk, &space) == request->length;
}
