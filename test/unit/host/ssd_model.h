/*
 * SSDs in software, for the faults that QEMU cannot play. They take the place of VFIO under the whole
 * library. They also supply the clock, so that a minute passes in a moment.
 */
#pragma once

#include <semaphore.h>
#include <stdatomic.h>

#include "host/transport/pcie.h"
#include "nvme/registers.h"

#define MODEL_SSDS 2
#define MODEL_QUEUES 3 /* With the admin queue. */

struct model_queue {
	struct nvme_command *commands; /* NULL if there is no such queue. */
	struct nvme_completion *completions;
	uint32_t size;
	uint32_t position; /* Of the next command. */
	uint32_t tail;
	uint16_t phase;
};

struct model_ssd {
	/* What a test may set. A time may be NEVER. */
	uint16_t vendor_id, device_id;
	uint64_t cap;
	uint32_t crto;
	struct nvme_identify_controller identify;
	struct nvme_identify_namespace ns;
	uint64_t enable_time, disable_time, shutdown_time;
	uint64_t silent_time; /* For so long after CC.EN is cleared, CSTS reads all ones. */
	uint64_t mask_time;   /* Of a write to the MSI-X table. */
	bool fails_descriptor_list;
	bool is_hung;	  /* It does nothing, and CSTS stays as it is. */
	bool stays_hung;  /* Even after a function-level reset. */
	int reset_result; /* Of env_pci_reset(). */

	/* What it has seen. */
	unsigned int function_resets, interrupted_enables, finished_shutdowns;
	unsigned int io_commands, sgl_commands, mask_writes, interrupts;
	uint64_t reset_began, reset_ended;
	bool is_bus_master;

	/* Its own. */
	struct env_pci_device *device;
	_Alignas(uint64_t) uint32_t registers[2 * NVME_REGISTER_DOORBELLS / sizeof(uint32_t)];
	uint32_t configuration, status;
	uint64_t changed_at;
	struct model_queue queues[MODEL_QUEUES];
	int vectors[MODEL_QUEUES];
	bool is_resetting, driver_waited;
	sem_t reset_may_end;
};

/* At 0000:01:00.0 and 0000:02:00.0. */
extern struct model_ssd model_ssds[MODEL_SSDS];

/* Makes them healthy, alike in all respects, and with a CAP.TO of 20 s. */
void model_init(void);

/* Lets time pass, and the SSDs do what is due. */
void model_advance(uint64_t time);
