/*
 * PCI devices through VFIO, and the memory that they can reach. All devices of a process share one I/O
 * address space. This part uses no DPDK, so that libheddle can contain it.
 */
#pragma once

#include <stdbool.h>

#include "util/error.h"
#include "util/list.h"

#define ENV_PCI_MAX_VECTORS 257U

struct env_window {
	void *base; /* NULL if it is not mapped. */
	size_t size;
};

struct env_pci_device {
	char address[24];
	uint16_t vendor_id;
	uint16_t device_id;
	int numa_node;		     /* Or -1. */
	struct env_window registers; /* BAR 0. */
	unsigned int vectors;	     /* Of MSI-X; may be 0. */
	int request_fd;		     /* Readable once the kernel wants the device back. */

	/* Private. */
	struct list link;
	int group;
	int group_fd;
	int fd;
	uint64_t config_offset;
	struct env_window table_bar;
	volatile uint32_t *table;
	uint32_t vector_controls[ENV_PCI_MAX_VECTORS]; /* As the kernel has set them, but for the mask. */
};

/*
 * Opens a device of the given PCI class, with bus mastering off. `kind` names that class, as in "an NVMe
 * controller". Blocks. Close it after a failure too.
 */
int env_pci_open(struct env_pci_device *device, const char *address, uint32_t class, const char *kind,
		 struct error *error);

/* Gives the device back to the kernel. Its registers turn into ordinary memory, for threads that lag. */
void env_pci_release(struct env_pci_device *device);
void env_pci_close(struct env_pci_device *device);

/* Once this has turned it off, the device reaches no memory. */
int env_pci_set_bus_master(struct env_pci_device *device, bool on, struct error *error);

/*
 * A function-level reset, or the nearest kind that the device has. The kernel restores the configuration and
 * the MSI-X table. Blocks, as does any access to the device meanwhile. Returns 0 or a negative errno.
 */
int env_pci_reset(struct env_pci_device *device);

/* Makes a vector signal an eventfd, and unmasks it; or with -1, nothing. */
int env_pci_route_vector(struct env_pci_device *device, unsigned int vector, int event_fd,
			 struct error *error);

/* An interrupt that is raised while masked arrives when it is unmasked. Any thread; no system call. */
void env_pci_mask_vector(struct env_pci_device *device, unsigned int vector, bool masked);

struct env_dma;

/*
 * Pins a range, which need not be aligned, and maps it for all devices, later ones too. Any thread; blocks.
 * Unmapping NULL does nothing.
 */
int env_dma_map(void *start, size_t length, struct env_dma **dma, uint64_t *iova, struct error *error);
void env_dma_unmap(struct env_dma *dma);
