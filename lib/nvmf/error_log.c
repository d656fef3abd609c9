/*
 * Recording of failed commands. An entry's first word, its error count, is also its sequence lock: a writer
 * sets it to BUSY before the other words, and a reader checks it before and after them.
 */
#include "nvmf/error_log.h"

#include <stdlib.h>
#include <string.h>

#include "nvmf/controller.h"
#include "nvmf/ns_channel.h"
#include "util/cache_line.h"

#define BUSY UINT64_MAX
#define WORDS (sizeof(struct nvme_log_error_entry) / sizeof(uint64_t))

union entry {
	struct nvme_log_error_entry fields;
	uint64_t words[WORDS];
};

static bool has_lba(const struct request *request)
{
	uint8_t opcode = request->command.opcode;

	return request->queue->qid != 0 &&
	       (opcode == NVME_NVM_READ || opcode == NVME_NVM_WRITE || opcode == NVME_NVM_COMPARE ||
		opcode == NVME_NVM_WRITE_ZEROES || opcode == NVME_NVM_COPY);
}

static _Atomic uint64_t *slot_of(struct nvme_log_error_entry *ring, uint64_t count)
{
	return (void *)&ring[(count - 1) % ERROR_LOG_ENTRIES];
}

/* If a whole ring of errors passes while a thread is in here, the loser of the slot is only counted. */
static void store(struct nvme_log_error_entry *ring, const union entry *entry)
{
	uint64_t count = from_le64(entry->fields.error_count);
	_Atomic uint64_t *slot = slot_of(ring, count);
	union entry old = { .words[0] = slot[0] };

	do {
		if (from_le64(old.fields.error_count) > count)
			return;
	} while (!atomic_compare_exchange_weak(&slot[0], &old.words[0], BUSY));
	for (size_t i = WORDS; i-- > 0;)
		atomic_store_explicit(&slot[i], entry->words[i], memory_order_release);
}

/* NULL without memory. Most controllers never need it. */
static struct nvme_log_error_entry *ring_of(struct error_log *log)
{
	struct nvme_log_error_entry *ring = log->entries;

	if (likely(ring))
		return ring;

	struct nvme_log_error_entry *new = calloc_lines(ERROR_LOG_ENTRIES, sizeof(*new));

	if (!atomic_compare_exchange_strong(&log->entries, &ring, new))
		free(new);
	return log->entries;
}

static void count_media_error(const struct request *request)
{
	if (request->queue->state != QUEUE_IO || nvme_status_type(request->status) != NVME_SCT_MEDIA ||
	    nvme_status_code(request->status) == NVME_STATUS_COMPARE_FAILURE)
		return;

	struct ns_channel *ns_channel = ns_channel_named(request);

	if (ns_channel)
		counter_add(&ns_channel->media_errors, 1);
}

void error_log_record(struct request *request)
{
	struct controller *controller = request->queue->controller;
	struct nvme_log_error_entry *ring = ring_of(&controller->errors);
	const struct nvme_command *command = &request->command;

	/* Without a delay the host would use up its retries at once. */
	if (!(request->status & NVME_STATUS_DNR) && controller->features.host_behavior_acre &&
	    target_options()->crdt[0])
		request->status |= NVME_STATUS_CRD1;
	count_media_error(request);
	if (!ring)
		return;

	const struct nvme_log_error_entry fields = {
		.error_count = to_le64(++controller->errors.count),
		.sqid = to_le16(request->queue->qid),
		.cid = command->cid,
		.status = nvme_status_to_wire(request->status),
		.parameter_error_location = to_le16(request->error_location),
		.lba = has_lba(request) ? command->rw.slba : to_le64(0),
		.nsid = command->opcode == NVME_OPCODE_FABRICS ? to_le32(0) : command->nsid,
	};

	store(ring, &(union entry){ .fields = fields });
}

void error_log_read(const struct error_log *log, struct nvme_log_error_entry entries[ERROR_LOG_ENTRIES])
{
	uint64_t newest = log->count;
	size_t found = 0;

	memset(entries, 0, ERROR_LOG_ENTRIES * sizeof(*entries));
	for (uint64_t age = 0; age < MIN(newest, ERROR_LOG_ENTRIES); age++) {
		const _Atomic uint64_t *slot = slot_of(log->entries, newest - age);
		union entry entry;

		for (size_t i = 0; i < WORDS; i++)
			entry.words[i] = slot[i];
		if (from_le64(entry.fields.error_count) == newest - age && slot[0] == entry.words[0])
			entries[found++] = entry.fields;
	}
}
