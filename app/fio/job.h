/* One fio job's state, and its I/O. */
#pragma once

#include "settings.h"
#include "util/list.h"

/* Newer fio lets an engine say when it issued an I/O. Older fio takes the time after the commit. */
#if FIO_IOOPS_VERSION >= 31
#define ISSUE_TIME_FLAG FIO_ASYNCIO_SETS_ISSUE_TIME
#else
#define ISSUE_TIME_FLAG 0
#endif

/* A job has one queue for each controller, whatever the number of its files there. */
struct channel {
	struct list link;
	struct heddle_controller *controller;
	struct heddle_queue *queue;
	unsigned int outstanding;
	unsigned int unsent; /* I/Os submitted since the queue last sent, */
	size_t unsent_bytes; /* and the data that they write. */
};

/* A file's engine data. */
struct disk {
	struct list link;
	struct channel *channel;
	struct heddle_namespace *ns;
	uint32_t block_size;
};

struct job {
	struct catalog catalog;
	struct heddle_context *context;
	struct list channels;
	struct list disks;
	size_t channel_count;
	struct pollfd *watched; /* One for each channel. */
	void *buffers;
	struct heddle_region *region;

	/* Reaped, in an array of the job's depth. fio has not been given those from `next` to `end`. */
	struct heddle_completion *completions;
	unsigned int given; /* Where the last batch that fio was given begins. */
	unsigned int next;
	unsigned int end;
	unsigned int outstanding;
	unsigned int last_error;
	bool gave_up; /* The job must end, and waits for a path no more. */
};

/* Logs the error and makes it the job's. Returns 1, as fio's hooks do on failure. */
int job_fail(struct thread_data *td, const struct error *error);

/* fio's hooks. */
enum fio_q_status job_queue(struct thread_data *td, struct io_u *io_u);
int job_commit(struct thread_data *td);
int job_get_events(struct thread_data *td, unsigned int minimum, unsigned int maximum,
		   const struct timespec *timeout);
struct io_u *job_event(struct thread_data *td, int index);
