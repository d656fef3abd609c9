/*
 * One NVMe controller, as in SPDK's struct spdk_nvme_ctrlr: its admin queue and what it says of itself. The
 * application's struct heddle_controller stands for all the controllers of a subsystem. Under the lock.
 *
 *     CLOSED -> CONNECTING -> INITIALIZING -> LIVE -> CLOSING -> CLOSED
 *
 * A failure in any of the middle three states leads to CLOSING.
 */
#pragma once

#include "host/abi.h"
#include "host/qpair/admin.h"
#include "host/qpair/connect.h"
#include "host/timeout.h"
#include "nvme/transport_id.h"

#define HOST_MAX_QUEUES 1024

enum host_ctrlr_state {
	HOST_CTRLR_CLOSED,
	HOST_CTRLR_CONNECTING,	 /* The admin queue connects. */
	HOST_CTRLR_INITIALIZING, /* The controller is enabled and identified, and its namespaces are read. */
	HOST_CTRLR_LIVE,
	HOST_CTRLR_CLOSING, /* The admin queue closes. */
};

/* The limits for splitting and retrying I/O. Each I/O qpair has a copy. */
struct host_limits {
	uint32_t max_transfer;
	uint64_t max_write_zeroes; /* In bytes. */
	uint32_t max_deallocate_blocks;
	uint64_t retry_delays[4]; /* By the CRD field of a status. */
	uint64_t fence;		  /* How long the target may go on writing after it last heard from us. */
	struct uuid instance;	  /* Of a Heddle target; otherwise zero. */
	struct uuid boot_id;	  /* Likewise. */
};

struct host_ctrlr {
	struct host_poller poller;
	const struct host_transport *transport;
	struct host_endpoint *endpoint;
	struct host_settings settings;
	/* Called from host_ctrlr_fail(), in the state CLOSING. */
	void (*on_failure)(struct host_ctrlr *ctrlr, const struct error *error, bool was_live);

	enum host_ctrlr_state state;
	uint64_t deadline; /* For becoming live, or for the removal. Otherwise NEVER. */
	struct heddle_error last_error;
	struct host_admin_queue admin;
	struct host_connect connect;
	struct host_admin disable;
	uint64_t disable_deadline; /* Closing waits for `disable` until then. Otherwise 0. */

	/* What an event, a status or the application has shown to be out of date. */
	bool needs_scan;
	bool needs_ana_log;
	bool has_new_discovery_log;
	uint64_t rescan_at; /* When `needs_scan` is set once more. 0 for never. */

	/* Read while it initializes. */
	uint16_t id;
	uint64_t cap;
	uint32_t version;
	struct host_limits limits;
	struct nvme_identify_controller identify;
};

static inline uint64_t host_ctrlr_now(const struct host_ctrlr *ctrlr)
{
	return ctrlr->poller.loop->now;
}

static inline bool host_ctrlr_is_fabrics(const struct host_ctrlr *ctrlr)
{
	return host_transport_is_fabrics(ctrlr->transport);
}

/* Whether its admin queue takes commands. */
static inline bool host_ctrlr_is_open(const struct host_ctrlr *ctrlr)
{
	return ctrlr->state == HOST_CTRLR_INITIALIZING || ctrlr->state == HOST_CTRLR_LIVE;
}

static inline uint32_t host_ctrlr_max_queues(const struct host_ctrlr *ctrlr)
{
	uint32_t granted = ctrlr->endpoint->io_queue_count;

	return granted > 0 && ctrlr->transport->shares_queues ? HOST_MAX_QUEUES : granted;
}

/* Puts the subsystem and the address before the message. */
void host_prefix_address(const struct nvme_transport_id *id, struct error *error);

/* These two may block, and are called without the lock. Set `poller`, `settings` and `on_failure` first. */
int host_ctrlr_open_endpoint(struct host_ctrlr *ctrlr, struct host_memory *memory, struct error *error);
void host_ctrlr_close_endpoint(struct host_ctrlr *ctrlr);

/* Queues an admin command for the next pass. Returns false, and does nothing, unless the queue is open. */
bool host_ctrlr_send_admin(struct host_ctrlr *ctrlr, struct host_admin *admin);

/* The rest is for the service thread. */

void host_ctrlr_connect(struct host_ctrlr *ctrlr);
void host_ctrlr_set_live(struct host_ctrlr *ctrlr);

/* Ends the association or the attempt to connect, if there is one. It frees nothing. */
void host_ctrlr_fail(struct host_ctrlr *ctrlr, int code, const char *format, ...) PRINTF_LIKE(3);

/*
 * Just after failing a live controller on a fabric: clears CC.EN before the admin queue closes, so that the
 * target sees a reset and not a crash. `configuration` is the present value of CC.
 */
void host_ctrlr_disable(struct host_ctrlr *ctrlr, uint32_t configuration);

/* Each returns true when it has moved the controller to the next state. */
bool host_ctrlr_poll_connect(struct host_ctrlr *ctrlr);
bool host_ctrlr_poll_close(struct host_ctrlr *ctrlr);

void host_ctrlr_poll_admin(struct host_ctrlr *ctrlr);

/* Sends the queued admin commands and prepares to sleep. Returns when the controller next needs service. */
uint64_t host_ctrlr_arm(struct host_ctrlr *ctrlr);
