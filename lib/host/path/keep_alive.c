/* Sends Keep Alive commands, and fails a controller that does not answer them. */
#include "host/path/keep_alive.h"

#include <inttypes.h>

static bool is_heddle(const struct host_ctrlr *ctrlr)
{
	return !uuid_is_zero(&ctrlr->limits.instance);
}

static void keep_alive_done(struct host_admin *admin, int failure)
{
	struct host_keep_alive *keep_alive = container_of(admin, struct host_keep_alive, admin);
	struct host_ctrlr *ctrlr = keep_alive->ctrlr;

	if (failure || keep_alive->answered_at == NEVER)
		return;
	keep_alive->sent_at = NEVER;
	keep_alive->is_due = false;
	keep_alive->answered_at = host_ctrlr_now(ctrlr);
	if (nvme_status_code(admin->status) != NVME_STATUS_SUCCESS)
		host_ctrlr_fail(ctrlr, -EIO, "Keep Alive failed: %s", nvme_status_name(admin->status));
}

static void timeout_read(struct host_sequence *sequence)
{
	struct host_keep_alive *keep_alive = sequence->context;
	struct host_ctrlr *ctrlr = sequence->ctrlr;
	uint64_t unit = (uint64_t)from_le16(ctrlr->identify.kas) * NVME_KAS_UNIT_MS * MILLISECOND;
	uint64_t granted = host_step_succeeded(sequence) ? (uint32_t)sequence->admin.result * MILLISECOND : 0;

	if (granted == 0)
		granted = unit ? ROUND_UP(ctrlr->settings.keep_alive, unit) : ctrlr->settings.keep_alive;
	/* With traffic based Keep Alive, a controller may notice silence a whole interval late. */
	ctrlr->limits.fence = from_le32(ctrlr->identify.ctratt) & NVME_CTRATT_TBKAS ? 2 * granted : granted;
	if (is_heddle(ctrlr))
		ctrlr->limits.fence = nvme_instance_expiry(granted);
	*keep_alive = (struct host_keep_alive){
		.ctrlr = ctrlr,
		.admin = { .command.opcode = NVME_ADMIN_KEEP_ALIVE,
			   .done = keep_alive_done,
			   .no_timeout = true,
			   .is_urgent = true },
		.granted = granted,
		.answered_at = host_ctrlr_now(ctrlr),
		.sent_at = NEVER,
		/* Until its first Keep Alive, a Heddle target lets each Connect restart its timer. */
		.is_due = is_heddle(ctrlr),
	};
	sequence->done(sequence);
}

void host_keep_alive_start(struct host_keep_alive *keep_alive, struct host_sequence *sequence,
			   host_step_fn *done)
{
	host_sequence_begin(sequence, keep_alive, done);
	host_step_feature(sequence, NULL, NVME_ADMIN_GET_FEATURES, NVME_FEATURE_KEEP_ALIVE_TIMER, 0,
			  timeout_read);
}

void host_keep_alive_stop(struct host_keep_alive *keep_alive)
{
	keep_alive->answered_at = NEVER;
}

uint64_t host_keep_alive_service(struct host_keep_alive *keep_alive)
{
	struct host_ctrlr *ctrlr = keep_alive->ctrlr;
	uint64_t timeout = MIN(ctrlr->settings.keep_alive, keep_alive->granted);
	uint64_t now = host_ctrlr_now(ctrlr);

	if (keep_alive->answered_at == NEVER)
		return NEVER;
	if (keep_alive->sent_at == NEVER) {
		if (!keep_alive->is_due && now < keep_alive->answered_at + timeout / 4)
			return keep_alive->answered_at + timeout / 4;
		keep_alive->sent_at = now;
		host_admin_send(&ctrlr->admin, &keep_alive->admin);
	}

	/* The second term matters only if this process was held up: that is not the target's silence. */
	uint64_t deadline = MAX(keep_alive->answered_at + timeout, keep_alive->sent_at + timeout / 2);

	if (now >= deadline)
		host_ctrlr_fail(ctrlr, -ETIMEDOUT, "no answer to Keep Alive in %" PRIu64 " ms",
				timeout / MILLISECOND);
	return deadline;
}

/*
 * A command that the network holds up may arrive just before the target's timer expires, and restart it. For
 * a Heddle target that can only be our one outstanding Keep Alive. For others, TP4129 allows two keep-alive
 * times from now, or three if traffic counts.
 */
uint64_t host_keep_alive_expiry(const struct host_keep_alive *keep_alive)
{
	const struct host_ctrlr *ctrlr = keep_alive->ctrlr;

	if (!is_heddle(ctrlr))
		return host_ctrlr_now(ctrlr) + ctrlr->limits.fence + keep_alive->granted;
	return host_add_time(keep_alive->answered_at,
			     (keep_alive->sent_at == NEVER ? 1 : 2) * ctrlr->limits.fence);
}
