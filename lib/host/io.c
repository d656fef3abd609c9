/* The I/O path: submit, choose a lane, send, reap, sleep. No lock, allocation or clock read per I/O. */
#include <sys/epoll.h>
#include <sys/eventfd.h>

#include "host/command.h"
#include "host/controller.h"

static ALWAYS_INLINE int accept_io(struct heddle_queue *queue, const struct heddle_io *io)
{
	struct host_io *new = list_pop(&queue->free, struct host_io, link);

	if (unlikely(!new))
		return -EAGAIN;
	new->spec = *io;
	new->buffer = (struct iovec){ io->buffer, io->length };
	new->outstanding = true;
	new->cancelled = false;
	new->result = 0;
	new->trouble.since = 0;
	host_io_rewind(new);
	list_append(&queue->waiting, &new->link);
	queue->counters.ios++;
	queue->counters.outstanding++;
	return 0;
}

static OUT_OF_LINE int check_and_accept(struct heddle_queue *queue, const struct heddle_io *io)
{
	int result = host_io_check(queue, io);

	return result < 0 ? result : accept_io(queue, io);
}

int heddle_queue_submit(struct heddle_queue *queue, const struct heddle_io *io)
{
	return likely(host_io_is_plain(queue, io)) ? accept_io(queue, io) : check_and_accept(queue, io);
}

static OUT_OF_LINE struct host_lane *choose_among_many(struct heddle_queue *queue, const struct host_io *io)
{
	enum heddle_policy policy = host_relaxed(queue->controller->policy);
	uint32_t first = policy == HEDDLE_POLICY_ACTIVE_PASSIVE ? 0 : queue->turn + 1;
	struct host_lane *best = NULL;
	uint64_t best_cost = UINT64_MAX;
	uint32_t best_index = queue->turn;

	for (uint32_t i = 0; i < queue->lane_count; i++) {
		uint32_t index = (first + i) % queue->lane_count;
		struct host_lane *lane = queue->usable[index];
		uint64_t cost = (uint64_t)host_io_rank(io, lane) << 32;

		if (cost == 0)
			continue;
		if (policy != HEDDLE_POLICY_ACTIVE_PASSIVE && !lane->channel.free)
			cost += UINT32_MAX;
		else if (policy == HEDDLE_POLICY_QUEUE_DEPTH)
			cost += lane->channel.in_flight;
		if (cost < best_cost) {
			best = lane;
			best_cost = cost;
			best_index = index;
		}
	}
	queue->turn = best_index;
	return best;
}

/* The lane for an I/O's first command. With none, the I/O has left the waiting list. */
static inline struct host_lane *choose_lane(struct heddle_queue *queue, struct host_io *io)
{
	struct host_lane *lane = queue->usable[0];

	if (unlikely(io->trouble.since) && !host_io_may_start(queue, io))
		return NULL;
	if (queue->lane_count != 1)
		lane = choose_among_many(queue, io);
	else if (unlikely(host_io_rank(io, lane) == 0))
		lane = NULL;
	if (unlikely(!lane)) {
		host_io_await_path(queue, io);
		return NULL;
	}
	if (likely(!io->trouble.since && queue->now >= host_relaxed(io->spec.ns->fenced_until)))
		return lane;
	return host_io_pass_fences(queue, io, lane);
}

static void dispatch(struct heddle_queue *queue)
{
	struct host_io *io;

	while ((io = list_first(&queue->waiting, struct host_io, link))) {
		struct host_lane *lane = io->lane ? io->lane : choose_lane(queue, io);

		if (unlikely(!lane))
			continue;

		/* The rest of an I/O must not reach whatever takes the ID of a removed namespace. */
		int result = unlikely(host_namespace_is_removed(io->spec.ns))
				     ? -ENODEV
				     : host_io_send_next(queue, io, lane);

		if (result == -EAGAIN)
			break;
		if (unlikely(result < 0)) {
			io->error = result;
			list_remove(&io->link);
			if (io->commands == 0)
				host_io_fail(queue, io, result);
		} else if (io->issued == io->spec.length) {
			list_remove(&io->link);
		}
	}
	for (uint32_t i = 0; i < queue->lane_count; i++)
		host_channel_flush(&queue->usable[i]->channel);
}

void heddle_queue_send(struct heddle_queue *queue)
{
	queue->now = clock_now();
	if (unlikely(atomic_load_explicit(&queue->attention, memory_order_relaxed)))
		host_queue_sync(queue);
	if (unlikely(queue->now >= queue->review_at))
		host_ios_review_held(queue);
	if (!list_is_empty(&queue->waiting))
		dispatch(queue);
}

