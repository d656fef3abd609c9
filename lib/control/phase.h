/* What methods may ask of the daemon's start. */
#pragma once

#include "control/method.h"

enum method_phase control_phase(void);

/* Whether --rpcs-allowed lets clients call it. */
bool control_allows(const struct method *method);

/* Fails if -u, -A or -B keeps the daemon from the device at this normalized address. */
int control_check_pci(const char *address, struct error *error);

/* Ends the start-up phase. */
void control_begin_init(void);

/* Returns 0 if the ports are open, and otherwise CALL_ASYNC. */
int control_wait_init(struct call *call);
