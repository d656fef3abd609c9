/*
 * Calls into Ceph that block, each on a thread of its own. They wait for as long as the cluster is away and
 * cannot be cancelled, so they would starve the daemon's workers.
 */
#pragma once

#include <semaphore.h>
#include <stdbool.h>

#include <heddle/module.h>

struct fault {
	int code;
	char message[512];
};

/* Returns `code`. */
int fault_set(struct fault *fault, int code, const char *format, ...) __attribute__((format(printf, 3, 4)));

struct job;

struct job_type {
	/* On the job's thread. */
	int (*run)(struct job *job, struct fault *fault);
	/* On the control thread, once. After a fault, `run` may still be going on. */
	void (*done)(struct job *job, const struct fault *fault);
	/* After both, on the job's thread if it got one. */
	void (*release)(struct job *job);
};

struct job {
	const struct job_type *type;
	void *object;
	struct heddle_call *call; /* A job with a call has a deadline. */
	uint64_t bytes;		  /* An image's size, to or from `run`. */

	/* The rest is job.c's. */
	struct job *next;
	char *subject;
	struct fault fault;
	bool is_overdue;
	int event_fd;
	struct heddle_watch *watch;
	struct heddle_timer *timer;
	sem_t dismissed;
};

/*
 * Runs a copy of `plan`, or ends it at once with a fault. While a job with the same `subject` is overdue it
 * fails, so that retries do not pile up threads. `subject` may be NULL.
 */
void job_start(struct job plan, const char *subject);

/* Calls `function` on a thread, and waits a short time for its end. Not for the control thread. */
void job_run_briefly(void (*function)(void *object), void *object);

/* At exit. No `done` follows. */
void jobs_stop(void);
