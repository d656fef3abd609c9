/* Delivery of events. */
#include "host/event.h"

#include "host/controller.h"

static void deliver(struct host_work *work)
{
	const struct heddle_event *event = &container_of(work, struct host_event, work)->event;
	struct heddle_controller *controller = event->controller;

	if (!atomic_load(&controller->closing))
		controller->on_event(controller->event_user, event);
}

void host_event_post(struct host_event *slot, struct heddle_event event)
{
	if (!event.controller->on_event || !event.controller->connected)
		return;
	event.transport = event.transport ? event.transport : "";
	event.message = event.message ? event.message : "";
	slot->event = event;
	slot->work.run = deliver;
	host_context_post(event.controller->context, &slot->work);
}
