/* An RDMA device and what is made on it: memory regions, completion queues and queue pairs. */
#pragma once

#include <infiniband/verbs.h>
#include <stdbool.h>

#include "util/error.h"

#define RDMA_MEMLOCK_REMEDY \
	"raise it with ulimit -l, or with LimitMEMLOCK=infinity in a systemd unit, or grant CAP_IPC_LOCK"

#define RDMA_COMPLETIONS_PER_POLL 64

/* Receive buffers are posted again so many at a time. A queue pair's own receive queue is that much longer.
 */
#define RDMA_RECEIVE_BATCH 32

/* Set in the ID of what goes on a send queue. A failed completion has no opcode to tell by. */
#define RDMA_SEND_TAG 1

/*
 * The context is our own, not librdmacm's. That one is shared with the rest of the process, which could take
 * our asynchronous events, and it cannot be closed when the device goes.
 */
struct rdma_nic {
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_device_attr limits; /* Those for RDMA READs are as librdmacm sees them. */
	const char *name;
	bool is_iwarp;
};

/*
 * A completion queue, and the descriptor to sleep on. Only one thread at a time may post to its queue pairs:
 * they share a thread domain, if the provider has those.
 */
struct rdma_cq {
	struct ibv_cq *cq;
	struct ibv_comp_channel *channel;
	bool is_armed;
	struct ibv_td *thread_domain;
	struct ibv_pd *parent_domain;
};

/* All of these may block. Closing what is zeroed, or has failed to open, does nothing. */
int rdma_nic_open(struct rdma_nic *nic, struct ibv_device *device, struct error *error);
void rdma_nic_close(struct rdma_nic *nic);

/* These two return NULL on failure. */
struct ibv_mr *rdma_nic_register(const struct rdma_nic *nic, void *address, size_t length,
				 unsigned int access, struct error *error);
/* A reliable connection. `size` becomes what was granted, which may be no inline data at all. */
struct ibv_qp *rdma_nic_create_qp(const struct rdma_nic *nic, const struct rdma_cq *cq, struct ibv_srq *srq,
				  struct ibv_qp_cap *size, void *context, struct error *error);

/* Queues with different values of `spread` get different interrupts, as far as the device has them. */
int rdma_cq_open(struct rdma_cq *cq, const struct rdma_nic *nic, uint32_t entries, unsigned int spread,
		 struct error *error);
void rdma_cq_close(struct rdma_cq *cq);

/* These do not block. After the first, poll once more: it reports only completions that come later. */
bool rdma_cq_arm(struct rdma_cq *cq);
void rdma_cq_take_wakeup(struct rdma_cq *cq);

/* "cannot `what` on NIC: cause", with the remedy if the locked-memory limit may be it. Returns the code. */
int rdma_nic_explain(const struct rdma_nic *nic, int code, const char *what, struct error *error);

/* Fails unless a connection can have RDMA READs. `limit` is one of the two in the NIC's limits. */
int rdma_nic_check_read_limit(const struct rdma_nic *nic, int limit, struct error *error);

/* In bytes; UINT64_MAX if this process has none. */
uint64_t rdma_locked_memory_limit(void);

/* -1 if it has none. */
int rdma_device_numa_node(const struct ibv_device *device);

int rdma_set_nonblocking(int fd);
