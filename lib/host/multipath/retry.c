/* What happens to an I/O that finds no path, gets an error status, loses its qpair, or is cancelled. */
#include "host/multipath/retry.h"

#include "host/multipath/command.h"

/* For errors that do not come with a change of ANA state. */
#define MAX_RETRIES 5
#define FIRST_RETRY_DELAY (5 * MILLISECOND)

static struct host_retry_state *get_retry_state(const struct heddle_queue *queue, struct host_io *io)
{
	if (!io->retry.since)
		io->retry = (struct host_retry_state){ .since = queue->now };
	return &io->retry;
}

static uint64_t path_deadline(const struct heddle_queue *queue, const struct host_io *io)
{
	return host_add_time(io->retry.since, queue->path_timeout);
}

/* The I/O is tried again at `until`, or after the next sync. */
static void requeue(struct heddle_queue *queue, struct host_io *io, uint64_t until)
{
	list_remove_if_linked(&io->link);
	list_append(&queue->requeued, &io->link);
	queue->requeue_at = MIN(queue->requeue_at, until);
}

void host_ios_kick_requeued(struct heddle_queue *queue)
{
	/* They are older than those that wait, so they go first. */
	list_append_all(&queue->requeued, &queue->waiting);
	list_append_all(&queue->waiting, &queue->requeued);
	queue->requeue_at = NEVER;
}

void host_io_fail(struct heddle_queue *queue, struct host_io *io, int error)
{
	if (io->retry.since)
		host_namespace_fence(io->spec.ns, &io->retry.fence, queue->now);
	host_io_finish(queue, io, error);
}

/* For an error of the library's own. */
static void fail_without_status(struct heddle_queue *queue, struct host_io *io, int error)
{
	io->status = 0;
	host_io_fail(queue, io, error);
}

bool host_io_may_start(struct heddle_queue *queue, struct host_io *io)
{
	/* An unknown outcome is reported once it is settled, so that the application can read what it was. */
	if (io->error && (queue->now >= io->retry.not_before || !queue->expects_path))
		fail_without_status(queue, io, io->error);
	else if (queue->now < io->retry.not_before)
		requeue(queue, io, io->retry.not_before);
	else
		return true;
	return false;
}

static uint64_t fence_end_on(const struct host_fence *fence, const struct heddle_namespace *ns,
			     const struct host_io_qpair *qpair)
{
	return host_fence_exempts(fence, qpair, ns->is_exclusive[qpair->slot]) ? 0 : fence->until;
}

/* Until when its own fence or its namespace's keeps it off the qpair. */
static uint64_t fenced_until(const struct heddle_queue *queue, const struct host_io *io,
			     const struct host_io_qpair *qpair)
{
	struct heddle_namespace *ns = io->spec.ns;
	uint64_t until = io->retry.since ? fence_end_on(&io->retry.fence, ns, qpair) : 0;

	if (queue->now >= until && queue->now < atomic_load(&ns->fenced_until) &&
	    host_io_changes_data(&io->spec)) {
		pthread_mutex_lock(&ns->fence_lock);
		until = fence_end_on(&ns->fence, ns, qpair);
		pthread_mutex_unlock(&ns->fence_lock);
	}
	return until;
}

struct host_io_qpair *host_io_select_unfenced(struct heddle_queue *queue, struct host_io *io,
					      struct host_io_qpair *chosen)
{
	uint64_t until = fenced_until(queue, io, chosen);
	struct host_io_qpair *best = NULL;
	/* Not the path that has just failed it: there it would use up its retries before the fence ends. */
	unsigned int best_rank = HEDDLE_ANA_NON_OPTIMIZED + 1;

	if (queue->now >= until)
		return chosen;
	for (uint32_t i = 0; i < queue->active_count; i++) {
		struct host_io_qpair *qpair = queue->active[i];
		unsigned int rank = host_io_rank(io, qpair);

		if (rank > 0 && rank < best_rank && queue->now >= fenced_until(queue, io, qpair)) {
			best = qpair;
			best_rank = rank;
		}
	}
	if (!best)
		requeue(queue, io, until);
	return best;
}

