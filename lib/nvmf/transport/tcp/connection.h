/* The target's end of an NVMe/TCP connection. Private to this folder. */
#pragma once

#include "nvmf/admission.h"
#include "nvmf/transport/tcp/stats.h"
#include "tcp/receiver.h"
#include "tcp/sender.h"
#include "tcp/tls.h"

#define TCP_KNOWN_NIC_QUEUES 1024

struct tcp_transport {
	struct transport transport;
	uint8_t *scratch;	      /* TCP_SCRATCH_SIZE for each reactor. */
	struct tls_context *tls;      /* From the first secure port on. */
	struct tcp_stats *stats;      /* For each reactor. */
	struct send_ring *send_rings; /* Likewise, or NULL. */

	/* The reactor that each queue of a NIC was given. When this is full, the oldest is forgotten. */
	struct nic_queue {
		uint32_t napi_id;
		struct poll_group *group;
	} nic_queues[TCP_KNOWN_NIC_QUEUES];
	unsigned int nic_queues_seen;
};

enum slot_state {
	SLOT_FREE,
	SLOT_IN_CAPSULE, /* Its capsule's data is arriving. The core does not know of it yet. */
	SLOT_PARKED,	 /* It has come whole while the connection is paused. Nor does the core know of it. */
	SLOT_FETCHING,	 /* It has sent R2T. */
	SLOT_IN_CORE,
	SLOT_RESPONDING,
};

/* Room for one command. Its index is its transfer tag. */
struct slot {
	_Alignas(CACHE_LINE) enum slot_state state;
	enum nvme_status fault; /* What is wrong with its SGL or its data. */
	uint32_t received;
	uint64_t waiting_since; /* For the peer, in the states that do. */
	struct slot *next_free;
	struct tcp_output last_output; /* What ends the command. */
	struct tcp_output data_output; /* R2T, or data that a response follows. */
	union {
		struct nvme_tcp_data data;
		struct nvme_tcp_r2t r2t;
	} data_pdu;
	struct nvme_tcp_capsule_resp response;
	struct request request;
	/* For a command from an earlier process, until the core has it. */
	bool is_restored;
	bool is_counted;      /* In the queue's head pointer. */
	struct slot *partner; /* The other half of its pair, while one of them gathers its data. */

	uint64_t zerocopy_mark; /* The mark of its data, if that was sent without a copy. */
};

enum connection_state {
	CONNECTION_NEW, /* Before ICReq. */
	CONNECTION_OPEN,
	CONNECTION_DRAINING,  /* Closing: it still sends completions, or a termination request. */
	CONNECTION_LINGERING, /* All is sent. It waits for the peer to close, since a reset could drop sent
				 data. */
	CONNECTION_CLOSED,
};

struct connection {
	struct queue queue;
	enum connection_state state;
	struct watch watch;
	uint8_t *scratch;
	struct tcp_receiver receiver;
	struct slot *receiving; /* Whose data the current PDU carries. */
	struct tcp_sender sender;
	struct task flush;
	struct send_ring *send_rings;
	struct list send_link;
	uint32_t events;   /* Those of the socket that wait for the queue's turn. */
	uint64_t turn_end; /* What the sender's `bytes` may come to in that turn. */
	bool is_blocked;   /* The socket is full. */
	bool peer_has_left;
	bool is_terminating; /* A C2HTermReq is queued. */
	bool is_paused;
	bool stops_reading; /* Only while it is paused. */
	bool is_detached;   /* From every reactor. */
	struct list parked; /* struct request, in the order of arrival. */

	/*
	 * One mapping: the slots, then room for each one's in-capsule data, which arrives whether or not the
	 * pool has a buffer. Pages are touched as needed, and given back when the connection is idle.
	 */
	struct slot *slots;
	uint8_t *in_capsule_buffers;
	size_t mapped_size;
	uint32_t in_capsule_stride;
	uint32_t slot_count;
	uint32_t slots_touched;
	uint32_t slots_busy;
	struct slot *free_slots;

