/*
 * A controller's I/O qpairs. Each belongs to one of the application's queues, its owner. The service thread
 * connects a qpair, hands it to the owner's thread, and disconnects it when that thread has handed it back.
 * So a poll never connects or disconnects.
 *
 *     DISCONNECTED -> CONNECTING -> CONNECTED -> ENABLED -> DISABLED -> DISCONNECTING -> RECOVERING ->
 * DISCONNECTED
 *
 * The owner makes the moves out of CONNECTED, ENABLED and RECOVERING. All moves are made under the lock.
 */
#pragma once

#include "host/path/keep_alive.h"
#include "host/path/lost_qpair.h"

enum host_io_qpair_state {
	HOST_QPAIR_DISCONNECTED,
	HOST_QPAIR_CONNECTING,
	HOST_QPAIR_CONNECTED, /* It waits for its owner to enable it. */
	HOST_QPAIR_ENABLED,   /* Only the owner's thread uses it. */
	HOST_QPAIR_DISABLED,  /* The owner has handed it back. */
	HOST_QPAIR_DISCONNECTING,
	HOST_QPAIR_RECOVERING, /* Closed. The owner has yet to take back its unfinished I/O. Skipped without
				  any. */
};

/* Whether the service thread wants an enabled qpair back. */
enum host_qpair_stop {
	HOST_STOP_NONE,
	HOST_STOP_WHEN_DRAINED,
	HOST_STOP_NOW,
};

struct host_io_qpair;

/* What a qpair knows of its owner. */
struct host_qpair_owner {
	atomic_bool needs_sync; /* One of the two threads has something to tell the other. */
	int wake_fd;
	uint32_t commands; /* The depth that it wants. */
	bool destroyed;	   /* Its qpairs are to be disconnected and freed. */
	/* On the service thread, just before a qpair is freed. */
	void (*release)(struct host_io_qpair *qpair);
};

/* All the I/O qpairs of one controller. */
struct host_io_qpairs {
	struct host_ctrlr *ctrlr;
	const struct host_keep_alive *keep_alive;
	struct host_lost_qpairs *lost;
	struct list list;
	uint16_t last_id;
};

struct host_io_qpair {
	/* These belong to the owner's thread while the qpair is enabled, and otherwise need the lock. */
	struct host_qpair base;
	struct host_limits limits;
	uint64_t fenced_through; /* The owner's copy of its controller's. */
	uint64_t io_timeout;
	uint64_t abort_deadline; /* For the oldest command, once it has timed out. */
	unsigned int slot;	 /* The owner sets these two, to those of the path. */
	uint32_t path_id;
	bool can_abort;
	bool armed; /* Since it was last polled. */
	bool draining;
	bool deactivated;	/* The owner has stopped using it, and will disable it. */
	bool has_unfinished_io; /* There was I/O on it at that moment. */
	bool has_unfinished_writes;
	struct error failure;

	/* Requests that the owner has yet to pass on to the service thread. */
	int32_t abort_cid; /* -1 for no Abort. */
	bool needs_ana_log;
	bool needs_scan;
	bool needs_authentication;

	/* Under the lock. */
	struct list link;
	struct host_io_qpairs *qpairs;
	struct host_qpair_owner *owner;
	enum host_io_qpair_state state;
	enum host_qpair_stop stop;
	struct host_connect connect;
	uint64_t expires_at;   /* When the target will have ended the association by itself. */
	uint64_t lost_number;  /* If it has closed with unfinished writes. */
	uint64_t deadline;     /* Of the attempt to connect, or of the wait before the next. */
	unsigned int attempts; /* That failed in a row. */
	struct host_admin abort;
	bool abort_in_flight;
};

/* After so many failed attempts to connect, or one that timed out, I/O no longer waits for a qpair. */
#define HOST_QPAIR_MAX_ATTEMPTS 4

/* The service thread still goes on trying. */
static inline bool host_io_qpair_has_failed(const struct host_io_qpair *qpair)
{
	return qpair->attempts >= HOST_QPAIR_MAX_ATTEMPTS;
}

/* All that follows needs the lock. */

/* Sets `needs_sync`, and wakes the owner's thread. */
void host_qpair_owner_notify(struct host_qpair_owner *owner);

/* Returns NULL if memory is short. The service thread frees it once its owner or its controller goes. */
struct host_io_qpair *host_io_qpair_create(struct host_io_qpairs *qpairs, struct host_qpair_owner *owner);

/* For the owner's thread. */
void host_io_qpair_enable(struct host_io_qpair *qpair);
void host_io_qpair_pass_on_requests(struct host_io_qpair *qpair);
void host_io_qpair_disable(struct host_io_qpair *qpair);
void host_io_qpair_end_recovery(struct host_io_qpair *qpair);

/* For the service thread. */
void host_io_qpairs_check(struct host_io_qpairs *qpairs); /* Fails the controller if a qpair has failed. */
void host_io_qpairs_stop(struct host_io_qpairs *qpairs, enum host_qpair_stop stop);
bool host_io_qpairs_are_closed(const struct host_io_qpairs *qpairs);

/* Connects and disconnects them; with `removing` it frees them instead. Returns when to call it again. */
uint64_t host_io_qpairs_service(struct host_io_qpairs *qpairs, bool removing);
