/*
 * NVMe over PCIe. A ring is one of the device's queue pairs; a queue is what the core sees. Each queue has a
 * ring of its own until the device has no more, and then they share.
 */
#pragma once

#include "env/vfio.h"
#include "host/transport/transport.h"

/* Each command has a list of this size for PRP entries or SGL descriptors, which bounds its data. */
#define PCIE_LIST_SIZE (2 * KIB)
#define PCIE_MAX_TRANSFER (PCIE_LIST_SIZE / sizeof(le64) * NVME_PAGE_SIZE)

/* A ring's command IDs are allocated to its queues in blocks. */
#define PCIE_CID_BLOCK 64U
#define PCIE_CID_BLOCKS (UINT16_MAX / PCIE_CID_BLOCK)

/* A thread that polls this often with success is not about to sleep, and needs no interrupts. */
#define PCIE_MIN_POLLS_TO_MASK 16U

/* Zero-filled memory that the device can reach. */
struct pcie_memory {
	char *address;
	size_t size;
	uint64_t iova;
	struct env_dma *dma;
};

enum pcie_reset_stage {
	PCIE_RESET_NONE, /* Also while an enable is left to finish. */
	PCIE_RESET_DISABLING,
	PCIE_RESET_FUNCTION,
};

struct pcie_reset {
	enum pcie_reset_stage stage;
	uint64_t enabled_at; /* 0 if CC has not been written since the last reset. */
	uint64_t check_at;   /* CSTS is not read before. */
	uint64_t deadline;
	bool enable_failed;
	pthread_t thread; /* It makes the function-level reset, and sets `result`. */
	int result;
};

struct pcie_endpoint {
	struct host_endpoint base;
	struct env_pci_device device;
	struct host_domain *domain;
	uint64_t cap;
	uint32_t ring_count; /* For I/O. 0 until the first is made. */
	struct list rings;   /* That the device may know. */
	struct pcie_reset reset;
	bool gone;
};

/* Each step up or down is one admin command. */
enum pcie_ring_stage {
	PCIE_RING_ABSENT,
	PCIE_RING_CQ_CREATED, /* Its completion queue exists. */
	PCIE_RING_CREATED,
};

struct pcie_ring {
	/* Its user's; under `lock` if it is shared. */
	struct nvme_command *commands;
	struct nvme_completion *completions;
	void *tail_doorbell;
	void *head_doorbell;
	uint32_t size;
	uint32_t tail;
	uint32_t head;
	uint32_t in_flight;
	uint16_t phase;
	uint32_t sleepers;
	uint32_t busy_polls; /* That found something, since a queue last prepared to sleep. */
	uint32_t polls_to_mask;
	bool masked;
	bool has_waiters;	 /* A queue is waiting for room. */
	bool has_protocol_error; /* The device completed a command that it did not have. */
	bool shared;
	atomic_bool stopped; /* The device has forgotten it, and its ID may be another's. */
	pthread_mutex_t lock;
	struct list queues;

	/* The service thread's. */
	struct list link;
	struct pcie_endpoint *endpoint;
	uint16_t id;	  /* Also its interrupt vector. */
	int interrupt_fd; /* -1 if it must be polled. */
	struct pcie_memory memory;
	enum pcie_ring_stage stage;
	struct host_admin admin;
	bool admin_in_flight;
	bool refused;
	bool deleting;

	struct pcie_queue *owners[PCIE_CID_BLOCKS];
};

struct pcie_queue {
	struct host_transport_queue base;
	struct pcie_endpoint *endpoint;
	struct pcie_ring *ring; /* NULL until it has joined one. */
	struct pcie_memory lists;
	uint32_t sgl_alignment; /* 0 if it can use no SGLs. */
	uint32_t outstanding;
	struct host_request **unsent; /* A FIFO of base.depth entries. */
	uint32_t unsent_first;
	uint32_t unsent_count;
	bool has_unmapped_buffer; /* A buffer was deregistered under a command. */

	/* Under the ring's lock. */
	struct list link;
	struct nvme_completion *parked; /* Its completions that other queues have reaped. */
	uint32_t parked_count;
	bool sleeping;
	bool needs_room;

	uint16_t id;
	int wake_fd;
	int interrupt_fd; /* A duplicate of the ring's. */
	bool ready;
	bool has_stopped; /* Of an admin queue: the reset that its closing needs is over. */
};

static inline struct pcie_queue *pcie_queue_of(struct host_transport_queue *queue)
{
	return container_of(queue, struct pcie_queue, base);
}

static inline uint64_t pcie_completions_iova(const struct pcie_ring *ring)
{
	return ring->memory.iova + (uint64_t)((char *)ring->completions - ring->memory.address);
}

static inline void pcie_ring_lock(struct pcie_ring *ring)
{
	if (ring->shared)
		pthread_mutex_lock(&ring->lock);
}

static inline void pcie_ring_unlock(struct pcie_ring *ring)
{
	if (ring->shared)
		pthread_mutex_unlock(&ring->lock);
}

/* pcie.c */
uint32_t pcie_read_register(const struct pcie_endpoint *endpoint, uint32_t offset);
void pcie_write_register(const struct pcie_endpoint *endpoint, uint32_t offset, uint32_t value);

/* pcie_reset.c. The status fails for good once the kernel has asked for the device, or it no longer answers.
 */
int pcie_read_status(struct pcie_endpoint *endpoint, uint32_t *status, struct error *error);
void pcie_read_timeouts(struct pcie_endpoint *endpoint);
void pcie_stop_dma(struct pcie_endpoint *endpoint); /* Clears bus mastering, and stops its rings. */

/* Returns -EINPROGRESS until the controller is disabled, is gone, or has outlasted every kind of reset. */
int pcie_reset(struct pcie_endpoint *endpoint, struct error *error);

/* pcie_ring.c, for the service thread. Joining and creating return -EINPROGRESS until they are done. */
int pcie_ring_join(struct pcie_queue *queue, struct error *error);
int pcie_ring_create(struct pcie_ring *ring, struct error *error);
bool pcie_ring_leave(struct pcie_queue *queue); /* False while the device may still use the queue's memory. */
void pcie_rings_stop(struct pcie_endpoint *endpoint); /* Once the device has stopped. */

/* pcie_io.c, for the queue's thread. */
void pcie_submit(struct host_transport_queue *base, struct host_request *request);
void pcie_flush(struct host_transport_queue *base);
int pcie_reap(struct pcie_queue *queue, struct error *error);
uint64_t pcie_prepare_sleep(struct pcie_queue *queue);

/* pcie_data.c. The second sets the command's PSDT and DPTR; it fails if pcie_fit() no longer agrees. */
uint32_t pcie_fit(struct host_transport_queue *base, const struct nvme_command *command,
		  struct iov_cursor data, uint32_t length);
bool pcie_set_dptr(struct pcie_queue *queue, const struct host_request *request,
		   struct nvme_command *command);

extern const struct host_transport host_pcie_transport;
