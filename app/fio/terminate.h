/*
 * Keeps a job from waiting when fio wants it to end.
 *
 * fio sets td->terminate, once, and then waits for the job. It does so for a signal, for exitall, and when
 * the job's time is up. No wait may depend on seeing the flag change, because it can be set at any moment.
 */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>

#include "util/clock.h"
#include "util/error.h"

struct thread_data;

/* What a job that must end still waits for, so that a healthy target causes no error. */
#define TERMINATE_GRACE SECOND
/* How often a job that waits looks at the flag. */
#define TERMINATE_CHECK_MS 100

enum terminate_cause {
	TERMINATE_NOT_ASKED,
	TERMINATE_EARLY,
	TERMINATE_AFTER_RUNTIME, /* A signal may have come as well: fio passes none on to such a job. */
};

enum terminate_cause terminate_cause(const struct thread_data *td);

/* A call that blocks and has no means of cancellation. It lies on the heap, with all that `run` uses. */
struct blocking_call {
	int (*run)(struct blocking_call *call, struct error *error);
	/* For a call that the job has abandoned, after `run`: releases what that has made, and the call. */
	void (*discard)(struct blocking_call *call);
	int result;
	struct error error;
	atomic_bool is_settled;
};

/*
 * Runs the call on a thread of its own and waits for it. Returns true if it has ended, and sets `error`
 * if it failed. Returns false, with an error, if the job must end first; the call then belongs to that
 * thread.
 */
bool blocking_call_run(struct blocking_call *call, const struct thread_data *td, struct error *error);
