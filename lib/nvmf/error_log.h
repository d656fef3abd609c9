/* A controller's latest failed commands, for the Error Information log. On the control thread. */
#pragma once

#include "nvme/log.h"
#include "nvme/status.h"

#define ERROR_LOG_ENTRIES 64

struct request;

struct error_log {
	uint64_t count;
	struct nvme_log_error_entry *entries; /* A ring, allocated at the first error. */
};

/* Returns the status to send, which may have gained flags. */
enum nvme_status error_log_record(struct request *request);

/* The entry that is `age` errors old, or NULL. */
const struct nvme_log_error_entry *error_log_entry(const struct error_log *log, unsigned int age);
