/* Delivery of events. */
#include "host/event.h"

static void deliver(struct host_work *work)
{
	const struct host_event *slot = container_of(work, struct host_event, work);

	if (!atomic_load(&slot->sink->is_closed))
		slot->sink->on_event(slot->sink->user, &slot->event);
}

void host_event_post(struct host_event_sink *sink, struct host_event *slot, struct heddle_event event)
{
	if (!sink->on_event || !sink->is_enabled)
		return;
	event.controller = sink->controller;
	event.transport = event.transport ? event.transport : "";
	event.message = event.message ? event.message : "";
	slot->sink = sink;
	slot->event = event;
	slot->work.run = deliver;
	host_loop_defer(sink->loop, &slot->work);
}
