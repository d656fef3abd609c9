/* The methods that move an exported disk. */
#pragma once

#include "control/call.h"

int move_start(struct call *call);
int move_cancel(struct call *call);
int move_list(struct call *call);

/* At the stop, when all have ended with their namespaces. */
void moves_forget(void);
