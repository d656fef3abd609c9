/* Events for the application. They are embedded in their objects, so that none is lost for want of memory. */
#pragma once

#include "host/context.h"

struct host_event {
	struct host_work work;
	struct heddle_event event;
};

/* With the lock held. The strings must change only on the service thread. */
void host_event_post(struct host_event *slot, struct heddle_event event);
