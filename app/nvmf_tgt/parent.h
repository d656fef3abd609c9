/*
 * Keeping the first process ID through upgrades. A shell, a container or a supervisor takes that process's
 * end for the target's. So after an upgrade it stays as a small parent, which passes signals on and ends as
 * the daemon does. systemd needs none, since it can be told the new ID.
 */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "util/error.h"

/* First in main(). It does not return in a process that has become the parent. */
void parent_run_if_asked(void);

/* For control_options, on the control thread. */
int parent_prepare_upgrade(struct error *error);
void parent_note_replaced(pid_t successor);
void parent_linger(bool has_successor_ended);

/* On the control thread of a process that has taken over, while `handover_incoming` is still there. */
void parent_adopt(void);

/* Last in main(). In the first process after an upgrade, it does not return. */
void parent_stay_if_needed(void);
