/*
 * A path: one NVMe controller, through all of its reconnects. It decides what the controller's parts do and
 * when, and reports to its owner through host_path_ops. Under the lock.
 */
#pragma once

#include "host/event.h"
#include "host/operation.h"
#include "host/path/aer.h"
#include "host/path/io_qpair.h"
#include "host/path/reauth.h"
#include "host/path/reconnect.h"
#include "host/path/scan.h"
#include "host/path/shutdown.h"

struct host_path;

/* All are called on the service thread, with the lock held. An error fails the path's controller. */
struct host_path_ops {
	/* The controller has been identified. It may be refused. */
	int (*identified)(struct host_path *path, struct error *error);
	int (*scanned)(struct host_path *path, const struct host_scan *scan, struct error *error);
	/* It is about to be live for the first time. Returns 0 or -ENOMEM. */
	int (*attach)(struct host_path *path);
	/* `may_reconnect` or `fencing.fenced_through` has a new value. */
	void (*changed)(struct host_path *path);
	/* The attempt that followed host_path_reset() has ended. `error` is NULL if the path is live. */
	void (*reset_done)(struct host_path *path, const struct error *error);
	void (*lost)(struct host_path *path);
	/* The last call. The owner unlinks the path, which is freed after this pass. */
	void (*removed)(struct host_path *path);
};

/* What a path has of its owner. It must outlive the path. */
struct host_path_owner {
	const struct host_path_ops *ops;
	struct host_loop *loop;
	struct host_memory *memory;
	struct host_event_sink *events;
	struct host_lost_qpairs *lost_qpairs;
	const char *host_nqn;
	const struct uuid *host_id;
};

struct host_path {
	/* The owner sets these three. */
	struct list link;
	unsigned int slot; /* Its index in the arrays of namespaces and queues. Another path may reuse it. */
	uint32_t id;	   /* It rises with each path that is added, from 1. */

	struct host_path_owner *owner;
	char name[HEDDLE_TRANSPORT_SIZE];

	struct host_ctrlr ctrlr;
	struct host_sequence sequence;
	struct host_keep_alive keep_alive;
	struct host_aer aer;
	struct host_scan *scan; /* While one is under way. */
	struct host_reauth reauth;
	struct host_shutdown shutdown;
	struct host_io_qpairs qpairs;
	struct host_fencing fencing;
	struct host_reconnect reconnect;

	uint32_t reconnects;
	bool may_reconnect;	       /* It is live or may be soon, so I/O should wait for it. */
	struct host_operation *adding; /* Until the first attempt has ended. */
	struct error adding_error;
	bool needs_reset;
	bool removing;
	bool removal_started; /* The service thread has acted on `removing`. */

	struct host_event up_event, down_event, lost_event, discovery_event;
	struct host_work free_work; /* Runs after its events. */
};

static inline struct host_path *host_path_of(const struct host_io_qpair *qpair)
{
	return container_of(qpair->qpairs, struct host_path, qpairs);
}

/* Whether it has been live, and has not been removed. */
static inline bool host_path_is_attached(const struct host_path *path)
{
	return !path->adding && !path->removing;
}

/* Whether it can take new commands. */
static inline bool host_path_is_usable(const struct host_path *path)
{
	return path->ctrlr.state == HOST_CTRLR_LIVE && !path->removing;
}

static inline bool host_path_is_resetting(const struct host_path *path)
{
	return path->needs_reset || path->reconnect.is_resetting;
}

/* These two may block, and are called without the lock. `done` follows the path's first attempt. */
int host_path_create(struct host_path_owner *owner, const struct host_settings *settings,
		     heddle_done_fn *done, void *user, struct host_path **path, struct error *error);
void host_path_free(struct host_path *path);

/* Any thread. The service thread does the work. */
void host_path_wake(struct host_path *path);
void host_path_reset(struct host_path *path);
void host_path_remove(struct host_path *path);

static inline bool host_path_is_due(const struct host_path *path)
{
	return path->ctrlr.poller.due <= host_ctrlr_now(&path->ctrlr) ||
	       host_fencing_is_outdated(&path->fencing);
}

/* For the service thread, when the path is due. */
void host_path_service(struct host_path *path);
