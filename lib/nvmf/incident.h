/* The latest refusals and disconnects, to tell why a host lost its disk. On the control thread. */
#pragma once

#include <time.h>

#include "nvme/address.h"
#include "util/list.h"

#define INCIDENTS_KEPT 128
#define INCIDENT_REASON_SIZE 200

enum incident_kind {
	INCIDENT_REFUSED,
	INCIDENT_DISCONNECTED,
};

/* Its texts are escaped. The names are empty if the peer never gave them. */
struct incident {
	struct list link;
	enum incident_kind kind;
	time_t time;	/* Of the last time, as is the peer's port. */
	uint64_t count; /* A host that retries has one entry, so that it does not push out the others. */
	struct nvme_address peer;
	char hostnqn[NVME_NQN_SIZE];
	char subnqn[NVME_NQN_SIZE];
	char reason[INCIDENT_REASON_SIZE];
};

/* At most NVME_NQN_MAX_LENGTH bytes of a name are read, so it may be a peer's unterminated field. */
void incident_note(enum incident_kind kind, const struct nvme_address *peer, const char *hostnqn,
		   const char *subnqn, const char *reason);

/* Of struct incident, the oldest first. */
const struct list *target_incidents(void);

/* Since the start, for the metrics. incident_note() counts the refusals itself. */
enum incident_total {
	TOTAL_REFUSALS,
	TOTAL_DHCHAP_FAILURES,
	TOTAL_TLS_FAILURES,
	TOTAL_ORDERLY_DISCONNECTS,
	TOTAL_LOST_CONTROLLERS,
	INCIDENT_TOTALS,
};

/* These two on any thread. */
void incident_count(enum incident_total total);
uint64_t incident_total(enum incident_total total);
