/* A queue activates the qpairs that have connected, and hands back those that have failed or must stop. */
#include "host/multipath/sync.h"

#include <inttypes.h>

#include "host/multipath/command.h"
#include "host/multipath/retry.h"

#define MAX_ABORT_TIMEOUT (5 * SECOND)

void host_queue_deactivate_qpair(struct heddle_queue *queue, struct host_io_qpair *qpair)
{
	uint32_t kept = 0;

	assert(qpair->state == HOST_QPAIR_ENABLED && !qpair->deactivated);
	for (uint32_t i = 0; i < queue->active_count; i++) {
		if (queue->active[i] != qpair)
			queue->active[kept++] = queue->active[i];
	}
	queue->active_count = kept;
	queue->counters.posts += qpair->base.queue->posts;
	queue->counters.zerocopy_posts += qpair->base.queue->zerocopy_posts;
	host_qpair_disarm(&qpair->base);
	for (struct host_io *io = queue->ios; io < queue->ios + queue->depth; io++) {
		if (io->qpair != qpair)
			continue;
		list_remove_if_linked(&io->link);
		qpair->has_unfinished_io = true;
		qpair->has_unfinished_writes |= io->commands > 0 && host_io_changes_data(&io->spec);
	}
	qpair->deactivated = true;
	atomic_store(&queue->shared.needs_sync, true);
}

/* The second timeout leaves time for Abort, and to read an answer that came while nobody was polling. */
void host_queue_handle_timeout(struct heddle_queue *queue, struct host_io_qpair *qpair)
{
	struct host_request *oldest = container_of(qpair->base.sent.next, struct host_request, link);

	if (oldest->aborted) {
		error_format(&qpair->failure, -ETIMEDOUT, "no answer to command %02xh in %" PRIu64 " ms",
			     oldest->command.opcode, qpair->io_timeout / MILLISECOND);
		host_queue_deactivate_qpair(queue, qpair);
		return;
	}
	oldest->aborted = true;
	qpair->abort_deadline = queue->now + host_min(qpair->io_timeout / 4, MAX_ABORT_TIMEOUT);
	if (qpair->can_abort) {
		qpair->abort_cid = from_le16(oldest->command.cid);
		atomic_store(&queue->shared.needs_sync, true);
	}
}

static void activate_qpair(struct heddle_queue *queue, struct host_io_qpair *qpair)
{
	uint32_t i = queue->active_count++;

	assert(i < HOST_MAX_PATHS);
	for (; i > 0 && queue->active[i - 1]->path_id > qpair->path_id; i--)
		queue->active[i] = queue->active[i - 1];
	queue->active[i] = qpair;
	host_io_qpair_enable(qpair);
}

static void sync_enabled_qpair(struct heddle_queue *queue, struct host_io_qpair *qpair)
{
	host_io_qpair_pass_on_requests(qpair);
	qpair->fenced_through = host_path_of(qpair)->fencing.fenced_through;
	if (qpair->needs_authentication && !qpair->deactivated) {
		error_format(&qpair->failure, -EKEYEXPIRED, "the target requires authentication again");
		host_queue_deactivate_qpair(queue, qpair);
	}
	qpair->needs_authentication = false;
	qpair->draining = qpair->stop == HOST_STOP_WHEN_DRAINED;
	if (!qpair->deactivated && (qpair->stop == HOST_STOP_NOW || queue->shared.destroyed))
		host_queue_deactivate_qpair(queue, qpair);
	if (qpair->deactivated)
		host_io_qpair_disable(qpair);
}

static void update_path_state(struct heddle_queue *queue)
{
	queue->expects_path = false;
	queue->path_timeout = 0;
	for (size_t slot = 0; slot < HOST_MAX_PATHS; slot++) {
		const struct host_io_qpair *qpair = queue->qpairs[slot];

		if (!qpair)
			continue;

		/* Even I/O that is to fail fast waits for a qpair to connect, or for ANA to settle. */
		const struct host_settings *settings = &host_path_of(qpair)->ctrlr.settings;

		queue->expects_path |= host_path_of(qpair)->may_reconnect && !host_io_qpair_has_failed(qpair);
		queue->path_timeout =
			MAX(queue->path_timeout, MAX(settings->fast_fail_timeout, settings->connect_timeout));
	}
}

void host_queue_sync_locked(struct heddle_queue *queue)
{
	assert(host_loop_is_locked(queue->subsystem->loop));
	queue->now = clock_now();
	update_path_state(queue);
	for (size_t slot = 0; slot < HOST_MAX_PATHS; slot++) {
		struct host_io_qpair *qpair = queue->qpairs[slot];

		if (!qpair)
			continue;
		if (qpair->state == HOST_QPAIR_CONNECTED)
			activate_qpair(queue, qpair);
		if (qpair->state == HOST_QPAIR_ENABLED)
			sync_enabled_qpair(queue, qpair);
		if (qpair->state == HOST_QPAIR_RECOVERING) {
			host_ios_recover(queue, qpair);
			host_io_qpair_end_recovery(qpair);
		}
	}
	atomic_store(&queue->shared.needs_sync, false);
	host_ios_settle(queue);
	host_ios_kick_requeued(queue);
}

void host_queue_sync(struct heddle_queue *queue)
{
	pthread_mutex_t *lock = &queue->subsystem->loop->lock;

	if (pthread_mutex_trylock(lock) == 0) {
		host_queue_sync_locked(queue);
		pthread_mutex_unlock(lock);
	}
}
