/* A controller's latest failed commands, for the Error Information log. Reactors add to it without a lock. */
#pragma once

#include <stdatomic.h>

#include "nvme/log.h"
#include "nvme/status.h"

#define ERROR_LOG_ENTRIES 64

struct request;

struct error_log {
	_Atomic uint64_t count;
	struct nvme_log_error_entry *_Atomic entries; /* A ring, allocated at the first error. */
};

/* On its reactor: records a failed command, whose status may gain flags. */
void error_log_record(struct request *request);

/* Copies the entries, the newest first, and zeroes the rest. One that is just being written is left out. */
void error_log_read(const struct error_log *log, struct nvme_log_error_entry entries[ERROR_LOG_ENTRIES]);
