/*
 * A lane is where a queue meets a path: one I/O queue of the transport. The service thread connects it, lends
 * it to the queue's thread, and closes it when it comes back. So a poll never connects or tears down.
 *
 *     DOWN -> CONNECTING -> READY -> LENT -> RETURNED -> CLOSING -> CLOSED -> DOWN
 *
 * The queue's thread makes the moves out of READY, LENT and CLOSED. All are made under the context's lock.
 */
#pragma once

#include "host/path.h"

enum host_lane_state {
	HOST_LANE_DOWN,
	HOST_LANE_CONNECTING,
	HOST_LANE_READY,
	HOST_LANE_LENT,
	HOST_LANE_RETURNED,
	HOST_LANE_CLOSING,
	HOST_LANE_CLOSED, /* The I/O that was on it may be taken back. */
};

enum host_revocation {
	HOST_NOT_REVOKED,
	HOST_REVOKED_WHEN_DRAINED,
	HOST_REVOKED_NOW,
};

struct host_lane {
	/* The holder's: the queue's thread while the lane is lent. */
	struct host_channel channel;
	struct host_limits limits;
	uint64_t io_timeout;
	uint64_t grace_ends; /* For the oldest command, once it is overdue. */
	unsigned int slot;   /* These three are copies of the path's. */
	uint32_t order;
	bool can_abort;
	bool armed; /* Since it was last polled. */
	bool draining;
	bool broken;   /* The queue's thread has stopped using it. */
	bool stranded; /* It broke with I/O on it. */
	struct error failure;
	int32_t abort_cid; /* Wishes that the queue's thread has yet to pass on. -1 for no Abort. */
	bool wishes_ana;
	bool wishes_scan;
	bool wishes_authentication;

	/* Under the lock. */
	struct list link;
	struct host_path *path;
	struct heddle_queue *queue;
	enum host_lane_state state;
	enum host_revocation revocation;
	bool confirmed;	       /* The target has closed its end. */
	uint64_t expires_at;   /* Otherwise: when it will have ended the association by itself. */
	uint64_t deadline;     /* Of the attempt, or of the wait before the next. */
	unsigned int attempts; /* That failed in a row. */
	struct host_admin abort;
	bool abort_is_out;
};

/* Whether I/O should no longer wait for it. It is still retried. */
static inline bool host_lane_is_refused(const struct host_lane *lane)
{
	return lane->attempts >= 4;
}

/* All under the lock. The first two return 0 or -ENOMEM. */
int host_lanes_add_queue(struct heddle_queue *queue);
int host_lanes_add_path(struct host_path *path);
void host_lane_abort(struct host_lane *lane, uint16_t cid);
void host_queues_notify(struct heddle_controller *controller);

/* For the service thread. */
void host_lanes_report(struct host_path *path); /* Fails the path if one of its lanes has failed. */
void host_lanes_revoke(struct host_path *path, enum host_revocation revocation);
uint64_t host_lanes_service(struct host_path *path); /* Returns when to call it again. */
bool host_lanes_are_closed(const struct host_path *path);
