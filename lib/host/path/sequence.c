/* Sequences of admin commands, and the kinds of step that they are made of. */
#include "host/path/sequence.h"

#include "nvme/registers.h"

void host_sequence_begin(struct host_sequence *sequence, void *context, host_step_fn *done)
{
	assert(host_ctrlr_is_open(sequence->ctrlr) && !host_sequence_is_running(sequence));
	sequence->context = context;
	sequence->done = done;
}

void host_sequence_cancel(struct host_sequence *sequence)
{
	sequence->next = NULL;
}

static void step_done(struct host_admin *admin, int failure)
{
	struct host_sequence *sequence = container_of(admin, struct host_sequence, admin);

	if (failure)
		return;
	sequence->resume_at = 0;
	if (sequence->name && nvme_status_code(admin->status) != NVME_STATUS_SUCCESS)
		host_ctrlr_fail(sequence->ctrlr, -EIO, "%s failed: %s", sequence->name,
				nvme_status_name(admin->status));
}

void host_step(struct host_sequence *sequence, const char *name, struct nvme_command command,
	       struct iovec data, host_step_fn *next)
{
	assert(!host_sequence_is_running(sequence));
	sequence->admin = (struct host_admin){ .command = command, .data = data, .done = step_done };
	sequence->name = name;
	sequence->next = next;
	sequence->resume_at = NEVER;
	host_admin_send(&sequence->ctrlr->admin, &sequence->admin);
}

void host_step_identify(struct host_sequence *sequence, const char *name, enum nvme_cns cns, uint32_t nsid,
			void *data, host_step_fn *next)
{
	struct nvme_command command = { .opcode = NVME_ADMIN_IDENTIFY,
					.nsid = to_le32(nsid),
					.identify.cns = cns };

	host_step(sequence, name, command, (struct iovec){ data, NVME_IDENTIFY_SIZE }, next);
}

void host_step_feature(struct host_sequence *sequence, const char *name, uint8_t opcode,
		       enum nvme_feature feature, uint32_t value, host_step_fn *next)
{
	struct nvme_command command = { .opcode = opcode,
					.cdw10 = to_le32(feature),
					.cdw11 = to_le32(value) };

	host_step(sequence, name, command, (struct iovec){ 0 }, next);
}

void host_step_after(struct host_sequence *sequence, uint64_t delay, host_step_fn *next)
{
	sequence->next = next;
	sequence->resume_at = host_ctrlr_now(sequence->ctrlr) + delay;
}

void host_step_register(struct host_sequence *sequence, uint32_t offset, const uint32_t *new_value,
			host_step_fn *next)
{
	bool wide = offset == NVME_REGISTER_CAP;
	uint64_t value = new_value ? *new_value : 0;
	struct error error;

	if (host_ctrlr_is_fabrics(sequence->ctrlr)) {
		host_step(sequence, new_value ? "Property Set" : "Property Get",
			  host_property_command(offset, new_value), (struct iovec){ 0 }, next);
	} else if (sequence->ctrlr->transport->access_register(sequence->ctrlr->endpoint, offset,
							       wide ? 8 : 4, new_value, &value, &error) < 0) {
		host_ctrlr_fail(sequence->ctrlr, error.code, "%s", error.message);
	} else {
		sequence->admin.result = value;
		host_step_after(sequence, 0, next);
	}
}

uint64_t host_sequence_resume(struct host_sequence *sequence)
{
	while (sequence->next && sequence->resume_at <= host_ctrlr_now(sequence->ctrlr)) {
		host_step_fn *next = sequence->next;

		sequence->next = NULL;
		next(sequence);
		if (!sequence->next)
			return 0; /* The path may have more to do, now that the sequence has ended. */
	}
	return sequence->next ? sequence->resume_at : NEVER;
}
