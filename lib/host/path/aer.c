/* Asynchronous events. */
#include "host/path/aer.h"

/* nvmet_ns_enable() raises its event before the namespace can be found, so the first scan may miss that. */
#define RESCAN_DELAY SECOND

static void submit(struct host_aer *aer);

static void event_arrived(struct host_admin *admin, int failure)
{
	struct host_aer *aer = container_of(admin, struct host_aer, admin);

	if (failure || nvme_status_code(admin->status) != NVME_STATUS_SUCCESS)
		return;

	uint32_t event = admin->result & (NVME_AER_TYPE | NVME_AER_INFO | NVME_AER_LID);

	if (event == NVME_AER_NAMESPACE_CHANGED) {
		aer->ctrlr->needs_scan = true;
		aer->ctrlr->rescan_at = host_ctrlr_now(aer->ctrlr) + RESCAN_DELAY;
	}
	aer->ctrlr->needs_ana_log |= event == NVME_AER_ANA_CHANGE;
	aer->ctrlr->has_new_discovery_log |= event == NVME_AER_DISCOVERY_CHANGE;
	submit(aer);
}

static void submit(struct host_aer *aer)
{
	aer->admin = (struct host_admin){ .command.opcode = NVME_ADMIN_ASYNC_EVENT_REQUEST,
					  .done = event_arrived,
					  .no_timeout = true };
	host_admin_send(&aer->ctrlr->admin, &aer->admin);
}

static void events_configured(struct host_sequence *sequence)
{
	if (host_step_succeeded(sequence))
		submit(sequence->context);
	sequence->done(sequence);
}

void host_aer_start(struct host_aer *aer, struct host_sequence *sequence, host_step_fn *done)
{
	uint32_t events = from_le32(sequence->ctrlr->identify.oaes) &
			  (NVME_AEC_NAMESPACE_CHANGED | NVME_AEC_ANA_CHANGE | NVME_AEC_DISCOVERY_CHANGE);

	aer->ctrlr = sequence->ctrlr;
	host_sequence_begin(sequence, aer, done);
	if (events)
		host_step_feature(sequence, NULL, NVME_ADMIN_SET_FEATURES,
				  NVME_FEATURE_ASYNC_EVENT_CONFIGURATION, events, events_configured);
	else
		done(sequence);
}
