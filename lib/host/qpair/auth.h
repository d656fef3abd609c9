/* One DH-HMAC-CHAP transaction. Its messages are calculated as deferred work, so without the lock. */
#pragma once

#include "auth/dhchap.h"
#include "host/loop.h"
#include "host/qpair/qpair.h"

struct host_auth {
	struct host_work calculation;
	struct host_poller *poller; /* Woken after each calculation. */
	const char *host_nqn;
	struct dhchap dhchap;
};

/* All for the service thread. `settings` must outlive the transaction; `keys` are copied. */
int host_auth_create(struct host_poller *poller, const struct host_settings *settings,
		     const struct dhchap_settings *keys, struct host_auth **auth, struct error *error);

/* Takes a pointer to NULL too, and leaves one. */
void host_auth_free(struct host_auth **auth);

/* Runs the transaction on a qpair that has nothing else in flight. Returns 0, -EINPROGRESS, or fails. */
int host_auth_poll(struct host_auth *auth, struct host_qpair *qpair, struct error *error);

/* The rest is for a caller that sends the commands itself. */

/* Returns -EINPROGRESS while there is a command to send. */
int host_auth_result(const struct host_auth *auth, struct error *error);

/* A command has completed. If it has brought a message, that is calculated before the next pass. */
int host_auth_complete(struct host_auth *auth, enum nvme_status status, struct error *error);

/* Describes `dhchap.failure`, and returns the code. */
int host_auth_error(const struct host_auth *auth, struct error *error);
