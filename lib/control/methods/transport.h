/* The methods for transports. */
#pragma once

#include "control/method.h"
#include "nvmf/target.h"

extern const struct handler transport_handlers[];

/* Keeps a listener from using a transport that is not saved yet, and may be rolled back. */
#define TRANSPORTS_LOCK "transports"

/* Saves other options for a transport, and leaves the running one as it is. */
extern const struct handler transport_next_start_handler;

/* Fails if a saved transport could start with the saved pools, but not with these. */
int transports_check_pools(const struct bdev_pool_options *pools, struct error *error);
