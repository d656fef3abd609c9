/* For assertions. */
#pragma once

#include <unistd.h>

#include "reactor/runtime.h"

/* Only once the control thread's loop has started. */
static inline bool on_control_thread(void)
{
	return runtime_control()->thread_id == gettid();
}
