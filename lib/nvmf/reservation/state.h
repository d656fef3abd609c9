/* The rules of reservations (NVMe base specification 2.0, section 8.19), on a plain value. No I/O. */
#pragma once

#include "nvme/command.h"
#include "nvme/log.h"
#include "util/uuid.h"

#define RESERVATION_MAX_REGISTRANTS 128

struct registrant {
	struct uuid hostid;
	uint64_t key;
};

/* All zero is the state of a new namespace. */
struct reservation_state {
	uint32_t generation;
	enum nvme_reservation_type type;
	struct uuid holder; /* Means nothing with the All Registrants types. */
	bool persists;
	unsigned int count;
	struct registrant registrants[RESERVATION_MAX_REGISTRANTS];
};

/* Register, Acquire or Release. */
struct reservation_change {
	uint8_t opcode;
	uint32_t cdw10;
	struct uuid hostid;
	uint64_t key;
	uint64_t other_key; /* The new one, or the one to preempt. */
	bool can_persist;
};

/* What the other hosts are told: those that have lost their registration, and those that still have it. */
struct reservation_notices {
	enum nvme_reservation_notification removed;
	enum nvme_reservation_notification remaining;
};

/* Changes `state` only if it succeeds. */
enum nvme_status reservation_apply(struct reservation_state *state, const struct reservation_change *change,
				   struct reservation_notices *notices);

const struct registrant *reservation_find(const struct reservation_state *state, const struct uuid *hostid);
bool reservation_is_holder(const struct reservation_state *state, const struct uuid *hostid);
bool reservation_allows_read(const struct reservation_state *state, const struct uuid *hostid);
bool reservation_allows_write(const struct reservation_state *state, const struct uuid *hostid);
