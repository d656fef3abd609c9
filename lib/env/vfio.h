/*
 * PCI devices through VFIO, and the memory that they can reach. All devices of a process share one I/O
 * address space. This part uses no DPDK, so that libheddle can contain it.
 */
#pragma once

#include <stdbool.h>

#include "env/dma.h"
#include "env/pci_device.h"
#include "util/error.h"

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
