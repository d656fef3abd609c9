/* The whole run: deals the namespaces out to a thread on each core, and starts and stops them together. */
#pragma once

#include "job.h"

struct load {
	const struct options *options;
	struct job *jobs; /* Ordered by core. */
	size_t job_count;
	bool started;
	uint64_t elapsed; /* The nanoseconds that were measured. */
};

/* Free it after a failure too. */
int load_plan(struct load *load, struct disks *disks, const struct options *options, struct error *error);
void load_free(struct load *load);

/* Returns when the load has ended by itself, by a failure, or by SIGINT or SIGTERM. */
int load_run(struct load *load, struct heddle_context *context, struct error *error);
