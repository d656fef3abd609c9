/*
 * What a transport does for the initiator, and what it may ask of the core, which is the layers above.
 *
 * The core owns command IDs, splitting, bouncing, timeouts, retries, Connect, enabling, Identify and Keep
 * Alive. A transport moves commands and completions. Each path has one endpoint. Each time the path connects,
 * the core opens an admin queue on it, after the previous one has finished closing; then I/O queues.
 *
 * A queue is opened and closed on the service thread. While it is ready, an I/O queue belongs to one
 * application thread. That thread may be slow to give it back: it can still submit, flush and poll after the
 * admin queue has closed and the next one has opened, and this must do no harm.
 */
#pragma once

#include <poll.h>
#include <stdbool.h>

#include "host/memory.h"
#include "host/settings.h"
#include "nvme/command.h"
#include "nvme/identify.h"
#include "util/assert.h"
#include "util/clock.h"
#include "util/iov.h"
#include "util/list.h"

#define HOST_QUEUE_POLLFDS 2

/* One command. Its index in host_transport_queue.requests is its command ID. */
struct host_request {
	struct nvme_command command; /* Complete but for PSDT and DPTR. */
	struct iov_cursor data;	     /* Walk a copy. nvme_command_direction() gives the direction. */
	uint32_t length;	     /* In bytes; may be 0. */

	/* The core's. */
	le16 cid;
	bool active;
	bool aborted;
	uint16_t status;
	uint64_t result;
	struct host_request *next;
	void *owner;
	struct list link;
	uint64_t sent_at;
	struct iovec bounce;
	struct iov_cursor bounced_data;
	struct iovec own_data;
	union {
		struct nvme_dsm_range deallocate;
		struct nvme_copy_range copy;
		struct nvme_reservation_keys keys;
	} payload;
};

/* An admin command. Its sender owns it, and keeps it until `done`. */
struct host_admin {
	struct nvme_command command;
	struct iovec data;
	/* On the service thread. `failure` is 0 if the controller answered, or else a negative errno. */
	void (*done)(struct host_admin *admin, int failure);
	enum nvme_status status;
	uint64_t result;

	/* The core's. */
	struct list link;
	bool no_timeout;
	bool is_urgent; /* It goes before the backlog, and may take the queue's last entry. */
};

/* A transport embeds this in its own state for a path. */
struct host_endpoint {
	/* Set by the core after open(). */
	const struct nvme_identify_controller *identify; /* Valid when an I/O queue is opened. */
	uint32_t io_queue_count;			 /* How many the controller granted; likewise. */

	/*
	 * Also the core's. A PCIe transport creates and deletes its I/O queues with it. `done` is called
	 * once, never from within this call. It gets a failure only after the admin queue has closed, and so
	 * the device has stopped. Returns false, and does nothing, if the admin queue is closing or closed.
	 */
	bool (*send_admin)(void *context, struct host_admin *admin);
	void *admin_context;

	/* Set by the transport, at the latest when the admin queue is ready. */
	uint32_t max_transfer; /* Its own limit for one command; 0 if it has none. */
	int numa_node;	       /* Or -1. */

	/* Set by open() for an SSD. The times are added to the connect timeout. */
	uint64_t reset_timeout; /* How long the admin queue may take to become ready. */
	uint64_t ready_timeout; /* How long the controller may then take, once it is enabled. */
	unsigned int quirks;	/* enum host_quirk */
};

struct host_qpair_settings {
	uint16_t id;		/* 0 for the admin queue. */
	uint16_t controller_id; /* For I/O queues. */
	uint32_t depth; /* The most commands that are wanted at once: one less than the queue's entries. */
	int wake_fd; /* An eventfd that wakes the queue's thread, from any thread. It outlives the queue. */
};

/* A transport embeds this, zeroed, in its own queue. */
struct host_transport_queue {
	/* Set by the transport, at the latest when the queue is ready. */
	uint32_t depth;		    /* At most what was asked for. */
	struct host_domain *domain; /* If the device reaches only mapped memory. */
	uint16_t abort_sqid;	    /* PCIe: Abort names a command by this queue ID, */
	uint16_t abort_first_cid;   /* and by its command ID plus this. */

	/* Set by arm(): what to sleep on. Unused entries have no events. No other queue uses these fds. */
	struct pollfd pollfds[HOST_QUEUE_POLLFDS];

	uint64_t posts; /* The transport counts its send calls, post calls or doorbell writes. */
	uint64_t zerocopy_posts;

	/* The core's. */
	struct host_request *requests;
	struct host_request *completed;
	struct host_request **completed_tail;
	struct host_memory_view view;
};

