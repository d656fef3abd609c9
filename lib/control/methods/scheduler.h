/* The methods that move queues between reactors. */
#pragma once

#include "control/method.h"

extern const struct handler scheduler_handlers[];

/* Applies the saved framework_set_scheduler, or its defaults. */
void scheduler_apply_saved(void);
