/* The target's part in an upgrade: what its hosts have set up, and their connections. On the control thread.
 */
#pragma once

#include "nvmf/namespace.h"

struct queue;

struct handover_counts {
	unsigned int kept;
	unsigned int closed;
};

/* In the old process: save.c. */

/* Why an upgrade would close this queue, or NULL. */
const char *queue_handover_refusal(const struct queue *queue);

/* Whether a host is in the middle of an authentication. */
bool target_has_handshakes(void);

/* Stops reading from every TCP connection. No queue may be moving. */
int target_pause(struct error *error);

/*
 * If every started command has ended, it adds the hosts' state to `handover_outgoing`, and closes all queues,
 * but leaves the sockets of those that are kept open. Otherwise it fails, with -EAGAIN if waiting may help.
 * `waited` is the time since the pause. `timeout` is for a reactor that does not answer.
 */
int target_save(uint64_t waited, uint64_t timeout, struct handover_counts *counts, struct error *error);

/* In either process: the paused or restored connections go on. */
void target_resume(void);

/* In the new process: restore.c. They do nothing if `handover_incoming` has nothing for them. */

/* Raises the limits to those that the connected hosts have been told. */
void transport_fit_hosts(enum nvme_trtype trtype, struct transport_options *options);

/* The first before it is allocated, for its identifiers. The second before hosts see it, for its
 * reservations. */
void namespace_take_over_options(const struct subsystem *subsystem, const struct bdev *bdev,
				 struct namespace_options *options);
void namespace_take_over_state(struct namespace *ns);

/*
 * Once the configuration is restored. The connections stay paused. With `is_strict` it fails at the first
 * that it cannot restore; otherwise that one is closed.
 */
int target_restore_connections(bool is_strict, struct error *error);
