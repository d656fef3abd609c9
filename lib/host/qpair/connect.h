/* Connecting a queue pair: first its transport, then on a fabric the Connect command and authentication. */
#pragma once

#include "host/qpair/auth.h"

struct host_connect {
	/* The caller sets these three, and zeroes the rest. */
	struct host_poller *poller;
	const struct host_settings *settings;
	uint16_t controller_id; /* NVME_CNTLID_DYNAMIC for an admin queue. */

	struct nvme_connect_data *data; /* While Connect is outstanding. */
	uint64_t result;		/* Of Connect. */
	struct host_auth *auth;		/* While a transaction is under way. */
	bool is_authenticated;
};

/* For the service thread. Returns 0 when the qpair is ready, or -EINPROGRESS, or fails. */
int host_connect_poll(struct host_connect *connect, struct host_qpair *qpair, struct error *error);

/* Call it once the qpair has closed, since a command may point to what it frees. */
void host_connect_release(struct host_connect *connect);
