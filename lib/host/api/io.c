/* The I/O path: submit, send, reap and sleep. An I/O costs no lock, allocation or clock read. */
#include <sys/epoll.h>
#include <sys/eventfd.h>

#include "host/multipath/command.h"
#include "host/multipath/select.h"
#include "host/multipath/sync.h"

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
	new->retry.since = 0;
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

void heddle_queue_cancel(struct heddle_queue *queue, const struct heddle_namespace *ns)
{
	host_ios_cancel(queue, ns);
}

static void dispatch(struct heddle_queue *queue)
{
	struct host_io *io;

	while ((io = list_first(&queue->waiting, struct host_io, link))) {
		struct host_io_qpair *qpair = io->qpair ? io->qpair : host_select_qpair(queue, io);

		if (unlikely(!qpair))
			continue;

		/* The rest of an I/O must not reach whatever takes the ID of a removed namespace. */
		int result = unlikely(host_namespace_is_removed(io->spec.ns))
				     ? -ENODEV
				     : host_io_send_next(queue, io, qpair);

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
	for (uint32_t i = 0; i < queue->active_count; i++)
		host_qpair_flush(&queue->active[i]->base);
}

void heddle_queue_send(struct heddle_queue *queue)
{
	queue->now = clock_now();
	if (unlikely(atomic_load_explicit(&queue->shared.needs_sync, memory_order_relaxed)))
		host_queue_sync(queue);
	if (unlikely(queue->now >= queue->requeue_at))
		host_ios_kick_requeued(queue);
	if (!list_is_empty(&queue->waiting))
		dispatch(queue);
}

static void receive(struct heddle_queue *queue, struct host_io_qpair *qpair)
{
	struct host_qpair *base = &qpair->base;
	int result = base->transport->poll(base->queue, &qpair->failure);
	struct host_request *request;

	while ((request = host_qpair_reap(base))) {
		struct host_io *io = request->owner;

		debug_assert(io->outstanding && io->qpair == qpair && io->commands > 0);
		if (unlikely(nvme_status_code(request->status) != NVME_STATUS_SUCCESS))
			host_io_record_error(queue, io, request);
		else
			io->result = request->result;
		if (--io->commands > 0 || list_is_linked(&io->link))
			continue;
		if (likely(io->status == 0))
			host_io_finish(queue, io, io->error);
		else
			host_io_retry_or_fail(queue, io);
	}
	qpair->failure.code = result;
	if (unlikely(result < 0))
		host_queue_deactivate_qpair(queue, qpair);
}

/* When its oldest command is overdue. A qpair that has drained is due at once. */
static inline uint64_t qpair_deadline(const struct host_io_qpair *qpair)
{
	const struct host_request *oldest = list_first(&qpair->base.sent, struct host_request, link);

	if (!oldest)
		return qpair->draining ? 0 : NEVER;
	return oldest->aborted ? qpair->abort_deadline : host_add_time(oldest->sent_at, qpair->io_timeout);
}

/* Backwards, as in heddle_queue_poll(), since a qpair may leave the array. */
static void check_qpairs(struct heddle_queue *queue)
{
	for (uint32_t i = queue->active_count; i-- > 0;) {
		struct host_io_qpair *qpair = queue->active[i];

		if (likely(queue->now < qpair_deadline(qpair)))
			continue;
		if (qpair->base.in_flight > 0)
			host_queue_handle_timeout(queue, qpair);
		else
			host_queue_deactivate_qpair(queue, qpair);
	}
}

static unsigned int reap(struct heddle_queue *queue, struct heddle_completion *completions,
			 unsigned int capacity)
{
	unsigned int count = MIN(capacity, queue->done_count);

	for (unsigned int i = 0; i < count; i++) {
		struct host_io *io = container_of(queue->done.next, struct host_io, link);

		debug_assert(!io->outstanding);
		completions[i] =
			(struct heddle_completion){ io->spec.user, io->result, io->error, io->status, 0 };
		list_remove(&io->link);
		list_prepend(&queue->free, &io->link);
	}
	debug_assert(queue->counters.outstanding >= count);
	queue->done_count -= count;
	queue->counters.outstanding -= count;
	return count;
}

int heddle_queue_poll(struct heddle_queue *queue, struct heddle_completion *completions,
		      unsigned int capacity)
{
	heddle_queue_send(queue);
	if (queue->done_count == 0 || queue->done_count < capacity) {
		for (uint32_t i = queue->active_count; i-- > 0;) {
			struct host_io_qpair *qpair = queue->active[i];

			/* An idle qpair costs a system call, so it is polled only after it was armed. */
			if (qpair->base.in_flight > 0 || qpair->armed)
				receive(queue, qpair);
			qpair->armed = false;
		}
		if (!list_is_empty(&queue->waiting))
			dispatch(queue);
		check_qpairs(queue);
	}
	return (int)reap(queue, completions, capacity);
}

int heddle_queue_arm(struct heddle_queue *queue)
{
	eventfd_t wakes;

	/* Cleared first: whatever is announced from here on leaves it readable. */
	eventfd_read(queue->shared.wake_fd, &wakes);
	heddle_queue_send(queue);

	uint64_t due = queue->requeue_at;

	for (uint32_t i = 0; i < queue->active_count; i++) {
		struct host_io_qpair *qpair = queue->active[i];

		qpair->armed = true;
		due = host_min(due, host_qpair_arm(&qpair->base, queue->epoll_fd, qpair, queue->now));
		due = host_min(due, qpair_deadline(qpair));
	}
	if (queue->done_count > 0 || atomic_load(&queue->shared.needs_sync))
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
