/* The sequence that shuts a controller down through CC.SHN. */
#pragma once

#include "host/path/sequence.h"

struct host_shutdown {
	uint64_t deadline; /* NEVER on a fabric, where the controller's own deadline applies. */
	bool timed_out;	   /* The controller's `last_error` says so. */
};

/* It ends in host_ctrlr_fail(), with -ESHUTDOWN if all went well. */
void host_shutdown_start(struct host_shutdown *shutdown, struct host_sequence *sequence);
