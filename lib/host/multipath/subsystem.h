/* A subsystem: the paths that lead to it, and what they must have in common. Under the lock. */
#pragma once

#include "host/path/path.h"
#include "nvme/transport_id.h"

#define HOST_MAX_PATHS 16

struct host_subsystem {
	struct host_loop *loop;
	struct list paths;	/* By ID. */
	struct list namespaces; /* By ID, removed ones too. */
	uint32_t last_path_id;
	atomic_uint policy; /* enum heddle_policy. The I/O path reads it without the lock. */

	bool is_connected; /* Its first path has been live, so `info` no longer changes. */
	struct heddle_controller_info info;
	struct uuid host_id;
	struct host_event_sink events;
	struct list fence_link; /* In the context's fence table. */
};

/* NULL if there is no such path, or if it is being removed. */
struct host_path *host_subsystem_find_path(struct host_subsystem *subsystem,
					   const struct nvme_transport_id *id);

/* Finds a free slot for a new path. Fails if there is none, or if the subsystem has this path already. */
int host_subsystem_find_slot(struct host_subsystem *subsystem, const struct nvme_transport_id *id,
			     unsigned int *slot, struct error *error);

/* Checks that a controller which has just been identified belongs to it. The first one sets `info`. */
int host_subsystem_check_path(struct host_subsystem *subsystem, const struct host_path *path,
			      struct error *error);

/* When the first of its paths needs service. */
uint64_t host_subsystem_due(const struct host_subsystem *subsystem);
uint32_t host_subsystem_max_queues(const struct host_subsystem *subsystem);

/* Makes every path scan its namespaces again. */
void host_subsystem_rescan(struct host_subsystem *subsystem);

/* Says why I/O finds no path. Returns the code. */
int host_subsystem_no_path_error(const struct host_subsystem *subsystem, struct error *error);
