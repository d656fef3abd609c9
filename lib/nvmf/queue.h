/*
 * A queue pair: one connection. Its reactor owns it, and the control thread ties it to a controller.
 *
 * Closing is a handshake, so that no message ever meets a freed queue. Whichever side begins, the control
 * thread sends `close` once. The reactor waits for that, for the transport and for every request, and sends
 * `gone`. Then the control thread frees it.
 */
#pragma once

#include "nvmf/controller.h"
#include "nvmf/group.h"
#include "nvmf/incident.h"
#include "nvmf/move.h"
#include "nvmf/scheduler.h"
#include "nvmf/transport.h"
#include "util/log.h"
#include "util/trace.h"

/* How often a transport looks at the commands that wait for their host. */
#define QUEUE_WATCHDOG_PERIOD SECOND

/* How long a queue that is closed gracefully tries to send its last completions. */
#define QUEUE_GRACEFUL_CLOSE_LIMIT (2 * SECOND)

/* For all up to the end of authentication. Linux opens every I/O connection before it uses any. */
#define QUEUE_HANDSHAKE_SECONDS 30

/* Those of an open queue without requests: the transport's, and one until `close` has come. */
#define QUEUE_OWN_REFERENCES 2

enum queue_state {
	QUEUE_NEW,
	QUEUE_CONNECTING,
	QUEUE_AUTHENTICATING,
	QUEUE_ADMIN,
	QUEUE_IO,
};

/* What the I/O path needs of the controller. The control thread sets it before Connect completes. */
struct queue_binding {
	struct ns_channel **ns_channels; /* This reactor's, by NSID - 1. */
	const _Atomic uint8_t *access;	 /* enum access, by NSID - 1. */
	uint32_t max_nsid;
	struct fence *fence;
};

/* The keyring's serials of the keys of a DH-HMAC-CHAP transaction; 0 for none. */
struct dhchap_serials {
	uint64_t host;
	uint64_t controller;
};

/* For handover/. The control thread's. */
struct queue_handover {
	bool is_paused;
	bool is_saved; /* Its socket is the next process's. The reactor may read this. */
	struct message pause;
	struct message resume;
};

struct queue {
	/* The reactor's. The control thread may read the first four, and a move changes two of them. */
	const struct transport_ops *ops;
	const struct transport_options *options;
	struct reactor *reactor;
	struct poll_group *group;
	enum queue_state state;
	enum trace_group trace_group;
	bool is_closing;
	uint16_t qid;
	uint16_t cntlid;
	uint32_t sq_size;
	uint32_t sq_head;
	bool has_flow_control;
	unsigned int references;
	struct list backend_writes;	/* struct request */
	struct request *first_fused;	/* It waits for its second half. */
	struct counter last_keep_alive; /* When it came, or 0. The control thread reads this. */
	struct queue_binding binding;
	struct host_channel *host;

	/* For admission.c. The lists are of requests. */
	unsigned int counted_commands; /* Its part of its host's `commands`. */
	bool is_deep;		       /* It had more than a few commands when the last one came. */
	struct task turn;
	struct list backlog; /* They wait for that turn. */
	struct list waiting; /* For a rate limit, or for buffers. */
	struct list held;    /* For a fence. */
	struct timer held_retry;
	struct buffer_account admin_accounts[BDEV_DATA_POOLS];
	struct buffer_account handshake_account; /* With the small pool. */
	struct list group_link;

	struct task drained;
	struct io_counters counters; /* Of an I/O queue. The control thread reads them. */
	struct io_waits waits;
	enum log_level close_level; /* If the reactor began the closing. */
	char close_reason[INCIDENT_REASON_SIZE];

	struct message start;
	struct message closing;
	struct message close;
	struct message gone;

