/*
 * The I/O qpairs to Heddle targets that closed with writes in flight. The target may not have seen the close,
 * so any controller that the host has in the same process tells it with a Fence command. Under the lock.
 */
#pragma once

#include "host/path/sequence.h"

/* Stands for a qpair that no command can fence. */
#define HOST_NEVER_FENCED UINT64_MAX

/* A context's. Each qpair gets the next number, and stays until it is fenced or its writes have expired. */
struct host_lost_qpairs {
	struct list list;
	uint64_t last_number;
	uint64_t changes;
};

/* A controller's part in fencing them. */
struct host_fencing {
	struct host_lost_qpairs *lost;
	uint64_t seen_changes;
	uint64_t fenced_through; /* No qpair up to this number is left for this controller to fence. */
	uint64_t current;	 /* The number of the one whose command is outstanding. */
	bool is_refused;	 /* This controller lacks the command. */
};

void host_lost_qpairs_init(struct host_lost_qpairs *lost);
void host_lost_qpairs_destroy(struct host_lost_qpairs *lost);

/* The rest is for the service thread. */

/* `ctrlr` has failed, and may have moved on to another instance. Returns the number, or HOST_NEVER_FENCED. */
uint64_t host_lost_qpairs_add(struct host_lost_qpairs *lost, const struct host_ctrlr *ctrlr,
			      const struct uuid *instance, uint16_t controller_id, uint64_t until);

static inline bool host_fencing_is_outdated(const struct host_fencing *fencing)
{
	return fencing->seen_changes != fencing->lost->changes;
}

/* Returns whether `fenced_through` has changed. It is 0 unless the controller is live. */
bool host_fencing_update(struct host_fencing *fencing, const struct host_ctrlr *ctrlr);

/* Returns false, and starts nothing, if the controller has no qpair to fence. */
bool host_fencing_start(struct host_fencing *fencing, struct host_sequence *sequence);
