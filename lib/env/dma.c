/*
 * The I/O address space. Addresses are handed out from the bottom, because many IOMMUs are too narrow for a
 * virtual address. Each range is one mapping.
 */
#include "env/dma.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <linux/vfio.h>

#include "util/list.h"

/* Below it lie the interrupt window and the firmware's regions, which a later device could bring along. */
#define FIRST_IOVA (4 * GIB)
#define NARROW_LAST_IOVA ((UINT64_C(1) << 39) - 1)
#define SUPERPAGE (2 * MIB)
#define MAX_RANGES 64

struct env_dma {
	struct list link;
	uintptr_t start; /* Whole pages. */
	uint64_t size;
	uint64_t iova;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct list mappings = LIST_INITIALIZER(mappings); /* By IOVA. */
static int container = -1;

struct iommu_info {
	struct vfio_iommu_type1_info head;
	char capabilities[256 + MAX_RANGES * sizeof(struct vfio_iova_range)];
};

/* What all of the container's IOMMUs can translate, or NULL if the kernel does not say. */
static const struct vfio_iommu_type1_info_cap_iova_range *read_ranges(struct iommu_info *info)
{
	*info = (struct iommu_info){ .head.argsz = sizeof(*info) };
	if (container < 0 || ioctl(container, VFIO_IOMMU_GET_INFO, info) < 0)
		return NULL;
	for (uint32_t offset = info->head.cap_offset; offset > 0;) {
		const struct vfio_info_cap_header *header = (const void *)((char *)info + offset);

		if (header->id == VFIO_IOMMU_TYPE1_INFO_CAP_IOVA_RANGE)
			return (const void *)header;
		offset = header->next;
	}
	return NULL;
}

/* Takes the first gap that will do. A large range keeps its place in a superpage, so that those get used. */
static bool place_within(struct env_dma *dma, uint64_t first, uint64_t last)
{
	uint64_t alignment = dma->size >= SUPERPAGE ? SUPERPAGE : (uint64_t)getpagesize();
	struct list *position = &mappings;
	uint64_t iova = MAX(first, FIRST_IOVA);

	iova += (dma->start - iova) % alignment;
	list_for_each(struct env_dma, other, &mappings, link) {
		if (other->iova >= iova + dma->size) {
			position = &other->link;
			break;
		}
		iova = MAX(iova, other->iova + other->size);
		iova += (dma->start - iova) % alignment;
	}
	if (iova > last || dma->size - 1 > last - iova)
		return false;
	dma->iova = iova;
	list_append(position, &dma->link);
	return true;
}

static int place(struct env_dma *dma, struct error *error)
{
	struct iommu_info info;
	const struct vfio_iommu_type1_info_cap_iova_range *ranges = read_ranges(&info);

	if (!ranges && place_within(dma, 0, NARROW_LAST_IOVA))
		return 0;
	for (uint32_t i = 0; ranges && i < ranges->nr_iovas; i++) {
		struct vfio_iova_range range = ranges->iova_ranges[i];

		if (place_within(dma, range.start, range.end))
			return 0;
	}
	return error_set(error, -ENOSPC, "the IOMMU has no addresses left for %zu KiB: register less memory",
			 (size_t)(dma->size / KIB));
}

static int pin(const struct env_dma *dma, struct error *error)
{
	struct vfio_iommu_type1_dma_map request = {
		.argsz = sizeof(request),
		.flags = VFIO_DMA_MAP_FLAG_READ | VFIO_DMA_MAP_FLAG_WRITE,
		.vaddr = dma->start,
		.iova = dma->iova,
		.size = dma->size,
	};

	if (container < 0 || ioctl(container, VFIO_IOMMU_MAP_DMA, &request) == 0)
		return 0;
	switch (errno) {
	case ENOMEM:
		return error_set(
			error, -ENOMEM,
			"cannot pin %zu KiB for the device: raise the locked-memory limit (ulimit -l, "
			"or LimitMEMLOCK=infinity)",
			(size_t)(dma->size / KIB));
	case ENOSPC:
		return error_set(error, -ENOSPC,
				 "VFIO takes no more mappings: register fewer, larger regions");
	case EFAULT:
		return error_set(error, -EFAULT,
				 "a device can be given only memory that is mapped and writable");
	default:
		return error_set_errno(error, -errno, "cannot map memory into the IOMMU");
	}
}

int env_dma_map(void *start, size_t length, struct env_dma **dma, uint64_t *iova, struct error *error)
{
	size_t page = (size_t)getpagesize();
	size_t head = (uintptr_t)start % page;
	struct env_dma *new = malloc(sizeof(*new));

	if (!new)
		return error_set(error, -ENOMEM, "out of memory");
	*new = (struct env_dma){ .start = (uintptr_t)start - head, .size = ROUND_UP(head + length, page) };
	pthread_mutex_lock(&lock);

	int result = place(new, error);

	if (result == 0)
		result = pin(new, error);
	if (result < 0)
		list_remove_if_linked(&new->link);
	pthread_mutex_unlock(&lock);
	if (result < 0) {
		free(new);
		return result;
	}
	*dma = new;
	*iova = new->iova + head;
	return 0;
}

void env_dma_unmap(struct env_dma *dma)
{
	if (!dma)
		return;

	struct vfio_iommu_type1_dma_unmap request = { .argsz = sizeof(request),
						      .iova = dma->iova,
						      .size = dma->size };

	pthread_mutex_lock(&lock);
	if (container >= 0)
		ioctl(container, VFIO_IOMMU_UNMAP_DMA, &request);
	list_remove(&dma->link);
	pthread_mutex_unlock(&lock);
	free(dma);
}

int env_dma_attach(int container_fd, struct error *error)
{
	int result = 0;

	pthread_mutex_lock(&lock);
	container = container_fd;
	list_for_each(struct env_dma, dma, &mappings, link) {
		if (result == 0)
			result = pin(dma, error);
	}
	pthread_mutex_unlock(&lock);
	return result;
}

/* The kernel drops the mappings together with the last group. */
void env_dma_detach(void)
{
	pthread_mutex_lock(&lock);
	container = -1;
	pthread_mutex_unlock(&lock);
}
