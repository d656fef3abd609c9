/* Calls with EFFECT_DELETE. transaction.c calls this with the locks held. */
#pragma once

#include "control/call.h"

#define DELETE_TIMEOUT_SECONDS 30

void delete_start(struct call *call);

/* Before the call waits for its locks. It is then answered within 30 s, whatever hangs. */
void delete_start_timer(struct call *call);
