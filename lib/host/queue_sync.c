/* The queue's side of qpairs: it takes those that are ready, and gives back the broken and the revoked. */
#include "host/command.h"
#include "host/controller.h"

void host_queue_deactivate_qpair(struct heddle_queue *queue, struct host_io_qpair *qpair)
{
	uint32_t kept = 0;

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
		qpair->base.queue->wants_confirmation |= host_io_changes_data(&io->spec);
	}
	qpair->deactivated = true;
	atomic_store(&queue->needs_sync, true);
}

static void activate_qpair(struct heddle_queue *queue, struct host_io_qpair *qpair)
{
	uint32_t i = queue->active_count++;

	for (; i > 0 && queue->active[i - 1]->path_id > qpair->path_id; i--)
		queue->active[i] = queue->active[i - 1];
	queue->active[i] = qpair;
	qpair->state = HOST_QPAIR_ENABLED;
	qpair->base.queue->posts = 0;
	qpair->deactivated = false;
	qpair->draining = false;
	qpair->abort_cid = -1;
}

static void sync_enabled_qpair(struct heddle_queue *queue, struct host_io_qpair *qpair)
{
	struct host_path *path = qpair->path;

	if (qpair->needs_ana_log || qpair->needs_scan || qpair->abort_cid >= 0) {
		path->needs_ana_log |= qpair->needs_ana_log;
		path->needs_scan |= qpair->needs_scan;
		if (qpair->abort_cid >= 0)
			host_io_qpair_abort(qpair, (uint16_t)qpair->abort_cid);
		qpair->needs_ana_log = qpair->needs_scan = false;
		qpair->abort_cid = -1;
		host_path_wake(path);
	}
	if (qpair->needs_authentication && !qpair->deactivated) {
		error_format(&qpair->failure, -EKEYEXPIRED, "the target requires authentication again");
		host_queue_deactivate_qpair(queue, qpair);
	}
	qpair->needs_authentication = false;
	qpair->draining = qpair->stop == HOST_STOP_WHEN_DRAINED;
	if (!qpair->deactivated && (qpair->stop == HOST_STOP_NOW || queue->destroyed))
		host_queue_deactivate_qpair(queue, qpair);
	if (qpair->deactivated) {
		qpair->state = HOST_QPAIR_DISABLED;
		host_path_wake(path);
	}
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
		const struct host_settings *settings = &qpair->path->settings;

		queue->expects_path |= qpair->path->may_reconnect && !host_io_qpair_has_failed(qpair);
		queue->path_timeout =
			MAX(queue->path_timeout, MAX(settings->fast_fail_timeout, settings->connect_timeout));
	}
}

void host_queue_sync_locked(struct heddle_queue *queue)
{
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
			qpair->has_unfinished_io = false;
			qpair->state = HOST_QPAIR_DISCONNECTED;
			host_path_wake(qpair->path);
		}
	}
	atomic_store(&queue->needs_sync, false);
	host_ios_kick_requeued(queue);
}

void host_queue_sync(struct heddle_queue *queue)
{
	pthread_mutex_t *lock = &queue->controller->context->lock;

	if (pthread_mutex_trylock(lock) == 0) {
		host_queue_sync_locked(queue);
		pthread_mutex_unlock(lock);
	}
}
