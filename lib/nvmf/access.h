/*
 * What one controller may do to one namespace, folded into a byte that the I/O path reads without a lock.
 * Only the control thread writes it, and rarely. 0 is full access.
 */
#pragma once

#include <stdint.h>

#include "nvme/status.h"

struct controller;
struct namespace;
struct subsystem;

enum access {
	ACCESS_HIDDEN = 1 << 0, /* No such namespace, or masked. */
	ACCESS_ANA_INACCESSIBLE = 1 << 1,
	ACCESS_ANA_LOST = 1 << 2,
	ACCESS_ANA_CHANGING = 1 << 3,
	ACCESS_RESERVED_AGAINST_READS = 1 << 4,
	ACCESS_RESERVED_AGAINST_WRITES = 1 << 5,
	ACCESS_WRITE_THROUGH = 1 << 6, /* The host has turned the write cache off. */
	ACCESS_PENDING = 1 << 7, /* With ACCESS_HIDDEN: its NSID is active all the same. See pending.h. */

	ACCESS_UNREACHABLE = ACCESS_HIDDEN | ACCESS_PENDING | ACCESS_ANA_INACCESSIBLE | ACCESS_ANA_LOST |
			     ACCESS_ANA_CHANGING,
	ACCESS_NO_READ = ACCESS_UNREACHABLE | ACCESS_RESERVED_AGAINST_READS,
	ACCESS_NO_WRITE = ACCESS_UNREACHABLE | ACCESS_RESERVED_AGAINST_WRITES,
};

/* The status for a command that these bits stop. Any thread. */
enum nvme_status access_status(unsigned int denial) __attribute__((const));

/* On the control thread, after any change that bears on it. Hosts are told of what appears and vanishes. */
void access_update_controller(struct controller *controller);
void access_update_namespace(const struct namespace *ns);
void access_update_nsid(const struct subsystem *subsystem, uint32_t nsid);

/* The namespace, if this controller sees it. On the control thread. */
struct namespace *access_find(const struct controller *controller, unsigned int nsid);
bool access_is_visible(const struct controller *controller, const struct namespace *ns);

/* Whether this controller sees a pending namespace at an NSID of its subsystem. On the control thread. */
bool access_is_pending(const struct controller *controller, uint32_t nsid);
