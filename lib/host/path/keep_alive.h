/* Keep Alive, on a fabric. For the service thread. */
#pragma once

#include "host/path/sequence.h"

struct host_keep_alive {
	struct host_ctrlr *ctrlr;
	struct host_admin admin;
	uint64_t granted;     /* The controller's timeout. */
	uint64_t answered_at; /* NEVER while it is stopped. */
	uint64_t sent_at;     /* NEVER if no command is outstanding. */
	bool is_due;	      /* The next command goes at once. */
};

/* Reads the timeout that the controller has granted, sets `limits.fence` from it, and begins to send. */
void host_keep_alive_start(struct host_keep_alive *keep_alive, struct host_sequence *sequence,
			   host_step_fn *done);
void host_keep_alive_stop(struct host_keep_alive *keep_alive);

/* Sends a command if one is due, or fails the controller if an answer is overdue. Returns the next time. */
uint64_t host_keep_alive_service(struct host_keep_alive *keep_alive);

/* The latest time at which the target ends the association by itself, if we send nothing more. */
uint64_t host_keep_alive_expiry(const struct host_keep_alive *keep_alive);
