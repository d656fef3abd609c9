/* A scan: reading one controller's namespaces and their ANA states. */
#pragma once

#include <string.h>

#include "host/path/sequence.h"

/* What must stay the same for a namespace to be the same data. It is compared as bytes, so no padding. */
struct host_namespace_identity {
	uint8_t uuid[16];
	uint8_t nguid[16];
	uint8_t eui64[8];
	char serial[20]; /* The subsystem's, if the namespace has no identifier. */
	uint32_t block_shift;
	uint32_t metadata_size;
	uint32_t private_to; /* If an SSD does not share it: its controller's ID plus 1. Otherwise 0. */
};

/* Without one, nothing shows that a namespace which comes back holds the same data. */
static inline bool host_has_identifier(const struct host_namespace_identity *identity)
{
	static const struct host_namespace_identity none;

	return memcmp(identity, &none, offsetof(struct host_namespace_identity, serial)) != 0;
}

/* One namespace, as one controller reports it. */
struct host_ns_info {
	uint32_t id;
	struct host_namespace_identity identity;
	uint64_t capacity;
	uint32_t flags; /* HEDDLE_NAMESPACE_* */
	uint32_t max_compare_and_write;
	uint32_t physical_block_size;
	uint32_t boundary_blocks;
	uint32_t max_copy_blocks;
	uint32_t group;
	uint8_t ana_state; /* enum heddle_ana_state */
	bool is_not_ready; /* Then only `id` is known. */
	bool is_exclusive; /* Means nothing unless the target is Heddle. */
};

struct host_scan {
	/* The result. */
	bool ana_only;			 /* It has no namespaces: ask host_scan_ana_state(). */
	struct host_ns_info *namespaces; /* Sorted by ID. */
	size_t count;

	size_t capacity;
	le32 list[NVME_NAMESPACE_LIST_ENTRIES];
	size_t position; /* In `list`. */
	uint32_t last_id;
	uint32_t listed;
	uint8_t *ana_log; /* NULL if the controller has no ANA. */
	size_t ana_size;
};

/* Returns NULL if memory is short. Free it in `done`, or once the admin queue has closed. */
struct host_scan *host_scan_create(bool ana_only);
void host_scan_free(struct host_scan *scan);

/* `done` may be called before it returns. */
void host_scan_start(struct host_scan *scan, struct host_sequence *sequence, host_step_fn *done);

/* The state of the group that lists the namespace, or else of the group that the namespace named. */
enum heddle_ana_state host_scan_ana_state(const struct host_scan *scan, uint32_t id, uint32_t group_id);
