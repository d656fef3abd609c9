/*
 * The RDMA transport's devices, and the QP thread: a thread of its own for every verb that can block. It owns
 * the devices, makes and destroys all that lives on them, and takes their asynchronous events.
 */
#pragma once

#include "env/env.h"
#include "nvmf/transport/rdma/stats.h"
#include "rdma/manager.h"
#include "reactor/runtime.h"

/* A step in the ending of a connection. */
struct rdma_teardown {
	struct message message;
	struct list link;
	struct rdma_transport *transport;
	void (*run)(struct rdma_teardown *teardown);
};

struct rdma_transport {
	struct transport transport;

	/* The control thread's. */
	struct rdma_event_channel *channel;
	struct watch watch;
	struct list listeners;
	struct watch addresses; /* A netlink socket that tells of changes to the interfaces' addresses. */
	struct timer follow;
	void (*destroyed)(void);
	void (*stopped)(struct rdma_transport *transport);

	struct reactor qp_thread;
	pthread_t thread;
	struct message stop;
	struct list teardowns;
	struct message next_teardown;
	bool has_sent_next_teardown;
	struct list devices;
	pthread_mutex_t devices_lock; /* To change the list, or to read it on another thread. */
};

#define rdma_transport_of(pointer) container_of(pointer, struct rdma_transport, transport)

struct rdma_device {
	/* Constant, so any thread may read them. */
	struct rdma_transport *transport;
	struct rdma_nic nic;
	struct env_device memory;
	struct rdma_stats *stats; /* By reactor. */

	struct list link;
	struct list pollers;
	struct list connections; /* Those that have a queue pair. */
	unsigned int users;
	bool is_retired; /* Removed or broken: it goes with its last user. */
	struct rdma_sentinel sentinel;
	struct watch removal;
	struct watch events;
};

/* On the control thread. Once every connection is disposed of, the second calls `stopped` there. */
int rdma_qp_thread_start(struct rdma_transport *transport, struct error *error);
void rdma_qp_thread_stop(struct rdma_transport *transport, void (*stopped)(struct rdma_transport *transport));

/*
 * Any thread. Each step takes a NIC's firmware some time, and when hosts fail over, thousands come at once.
 * So they wait in a list of their own, and whatever else is sent to the QP thread overtakes them.
 */
void rdma_qp_thread_send_teardown(struct rdma_transport *transport, struct rdma_teardown *teardown,
				  void (*run)(struct rdma_teardown *teardown));

/* On the QP thread. Runs up to `count` of the waiting steps. */
void rdma_qp_thread_run_teardowns(struct rdma_transport *transport, unsigned int count);

/* On the QP thread. The device that a connection request came through, or NULL. */
struct rdma_device *rdma_device_get(struct rdma_transport *transport, struct rdma_cm_id *id,
				    struct error *error);
void rdma_device_put(struct rdma_device *device);

/* Any thread. NULL if the device refused the chunk. */
static inline const struct ibv_mr *rdma_device_region(const struct rdma_device *device,
						      const struct env_chunk *chunk)
{
	return env_chunk_value(chunk, &device->memory);
}
