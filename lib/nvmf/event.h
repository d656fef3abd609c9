/* Asynchronous events, and the logs that go with them. On the control thread. */
#pragma once

#include "nvme/log.h"
#include "nvme/status.h"
#include "util/list.h"

#define EVENT_MAX_REQUESTS 4

struct controller;
struct request;

enum event {
	EVENT_TEMPERATURE,
	EVENT_NAMESPACE_CHANGED,
	EVENT_ANA_CHANGED,
	EVENT_DISCOVERY_CHANGED,
	EVENT_RESERVATION,
	EVENT_KINDS,
};

struct notification {
	struct list link;
	struct nvme_log_reservation_notification log;
};

struct events {
	struct list requests; /* Asynchronous Event Requests that wait. */
	unsigned int request_count;
	unsigned int pending;  /* Bits by enum event: raised, and not yet reported. */
	unsigned int reported; /* Not reported again until the host has read the log. */

	struct nvme_log_changed_namespaces *changed; /* NULL if none has. */
	unsigned int changed_count;		     /* Past the log's size, it has overflowed. */

	struct list notifications;
	unsigned int notification_count;
	uint64_t notifications_ever;
};

void events_init(struct events *events);

/* Forgets all events and logs. Requests that wait end without a completion. */
void events_reset(struct events *events);

void event_raise(struct controller *controller, enum event event);
void event_namespace_changed(struct controller *controller, uint32_t nsid);
void event_ana_changed(struct controller *controller);
void event_reservation(struct controller *controller, uint32_t nsid, enum nvme_reservation_notification type);

/* The host has read a log without Retain Asynchronous Event. */
void events_log_was_read(struct controller *controller, uint8_t lid);

/* The Asynchronous Event Request command, and Abort of one. */
enum nvme_status events_take_request(struct request *request);
bool events_abort_request(struct controller *controller, uint16_t cid);

void events_read_changed_namespaces(const struct events *events, struct nvme_log_changed_namespaces *log);

/* Takes the oldest notification, or makes an empty log. */
void events_take_notification(struct events *events, struct nvme_log_reservation_notification *log);
