/* A path: one NVMe controller of the subsystem, through all of its reconnects. Under the context's lock. */
#pragma once

#include "host/event.h"
#include "host/qpair.h"
#include "host/settings.h"
#include "util/uuid.h"

#define HOST_MAX_PATHS 16
#define HOST_MAX_QUEUES 1024

enum host_path_state {
	HOST_PATH_WAITING,  /* Closed, until the next attempt. */
	HOST_PATH_OPENING,  /* The admin queue connects. */
	HOST_PATH_STARTING, /* Steps enable the controller and read its namespaces. */
	HOST_PATH_LIVE,
	HOST_PATH_CLOSING, /* The admin queue closes. */
	HOST_PATH_LOST,	   /* Closed, and no longer retried. */
};

typedef void host_step_fn(struct host_path *path);

/* A path does one sequence of admin commands at a time: starting, a scan, or shutting down. */
struct host_steps {
	struct host_admin admin; /* The last step's status and result are here. */
	const char *name;	 /* Of a command that must succeed; otherwise NULL. */
	host_step_fn *next;	 /* NULL when no sequence is under way. */
	uint64_t resume_at;	 /* NEVER while a command is outstanding. */
	union {
		struct nvme_identify_namespace ns;
		struct nvme_identify_nvm_controller nvm;
		uint8_t bytes[NVME_IDENTIFY_SIZE];
	} data;
};

/* What steers the splitting and retrying of I/O. Each qpair has a copy. */
struct host_limits {
	uint32_t max_transfer;
	uint64_t max_write_zeroes; /* In bytes. */
	uint32_t max_deallocate_blocks;
	uint64_t retry_delays[4]; /* By the CRD field of a status. */
	uint64_t fence;		  /* How long the target may go on writing after it last heard from us. */
	struct uuid instance;	  /* Of a Heddle target; otherwise zero. */
};

struct host_keep_alive {
	struct host_admin admin;
	uint64_t granted;
	uint64_t answered_at; /* NEVER until the controller is ready for Keep Alive. */
	uint64_t sent_at;     /* NEVER if none is outstanding. */
	bool is_due;	      /* Before its usual time. */
};

struct host_path {
	struct list link;
	struct heddle_controller *controller;
	const struct host_transport *transport;
	struct host_endpoint *endpoint;
	struct host_settings settings;
	char name[HEDDLE_TRANSPORT_SIZE];
	unsigned int slot; /* Its index in the arrays of namespaces and queues. */
	uint32_t path_id;
	struct list qpairs;

	enum host_path_state state;
	uint64_t due;	     /* When it next needs service. */
	uint64_t deadline;   /* Of the attempt, of the wait before one, or of the removal. */
	uint64_t down_since; /* NEVER while it is live, and before. */
	uint64_t live_since;
	uint64_t shutdown_deadline; /* Of an SSD. */
	unsigned int attempts;	    /* That failed in a row. */
	uint32_t reconnects;
	bool may_reconnect; /* I/O should wait for it. */
	bool device_gone;   /* It will not be retried. */
	struct heddle_error last_error;
	struct host_operation *adding; /* Until the first attempt has ended. */
	struct error adding_error;

	/* Orders, from any thread. */
	bool removing;
	bool reset_wanted;
	bool needs_scan;
	bool needs_ana_log;
	bool resetting;
	bool leaving; /* The removal has begun. */
	bool keys_wanted;
	bool proves_keys;

	struct host_qpair admin;
	struct list admin_backlog;
	struct host_steps steps;
	struct host_keep_alive keep_alive;
	struct host_admin event_request;
	struct host_scan *scan;

	uint16_t controller_id;
	uint16_t last_queue_id;
	uint64_t cap;
	uint32_t version;
	struct host_limits limits;
	struct nvme_identify_controller identify;

	struct host_event up_event, down_event, lost_event;
	struct host_work free_work; /* Frees it, after its events. */
};

static inline bool host_path_is_fabrics(const struct host_path *path)
{
	return !path->transport->access_register;
}

/* Whether it has been live, and has not been removed. */
static inline bool host_path_is_attached(const struct host_path *path)
{
	return !path->adding && !path->removing;
}

/* Whether its admin queue takes commands. */
static inline bool host_path_is_open(const struct host_path *path)
{
	return path->state == HOST_PATH_STARTING || path->state == HOST_PATH_LIVE;
}

static inline uint32_t host_path_max_queues(const struct host_path *path)
{
	uint32_t granted = path->endpoint->io_queue_count;

	return granted > 0 && path->transport->shares_queues ? HOST_MAX_QUEUES : granted;
}

/* path.c. The first two are called without the lock. */
int host_path_create(struct heddle_controller *controller, const struct host_settings *settings,
		     heddle_done_fn *done, void *user, struct host_path **path, struct error *error);
void host_path_free(struct host_path *path);
void host_path_wake(struct host_path *path);
void host_path_remove(struct host_path *path);
int host_path_describe(const struct host_path *path, const struct heddle_namespace *ns,
		       struct heddle_path_info *info);
void host_path_name_error(const struct nvme_transport_id *id, struct error *error);
uint64_t host_backoff(unsigned int attempts);

/* All that follows is for the service thread. */
uint64_t host_path_now(const struct host_path *path);
void host_path_service(struct host_path *path);
void host_path_go_live(struct host_path *path);

/* Ends the association or the attempt, if there is one. Nothing is freed before the call returns. */
void host_path_fail(struct host_path *path, int code, const char *format, ...) PRINTF_LIKE(3);

/* admin.c */
void host_admin_send(struct host_path *path, struct host_admin *admin);
void host_admin_poll(struct host_path *path);
uint64_t host_admin_flush(struct host_path *path); /* Returns when the oldest command times out. */
void host_admin_fail_all(struct host_path *path);  /* Fails every command, once the queue has closed. */
struct nvme_command host_log_command(uint8_t lid, uint64_t offset, size_t length);

/* steps.c. Each makes a step, then calls `next`. With a `name`, an error status fails the path instead. */
void host_step(struct host_path *path, const char *name, struct nvme_command command, struct iovec data,
	       host_step_fn *next);
void host_step_identify(struct host_path *path, const char *name, enum nvme_cns cns, uint32_t nsid,
			void *data, host_step_fn *next);
void host_step_register(struct host_path *path, uint32_t offset, const uint32_t *new_value,
			host_step_fn *next);
void host_step_after(struct host_path *path, uint64_t delay, host_step_fn *next);
uint64_t host_steps_resume(struct host_path *path); /* Returns when to call it again. */

/* start.c */
void host_start(struct host_path *path);
void host_shut_down(struct host_path *path);

/* watch.c: Keep Alive and asynchronous events. */
void host_keep_alive_start(struct host_path *path, uint64_t granted);
uint64_t host_keep_alive_service(struct host_path *path);      /* Returns when to call it again. */
uint64_t host_keep_alive_expiry(const struct host_path *path); /* The latest, if we fall silent now. */
void host_events_request(struct host_path *path);

/* scan.c. A scan of a starting path ends in host_path_go_live(). */
void host_scan_namespaces(struct host_path *path);
void host_scan_ana(struct host_path *path);
void host_scan_free(struct host_path *path);
