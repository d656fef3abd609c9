/* The connection manager: channels, addresses, the states of a queue pair, and the removal of a device. */
#pragma once

#include <rdma/rdma_cma.h>

#include "nvme/fabrics.h"
#include "nvme/socket_address.h"
#include "rdma/nic.h"

/* For both retry counts. As the count for "receiver not ready" it means no limit. */
#define RDMA_MOST_RETRIES 7

/* Its descriptor does not block. NULL on failure, as on a machine that has no RDMA device. */
struct rdma_event_channel *rdma_manager_open(struct error *error);

/* A new ID. Unless the address is a wildcard, an RDMA device has to have it. NULL on failure. */
struct rdma_cm_id *rdma_manager_bind(struct rdma_event_channel *channel, const union socket_address *address,
				     void *context, struct error *error);

union socket_address rdma_manager_address(const struct sockaddr *address);

/* Takes a new queue pair to where receives can be posted. These may block; they return a negative errno. */
int rdma_manager_prepare_qp(struct rdma_cm_id *id, struct ibv_qp *qp);

/* On to where it can send. `depths` holds what we are about to accept with; a connecting end gives NULL. */
int rdma_manager_start_qp(struct rdma_cm_id *id, struct ibv_qp *qp, const struct rdma_conn_param *depths);

/* Makes the device give up all work of the queue pair, and take no more from the peer. */
void rdma_manager_stop_qp(struct ibv_qp *qp);

/* For an ID that has had RDMA_CM_EVENT_DEVICE_REMOVAL, before it is destroyed. */
void rdma_manager_release_device(struct rdma_cm_id *id);

void rdma_manager_refuse(struct rdma_cm_id *id, enum nvme_rdma_cm_status status);
const char *rdma_manager_refusal_text(enum nvme_rdma_cm_status status);

/* Finds the device of a local address, and hears of its removal also while there is no connection. */
struct rdma_sentinel {
	struct rdma_event_channel *channel;
	struct rdma_cm_id *id;
	bool saw_removal;
};

int rdma_sentinel_open(struct rdma_sentinel *sentinel, union socket_address local, struct error *error);
void rdma_sentinel_close(struct rdma_sentinel *sentinel);

/* Does not block. It also clears what made the channel readable. */
bool rdma_sentinel_saw_removal(struct rdma_sentinel *sentinel);
