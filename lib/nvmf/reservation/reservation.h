/*
 * The reservation commands. They run on the control thread, one at a time for each namespace. The I/O path
 * sees only their outcome, in each controller's access.
 */
#pragma once

#include "nvmf/reservation/state.h"
#include "reactor/runtime.h"
#include "reactor/worker.h"

struct namespace;
struct request;
struct transport_options;

struct reservation {
	struct reservation_state state;
	struct list waiting;
	struct reservation_job *job; /* The command whose turn it is, while it waits for a disk or for I/O. */
};

extern const struct command_type reservation_command;

void reservation_init(struct reservation *reservation);

static inline bool reservation_is_busy(const struct reservation *reservation)
{
	return reservation->job;
}

bool reservation_is_offered(const struct namespace *ns, const struct transport_options *options);

/* Set Features for Reservation Persistence. */
enum nvme_status reservation_set_persistence(struct request *request);
