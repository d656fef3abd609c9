/* The methods for namespaces. */
#pragma once

#include "control/method.h"

extern const struct handler namespace_handlers[];

/* Removes the reservation files in the state directory that no saved namespace owns. It blocks. */
void namespaces_sweep_reservations(void);
