/* What happens to an I/O that finds no path, gets an error status, loses its lane, or takes too long. */
#include <inttypes.h>

#include "host/command.h"

/* For errors that do not come with a change of ANA state. */
#define MAX_RETRIES 5
#define FIRST_RETRY_DELAY (5 * MILLISECOND)
#define LONGEST_GRACE (5 * SECOND)

static struct host_trouble *begin_trouble(const struct heddle_queue *queue, struct host_io *io)
{
	if (!io->trouble.since)
		io->trouble = (struct host_trouble){ .since = queue->now };
	return &io->trouble;
}

static uint64_t patience_ends(const struct heddle_queue *queue, const struct host_io *io)
{
	return host_later(io->trouble.since, queue->patience);
}

/* Held I/O is looked at again at `until`, and whenever the service thread has news. */
static void hold(struct heddle_queue *queue, struct host_io *io, uint64_t until)
{
	list_remove_if_linked(&io->link);
	list_append(&queue->held, &io->link);
	queue->review_at = MIN(queue->review_at, until);
}

void host_ios_review_held(struct heddle_queue *queue)
{
	/* They are older than those that wait, so they go first. */
	list_append_all(&queue->held, &queue->waiting);
	list_append_all(&queue->waiting, &queue->held);
	queue->review_at = NEVER;
}

void host_io_fail(struct heddle_queue *queue, struct host_io *io, int error)
{
	if (io->trouble.since)
		host_namespace_fence(io->spec.ns, &io->trouble.fence, queue->now);
	host_io_finish(queue, io, error);
}

/* For an error of the library's own. */
static void give_up(struct heddle_queue *queue, struct host_io *io, int error)
{
	io->status = 0;
	host_io_fail(queue, io, error);
}

bool host_io_may_start(struct heddle_queue *queue, struct host_io *io)
{
	/* An unknown outcome is reported once it is settled, so that the application can read what it was. */
	if (io->error && (queue->now >= io->trouble.not_before || !queue->hopeful))
		give_up(queue, io, io->error);
	else if (queue->now < io->trouble.not_before)
		hold(queue, io, io->trouble.not_before);
	else
		return true;
	return false;
}

static uint64_t wait_on_lane(const struct host_fence *fence, const struct host_lane *lane)
{
	return host_fence_wait(fence, lane->order, &lane->limits.instance);
}

/* Until when its own fence or its namespace's keeps it off the lane. */
static uint64_t fenced_until(const struct heddle_queue *queue, const struct host_io *io,
			     const struct host_lane *lane)
{
	struct heddle_namespace *ns = io->spec.ns;
	uint64_t until = io->trouble.since ? wait_on_lane(&io->trouble.fence, lane) : 0;

	if (queue->now >= until && queue->now < atomic_load(&ns->fenced_until) &&
	    host_io_changes_data(&io->spec)) {
		pthread_mutex_lock(&ns->fence_lock);
		until = wait_on_lane(&ns->fence, lane);
		pthread_mutex_unlock(&ns->fence_lock);
	}
	return until;
}

struct host_lane *host_io_pass_fences(struct heddle_queue *queue, struct host_io *io,
				      struct host_lane *chosen)
{
	uint64_t until = fenced_until(queue, io, chosen);
	struct host_lane *best = NULL;
	/* Not the path that has just failed it: there it would use up its retries before the fence ends. */
	unsigned int best_rank = HEDDLE_ANA_NON_OPTIMIZED + 1;

	if (queue->now >= until)
		return chosen;
	for (uint32_t i = 0; i < queue->lane_count; i++) {
		struct host_lane *lane = queue->usable[i];
		unsigned int rank = host_io_rank(io, lane);

		if (rank > 0 && rank < best_rank && queue->now >= fenced_until(queue, io, lane)) {
			best = lane;
			best_rank = rank;
		}
	}
	if (!best)
		hold(queue, io, until);
	return best;
}

