/* The methods for subsystems. */
#pragma once

#include "control/call.h"
#include "nvmf/subsystem.h"

extern const struct handler subsystem_handlers[];

/* Finds the subsystem of the parameter "nqn", or sets call->error. */
struct subsystem *subsystems_lookup(struct call *call);

/* The discovery subsystem is an object from the start, so that it can have hosts and listeners. */
int subsystems_add_discovery(struct error *error);

/* Fails unless the subsystem of this call has that group. 0 is every group. */
int subsystems_check_ana_group(struct call *call, int64_t group);
