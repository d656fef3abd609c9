/*
 * Namespaces that are configured, but whose bdev is missing. Hosts see their NSIDs as active and not ready,
 * so they keep those disks and send their I/O again.
 */
#pragma once

#include "nvme/nqn.h"

struct controller;
struct request;
struct subsystem;

/* A masked namespace has one for each host that sees it. */
struct pending_namespace {
	uint32_t nsid;
	uint32_t anagrpid;
	char hostnqn[NVME_NQN_SIZE]; /* Empty for every host. */
};

/*
 * Replaces the subsystem's array, and takes over the new one, which comes from malloc(). An entry has no
 * effect on a host that sees a live namespace at its NSID. On the control thread.
 */
void pending_namespaces_set(struct subsystem *subsystem, struct pending_namespace *entries, size_t count);

/* The rest is private to lib/nvmf. */

/* The entry that this controller's host sees, or NULL. On the control thread. */
const struct pending_namespace *pending_namespace_find(const struct controller *controller, uint32_t nsid);

/* For a command that has failed. If its namespace is pending, this responds later and returns true. */
bool pending_namespace_delay_response(struct request *request);
