/* Namespaces, as all the paths of a controller together see them. */
#pragma once

#include <string.h>

#include "host/fence.h"
#include "host/path.h"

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

/* What one path's scan found out about one namespace. */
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
};

/* The I/O path reads it with no lock, so what can change is atomic. It lives as long as its controller. */
struct heddle_namespace {
	struct heddle_controller *controller;
	uint32_t id;
	_Atomic uint32_t flags;
	_Atomic uint64_t capacity;
	_Atomic uint32_t max_transfer;
	_Atomic uint32_t max_compare_and_write;
	_Atomic uint32_t boundary_blocks; /* No read or write should cross a multiple; 0 if there is none. */
	_Atomic uint32_t max_copy_blocks;
	_Atomic uint64_t fenced_until;		   /* A copy of fence.until. */
	_Atomic uint8_t ana_state[HOST_MAX_PATHS]; /* enum heddle_ana_state, by the path's slot. */
	struct host_namespace_identity identity;

	/* Of the writes that failed. The lock is taken only while the fence is up, and for a moment. */
	pthread_mutex_t fence_lock;
	struct host_fence fence;

	/* Under the context's lock. */
	struct list link;
	uint32_t physical_block_size;
	uint32_t groups[HOST_MAX_PATHS];
	struct host_event added_event, removed_event, changed_event;
};

#define host_relaxed(variable) atomic_load_explicit(&(variable), memory_order_relaxed)

static inline bool host_namespace_is_removed(const struct heddle_namespace *ns)
{
	return host_relaxed(ns->flags) & HEDDLE_NAMESPACE_REMOVED;
}

/* Makes its next writes wait for `fence` too. Any thread. */
void host_namespace_fence(struct heddle_namespace *ns, const struct host_fence *fence, uint64_t now);

/* The rest needs the lock. */

/* Takes in a whole scan, sorted by ID; or nothing, and fails, if a connecting path contradicts the others. */
int host_namespaces_update(struct host_path *path, const struct host_ns_info *namespaces, size_t count,
			   struct error *error);

/* For a path that is lost or removed. */
void host_namespaces_forget_path(struct host_path *path);
void host_namespaces_rescan(struct heddle_controller *controller);