	/* The control thread's. Any thread may read the addresses. */
	struct queue_info info;
	struct list port_link;
	struct port *port;
	struct controller *controller;
	struct timer connect_deadline; /* Later, that of a re-authentication. */
	bool is_established;
	const struct tls_peer *tls_peer; /* NULL without TLS. */
	struct authentication *authentication;
	struct dhchap_serials dhchap_keys; /* Of its last authentication. */
	bool has_user;
	uid_t user;	       /* Of a loopback peer, once a rule has asked for it. */
	bool close_gracefully; /* The reactor reads these two when `close` has come. */
	bool raises_fence;
	/* What an RDMA host asked for when it connected, and Connect has to repeat. Otherwise 0. */
	uint16_t announced_qid;
	uint16_t announced_sqsize;
	struct list host_stats_link;
	struct host_record *host_record;

	struct queue_move move;
	struct queue_cost cost;
	struct queue_handover handover;
};

/* For transports, on the control thread. */

/* Why the transport must refuse a new connection now, or NULL. */
const char *queue_refusal(void);

/* Logs a connection that is refused, for that reason or another, and keeps it as an incident. */
void queue_report_refusal(enum nvme_trtype trtype, const union socket_address *peer, const char *reason);

/* The zeroed queue is started on the reactor of `group`. */
void queue_accept(struct queue *queue, struct port *port, const union socket_address *local,
		  const union socket_address *peer, struct poll_group *group);

/* queue_close() for a transport that learns of the connection's end here. Idempotent. */
void queue_disconnected(struct queue *queue, enum log_level level, const char *reason);

/* For transports, on any thread. */

/* Address space for a whole queue's slots, of which only the pages in use cost memory. NULL on failure. */
void *queue_map_slots(size_t size);

/* For transports, on the queue's reactor. */

/* Idempotent. The first reason is logged, with the peer's address. */
void queue_close(struct queue *queue, enum log_level level, const char *format, ...) PRINTF_LIKE(3);

/* At the end of the loop pass in which the last reference goes, the queue leaves its reactor. */
static inline void queue_put(struct queue *queue)
{
	debug_assert(queue->references > 0);
	if (unlikely(--queue->references == 0))
		reactor_defer(queue->reactor, &queue->drained);
}

/*
 * For the watchdog. The oldest command has `waited` for its host, of which the last `silence` without any
 * progress. `holds_buffers` says that others lack buffers of the transport's own. Returns whether it closed
 * the queue.
 */
bool queue_close_if_stalled(struct queue *queue, uint64_t waited, uint64_t silence, bool holds_buffers);

/* Transports put these around their work on a queue. The clock is read only while the scheduler asks. */
static inline uint64_t queue_cost_begin(const struct queue *queue)
{
	return unlikely(atomic_load_explicit(&queue->group->measures_cost, memory_order_relaxed))
		       ? clock_now()
		       : 0;
}

static inline void queue_cost_end(struct queue *queue, uint64_t begun)
{
	if (unlikely(begun))
		counter_add(&queue->cost.time, clock_now() - begun);
}

/* For the core, on the queue's reactor: takes what it needs there, and gives that back once it has no
 * request. */
void queue_enter_reactor(struct queue *queue);
void queue_leave_reactor(struct queue *queue);

/* For the core, on the control thread. */

/* The two halves of queue_accept(). Between them its reactor does not know of it. */
void queue_register(struct queue *queue, struct port *port, const union socket_address *local,
		    const union socket_address *peer, struct poll_group *group);
void queue_start(struct queue *queue);

/* For a connected I/O queue that has left its reactor. */
void queue_set_group(struct queue *queue, struct poll_group *group);

void queue_attach(struct queue *queue, struct controller *controller, uint16_t qid);

/* Its handshake is over: Connect, and authentication if its host has a key. Idempotent. */
void queue_set_connected(struct queue *queue);

/* Idempotent. After it no message may be sent for the queue, except replies to its requests. */
void queue_request_close(struct queue *queue, bool gracefully);

#define queue_of_info(pointer) container_of(pointer, struct queue, info)
