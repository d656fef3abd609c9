/*
 * A completion queue, which connections of one reactor and one device share. If those need several, the
 * pollers still have one shared receive queue.
 */
#pragma once

#include "nvmf/request.h"
#include "nvmf/transport/rdma/receive.h"

#define RDMA_POLLER_BUCKETS 256

/* A command needs at most one work request and one SGE for each buffer, and for its response. */
#define RDMA_MOST_PER_COMMAND (REQUEST_MAX_SEGMENTS + 1)
#define RDMA_CHAIN_LENGTH (128 + RDMA_MOST_PER_COMMAND)

struct rdma_connection;

struct rdma_poller {
	/* The reactor's. */
	struct reactor_poller source;
	struct poll_group *group;
	struct watch watch;
	struct rdma_cq cq;
	struct counter *counts;
	struct rdma_receive_queue *shared; /* Its size is 0 if there is none. */
	bool needs_lock;
	pthread_mutex_t lock; /* See rdma_poller_destroy_qp(). The reactor only tries it. */
	unsigned int attached;
	struct rdma_connection *buckets[RDMA_POLLER_BUCKETS]; /* By queue pair number. */
	/* Where a chain is built. The device copies it when it is posted. */
	struct ibv_send_wr work[RDMA_CHAIN_LENGTH];
	struct ibv_sge sges[RDMA_CHAIN_LENGTH];

	/* The QP thread's. */
	struct list link;
	struct reactor *reactor;
	unsigned int users;
	_Atomic uint32_t promised; /* Completions that could be in the queue at once. The reactor reads it. */
};

static inline struct rdma_connection **rdma_poller_bucket(struct rdma_poller *poller, uint32_t qp_number)
{
	return &poller->buckets[qp_number % RDMA_POLLER_BUCKETS];
}

/* On the QP thread. One that has room for `entries` more completions, or NULL. It goes with its last user. */
struct rdma_poller *rdma_poller_get(struct rdma_device *device, struct reactor *reactor, uint32_t entries,
				    struct error *error);
void rdma_poller_put(struct rdma_poller *poller, uint32_t entries);
void rdma_poller_destroy_qp(struct rdma_poller *poller, struct ibv_qp *qp);

/* On the reactor. It polls only while a connection is attached. The first returns a negative errno. */
int rdma_poller_attach(struct rdma_poller *poller, struct rdma_connection *connection);
void rdma_poller_detach(struct rdma_poller *poller, struct rdma_connection *connection);

/* Handles every completion that is in the queue now. Returns false if it has to be tried again later. */
bool rdma_poller_drain(struct rdma_poller *poller);
