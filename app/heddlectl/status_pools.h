/* Pools and volumes in `status`, `doctor`, `pool list` and `volume list`. */
#pragma once

#include "doctor.h"
#include "status.h"

extern const struct status_section status_pools;
extern const struct status_section status_unloaded_pools;
extern const struct status_section status_volumes;

void check_pools(struct exam *exam, struct client *client);
