/* The target's end of an NVMe/RDMA connection. Private to this folder. */
#pragma once

#include "nvmf/transport/rdma/poller.h"
#include "nvmf/transport/rdma/slot.h"

enum rdma_connection_state {
	RDMA_OPENING,
	RDMA_OPEN,
	RDMA_FINISHING,	    /* Closing: it still sends completions. */
	RDMA_DISCONNECTING, /* From here on nothing is posted. */
	RDMA_FLUSHING,	    /* It waits until the device has reported every shared buffer that it took. */
	RDMA_DESTROYING,
	RDMA_CLOSED,
};

/* The context of a connection manager ID. `on_event` acknowledges the event. */
struct rdma_id_owner {
	void (*on_event)(struct rdma_id_owner *owner, struct rdma_cm_event *event);
};

struct rdma_connection {
	struct queue queue;

	/* The reactor's. */
	enum rdma_connection_state state;
	uint32_t qp_number;
	struct rdma_connection *next_in_bucket;
	uint32_t unanswered; /* Commands. */
	uint32_t slots_busy;
	uint32_t slots_touched;
	uint32_t reads_posted;
	uint64_t posted_sequence; /* Work requests are numbered from 1. */
	uint64_t completed_sequence;
	struct rdma_slot *free_slots;
	struct list backlog; /* Receives that wait for a slot. */
	struct rdma_line to_read;
	struct rdma_line to_send;
	struct rdma_line posted;
	struct task flush;
	int post_error;
	bool can_invalidate;
	bool saw_last_receive;
	struct timer timer;
	uint64_t last_progress;

	/* Constant once it is open. */
	struct rdma_transport *transport;
	struct rdma_cm_id *id;
	struct rdma_device *device;
	struct rdma_poller *poller;
	struct counter *counts;
	struct ibv_qp *qp;
	struct rdma_receive_queue *receives; /* The poller's, or `own_receives`. */
	struct rdma_receive_queue own_receives;
	uint32_t depth;
	uint32_t slot_count;
	uint32_t read_depth;
	uint32_t send_depth;
	uint32_t sges_per_read;
	uint32_t sges_per_write;
	uint32_t completion_entries;
	unsigned int response_flags;
	uint32_t response_key;

	/* One mapping, touched as needed: responses, slots, and room for copies of in-capsule data. */
	struct nvme_completion *responses;
	struct rdma_slot *slots;
	uint8_t *reserve;
	size_t mapped_size;
	uint32_t in_capsule_stride;
	struct ibv_mr *response_region; /* Only if the device cannot send them inline. */

	/* The QP thread's. */
	struct list device_link;
	bool was_accepted;
	const char *break_reason;
	bool reported_last_receive;
	struct error failure; /* Of opening. */

	struct rdma_id_owner owner;
	struct message step; /* It goes to the QP thread and back, for each change of state. */
	struct rdma_teardown teardown;
	struct message accept;
	struct message broken;
	struct message last_receive;
};

#define rdma_connection_of(pointer) container_of(pointer, struct rdma_connection, queue)

/* connection.c: the states, on the reactor. */
void rdma_connection_start(struct queue *queue);
void rdma_connection_shut(struct queue *queue, bool gracefully);
void rdma_connection_free(struct queue *queue);

/* The peer has something to do, so there has to be a deadline. */
void rdma_connection_start_watchdog(struct rdma_connection *connection);

/* Its last slot has become free while it is finishing. */
void rdma_connection_disconnect(struct rdma_connection *connection);

/* On the QP thread, while the queue pair exists. `reason` is a constant. */
void rdma_connection_break(struct rdma_connection *connection, const char *reason);
void rdma_connection_report_last_receive(struct rdma_connection *connection);

/* resources.c: what the QP thread does for a connection, in this order. The first two return an errno. */
int rdma_resources_open(struct rdma_connection *connection, struct error *error);
int rdma_resources_accept(struct rdma_connection *connection);
void rdma_resources_disconnect(struct rdma_connection *connection);
void rdma_resources_destroy_qp(struct rdma_connection *connection);
void rdma_resources_free(struct rdma_connection *connection);

/* io.c: commands, data and responses. */
void rdma_io_init(struct rdma_connection *connection);
void rdma_io_on_completions(struct rdma_poller *poller, const struct ibv_wc *completions, int count);
void rdma_io_fetch(struct request *request);
void rdma_io_respond(struct request *request);
void rdma_io_for_each_request(struct queue *queue, request_visitor *visit, void *context);
void rdma_io_drop_backlog(struct rdma_connection *connection);

/* Once the queue pair is destroyed: ends every command that waited for it. */
void rdma_io_abandon(struct rdma_connection *connection);

/* Whether the device has taken all of the request's buffers. If not, it says so in the log. */
bool rdma_io_reaches_buffers(const struct rdma_connection *connection, const struct request *request);

/* chain.c: readies a new poller; posts what the credits allow, leaving a failure in `post_error`. */
void rdma_chain_prepare(struct rdma_poller *poller);
void rdma_chain_post(struct rdma_connection *connection);
