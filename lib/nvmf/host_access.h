/* One set of rules for Connect and for the connections that exist. For the control thread. */
#pragma once

#include "nvmf/queue.h"

/* Whether Connect may go on. If the host has a dhchap_key, the queue has yet to prove that. */
int host_access_check_connect(struct queue *queue, const struct subsystem *subsystem, const char *hostnqn,
			      struct error *error);

/* Whether a queue that has finished its handshake, with the keys that it proved, would get in now. */
int host_access_check_queue(struct queue *queue, struct error *error);
