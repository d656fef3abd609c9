/* A fixed number of incidents, of which the oldest gives way. */
#include "nvmf/incident.h"

#include <stdatomic.h>
#include <string.h>

#include "util/text.h"

static struct incident storage[INCIDENTS_KEPT];
static unsigned int used;
static struct list incidents = LIST_INITIALIZER(incidents);
static _Atomic uint64_t totals[INCIDENT_TOTALS];

static void copy_name(char target[NVME_NQN_SIZE], const char *name)
{
	char terminated[NVME_NQN_MAX_LENGTH + 1];

	text_copy(terminated, sizeof(terminated), name);
	text_escape(target, NVME_NQN_SIZE, terminated);
}

static bool repeats(const struct incident *a, const struct incident *b)
{
	return a->kind == b->kind && strcmp(a->reason, b->reason) == 0 &&
	       strcmp(a->peer.traddr, b->peer.traddr) == 0 && strcmp(a->hostnqn, b->hostnqn) == 0 &&
	       strcmp(a->subnqn, b->subnqn) == 0;
}

static struct incident *take_place(struct incident *fresh)
{
	list_for_each(struct incident, known, &incidents, link) {
		if (repeats(known, fresh)) {
			fresh->count += known->count;
			list_remove(&known->link);
			return known;
		}
	}
	if (used < INCIDENTS_KEPT)
		return &storage[used++];

	struct incident *oldest = container_of(incidents.next, struct incident, link);

	list_remove(&oldest->link);
	return oldest;
}

void incident_note(enum incident_kind kind, const struct nvme_address *peer, const char *hostnqn,
		   const char *subnqn, const char *reason)
{
	struct incident fresh = { .kind = kind, .time = time(NULL), .count = 1, .peer = *peer };

	totals[TOTAL_REFUSALS] += kind == INCIDENT_REFUSED;
	copy_name(fresh.hostnqn, hostnqn);
	copy_name(fresh.subnqn, subnqn);
	text_escape(fresh.reason, sizeof(fresh.reason), reason);

	struct incident *place = take_place(&fresh);

	*place = fresh;
	list_append(&incidents, &place->link);
}

const struct list *target_incidents(void)
{
	return &incidents;
}

void incident_count(enum incident_total total)
{
	totals[total]++;
}

uint64_t incident_total(enum incident_total total)
{
	return totals[total];
}
