/* What a transport gives the core. It embeds the queue and request objects, and drives them. */
#pragma once

#include "nvme/socket_address.h"
#include "nvmf/target.h"

struct handover_reader;
struct handover_writer;
struct queue;
struct request;

/* An address that takes connections. The listeners of any number of subsystems share it. */
struct port {
	struct list link;
	struct transport *transport;
	struct nvme_address address; /* In canonical form. */
	bool is_wildcard;
	bool is_secure; /* Every connection begins with TLS. */
	bool is_open;
	uint16_t id;
	unsigned int listeners;
	struct list queues; /* struct queue: all that came through it, closing ones too. */
	void *endpoint;	    /* The transport's. */
};

typedef void request_visitor(struct request *request, bool waits_for_peer, void *context);

/* Of a paused queue, for a hand-over. */
enum queue_readiness {
	QUEUE_IS_READY,
	QUEUE_HAS_STARTED_COMMANDS,
	QUEUE_WAITS_FOR_HOST, /* It can be closed, but not saved. */
};

struct transport_ops {
	enum nvme_trtype trtype;
	uint32_t sgls;			   /* For Identify Controller. */
	bool needs_no_memory_registration; /* It can send from outside the pools. */

	/* On the control thread. Whether `create` would take these options, in a target with these pools. */
	int (*check)(const struct transport_options *options, const struct bdev_pool_options *pools,
		     struct error *error);
	/* It allocates what embeds a struct transport, which the core fills. */
	int (*create)(const struct transport_options *options, struct transport **transport,
		      struct error *error);
	/* Once no port and no queue is left. It may run on each reactor, and calls `done` at once or later.
	 */
	void (*destroy)(struct transport *transport, void (*done)(void));

	/* Takes the address and sets `endpoint`. A port number of 0 in `address` becomes the real one. */
	int (*bind)(struct port *port, union socket_address *address, struct error *error);
	/* From here on it calls queue_accept() for each connection. */
	int (*listen)(struct port *port, struct error *error);
	void (*unbind)(struct port *port);

	/* On the queue's reactor. `start` comes first; to fail, it calls queue_close(). */
	void (*start)(struct queue *queue);
	/* Brings the host's data into the request's vector, and calls request_fetched() in any case. */
	void (*fetch)(struct request *request);
	/*
	 * Sends the data if request_returns_data(), and the completion; or nothing if the request is
	 * cancelled or the connection is gone. Then request_release(), at once or later.
	 */
	void (*respond)(struct request *request);
	/*
	 * Comes once, maybe inside a call to the core. The transport takes no more commands, ends its
	 * fetches, and calls queue_put() when the network has let go of everything. If `gracefully`, it tries
	 * for a bounded time to send the completions that are still to come.
	 */
	void (*shutdown)(struct queue *queue, bool gracefully);
	/* The turn that admission_request_turn() asked for has come. May be NULL. */
	void (*take_turn)(struct queue *queue);
	/* Visits each request that has not been released. The visitor changes nothing. */
	void (*for_each_request)(struct queue *queue, request_visitor *visit, void *context);

	/*
	 * NULL if its queues cannot move. On the queue's reactor, and never once it is closing. After `pause`
	 * the transport parks new commands, and is drained when the earlier ones have left it. Then `detach`
	 * may take it off that reactor. `resume` attaches it to the present one if need be, and passes the
	 * parked commands on.
	 */
	void (*pause)(struct queue *queue, bool keeps_reading);
	bool (*is_drained)(const struct queue *queue);
	void (*detach)(struct queue *queue);
	void (*resume)(struct queue *queue);

	/*
	 * NULL if its queues cannot be handed over. On the control thread, the first two while the reactors
	 * are halted. `save` changes nothing, and returns the socket. `restore` makes a queue that is zeroed,
	 * paused and detached, and takes over `fd` if it succeeds. It returns 0, -EBADMSG or -ENOMEM.
	 */
	enum queue_readiness (*readiness)(const struct queue *queue);
	int (*save)(const struct queue *queue, struct handover_writer *writer);
	int (*restore)(struct port *port, struct handover_reader *reader, int fd, struct queue **queue);

	/* NULL with those. On its reactor, after `shutdown`: it stops trying to send what is left. */
	void (*abandon)(struct queue *queue);

	/* On the control thread, last. */
	void (*free)(struct queue *queue);
};

/* For `bind` and `listen`: the errno's text, with the remedy where there is one. Returns the code. */
int port_explain_errno(struct error *error, int code);

/* For target_stop(), once no port is left: destroys them all. */
void transports_stop(void (*done)(void));

extern const struct transport_ops tcp_transport_ops;
extern const struct transport_ops rdma_transport_ops;
