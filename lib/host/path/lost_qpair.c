/* The list of lost qpairs, and the Fence commands that empty it. */
#include "host/path/lost_qpair.h"

#include <stdlib.h>
#include <string.h>

#include "util/text.h"

struct lost_qpair {
	struct list link;
	uint64_t number;
	uint64_t until;
	struct uuid instance;
	uint16_t controller_id;
	struct uuid host_id;
	char host_nqn[HEDDLE_NQN_SIZE];
	char subsystem_nqn[HEDDLE_NQN_SIZE];
};

static void drop(struct host_lost_qpairs *lost, struct lost_qpair *qpair)
{
	list_remove(&qpair->link);
	free(qpair);
	lost->changes++;
}

static void expire(struct host_lost_qpairs *lost, uint64_t now)
{
	list_for_each_safe(struct lost_qpair, qpair, &lost->list, link) {
		if (qpair->until <= now)
			drop(lost, qpair);
	}
}

void host_lost_qpairs_init(struct host_lost_qpairs *lost)
{
	*lost = (struct host_lost_qpairs){ 0 };
	list_init(&lost->list);
}

void host_lost_qpairs_destroy(struct host_lost_qpairs *lost)
{
	expire(lost, NEVER);
}

uint64_t host_lost_qpairs_add(struct host_lost_qpairs *lost, const struct host_ctrlr *ctrlr,
			      const struct uuid *instance, uint16_t controller_id, uint64_t until)
{
	struct lost_qpair *qpair = uuid_is_zero(instance) ? NULL : malloc(sizeof(*qpair));

	if (!qpair)
		return HOST_NEVER_FENCED;
	*qpair = (struct lost_qpair){
		.number = ++lost->last_number,
		.until = until,
		.instance = *instance,
		.controller_id = controller_id,
		.host_id = *ctrlr->settings.host_id,
	};
	text_copy(qpair->host_nqn, sizeof(qpair->host_nqn), ctrlr->settings.endpoint.host_nqn);
	text_copy(qpair->subsystem_nqn, sizeof(qpair->subsystem_nqn), ctrlr->settings.endpoint.id.subnqn);
	expire(lost, host_ctrlr_now(ctrlr));
	list_append(&lost->list, &qpair->link);
	lost->changes++;
	host_loop_wake(ctrlr->poller.loop);
	return qpair->number;
}

/* The oldest that this controller can fence, or NULL. */
static const struct lost_qpair *find_first(const struct host_lost_qpairs *lost,
					   const struct host_ctrlr *ctrlr)
{
	const struct host_settings *settings = &ctrlr->settings;

	list_for_each(struct lost_qpair, qpair, &lost->list, link) {
		if (qpair->until > host_ctrlr_now(ctrlr) &&
		    uuid_equal(&qpair->instance, &ctrlr->limits.instance) &&
		    uuid_equal(&qpair->host_id, settings->host_id) &&
		    strcmp(qpair->host_nqn, settings->endpoint.host_nqn) == 0 &&
		    strcmp(qpair->subsystem_nqn, settings->endpoint.id.subnqn) == 0)
			return qpair;
	}
	return NULL;
}

bool host_fencing_update(struct host_fencing *fencing, const struct host_ctrlr *ctrlr)
{
	uint64_t before = fencing->fenced_through;

	fencing->seen_changes = fencing->lost->changes;
	if (ctrlr->state == HOST_CTRLR_LIVE) {
		const struct lost_qpair *first = find_first(fencing->lost, ctrlr);

		fencing->fenced_through = first ? first->number - 1 : fencing->lost->last_number;
	} else {
		fencing->fenced_through = 0;
		fencing->is_refused = false;
	}
	return fencing->fenced_through != before;
}

static void fence_done(struct host_sequence *sequence)
{
	struct host_fencing *fencing = sequence->context;

	fencing->is_refused = !host_step_succeeded(sequence);
	list_for_each_safe(struct lost_qpair, qpair, &fencing->lost->list, link) {
		if (qpair->number == fencing->current && !fencing->is_refused)
			drop(fencing->lost, qpair);
	}
	host_loop_wake(sequence->ctrlr->poller.loop);
}

bool host_fencing_start(struct host_fencing *fencing, struct host_sequence *sequence)
{
	const struct lost_qpair *qpair =
		fencing->is_refused ? NULL : find_first(fencing->lost, sequence->ctrlr);

	if (!qpair)
		return false;

	struct nvme_command command = {
		.opcode = NVME_ADMIN_HEDDLE_FENCE,
		.cdw10 = to_le32(qpair->controller_id),
	};

	fencing->current = qpair->number;
	host_sequence_begin(sequence, fencing, fence_done);
	host_step(sequence, NULL, command, (struct iovec){ 0 }, fence_done);
	return true;
}
