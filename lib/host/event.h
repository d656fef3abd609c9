/* Events for the application. They are embedded in their objects, so that posting one allocates nothing. */
#pragma once

#include <heddle/heddle.h>
#include <stdatomic.h>

#include "host/loop.h"

/* Where the events of one controller go. */
struct host_event_sink {
	struct host_loop *loop;
	struct heddle_controller *controller; /* The application's handle, which each event names. */
	heddle_event_fn *on_event;
	void *user;
	bool is_enabled;       /* Events from before this is set are dropped. */
	atomic_bool is_closed; /* Once this is set, even those that are queued are dropped. */
};

struct host_event {
	struct host_work work;
	struct host_event_sink *sink;
	struct heddle_event event;
};

/* Needs the lock. The strings must change only on the service thread. */
void host_event_post(struct host_event_sink *sink, struct host_event *slot, struct heddle_event event);
