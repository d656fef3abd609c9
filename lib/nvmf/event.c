/* Asynchronous events: kept while no request waits, and masked from their report until the log is read. */
#include "nvmf/event.h"

#include <stdlib.h>
#include <string.h>

#include "nvmf/request.h"

#define MAX_NOTIFICATIONS 255
#define MAX_CHANGED (sizeof(struct nvme_log_changed_namespaces) / sizeof(le32))

static const struct {
	enum nvme_aer result;
	uint32_t enabled_by; /* In Asynchronous Event Configuration; 0 for always. */
} kinds[EVENT_KINDS] = {
	[EVENT_TEMPERATURE] = { NVME_AER_TEMPERATURE, NVME_CRITICAL_WARNING_TEMPERATURE },
	[EVENT_NAMESPACE_CHANGED] = { NVME_AER_NAMESPACE_CHANGED, NVME_AEC_NAMESPACE_CHANGED },
	[EVENT_ANA_CHANGED] = { NVME_AER_ANA_CHANGE, NVME_AEC_ANA_CHANGE },
	[EVENT_DISCOVERY_CHANGED] = { NVME_AER_DISCOVERY_CHANGE, NVME_AEC_DISCOVERY_CHANGE },
	[EVENT_RESERVATION] = { NVME_AER_RESERVATION_LOG, 0 },
};

void events_init(struct events *events)
{
	*events = (struct events){ 0 };
	list_init(&events->requests);
	list_init(&events->notifications);
}

static void forget_changed_namespaces(struct events *events)
{
	free(events->changed);
	events->changed = NULL;
	events->changed_count = 0;
}

void events_reset(struct events *events)
{
	for (struct request *request; (request = list_pop(&events->requests, struct request, link));) {
		request->is_cancelled = true;
		request_reply(request, NVME_STATUS_ABORTED_SQ_DELETION);
	}
	for (struct notification *first;
	     (first = list_pop(&events->notifications, struct notification, link));)
		free(first);
	forget_changed_namespaces(events);
	events_init(events);
}

static void deliver(struct events *events)
{
	for (unsigned int event = 0; event < EVENT_KINDS && events->request_count > 0; event++) {
		if (!((events->pending & ~events->reported) >> event & 1))
			continue;

		struct request *request = list_pop(&events->requests, struct request, link);

		assert(events->request_count > 0);
		events->request_count--;
		events->pending &= ~(1U << event);
		events->reported |= 1U << event;
		request->result = kinds[event].result;
		request_reply(request, NVME_STATUS_SUCCESS);
	}
}

void event_raise(struct controller *controller, enum event event)
{
	if (kinds[event].enabled_by && !(controller->features.async_events & kinds[event].enabled_by))
		return;
	controller->events.pending |= 1U << event;
	deliver(&controller->events);
}

static void note_changed_namespace(struct events *events, uint32_t nsid)
{
	unsigned int place = 0;

	if (!events->changed)
		events->changed = calloc(1, sizeof(*events->changed));
	if (!events->changed || events->changed_count > MAX_CHANGED) {
		events->changed_count = MAX_CHANGED + 1;
		return;
	}

	le32 *nsids = events->changed->nsids;

	while (place < events->changed_count && from_le32(nsids[place]) < nsid)
		place++;
	if (place < events->changed_count && from_le32(nsids[place]) == nsid)
		return;
	if (events->changed_count < MAX_CHANGED) {
		memmove(&nsids[place + 1], &nsids[place], (events->changed_count - place) * sizeof(*nsids));
		nsids[place] = to_le32(nsid);
	}
	events->changed_count++;
}

void event_namespace_changed(struct controller *controller, uint32_t nsid)
{
	note_changed_namespace(&controller->events, nsid);
	event_raise(controller, EVENT_NAMESPACE_CHANGED);
}

void events_read_changed_namespaces(const struct events *events, struct nvme_log_changed_namespaces *log)
{
	memset(log, 0, sizeof(*log));
	if (events->changed_count > MAX_CHANGED)
		log->nsids[0] = to_le32(NVME_NSID_ALL);
	else if (events->changed)
		*log = *events->changed;
}

void event_ana_changed(struct controller *controller)
{
	controller->ana_changes++;
	if (controller->subsystem->options.ana_reporting)
		event_raise(controller, EVENT_ANA_CHANGED);
}

void event_reservation(struct controller *controller, uint32_t nsid, enum nvme_reservation_notification type)
{
	struct events *events = &controller->events;

	if (controller->notification_masks[nsid - 1] >> type & 1)
		return;

	/* One that finds no room shows as a gap in the counts. */
	struct notification *entry =
		events->notification_count < MAX_NOTIFICATIONS ? malloc(sizeof(*entry)) : NULL;

	events->notifications_ever++;
	if (!entry)
		return;
	entry->log = (struct nvme_log_reservation_notification){
		.count = to_le64(events->notifications_ever),
		.type = (uint8_t)type,
		.nsid = to_le32(nsid),
	};
	list_append(&events->notifications, &entry->link);
	events->notification_count++;
	event_raise(controller, EVENT_RESERVATION);
}

void events_take_notification(struct events *events, struct nvme_log_reservation_notification *log)
{
	struct notification *first = list_pop(&events->notifications, struct notification, link);

	memset(log, 0, sizeof(*log));
	if (!first)
		return;
	*log = first->log;
	log->available = (uint8_t)--events->notification_count;
	free(first);
}

void events_log_was_read(struct controller *controller, uint8_t lid)
{
	struct events *events = &controller->events;

	if (lid == NVME_LOG_CHANGED_NAMESPACES)
		forget_changed_namespaces(events);
	for (unsigned int event = 0; event < EVENT_KINDS; event++) {
		if (nvme_field_get(kinds[event].result, NVME_AER_LID) != lid)
			continue;
		events->reported &= ~(1U << event);
		events->pending &= ~(1U << event);
	}
	if (lid == NVME_LOG_RESERVATION_NOTIFICATION && events->notification_count > 0)
		event_raise(controller, EVENT_RESERVATION);
}

enum nvme_status events_take_request(struct request *request)
{
	struct events *events = &request->queue->controller->events;

	if (events->request_count == EVENT_MAX_REQUESTS)
		return NVME_STATUS_AER_LIMIT_EXCEEDED | NVME_STATUS_DNR;
	list_append(&events->requests, &request->link);
	events->request_count++;
	deliver(events);
	return REQUEST_PENDING;
}

bool events_abort_request(struct controller *controller, uint16_t cid)
{
	list_for_each(struct request, request, &controller->events.requests, link) {
		if (from_le16(request->command.cid) != cid)
			continue;
		list_remove(&request->link);
		assert(controller->events.request_count > 0);
		controller->events.request_count--;
		request_reply(request, NVME_STATUS_ABORT_REQUESTED);
		return true;
	}
	return false;
}
