/* What methods may ask of the daemon's start. */
#pragma once

#include "control/method.h"

enum method_phase control_phase(void);

/* Whether --rpcs-allowed lets clients call it. */
bool control_allows(const struct method *method);

/* Ends the start-up phase. */
void control_begin_init(void);

/* Returns 0 if the ports are open, and otherwise CALL_LATER. */
int control_wait_init(struct call *call);
