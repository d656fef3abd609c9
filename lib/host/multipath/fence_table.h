/*
 * A context's fence table. A fence must outlive its controller, since the application may reach the same
 * namespace through another one. Under the lock.
 */
#pragma once

#include "host/multipath/namespace.h"

struct host_fence_table {
	struct list subsystems;	   /* Those that are not being disconnected. */
	struct list saved;	   /* The fences of the others. */
	uint64_t all_fenced_until; /* Stands for the fences that there was no memory to save. */
	struct host_lost_qpairs lost_qpairs;
};

void host_fence_table_init(struct host_fence_table *table);
void host_fence_table_destroy(struct host_fence_table *table);
void host_fence_table_add(struct host_fence_table *table, struct host_subsystem *subsystem);

/* Passes the subsystem's fences on to the other subsystems' namespaces, and saves them for future ones. */
void host_fence_table_remove(struct host_fence_table *table, struct host_subsystem *subsystem);

/* Applies the saved fences to a new namespace, before it can be written. */
void host_fence_table_apply(const struct host_fence_table *table, struct heddle_namespace *ns);
