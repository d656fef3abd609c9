/* The queue's side of lanes: it takes those that are ready, and gives back the broken and the revoked. */
#include "host/command.h"
#include "host/controller.h"

void host_queue_drop_lane(struct heddle_queue *queue, struct host_lane *lane)
{
	uint32_t kept = 0;

	for (uint32_t i = 0; i < queue->lane_count; i++) {
		if (queue->usable[i] != lane)
			queue->usable[kept++] = queue->usable[i];
	}
	queue->lane_count = kept;
	queue->counters.posts += lane->channel.queue->posts;
	queue->counters.zerocopy_posts += lane->channel.queue->zerocopy_posts;
	host_channel_unwatch(&lane->channel);
	for (struct host_io *io = queue->ios; io < queue->ios + queue->depth; io++) {
		if (io->lane != lane)
			continue;
		list_remove_if_linked(&io->link);
		lane->stranded = true;
		lane->channel.queue->wants_confirmation |= host_io_changes_data(&io->spec);
	}
	lane->broken = true;
	atomic_store(&queue->attention, true);
}

static void adopt_lane(struct heddle_queue *queue, struct host_lane *lane)
{
	uint32_t i = queue->lane_count++;

	for (; i > 0 && queue->usable[i - 1]->order > lane->order; i--)
		queue->usable[i] = queue->usable[i - 1];
	queue->usable[i] = lane;
	lane->state = HOST_LANE_LENT;
	lane->channel.queue->posts = 0;
	lane->broken = false;
	lane->draining = false;
	lane->abort_cid = -1;
}

static void sync_lent_lane(struct heddle_queue *queue, struct host_lane *lane)
{
	struct host_path *path = lane->path;

	if (lane->wishes_ana || lane->wishes_scan || lane->abort_cid >= 0) {
		path->ana_wanted |= lane->wishes_ana;
		path->scan_wanted |= lane->wishes_scan;
		if (lane->abort_cid >= 0)
			host_lane_abort(lane, (uint16_t)lane->abort_cid);
		lane->wishes_ana = lane->wishes_scan = false;
		lane->abort_cid = -1;
		host_path_wake(path);
	}
	if (lane->wishes_authentication && !lane->broken) {
		error_format(&lane->failure, -EKEYEXPIRED, "the target requires authentication again");
		host_queue_drop_lane(queue, lane);
	}
	lane->wishes_authentication = false;
	lane->draining = lane->revocation == HOST_REVOKED_WHEN_DRAINED;
	if (!lane->broken && (lane->revocation == HOST_REVOKED_NOW || queue->destroyed))
		host_queue_drop_lane(queue, lane);
	if (lane->broken) {
		lane->state = HOST_LANE_RETURNED;
		host_path_wake(path);
	}
}

static void weigh_prospects(struct heddle_queue *queue)
{
	queue->hopeful = false;
	queue->patience = 0;
	for (size_t slot = 0; slot < HOST_MAX_PATHS; slot++) {
		const struct host_lane *lane = queue->lanes[slot];

		if (!lane)
			continue;

		/* Even I/O that is to fail fast waits for a lane to connect, or for ANA to settle. */
		const struct host_settings *settings = &lane->path->settings;

		queue->hopeful |= lane->path->hopeful && !host_lane_is_refused(lane);
		queue->patience =
			MAX(queue->patience, MAX(settings->fast_fail_timeout, settings->connect_timeout));
	}
}

void host_queue_sync_locked(struct heddle_queue *queue)
{
	queue->now = clock_now();
	weigh_prospects(queue);
	for (size_t slot = 0; slot < HOST_MAX_PATHS; slot++) {
		struct host_lane *lane = queue->lanes[slot];

		if (!lane)
			continue;
		if (lane->state == HOST_LANE_READY)
			adopt_lane(queue, lane);
		if (lane->state == HOST_LANE_LENT)
			sync_lent_lane(queue, lane);
		if (lane->state == HOST_LANE_CLOSED) {
			host_ios_recover(queue, lane);
			lane->stranded = false;
			lane->state = HOST_LANE_DOWN;
			host_path_wake(lane->path);
		}
	}
	atomic_store(&queue->attention, false);
	host_ios_review_held(queue);
}

void host_queue_sync(struct heddle_queue *queue)
{
	pthread_mutex_t *lock = &queue->controller->context->lock;

	if (pthread_mutex_trylock(lock) == 0) {
		host_queue_sync_locked(queue);
		pthread_mutex_unlock(lock);
	}
}