void host_io_await_path(struct heddle_queue *queue, struct host_io *io)
{
	get_retry_state(queue, io);
	if (host_namespace_is_removed(io->spec.ns))
		fail_without_status(queue, io, -ENODEV);
	else if (atomic_load(&queue->shared.needs_sync))
		requeue(queue, io, NEVER); /* A sync is due, which may bring a path. */
	else if (!queue->expects_path || queue->now >= path_deadline(queue, io))
		fail_without_status(queue, io, -ENOTCONN);
	else
		requeue(queue, io, path_deadline(queue, io));
}

static enum heddle_ana_state ana_state_of(enum nvme_status status)
{
	switch (nvme_status_code(status)) {
	case NVME_STATUS_ANA_PERSISTENT_LOSS:
		return HEDDLE_ANA_PERSISTENT_LOSS;
	case NVME_STATUS_ANA_INACCESSIBLE:
		return HEDDLE_ANA_INACCESSIBLE;
	case NVME_STATUS_ANA_TRANSITION:
		return HEDDLE_ANA_CHANGE;
	default:
		return HEDDLE_ANA_OPTIMIZED;
	}
}

static bool is_retryable(const struct heddle_queue *queue, const struct host_request *request)
{
	enum nvme_status code = nvme_status_code(request->status);

	if (request->aborted && code == NVME_STATUS_ABORT_REQUESTED)
		return true;
	if (code == NVME_STATUS_AUTHENTICATION_REQUIRED)
		return true; /* On the next connection. */
	/* A reset may have disabled the controller before the queue has had its sync and stopped sending. */
	if (code == NVME_STATUS_COMMAND_SEQUENCE_ERROR && atomic_load(&queue->shared.needs_sync))
		return true;
	if (request->status & NVME_STATUS_DNR)
		return false;
	return nvme_status_is_path_error(code) || code == NVME_STATUS_NAMESPACE_NOT_READY ||
	       code == NVME_STATUS_COMMAND_INTERRUPTED || code == NVME_STATUS_TRANSIENT_TRANSPORT_ERROR ||
	       code == NVME_STATUS_ABORTED_SQ_DELETION;
}

/* A status can show a change before its asynchronous event arrives. */
static void update_path_from_status(struct heddle_queue *queue, struct host_io *io, enum nvme_status status)
{
	enum heddle_ana_state state = ana_state_of(status);
	_Atomic uint8_t *ana_state = &io->spec.ns->ana_state[io->qpair->slot];
	uint8_t known = atomic_load(ana_state);

	if (state != HEDDLE_ANA_OPTIMIZED) {
		if (known != HEDDLE_ANA_ABSENT)
			atomic_compare_exchange_strong(ana_state, &known, state);
		io->qpair->needs_ana_log = true;
		atomic_store(&queue->shared.needs_sync, true);
	} else if (nvme_status_code(status) == NVME_STATUS_INVALID_NAMESPACE) {
		io->qpair->needs_scan = true;
		atomic_store(&queue->shared.needs_sync, true);
	} else if (nvme_status_code(status) == NVME_STATUS_AUTHENTICATION_REQUIRED) {
		io->qpair->needs_authentication = true;
		atomic_store(&queue->shared.needs_sync, true);
	}
}

void host_io_record_error(struct heddle_queue *queue, struct host_io *io, const struct host_request *request)
{
	bool retryable = is_retryable(queue, request);

	list_remove_if_linked(&io->link);
	update_path_from_status(queue, io, request->status);
	/* Report the first error that is not retryable; of a fused pair, the one that has a cause. */
	if (io->status &&
	    (nvme_status_code(request->status) == NVME_STATUS_ABORTED_FAILED_FUSED ||
	     (!io->may_retry && nvme_status_code(io->status) != NVME_STATUS_ABORTED_FAILED_FUSED)))
		return;
	io->status = request->status;
	io->result = request->result;
	io->may_retry = retryable;
}

static void restart(struct heddle_queue *queue, struct host_io *io)
{
	queue->counters.retries++;
	host_io_rewind(io);
	requeue(queue, io, io->retry.not_before);
}