void host_io_await_path(struct heddle_queue *queue, struct host_io *io)
{
	begin_trouble(queue, io);
	if (host_namespace_is_removed(io->spec.ns))
		give_up(queue, io, -ENODEV);
	else if (atomic_load(&queue->attention))
		hold(queue, io, NEVER); /* What we know is out of date. */
	else if (!queue->hopeful || queue->now >= patience_ends(queue, io))
		give_up(queue, io, -ENOTCONN);
	else
		hold(queue, io, patience_ends(queue, io));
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

static bool may_pass(const struct host_request *request)
{
	enum nvme_status code = nvme_status_code(request->status);

	if (request->aborted && code == NVME_STATUS_ABORT_REQUESTED)
		return true;
	if (code == NVME_STATUS_AUTHENTICATION_REQUIRED)
		return true; /* On the next connection. */
	if (request->status & NVME_STATUS_DNR)
		return false;
	return nvme_status_is_path_error(code) || code == NVME_STATUS_NAMESPACE_NOT_READY ||
	       code == NVME_STATUS_COMMAND_INTERRUPTED || code == NVME_STATUS_TRANSIENT_TRANSPORT_ERROR ||
	       code == NVME_STATUS_ABORTED_SQ_DELETION;
}

/* A status can tell of a change before its event does. */
static void learn_from_status(struct heddle_queue *queue, struct host_io *io, enum nvme_status status)
{
	enum heddle_ana_state state = ana_state_of(status);
	_Atomic uint8_t *access = &io->spec.ns->access[io->lane->slot];
	uint8_t known = atomic_load(access);

	if (state != HEDDLE_ANA_OPTIMIZED) {
		if (known != HEDDLE_ANA_ABSENT)
			atomic_compare_exchange_strong(access, &known, state);
		io->lane->wishes_ana = true;
		atomic_store(&queue->attention, true);
	} else if (nvme_status_code(status) == NVME_STATUS_INVALID_NAMESPACE) {
		io->lane->wishes_scan = true;
		atomic_store(&queue->attention, true);
	} else if (nvme_status_code(status) == NVME_STATUS_AUTHENTICATION_REQUIRED) {
		io->lane->wishes_authentication = true;
		atomic_store(&queue->attention, true);
	}
}

void host_io_note_status(struct heddle_queue *queue, struct host_io *io, const struct host_request *request)
{
	bool passing = may_pass(request);

	list_remove_if_linked(&io->link);
	learn_from_status(queue, io, request->status);
	/* Report the first error that will not pass; of a fused pair, the one that has a cause. */
	if (io->status &&
	    (nvme_status_code(request->status) == NVME_STATUS_ABORTED_FAILED_FUSED ||
	     (!io->may_retry && nvme_status_code(io->status) != NVME_STATUS_ABORTED_FAILED_FUSED)))
		return;
	io->status = request->status;
	io->result = request->result;
	io->may_retry = passing;
}

static void restart(struct heddle_queue *queue, struct host_io *io)
{
	queue->counters.retries++;
	host_io_rewind(io);
	hold(queue, io, io->trouble.not_before);
}

void host_io_retry_or_fail(struct heddle_queue *queue, struct host_io *io)
{
	struct host_trouble *trouble = begin_trouble(queue, io);
	enum nvme_status status = io->status;
	bool is_ana = ana_state_of(status) != HEDDLE_ANA_OPTIMIZED;
	bool exhausted = is_ana ? queue->now >= patience_ends(queue, io) : trouble->retries >= MAX_RETRIES;

	if (host_io_is_once(&io->spec) && nvme_status_is_path_error(status)) {
		host_io_fail(queue, io, HEDDLE_OUTCOME_UNKNOWN);
	} else if (!io->may_retry || host_io_is_once(&io->spec) || io->cancelled || exhausted) {
		host_io_fail(queue, io, host_status_to_errno(status));
	} else {
		uint64_t delay = io->lane->limits.retry_delays[nvme_field_get(status, NVME_STATUS_CRD)];

		/* Only the first retry is at once: a target's ANA log may contradict its statuses. */
		if (delay == 0 && trouble->retries > 0)
			delay = FIRST_RETRY_DELAY << MIN(trouble->retries - 1, MAX_RETRIES);
		trouble->retries++;
		trouble->not_before = queue->now + delay;
		trouble->avoid_order = nvme_status_is_path_error(status) ? io->lane->order : 0;
		restart(queue, io);
	}
}

/* A write from a dead connection must not land after its retry. */
static void raise_fence(struct host_fence *fence, const struct host_lane *lane, uint64_t now)
{
	fence->until = MAX(fence->until, now + lane->limits.fence);
	if (!lane->confirmed)
		fence->until = MAX(fence->until, lane->expires_at);
	fence->exempt_order = lane->confirmed ? lane->order : 0;
	fence->exempt_instance = lane->confirmed ? lane->limits.instance : (struct uuid){ 0 };
}

/* From when a read shows what became of the write, whichever path it takes. Under the lock. */
static uint64_t settles_at(const struct heddle_queue *queue, const struct host_fence *fence)
{
	for (size_t slot = 0; slot < HOST_MAX_PATHS; slot++) {
		if (queue->lanes[slot] && wait_on_lane(fence, queue->lanes[slot]))
			return fence->until;
	}
	return 0;
}

static void recover(struct heddle_queue *queue, struct host_io *io, const struct host_lane *lane)
{
	struct host_trouble *trouble = begin_trouble(queue, io);

	if (io->commands > 0 && host_io_changes_data(&io->spec))
		raise_fence(&trouble->fence, lane, queue->now);
	if (host_io_is_once(&io->spec)) {
		io->lane = NULL;
		io->status = 0;
		io->error = HEDDLE_OUTCOME_UNKNOWN;
		trouble->not_before = io->cancelled ? 0 : settles_at(queue, &trouble->fence);
		hold(queue, io, 0);
	} else if (io->cancelled) {
		give_up(queue, io, -ECANCELED);
	} else if (queue->now >= patience_ends(queue, io)) {
		give_up(queue, io, -ETIMEDOUT);
	} else {
		restart(queue, io);
	}
}

void host_ios_recover(struct heddle_queue *queue, const struct host_lane *lane)
{
	for (struct host_io *io = queue->ios; io < queue->ios + queue->depth; io++) {
		if (io->lane == lane)
			recover(queue, io, lane);
	}
}

void heddle_queue_cancel(struct heddle_queue *queue, const struct heddle_namespace *ns)
{
	for (struct host_io *io = queue->ios; io < queue->ios + queue->depth; io++) {
		if (!io->outstanding || (ns && io->spec.ns != ns))
			continue;
		io->cancelled = true;
		if (!list_is_linked(&io->link))
			continue;
		list_remove(&io->link);
		io->error = io->error ? io->error : -ECANCELED;
		if (!io->lane || io->commands == 0)
			give_up(queue, io, io->error);
	}
}

/* The grace is for Abort to work, and for an answer that came while the application was not polling. */
void host_lane_time_out(struct heddle_queue *queue, struct host_lane *lane)
{
	struct host_request *oldest = container_of(lane->channel.sent.next, struct host_request, link);

	if (oldest->aborted) {
		error_format(&lane->failure, -ETIMEDOUT, "no answer to command %02xh in %" PRIu64 " ms",
			     oldest->command.opcode, lane->io_timeout / MILLISECOND);
		host_queue_drop_lane(queue, lane);
		return;
	}
	oldest->aborted = true;
	lane->grace_ends = queue->now + host_min(lane->io_timeout / 4, LONGEST_GRACE);
	if (lane->can_abort) {
		lane->abort_cid = from_le16(oldest->command.cid);
		atomic_store(&queue->attention, true);
	}
}
