/* Merges the scans of a subsystem's paths into its namespaces. For the service thread. */
#pragma once

#include "host/multipath/fence_table.h"

/* Fails, and changes nothing, if the path is still connecting and its scan contradicts the other paths. */
int host_merge_scan(struct host_subsystem *subsystem, const struct host_fence_table *fences,
		    const struct host_path *path, const struct host_scan *scan, struct error *error);

/* For a path that is lost or removed. */
void host_merge_drop_path(struct host_subsystem *subsystem, const struct host_path *path);
