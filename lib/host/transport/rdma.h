/* The initiator's end of an NVMe/RDMA connection. Private to the transport. */
#pragma once

#include "host/resolve.h"
#include "host/transport/doorbell.h"
#include "host/transport/transport.h"
#include "rdma/manager.h"

struct host_rdma_domain {
	struct host_domain base;
	struct rdma_nic nic;
	bool uses_windows;
};

struct host_rdma_endpoint {
	struct host_endpoint base;
	struct host_memory *memory;
	struct host_addresses addresses;
	/* Kept between connections, since it takes long to register memory. NULL while the device is gone. */
	struct host_domain *domain;
	struct rdma_sentinel sentinel;
	const struct host_endpoint_settings *settings;
	/* It has no regions. Its domain is this path's alone, and holds only the path's bounce buffers. */
	struct host_memory private_memory;
};

/* What goes with one command ID. */
struct host_rdma_command {
	struct ibv_send_wr work;
	struct ibv_sge sges[2]; /* The command, and its in-capsule data. */
	/* A response that waits until the work with the ID in `work` is complete: the send, or an
	 * invalidation. */
	struct host_rdma_command *next_early;
	bool is_early;
	struct nvme_completion response;
};

struct host_rdma_window {
	struct ibv_send_wr bind;
	struct ibv_send_wr invalidate;
	bool is_bound;
};

struct host_rdma_receive {
	struct ibv_recv_wr work;
	struct ibv_sge sge;
};

enum host_rdma_state {
	HOST_RDMA_CONNECTING,
	HOST_RDMA_WAITING_TO_RETRY,
	HOST_RDMA_READY,
};

struct host_rdma_queue {
	struct host_transport_queue base;
	struct ibv_qp *qp;
	struct rdma_cq cq;
	uint32_t in_capsule_size;
	unsigned int command_flags;

	/* One registered mapping. */
	struct nvme_command *capsules;
	struct nvme_completion *responses;
	size_t mapped_size;
	struct ibv_mr *region;

	struct host_rdma_command *commands;
	struct ibv_send_wr *first_unposted;
	struct ibv_send_wr *last_unposted;
	struct doorbell doorbell;
	uint64_t submitted_id; /* Sends have odd IDs, which rise. */
	uint64_t completed_id;
	struct host_rdma_command *early;
	struct host_rdma_window *windows; /* By command ID, or NULL if the domain uses none. */
	bool has_unposted_invalidation;
	bool isolates_target;

	struct host_rdma_receive *receives; /* Their IDs are twice their indices. */
	struct ibv_recv_wr *used_receives;
	uint32_t used_receive_count;
	uint32_t receive_count;
	uint32_t receive_batch;
	unsigned int idle_polls;

	enum host_rdma_state state;
	struct host_rdma_endpoint *endpoint;
	struct host_qpair_settings settings;
	struct rdma_event_channel *channel;
	struct rdma_cm_id *id;
	unsigned int stale_retries;
	uint64_t deadline;    /* Of waiting to retry. */
	struct error failure; /* The first one. */
};

#define host_rdma_queue_of(pointer) container_of(pointer, struct host_rdma_queue, base)

static inline const struct rdma_nic *host_rdma_nic(const struct host_domain *domain)
{
	return &container_of(domain, const struct host_rdma_domain, base)->nic;
}

static inline bool host_rdma_uses_windows(const struct host_domain *domain)
{
	return container_of(domain, const struct host_rdma_domain, base)->uses_windows;
}

static inline void host_rdma_append_work(struct host_rdma_queue *queue, struct ibv_send_wr *work)
{
	if (queue->first_unposted)
		queue->last_unposted->next = work;
	else
		queue->first_unposted = work;
	queue->last_unposted = work;
}

/* rdma_endpoint.c: the device, and registered memory. */
int host_rdma_open_endpoint(struct host_memory *memory, const struct host_endpoint_settings *settings,
			    struct host_endpoint **endpoint, struct error *error);
void host_rdma_close_endpoint(struct host_endpoint *base);

/* Makes `domain` that of the device which `id` has been routed through. */
int host_rdma_follow_route(struct host_rdma_endpoint *endpoint, struct rdma_cm_id *id, struct error *error);
void host_rdma_forget_removed_device(struct host_rdma_endpoint *endpoint);

/* rdma.c: handles the connection manager's events. An error is left in `failure`. */
void host_rdma_process_events(struct host_rdma_queue *queue);

/* rdma_window.c. The first three may block. Windows must be closed before their queue pair is destroyed. */
bool host_rdma_has_windows(struct ibv_context *context);
int host_rdma_open_windows(struct host_rdma_queue *queue, struct error *error);
void host_rdma_close_windows(struct host_rdma_queue *queue);

/* These two add unposted work. The first returns the command's key. The second delays its completion. */
uint32_t host_rdma_bind_window(struct host_rdma_queue *queue, const struct host_request *request,
			       const struct host_mapping *mapping, void *address);
void host_rdma_invalidate_window(struct host_rdma_queue *queue, uint16_t cid);

/* rdma_io.c */
int host_rdma_open_rings(struct host_rdma_queue *queue, struct error *error);
void host_rdma_close_rings(struct host_rdma_queue *queue);
uint32_t host_rdma_fit(struct host_transport_queue *base, const struct nvme_command *command,
		       struct iov_cursor data, uint32_t length);
void host_rdma_submit(struct host_transport_queue *base, struct host_request *request);
void host_rdma_post(struct host_rdma_queue *queue); /* Also what a flush would let wait. */
void host_rdma_flush(struct host_transport_queue *base);
int host_rdma_poll(struct host_transport_queue *base, struct error *error);

/* Returns whether there were any. */
bool host_rdma_process_completions(struct host_rdma_queue *queue);

extern const struct host_transport host_rdma_transport;
