/* A namespace, as all the paths of a subsystem together see it. */
#pragma once

#include "host/multipath/fence.h"
#include "host/multipath/subsystem.h"

/* The I/O path reads it with no lock, so what can change is atomic. It lives as long as its controller. */
struct heddle_namespace {
	struct host_subsystem *subsystem;
	uint32_t id;
	_Atomic uint32_t flags;
	_Atomic uint64_t capacity;
	_Atomic uint32_t max_transfer;
	_Atomic uint32_t max_compare_and_write;
	_Atomic uint32_t boundary_blocks; /* No read or write should cross a multiple; 0 if there is none. */
	_Atomic uint32_t max_copy_blocks;
	_Atomic uint64_t fenced_until;		   /* A copy of fence.until. */
	_Atomic uint8_t ana_state[HOST_MAX_PATHS]; /* enum heddle_ana_state, by the path's slot. */
	atomic_bool is_exclusive[HOST_MAX_PATHS];  /* Likewise: NVME_INSTANCE_EXCLUSIVE. */
	struct host_namespace_identity identity;

	/* Of the writes that failed. The lock is taken only while the fence is up, and for a moment. */
	pthread_mutex_t fence_lock;
	struct host_fence fence;

	/* Under the context's lock. */
	struct list link;
	uint32_t physical_block_size;
	uint32_t groups[HOST_MAX_PATHS];
	bool is_not_ready[HOST_MAX_PATHS]; /* Inaccessible there, whatever its group is. */
	struct host_event added_event, removed_event, changed_event;
};

#define host_load_relaxed(variable) atomic_load_explicit(&(variable), memory_order_relaxed)

static inline bool host_namespace_is_removed(const struct heddle_namespace *ns)
{
	return host_load_relaxed(ns->flags) & HEDDLE_NAMESPACE_REMOVED;
}

/* Makes its next writes wait for `fence` too. Any thread. */
void host_namespace_fence(struct heddle_namespace *ns, const struct host_fence *fence, uint64_t now);

/* The rest needs the lock. */

/* Returns one that is marked as removed and is on no list, or NULL if memory is short. */
struct heddle_namespace *host_namespace_create(struct host_subsystem *subsystem,
					       const struct host_ns_info *found);
void host_namespace_free(struct heddle_namespace *ns);

/* Of those that are not removed: the one with this ID, or the first with at least this ID. Or NULL. */
struct heddle_namespace *host_namespace_find(struct host_subsystem *subsystem, uint32_t id);
struct heddle_namespace *host_namespace_find_from(struct host_subsystem *subsystem, uint32_t lowest_id);