static void receive(struct heddle_queue *queue, struct host_lane *lane)
{
	struct host_channel *channel = &lane->channel;
	int result = channel->transport->poll(channel->queue, &lane->failure);
	struct host_request *request;

	while ((request = host_channel_reap(channel))) {
		struct host_io *io = request->owner;

		if (unlikely(nvme_status_code(request->status) != NVME_STATUS_SUCCESS))
			host_io_note_status(queue, io, request);
		else
			io->result = request->result;
		if (--io->commands > 0 || list_is_linked(&io->link))
			continue;
		if (likely(io->status == 0))
			host_io_finish(queue, io, io->error);
		else
			host_io_retry_or_fail(queue, io);
	}
	lane->failure.code = result;
	if (unlikely(result < 0))
		host_queue_drop_lane(queue, lane);
}

/* When its oldest command is overdue. A lane that has drained is due at once. */
static inline uint64_t lane_deadline(const struct host_lane *lane)
{
	const struct host_request *oldest = list_first(&lane->channel.sent, struct host_request, link);

	if (!oldest)
		return lane->draining ? 0 : NEVER;
	return oldest->aborted ? lane->grace_ends : host_later(oldest->sent_at, lane->io_timeout);
}

/* Backwards, as in heddle_queue_poll(), since a lane may leave the array. */
static void check_lanes(struct heddle_queue *queue)
{
	for (uint32_t i = queue->lane_count; i-- > 0;) {
		struct host_lane *lane = queue->usable[i];

		if (likely(queue->now < lane_deadline(lane)))
			continue;
		if (lane->channel.in_flight > 0)
			host_lane_time_out(queue, lane);
		else
			host_queue_drop_lane(queue, lane);
	}
}

static unsigned int reap(struct heddle_queue *queue, struct heddle_completion *completions,
			 unsigned int capacity)
{
	unsigned int count = MIN(capacity, queue->done_count);

	for (unsigned int i = 0; i < count; i++) {
		struct host_io *io = container_of(queue->done.next, struct host_io, link);

		completions[i] =
			(struct heddle_completion){ io->spec.user, io->result, io->error, io->status, 0 };
		list_remove(&io->link);
		list_prepend(&queue->free, &io->link);
	}
	queue->done_count -= count;
	queue->counters.outstanding -= count;
	return count;
}

int heddle_queue_poll(struct heddle_queue *queue, struct heddle_completion *completions,
		      unsigned int capacity)
{
	heddle_queue_send(queue);
	if (queue->done_count == 0 || queue->done_count < capacity) {
		for (uint32_t i = queue->lane_count; i-- > 0;) {
			struct host_lane *lane = queue->usable[i];

			/* An idle lane costs a system call, so it is asked only after it was watched. */
			if (lane->channel.in_flight > 0 || lane->armed)
				receive(queue, lane);
			lane->armed = false;
		}
		if (!list_is_empty(&queue->waiting))
			dispatch(queue);
		check_lanes(queue);
	}
	return (int)reap(queue, completions, capacity);
}

int heddle_queue_arm(struct heddle_queue *queue)
{
	eventfd_t wakes;

	/* Cleared first: whatever is announced from here on leaves it readable. */
	eventfd_read(queue->wake_fd, &wakes);
	heddle_queue_send(queue);

	uint64_t due = queue->review_at;

	for (uint32_t i = 0; i < queue->lane_count; i++) {
		struct host_lane *lane = queue->usable[i];

		lane->armed = true;
		due = host_min(due, host_channel_arm(&lane->channel, queue->epoll_fd, lane, queue->now));
		due = host_min(due, lane_deadline(lane));
	}
	if (queue->done_count > 0 || atomic_load(&queue->attention))
		return 0;
	return host_timeout_ms(due, queue->now);
}

int heddle_queue_wait(struct heddle_queue *queue, struct heddle_completion *completions,
		      unsigned int capacity, int timeout_ms)
{
	uint64_t deadline = timeout_ms < 0 ? NEVER : clock_now() + (uint64_t)timeout_ms * MILLISECOND;

	for (;;) {
		int count = heddle_queue_poll(queue, completions, capacity);
		struct epoll_event event;

		if (count > 0 || capacity == 0 || queue->counters.outstanding == 0 || queue->now >= deadline)
			return count;

		/* As unsigned numbers, HEDDLE_FOREVER is the longest. */
		unsigned int queue_ms = (unsigned int)heddle_queue_arm(queue);
		unsigned int caller_ms = (unsigned int)host_timeout_ms(deadline, queue->now);

		if (queue_ms > 0)
			epoll_wait(queue->epoll_fd, &event, 1, (int)MIN(queue_ms, caller_ms));
	}
}
