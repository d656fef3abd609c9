/* What the files behind vfio.h share. */
#pragma once

#include "env/pci_device.h"
#include "util/error.h"

#define ENV_PCI_FOLDER "/sys/bus/pci/devices"

/* sysfs.c. Fails, with the remedy, unless VFIO can offer the device. Sets its group and its NUMA node. */
int env_pci_inspect(struct env_pci_device *device, uint32_t class, const char *kind, struct error *error);

/* These two say why a group cannot be opened, and why it is not viable. */
int env_pci_explain_closed_group(const struct env_pci_device *device, const char *path, int cause,
				 struct error *error);
int env_pci_explain_shared_group(const struct env_pci_device *device, struct error *error);

/* container.c. Joining sets the device's descriptor. */
int env_container_join(struct env_pci_device *device, struct error *error);
void env_container_leave(struct env_pci_device *device);
