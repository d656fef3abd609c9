/*
 * Registered memory. A domain is whatever memory must be mapped into: an RDMA protection domain, or the
 * IOMMU. Every region of a context is mapped into each of its domains, whichever came first.
 */
#pragma once

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "util/error.h"
#include "util/list.h"

#define HOST_MAX_DOMAINS 32

struct host_domain;
struct host_snapshot;
struct heddle_region;

/* A range of memory as one domain knows it. The core sets the range; the rest is the transport's. */
struct host_mapping {
	char *start;
	size_t length;
	uint64_t device_address; /* Of `start`. */
	uint32_t local_key;
	uint32_t remote_key;
	void *handle;
};

/* These may block, and may be called on several threads at once. */
struct host_domain_ops {
	/* Makes the domain that `key`, such as a device's verbs context, stands for. */
	int (*create)(void *key, struct host_domain **domain, struct error *error);
	void (*destroy)(struct host_domain *domain);

	/* The range need not be aligned, so two of them can share a page. */
	int (*map)(struct host_domain *domain, struct host_mapping *mapping, struct error *error);
	void (*unmap)(struct host_domain *domain, struct host_mapping *mapping);
};

/* A transport embeds this in its own domain. The members are the core's. */
struct host_domain {
	const struct host_domain_ops *ops;
	void *key;
	struct host_memory *memory;
	unsigned int slot;
	atomic_uint references;
};

/* A context's regions and domains. */
struct host_memory {
	pthread_mutex_t lock; /* Held while mapping, so never taken on the I/O path. */
	struct list regions;  /* By address. */
	struct host_domain *domains[HOST_MAX_DOMAINS];
	bool isolates_targets; /* Unless HEDDLE_CONTEXT_TRUST_TARGETS. */

	pthread_mutex_t snapshot_lock; /* Held only to swap or to take a reference. */
	struct host_snapshot *_Atomic snapshot;
};

/* A region, in a snapshot. */
struct host_span {
	uintptr_t start;
	_Atomic size_t length; /* 0 once the region is deregistered. */
	struct heddle_region *region;
};

/* What one queue can reach: a snapshot of the regions, renewed when they change, and its own arena. */
struct host_memory_view {
	struct host_domain *domain;
	struct host_snapshot *snapshot;
	const struct host_span *last_span; /* The one that was last found in it, or an empty one. */
	const struct host_mapping *last_mapping;
	struct host_mapping arena;
	unsigned __int128 arena_used; /* A bit per page. */
};

/* Takes a reference to the domain for `key`. A new one has every region mapped. Any thread; may block. */
int host_domain_get(struct host_memory *memory, const struct host_domain_ops *ops, void *key,
		    struct host_domain **domain, struct error *error);

/* One more reference, for a caller that has one. It never blocks. */
static inline struct host_domain *host_domain_hold(struct host_domain *domain)
{
	atomic_fetch_add(&domain->references, 1);
	return domain;
}

/* The last reference unmaps the regions and destroys the domain. Keep one while a queue names the domain. */
void host_domain_put(struct host_domain *domain);

const struct host_mapping *host_memory_view_search(struct host_memory_view *view, const void *address);

static inline bool host_span_holds(const struct host_span *span, uintptr_t address)
{
	return address - span->start < atomic_load_explicit(&span->length, memory_order_relaxed);
}

/* An application's buffers mostly lie in one region. */
static inline const struct host_mapping *host_memory_view_find(struct host_memory_view *view,
							       const void *address)
{
	if (likely(atomic_load_explicit(&view->domain->memory->snapshot, memory_order_acquire) ==
			   view->snapshot &&
		   host_span_holds(view->last_span, (uintptr_t)address)))
		return view->last_mapping;
	return host_memory_view_search(view, address);
}

/* The rest is for the core. */

#define HOST_ARENA_PAGE (4 * KIB)
#define HOST_ARENA_SIZE (128 * HOST_ARENA_PAGE)

void host_memory_init(struct host_memory *memory);
void host_memory_destroy(struct host_memory *memory);
int host_memory_register(struct host_memory *memory, void *address, size_t length,
			 struct heddle_region **region, struct error *error);
void host_memory_deregister(struct heddle_region *region);

/* The view holds its own reference to the domain. Closing a zeroed view does nothing. */
int host_memory_view_open(struct host_memory_view *view, struct host_domain *domain, struct error *error);
void host_memory_view_close(struct host_memory_view *view);

/* Bounce buffers, of 1 to HOST_ARENA_SIZE bytes. NULL if there is no room now. */
void *host_arena_alloc(struct host_memory_view *view, size_t length);
void host_arena_free(struct host_memory_view *view, void *buffer, size_t length);
