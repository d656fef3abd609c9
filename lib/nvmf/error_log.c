/* Recording of failed commands. They pass through the control thread, so the I/O path needs no lock. */
#include "nvmf/error_log.h"

#include <stdlib.h>

#include "nvmf/namespace.h"
#include "nvmf/request.h"

static bool has_lba(const struct request *request)
{
	uint8_t opcode = request->command.opcode;

	return request->queue->info.qid != 0 &&
	       (opcode == NVME_NVM_READ || opcode == NVME_NVM_WRITE || opcode == NVME_NVM_COMPARE ||
		opcode == NVME_NVM_WRITE_ZEROES || opcode == NVME_NVM_COPY);
}

static void count_media_error(struct subsystem *subsystem, uint32_t nsid, enum nvme_status status)
{
	struct namespace *ns = namespace_find(subsystem, nsid);

	if (ns && nvme_status_type(status) == NVME_SCT_MEDIA &&
	    nvme_status_code(status) != NVME_STATUS_COMPARE_FAILURE)
		ns->media_errors++;
}

enum nvme_status error_log_record(struct request *request)
{
	struct controller *controller = request->queue->controller;
	struct error_log *log = &controller->errors;
	const struct nvme_command *command = &request->command;
	le32 nsid = command->opcode == NVME_OPCODE_FABRICS ? to_le32(0) : command->nsid;
	enum nvme_status status = request->status;

	/* Without a delay the host would use up its retries at once. */
	if (!(status & NVME_STATUS_DNR) && controller->features.host_behavior_acre &&
	    target_options()->crdt[0])
		status |= NVME_STATUS_CRD1;
	count_media_error(controller->subsystem, from_le32(nsid), status);

	if (!log->entries)
		log->entries = calloc(ERROR_LOG_ENTRIES, sizeof(*log->entries));
	if (!log->entries)
		return status;
	log->entries[log->count % ERROR_LOG_ENTRIES] = (struct nvme_log_error_entry){
		.error_count = to_le64(log->count + 1),
		.sqid = to_le16(request->queue->info.qid),
		.cid = command->cid,
		.status = nvme_status_to_wire(status),
		.parameter_error_location = to_le16(request->error_location),
		.lba = has_lba(request) ? command->rw.slba : to_le64(0),
		.nsid = nsid,
	};
	log->count++;
	return status;
}

const struct nvme_log_error_entry *error_log_entry(const struct error_log *log, unsigned int age)
{
	if (age >= MIN(log->count, ERROR_LOG_ENTRIES))
		return NULL;
	return &log->entries[(log->count - 1 - age) % ERROR_LOG_ENTRIES];
}