	struct timer watchdog;
	uint64_t bytes_received;
	uint64_t bytes_at_last_check;
	uint64_t last_progress;

	struct iovec restored; /* A mapping for the data that came in a hand-over. */

	uint32_t zerocopy_next; /* The kernel's count, while this process does not use zero-copy. */
	struct tcp_zerocopy *zerocopy;
	struct list
		zerocopy_waiters; /* The last outputs of answered commands whose data the kernel still has. */

	struct tls *tls;
	struct handshake *handshake;
	struct tcp_output icresp_output;
	struct nvme_tcp_icresp icresp;
	struct tcp_termination termination;
};

#define connection_of(pointer) container_of(pointer, struct connection, queue)
#define slot_of(pointer) container_of(pointer, struct slot, request)

/* connection.c. The first two are for the control thread, and take over `fd` if they succeed. */
struct connection *connection_create(const struct tcp_transport *transport, int fd, bool is_secure);
struct connection *connection_create_with_slots(const struct tcp_transport *transport, int fd,
						uint32_t least_slots);
void connection_start(struct queue *queue);
void connection_end_handshake(struct connection *connection);
void connection_shut(struct queue *queue, bool gracefully);
void connection_pause(struct queue *queue, bool keeps_reading);
bool connection_is_drained(const struct queue *queue);
void connection_detach(struct queue *queue);
void connection_resume(struct queue *queue);
void connection_take_turn(struct queue *queue);
void connection_for_each_request(struct queue *queue, request_visitor *visit, void *context);
void connection_abandon(struct queue *queue);
void connection_free(struct queue *queue);
void connection_terminate(struct connection *connection, struct tcp_fault fault);

/* `result` is that of a send of what tcp_sender_prepare() gave: bytes, or a negative errno. */
void connection_send_rest(struct connection *connection, int result);

/* NULL if the host has more commands outstanding than it may. */
struct slot *connection_take_slot(struct connection *connection);
void connection_put_slot(struct connection *connection, struct slot *slot);

/* The peer has something to do, or memory has been touched, so the watchdog has to run. */
void connection_start_watchdog(struct connection *connection);

static inline void connection_send_soon(struct connection *connection)
{
	reactor_defer(connection->queue.reactor, &connection->flush);
}

/* handshake.c. What the first makes, also if it fails, goes with the connection. */
bool handshake_create(struct connection *connection, struct tls_context *context);
void handshake_on_ready(struct watch *watch, uint32_t events);

/* handover.c */
enum queue_readiness connection_readiness(const struct queue *queue);
int connection_save(const struct queue *queue, struct handover_writer *writer);
int connection_restore(struct port *port, struct handover_reader *reader, int fd, struct queue **queue);

/* placement.c, on the control thread: the reactor for a connection that has just been accepted. */
struct poll_group *placement_choose(struct tcp_transport *transport, int fd, int family);

/* zerocopy.c: with zero-copy, a command keeps its slot and its buffers until the kernel has returned them. */
void zerocopy_on_sent(struct tcp_sender *sender, struct tcp_output *output);
void zerocopy_release_completed(struct connection *connection);

/* io.c: what the PDUs mean. */
void tcp_io_on_header(struct connection *connection);
void tcp_io_on_data(struct connection *connection);
void tcp_io_on_sent(struct tcp_sender *sender, struct tcp_output *output);
void tcp_io_fetch(struct request *request);
void tcp_io_respond(struct request *request);

/* Lets the `length` bytes of a capsule's data go into the connection's memory for that slot. */
void tcp_io_use_own_room(struct connection *connection, struct slot *slot, uint32_t length);

void tcp_io_pass_parked(struct connection *connection);

/* Ends every command that waits for data from the host, or is parked. */
void tcp_io_stop_receiving(struct connection *connection);
