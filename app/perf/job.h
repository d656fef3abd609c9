/* A job is the load of one core on one namespace, and one row of the results. */
#pragma once

#include "disks.h"
#include "util/counter.h"
#include "util/histogram.h"

enum job_phase {
	JOB_LOADING,
	JOB_DRAINING,
	JOB_READING_BACK, /* With --verify: every unit that was written is read once more. */
	JOB_ABANDONED,	  /* Its I/O is cancelled. */
	JOB_DONE,
};

/* Times are in nanoseconds. */
struct results {
	uint64_t ios;
	uint64_t latency_sum;
	uint64_t latency_min;
	uint64_t latency_max;
	struct histogram histogram; /* With -L. */
};

struct slot;

/* Only its worker touches a job while the load runs, except to read `progress`. */
struct job {
	const struct options *options;
	struct disk *disk;
	int core;
	enum job_phase phase;
	uint64_t random;
	/* Its range, in units of the I/O size. */
	uint64_t first_unit;
	uint64_t unit_count;
	uint64_t cursor;
	uint64_t ios_left;
	unsigned int outstanding;
	struct heddle_queue **queues; /* The used ones first. */
	struct slot *slots;
	void *buffers;
	struct iovec *vectors;
	struct heddle_region *region;
	uint32_t *unit_states; /* With --verify, when it writes. */

	struct counter progress; /* Every completion so far. */
	bool measuring;
	uint64_t measured_until;
	uint64_t io_errors;
	uint64_t verified_bytes;
	struct error error; /* The first. Its code is 0 if there is none. */
	struct heddle_queue_counters counters;
	struct results results;
	char padding[CACHE_LINE]; /* The next job may be another core's. */
};

/* Gives the job its range. The disk's job_count must be final. */
int job_place(struct job *job, struct error *error);

/* The rest run on the job's worker, and leave their failures in job->error. Close it after one too. */
int job_open(struct job *job, struct heddle_context *context);
void job_close(struct job *job);

void job_start(struct job *job, uint64_t now);

/* Reaps what has completed, and submits as much again. Returns when that was, or 0 if nothing had. */
uint64_t job_poll(struct job *job);

/* Ends the load and its measurement. The job is done after it has drained and read back. */
void job_stop(struct job *job, uint64_t now);

/* The same, but gives up the I/O that remains, and reads nothing back. */
void job_abandon(struct job *job, uint64_t now);

/* Makes it the job's failure if its controller is not connected. */
void job_check_connection(struct job *job);
