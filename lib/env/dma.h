/* The memory that the devices of vfio.h can reach. */
#pragma once

#include "util/error.h"

struct env_dma;

/*
 * Pins a range, which need not be aligned, and maps it for all devices, later ones too. Any thread; blocks.
 * Unmapping NULL does nothing.
 */
int env_dma_map(void *start, size_t length, struct env_dma **dma, uint64_t *iova, struct error *error);
void env_dma_unmap(struct env_dma *dma);

/* For container.c. A container has an IOMMU, and so mappings, only while it has a device. */
int env_dma_attach(int container_fd, struct error *error);
void env_dma_detach(void);
