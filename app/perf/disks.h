/* The namespaces to load: discovery and connection for each -r. */
#pragma once

#include <heddle/heddle.h>

#include "nvme/transport_id.h"
#include "options.h"
#include "util/library_error.h"
#include "util/list.h"

struct disk {
	struct list link;
	struct heddle_controller *controller;
	struct heddle_namespace *ns;
	struct heddle_namespace_info info;
	struct nvme_transport_id id;
	char name[640];
	struct disk *original; /* The first disk with the same data: this one, unless it is a second path. */
	/* Kept in the original. */
	uint64_t tag;		  /* Tells this run's writes to this data from all others. */
	unsigned int job_count;	  /* How many jobs load the data. */
	unsigned int jobs_placed; /* How many of them have been given their part of it. */
};

struct disks {
	struct heddle_context *context;
	struct list list;
	size_t count;
	struct error last_skipped;
};

/* Close them after a failure too. */
int disks_open(struct disks *disks, const struct options *options, struct error *error);
void disks_close(struct disks *disks);
