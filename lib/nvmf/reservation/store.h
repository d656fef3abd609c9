/* A namespace's reservations in its ptpl_file, in SPDK's format. These block: call them on a worker. */
#pragma once

#include "nvmf/reservation/state.h"
#include "util/error.h"

struct namespace;

/* A missing file is an empty state. A damaged one is an error, and is left as it is. */
int reservation_load(const struct namespace *ns, struct reservation_state *state, struct error *error);

/* Replaces the file atomically and durably. */
int reservation_save(const struct namespace *ns, const struct reservation_state *state, struct error *error);
