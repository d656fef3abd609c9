/* Reads fio's order to end, and abandons blocking calls for it. */
#include "terminate.h"

#include <pthread.h>

#include "settings.h"

enum terminate_cause terminate_cause(const struct thread_data *td)
{
	if (!td->terminate)
		return TERMINATE_NOT_ASKED;
	read_barrier(); /* fio writes the time before the flag. */
	if (td->o.timeout && utime_since(&td->epoch, &td->terminate_time) >= td->o.timeout)
		return TERMINATE_AFTER_RUNTIME;
	return TERMINATE_EARLY;
}

static bool must_end(const struct thread_data *td)
{
	return terminate_cause(td) != TERMINATE_NOT_ASKED &&
	       mtime_since_now(&td->terminate_time) >= TERMINATE_GRACE / MILLISECOND;
}

/* The first of the two threads to settle a call decides whether it has ended or is abandoned. */
static bool settle(struct blocking_call *call)
{
	return !atomic_exchange(&call->is_settled, true);
}

static void *run_call(void *argument)
{
	struct blocking_call *call = argument;

	call->result = call->run(call, &call->error);
	if (!settle(call))
		call->discard(call);
	return NULL;
}

static bool join_briefly(pthread_t thread)
{
	uint64_t due = clock_now() + TERMINATE_CHECK_MS * MILLISECOND;
	struct timespec deadline = { (time_t)(due / SECOND), (long)(due % SECOND) };

	return pthread_clockjoin_np(thread, NULL, CLOCK_MONOTONIC, &deadline) == 0;
}

bool blocking_call_run(struct blocking_call *call, const struct thread_data *td, struct error *error)
{
	pthread_t thread;
	int failure = must_end(td) ? ECANCELED : pthread_create(&thread, NULL, run_call, call);

	if (failure) {
		call->result = error_set_errno(error, -failure, "cannot start the job");
		return true;
	}
	while (!join_briefly(thread)) {
		if (must_end(td) && settle(call)) {
			pthread_detach(thread);
			error_format_errno(error, -ECANCELED, "cannot start the job");
			return false;
		}
	}
	if (call->result)
		*error = call->error;
	return true;
}
