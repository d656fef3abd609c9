/* When a path connects again or gives up: the reconnect delay, and the loss and fast-fail timeouts. */
#pragma once

#include "host/path/ctrlr.h"

struct host_reconnect {
	uint64_t live_since;
	uint64_t down_since; /* NEVER while the controller is live, and before. */
	uint64_t retry_at;
	unsigned int attempts; /* That failed in a row. */
	bool is_resetting; /* The next or current attempt is a reset's. The two timeouts do not apply to it.
			    */
	bool device_gone;  /* No further attempt can succeed. */
	bool is_lost;	   /* It has given up, until a reset. */
};

/* Each records that the controller has reached this state. */
void host_reconnect_on_live(struct host_reconnect *reconnect, uint64_t now);
void host_reconnect_on_failure(struct host_reconnect *reconnect, int code, bool was_live, uint64_t now);
void host_reconnect_on_closed(struct host_reconnect *reconnect, const struct host_ctrlr *ctrlr);

/* Makes the next attempt due as soon as the controller is closed, even if the path is lost. */
void host_reconnect_reset(struct host_reconnect *reconnect, uint64_t now);

/* When `timeout` has passed since the controller went down, or NEVER. */
uint64_t host_reconnect_deadline(const struct host_reconnect *reconnect, uint64_t timeout);
