/* The Asynchronous Event Request. An event sets the controller's `needs_scan` or `needs_ana_log`. */
#pragma once

#include "host/path/sequence.h"

struct host_aer {
	struct host_ctrlr *ctrlr;
	struct host_admin admin;
};

/* Enables those two events, if the controller has them, and keeps one request outstanding from then on. */
void host_aer_start(struct host_aer *aer, struct host_sequence *sequence, host_step_fn *done);