enum host_close {
	HOST_CLOSE_PENDING,
	HOST_CLOSE_DONE, /* Freed. A target may not know. */
};

struct host_transport {
	/*
	 * Makes an endpoint: looks up the name, or opens the device. On the thread that asked to connect,
	 * with no lock held, so it may block; but it does not wait for a peer. `settings` outlives the
	 * endpoint.
	 */
	int (*open)(struct host_memory *memory, const struct host_endpoint_settings *settings,
		    struct host_endpoint **endpoint, struct error *error);

	/* Frees it, after all of its queues. With no lock held. */
	void (*close)(struct host_endpoint *endpoint);

	/* Begins to make a queue. From here on nothing may block, and `error` need not name the path. */
	int (*queue_open)(struct host_endpoint *endpoint, const struct host_qpair_settings *settings,
			  struct host_transport_queue **queue, struct error *error);

	/*
	 * Continues to connect. Returns 0 when the queue is ready for commands, -EINPROGRESS, or another
	 * error. It is called again after arm(), and whenever anything happens on the path. The core has the
	 * deadline. A PCIe admin queue is ready when the controller is disabled and AQA, ASQ and ACQ are set:
	 * the core enables it.
	 */
	int (*queue_connect)(struct host_transport_queue *queue, struct error *error);

	/*
	 * Closes a queue in any state, and forgets its requests without completing them. While the device may
	 * still touch their memory, it is called again as queue_connect() is. Closing a PCIe admin queue
	 * stops the device. An I/O queue with requests is closed only together with, or after, its admin
	 * queue.
	 */
	enum host_close (*queue_close)(struct host_transport_queue *queue);

	/* Queues a command; there are never more than `depth`. It cannot fail: report errors in poll(). */
	void (*submit)(struct host_transport_queue *queue, struct host_request *request);

	/* Sends what was submitted. No flush comes between the two commands of a fused pair. */
	void (*flush)(struct host_transport_queue *queue);

	/*
	 * Continues to send, and calls host_request_complete() for what is done. An error ends the path;
	 * -ENODEV says that the device is gone for good, here and in queue_open() and queue_connect().
	 */
	int (*poll)(struct host_transport_queue *queue, struct error *error);

	/*
	 * Prepares to sleep, in any state: fills in `pollfds`, and asks for an interrupt. Returns for how
	 * many nanoseconds at most: 0 if there is work now, or NEVER. It also clears what made the fds
	 * readable, unless the next poll does. A fd may be closed only in queue_connect() and queue_close().
	 */
	uint64_t (*arm)(struct host_transport_queue *queue);

	/*
	 * With a domain: how many of the `length` bytes at `data` one command can carry with no copy, given
	 * what is mapped (host_translate()) and the device's rules. The core rounds that down to
	 * blocks, and bounces if nothing is left. A bounce buffer is mapped, contiguous and aligned to 4 KiB,
	 * and is not asked about.
	 */
	uint32_t (*fit)(struct host_transport_queue *queue, const struct nvme_command *command,
			struct iov_cursor data, uint32_t length);

	/*
	 * Reads or writes a register of 4 or 8 bytes. Only PCIe has it. To such a controller the core sends
	 * no Connect or Keep Alive, and tries Abort before it resets.
	 */
	int (*access_register)(struct host_endpoint *endpoint, uint32_t offset, unsigned int size, bool write,
			       uint64_t *value, struct error *error);

	/* Queue IDs may exceed io_queue_count: the transport lets such queues share the device's. */
	bool shares_queues;
};

/* The most data that may come with a command on an I/O queue of a fabric. */
uint32_t host_in_capsule_size(const struct nvme_identify_controller *identify);

/* The outstanding request with a command ID that came from the device, or NULL. */
static inline struct host_request *host_request_find(const struct host_transport_queue *queue, uint16_t cid)
{
	return cid < queue->depth && queue->requests[cid].active ? &queue->requests[cid] : NULL;
}

/* Call it in poll(), once neither side will touch the request's data again. It calls nothing back. */
static inline void host_request_complete(struct host_transport_queue *queue, struct host_request *request,
					 enum nvme_status status, uint64_t result)
{
	debug_assert(request->active);
	request->active = false;
	request->status = (uint16_t)status;
	request->result = result;
	request->next = NULL;
	*queue->completed_tail = request;
	queue->completed_tail = &request->next;
}

/* The mapping that holds `address`, or NULL. It is valid until the next call. Takes no lock. */
static inline const struct host_mapping *host_translate(struct host_transport_queue *queue,
							const void *address)
{
	return host_memory_view_find(&queue->view, address);
}
