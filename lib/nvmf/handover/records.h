/* The target's items in a hand-over. Any change here needs a new HANDOVER_VERSION. Private to this folder. */
#pragma once

#include "nvme/socket_address.h"
#include "nvmf/controller.h"
#include "nvmf/reservation/state.h"
#include "util/handover.h"

/* "target" */
struct target_record {
	uint8_t instance[16];
	uint64_t discovery_generation;
};

/* "transport TCP", if it has controllers that are kept. */
struct transport_record {
	uint32_t max_queue_depth;
	uint32_t max_io_qpairs_per_ctrlr;
	uint32_t in_capsule_data_size;
	uint32_t max_io_size;
	uint32_t max_aq_depth;
	uint16_t masked_oncs;
	uint16_t masked_fuses;
};

/* "subsystem NQN" */
struct subsystem_record {
	uint64_t created;
	struct smart_totals smart;
	uint64_t last_cntlid;
};

/* "namespace NSID NQN". Its registrants follow. */
struct namespace_record {
	struct uuid bdev_uuid;
	struct uuid uuid;
	uint8_t nguid[16];
	uint8_t eui64[8];
	uint64_t block_count;
	struct uuid holder;
	uint32_t generation;
	uint8_t type;
	uint8_t persists;
	uint16_t registrants;
};

/*
 * "queue NUMBER", with the socket. The names of its two keys follow, then for an admin queue a
 * controller_record, and then the transport's own records. A controller's admin queue comes before its other
 * queues.
 */
struct queue_record {
	uint64_t last_keep_alive;
	union socket_address port;
	union socket_address local;
	union socket_address peer;
	int32_t core;
	uint32_t sq_size;
	uint32_t sq_head;
	uint32_t user;
	uint16_t qid;
	uint8_t is_connected;
	uint8_t has_flow_control;
	uint8_t has_user;
	uint8_t hash;
	uint8_t group;
	uint8_t key_name_lengths[2]; /* The host's and the controller's. */
	uint8_t reserved[3];
};

struct features_record {
	uint32_t arbitration;
	uint32_t error_recovery;
	uint32_t write_atomicity;
	uint32_t async_events;
	uint32_t keep_alive_ms;
	uint16_t over_temperature;
	uint16_t under_temperature;
	uint16_t write_cache;
	uint16_t host_behavior_acre;
};

/* These follow: its notification masks, its error log, its changed namespaces, and its notifications. */
struct controller_record {
	char subnqn[NVME_NQN_SIZE];
	char hostnqn[NVME_NQN_SIZE];
	struct uuid hostid;
	struct features_record features;
	struct features_record default_features;
	uint64_t restarted;
	uint64_t ana_changes;
	uint64_t errors;
	uint64_t notifications_ever;
	uint32_t cc;
	uint32_t masks;
	uint32_t pending_events;
	uint32_t reported_events;
	uint32_t changed_count;
	uint16_t cntlid;
	uint8_t notifications;
	uint8_t is_fatal;
	uint8_t is_reset;
	uint8_t has_error_log;
	uint8_t has_changed_list;
	uint8_t reserved[5];
};

_Static_assert(HANDOVER_VERSION == 2 && sizeof(struct target_record) == 24 &&
		       sizeof(struct transport_record) == 24 && sizeof(struct subsystem_record) == 56 &&
		       sizeof(struct namespace_record) == 88 && sizeof(struct registrant) == 24 &&
		       sizeof(struct queue_record) == 120 &&
		       sizeof(struct controller_record) == 136 + 2 * NVME_NQN_SIZE,
	       "the layout belongs to the version");

/* Copies between the two forms, in either direction. */
#define COPY_FEATURES(to, from)                                           \
	do {                                                              \
		(to).arbitration = (from).arbitration;                    \
		(to).error_recovery = (from).error_recovery;              \
		(to).write_atomicity = (from).write_atomicity;            \
		(to).async_events = (from).async_events;                  \
		(to).keep_alive_ms = (from).keep_alive_ms;                \
		(to).over_temperature = (from).over_temperature;          \
		(to).under_temperature = (from).under_temperature;        \
		(to).write_cache = (from).write_cache != 0;               \
		(to).host_behavior_acre = (from).host_behavior_acre != 0; \
	} while (0)
