/* A PCI device, as the files behind vfio.h share it. */
#pragma once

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