void host_io_retry_or_fail(struct heddle_queue *queue, struct host_io *io)
{
	struct host_retry_state *retry = get_retry_state(queue, io);
	enum nvme_status status = io->status;
	/* These last until the path has changed or the queue has had its sync, however many retries that is.
	 */
	bool awaits_change = ana_state_of(status) != HEDDLE_ANA_OPTIMIZED ||
			     nvme_status_code(status) == NVME_STATUS_COMMAND_SEQUENCE_ERROR;
	bool exhausted =
		awaits_change ? queue->now >= path_deadline(queue, io) : retry->retries >= MAX_RETRIES;

	if (host_io_is_at_most_once(&io->spec) && nvme_status_is_path_error(status)) {
		host_io_fail(queue, io, HEDDLE_OUTCOME_UNKNOWN);
	} else if (!io->may_retry || host_io_is_at_most_once(&io->spec) || io->cancelled || exhausted) {
		host_io_fail(queue, io, host_status_to_errno(status));
	} else {
		uint64_t delay = io->qpair->limits.retry_delays[nvme_field_get(status, NVME_STATUS_CRD)];

		/* Only the first retry is at once: a target's ANA log may contradict its statuses. */
		if (delay == 0 && retry->retries > 0)
			delay = FIRST_RETRY_DELAY << MIN(retry->retries - 1, MAX_RETRIES);
		retry->retries++;
		retry->not_before = queue->now + delay;
		retry->avoid_path_id = nvme_status_is_path_error(status) ? io->qpair->path_id : 0;
		restart(queue, io);
	}
}

/* A write from a dead connection must not land after its retry. */
static void raise_fence(struct host_fence *fence, const struct host_io_qpair *qpair, uint64_t now)
{
	struct host_fence lost = {
		.until = qpair->expires_at,
		.lost_number = qpair->lost_number,
		.instance = qpair->limits.instance,
		.boot_id = qpair->limits.boot_id,
	};

	host_fence_merge(fence, &lost, now);
}

/* A target has given proof, and every path that is down last led to the process that had the write. */
static bool is_settled(const struct heddle_queue *queue, const struct host_io *io)
{
	const struct host_fence *fence = &io->retry.fence;
	bool has_proof = false;

	for (size_t slot = 0; slot < HOST_MAX_PATHS; slot++) {
		const struct host_io_qpair *qpair = queue->qpairs[slot];

		if (!qpair)
			continue;
		if (qpair->state == HOST_QPAIR_ENABLED && !fence_end_on(fence, io->spec.ns, qpair))
			has_proof = true;
		else if (!uuid_equal(&qpair->limits.instance, &fence->instance))
			return false;
	}
	return has_proof;
}

static void settle(const struct heddle_queue *queue, const struct list *ios)
{
	list_for_each(struct host_io, io, ios, link) {
		if (io->error == HEDDLE_OUTCOME_UNKNOWN && is_settled(queue, io))
			io->retry.not_before = 0;
	}
}

void host_ios_settle(struct heddle_queue *queue)
{
	settle(queue, &queue->requeued);
	settle(queue, &queue->waiting);
}

static void recover(struct heddle_queue *queue, struct host_io *io, const struct host_io_qpair *qpair)
{
	struct host_retry_state *retry = get_retry_state(queue, io);

	if (io->commands > 0 && host_io_changes_data(&io->spec))
		raise_fence(&retry->fence, qpair, queue->now);
	if (host_io_is_at_most_once(&io->spec)) {
		io->qpair = NULL;
		io->status = 0;
		io->error = HEDDLE_OUTCOME_UNKNOWN;
		retry->not_before = io->cancelled ? 0 : retry->fence.until;
		requeue(queue, io, 0);
	} else if (io->cancelled) {
		fail_without_status(queue, io, -ECANCELED);
	} else if (queue->now >= path_deadline(queue, io)) {
		fail_without_status(queue, io, -ETIMEDOUT);
	} else {
		restart(queue, io);
	}
}

void host_ios_recover(struct heddle_queue *queue, const struct host_io_qpair *qpair)
{
	for (struct host_io *io = queue->ios; io < queue->ios + queue->depth; io++) {
		if (io->qpair == qpair)
			recover(queue, io, qpair);
	}
}

void host_ios_cancel(struct heddle_queue *queue, const struct heddle_namespace *ns)
{
	for (struct host_io *io = queue->ios; io < queue->ios + queue->depth; io++) {
		if (!io->outstanding || (ns && io->spec.ns != ns))
			continue;
		io->cancelled = true;
		if (!list_is_linked(&io->link))
			continue;
		list_remove(&io->link);
		io->error = io->error ? io->error : -ECANCELED;
		if (!io->qpair || io->commands == 0)
			fail_without_status(queue, io, io->error);
	}
}
