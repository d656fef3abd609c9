/*
 * A sequence of admin commands, such as an initialization or a scan. Each step names the function that
 * follows it, so that the service thread never waits. A controller runs one sequence at a time.
 */
#pragma once

#include "host/path/ctrlr.h"

/* Between two reads of CSTS. */
#define HOST_STATUS_POLL_INTERVAL (2 * MILLISECOND)

struct host_sequence;

typedef void host_step_fn(struct host_sequence *sequence);

struct host_sequence {
	struct host_ctrlr *ctrlr;
	void *context;	    /* For the steps. */
	host_step_fn *done; /* The last step calls it. If the controller fails, nothing does. */

	struct host_admin admin; /* The last step's status and result are here. */
	const char *name;	 /* Of a command that must succeed; otherwise NULL. */
	host_step_fn *next;	 /* NULL when no sequence is under way. */
	uint64_t resume_at;	 /* NEVER while a command is outstanding. */
	union {
		struct nvme_identify_namespace ns;
		struct nvme_identify_nvm_controller nvm;
		uint8_t bytes[NVME_IDENTIFY_SIZE];
	} data;
};

static inline bool host_sequence_is_running(const struct host_sequence *sequence)
{
	return sequence->next;
}

static inline bool host_step_succeeded(const struct host_sequence *sequence)
{
	return nvme_status_code(sequence->admin.status) == NVME_STATUS_SUCCESS;
}

void host_sequence_begin(struct host_sequence *sequence, void *context, host_step_fn *done);
void host_sequence_cancel(struct host_sequence *sequence);

/* Runs the steps that are due. Returns when to call it again. */
uint64_t host_sequence_resume(struct host_sequence *sequence);

/* Each makes one step, after which `next` runs. With a `name`, an error status fails the controller. */
void host_step(struct host_sequence *sequence, const char *name, struct nvme_command command,
	       struct iovec data, host_step_fn *next);
void host_step_identify(struct host_sequence *sequence, const char *name, enum nvme_cns cns, uint32_t nsid,
			void *data, host_step_fn *next);
void host_step_feature(struct host_sequence *sequence, const char *name, uint8_t opcode,
		       enum nvme_feature feature, uint32_t value, host_step_fn *next);
void host_step_after(struct host_sequence *sequence, uint64_t delay, host_step_fn *next);

/* Writes `new_value` to a register, or with NULL reads the register into `admin.result`. */
void host_step_register(struct host_sequence *sequence, uint32_t offset, const uint32_t *new_value,
			host_step_fn *next);
