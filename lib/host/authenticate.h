/* DH-HMAC-CHAP on a qpair: after its Connect, or on a live admin queue when the keys change. */
#pragma once

#include "host/path.h"

/* All for the service thread. Begins, or goes on, and returns as host_qpair_connect() does. */
int host_authenticate(struct host_qpair *qpair, struct host_path *path, struct error *error);

void host_authentication_free(struct host_qpair *qpair);

/* A sequence of steps, for a live path with `keys_wanted`. */
void host_keys_prove(struct host_path *path);

/* For a path with `keys_wanted` that is not live, or is leaving. */
void host_keys_settle(struct host_path *path);

/* Ends heddle_controller_set_keys() once every path has done its part. */
void host_keys_review(struct heddle_controller *controller);
