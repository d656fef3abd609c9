/*
 * A qpair is where a queue meets a path: one I/O queue of the transport. The service thread connects it,
 * lends it to the queue's thread, and closes it when it comes back. So a poll never connects or tears down.
 *
 *     DOWN -> CONNECTING -> READY -> LENT -> RETURNED -> CLOSING -> CLOSED -> DOWN
 *
 * The queue's thread makes the moves out of READY, LENT and CLOSED. All are made under the context's lock.
 */
#pragma once

#include "host/path.h"

enum host_io_qpair_state {
	HOST_QPAIR_DISCONNECTED,
	HOST_QPAIR_CONNECTING,
	HOST_QPAIR_CONNECTED,
	HOST_QPAIR_ENABLED,
	HOST_QPAIR_DISABLED,
	HOST_QPAIR_DISCONNECTING,
	HOST_QPAIR_RECOVERING, /* The I/O that was on it may be taken back. */
};

enum host_qpair_stop {
	HOST_STOP_NONE,
	HOST_STOP_WHEN_DRAINED,
	HOST_STOP_NOW,
};

struct host_io_qpair {
	/* The holder's: the queue's thread while the qpair is lent. */
	struct host_qpair base;
	struct host_limits limits;
	uint64_t io_timeout;
	uint64_t abort_deadline; /* For the oldest command, once it is overdue. */
	unsigned int slot;	 /* These three are copies of the path's. */
	uint32_t path_id;
	bool can_abort;
	bool armed; /* Since it was last polled. */
	bool draining;
	bool deactivated;	/* The queue's thread has stopped using it. */
	bool has_unfinished_io; /* It broke with I/O on it. */
	struct error failure;
	int32_t abort_cid; /* Wishes that the queue's thread has yet to pass on. -1 for no Abort. */
	bool needs_ana_log;
	bool needs_scan;
	bool needs_authentication;

	/* Under the lock. */
	struct list link;
	struct host_path *path;
	struct heddle_queue *queue;
	enum host_io_qpair_state state;
	enum host_qpair_stop stop;
	bool confirmed;	       /* The target has closed its end. */
	uint64_t expires_at;   /* Otherwise: when it will have ended the association by itself. */
	uint64_t deadline;     /* Of the attempt, or of the wait before the next. */
	unsigned int attempts; /* That failed in a row. */
	struct host_admin abort;
	bool abort_in_flight;
};

/* Whether I/O should no longer wait for it. It is still retried. */
static inline bool host_io_qpair_has_failed(const struct host_io_qpair *qpair)
{
	return qpair->attempts >= 4;
}

/* All under the lock. The first two return 0 or -ENOMEM. */
int host_io_qpairs_add_queue(struct heddle_queue *queue);
int host_io_qpairs_add_path(struct host_path *path);
void host_io_qpair_abort(struct host_io_qpair *qpair, uint16_t cid);
void host_queues_notify(struct heddle_controller *controller);

/* For the service thread. */
void host_io_qpairs_check(struct host_path *path); /* Fails the path if one of its qpairs has failed. */
void host_io_qpairs_stop(struct host_path *path, enum host_qpair_stop stop);
uint64_t host_io_qpairs_service(struct host_path *path); /* Returns when to call it again. */
bool host_io_qpairs_are_closed(const struct host_path *path);
