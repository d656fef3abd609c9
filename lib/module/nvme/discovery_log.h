/* The connection to a discovery service, and its log. For the control thread. */
#pragma once

#include <semaphore.h>

#include <heddle/heddle.h>

#include "nvme/transport_id.h"
#include "reactor/worker.h"

#define DISCOVERY_MAX_ENTRIES 4096

struct discovery_entry {
	struct nvme_transport_id id;
	enum heddle_discovery_type type;
	bool requires_tls;
};

struct discovery_log;
typedef void discovery_log_fn(struct discovery_log *log);

struct discovery_log {
	/* The owner sets these. */
	struct nvme_transport_id id;
	discovery_log_fn *changed; /* The log may have changed. */

	/* The outcome of a read. They are the worker's while one runs. */
	struct discovery_entry *entries;
	size_t count;
	struct error error;

	struct heddle_context *context;
	struct heddle_controller *handle;
	struct work work;
	discovery_log_fn *done;
	sem_t connected;
	atomic_bool is_cancelled;
	struct message event_message;
	atomic_bool has_events;
};

void discovery_log_init(struct discovery_log *log, const struct nvme_transport_id *id,
			discovery_log_fn *changed);

/* One of these two at a time. The first connects if it must. After the second's `done`, no callback comes. */
void discovery_log_read(struct discovery_log *log, discovery_log_fn *done);
void discovery_log_close(struct discovery_log *log, discovery_log_fn *done);

/* Ends the wait of a read that is connecting. Only a close may follow. */
void discovery_log_cancel(struct discovery_log *log);
