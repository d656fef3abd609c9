/* Controllers: who is connected, and what each has set. For the control thread: see target.h. */
#pragma once

#include "nvmf/discovery.h"
#include "nvmf/error_log.h"
#include "nvmf/event.h"
#include "nvmf/subsystem.h"
#include "util/io_stats.h"
#include "util/log.h"
#include "util/uuid.h"

struct queue;

/* What Set Features changes and a reset restores. */
struct features {
	uint32_t arbitration;
	uint32_t error_recovery;
	uint32_t write_atomicity;
	uint32_t async_events;
	uint32_t keep_alive_ms; /* 0: never expires. */
	uint16_t over_temperature;
	uint16_t under_temperature;
	bool write_cache;
	atomic_bool host_behavior_acre; /* Reactors read it. */
};

struct controller {
	struct list link;
	uint16_t cntlid;
	char hostnqn[NVME_NQN_SIZE];
	struct uuid hostid;
	unsigned int io_queue_count;
	struct list queues; /* struct queue_info, the admin queue first */

	/* The rest is private to lib/nvmf. */
	struct subsystem *subsystem;
	struct listener *listener; /* NULL for discovery through another subsystem's port. */
	struct queue *admin;	   /* Valid until it is closing. */
	const struct transport_options *options;
	struct fence *fence;
	_Atomic uint8_t *access;     /* enum access, at NSID - 1. */
	uint8_t *notification_masks; /* Of reservations, at NSID - 1. */
	bool is_closing;

	uint32_t cc;
	uint64_t shutdown_number;
	bool is_fatal;
	bool is_reset; /* The host has cleared CC.EN, and has not set it again. */
	struct features features;
	struct features default_features;
	struct events events;
	struct error_log errors; /* Reactors write it. */
	uint64_t ana_changes;
	struct discovery_cursor discovery;

	struct timer keep_alive;
	uint64_t restarted; /* When that last began anew, other than by a Keep Alive. */
};

struct queue_info {
	struct list link;
	uint16_t qid;
	bool is_closing;
	bool is_authenticating;	  /* Its host is only a claim so far. */
	enum nvme_auth_hash hash; /* Of its last authentication, if there was one. */
	enum nvme_auth_group group;
	struct reactor *reactor;
	struct nvme_address local;
	struct nvme_address peer;
};

uint64_t queue_info_moves(const struct queue_info *info);
void queue_info_add_totals(const struct queue_info *info, struct io_totals *totals);

/* The rest is private to lib/nvmf. */

/* It lives as long as it has queues. Returns 0, -ENOMEM, or -EBUSY if no controller ID is free. */
int controller_create(struct subsystem *subsystem, struct queue *admin, const struct nvme_connect_data *data,
		      uint32_t keep_alive_ms, struct controller **result);

/* Idempotent. It closes every queue, and the first reason is logged. */
void controller_close(struct controller *controller, bool gracefully, enum log_level level,
		      const char *reason);

void controller_close_io_queues(struct controller *controller);
void controller_reset(struct controller *controller);

void controller_add_queue(struct controller *controller, struct queue *queue);
void controller_remove_queue(struct controller *controller, struct queue *queue);

/* These find nothing that is closing, and no queue that has yet to authenticate. */
struct controller *controller_find(const struct subsystem *subsystem, uint16_t cntlid);
struct queue *controller_find_queue(const struct controller *controller, uint16_t qid);

/* An admin command or a new queue. These restart the timer only for a host that sends no Keep Alive yet. */
void controller_note_progress(struct controller *controller);

/* Restarts the timer. The time is raised to the transport's minimum and granularity. */
void controller_set_keep_alive(struct controller *controller, uint32_t milliseconds);

/* Moves the next look at the timer, but not its expiry. */
void controller_check_keep_alive_after(struct controller *controller, uint64_t delay);
