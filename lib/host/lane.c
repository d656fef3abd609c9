/* The service thread's side of lanes. */
#include "host/lane.h"

#include <stdlib.h>
#include <string.h>

#include "host/controller.h"
#include "host/queue.h"
#include "nvme/registers.h"

void host_queues_notify(struct heddle_controller *controller)
{
	list_for_each(struct heddle_queue, queue, &controller->queues, link)
		host_queue_notify(queue);
}

static int add_lane(struct heddle_queue *queue, struct host_path *path)
{
	struct host_lane *lane = calloc(1, sizeof(*lane));

	if (!lane)
		return -ENOMEM;
	lane->path = path;
	lane->queue = queue;
	lane->slot = path->slot;
	lane->order = path->order;
	lane->io_timeout = path->settings.io_timeout;
	lane->can_abort = !host_path_is_fabrics(path);
	lane->abort_cid = -1;
	list_append(&path->lanes, &lane->link);
	queue->lanes[path->slot] = lane;
	queue->references++;
	host_path_wake(path);
	return 0;
}

int host_lanes_add_queue(struct heddle_queue *queue)
{
	list_for_each(struct host_path, path, &queue->controller->paths, link) {
		if (host_path_is_member(path) && add_lane(queue, path) < 0)
			return -ENOMEM;
	}
	return 0;
}

int host_lanes_add_path(struct host_path *path)
{
	list_for_each(struct heddle_queue, queue, &path->controller->queues, link) {
		if (add_lane(queue, path) < 0)
			return -ENOMEM;
	}
	return 0;
}

static void abort_done(struct host_admin *admin, int failure)
{
	container_of(admin, struct host_lane, abort)->abort_is_out = false;
}

void host_lane_abort(struct host_lane *lane, uint16_t cid)
{
	const struct host_queue *queue = lane->channel.queue;

	if (lane->abort_is_out || lane->revocation == HOST_REVOKED_NOW)
		return;
	lane->abort = (struct host_admin){
		.command = { .opcode = NVME_ADMIN_ABORT,
			     .abort = { to_le16(queue->abort_sqid), to_le16(queue->abort_first_cid + cid) } },
		.done = abort_done,
	};
	lane->abort_is_out = host_endpoint_send_admin(lane->path->endpoint, &lane->abort);
}

void host_lanes_revoke(struct host_path *path, enum host_revocation revocation)
{
	list_for_each(struct host_lane, lane, &path->lanes, link) {
		if (lane->revocation != HOST_REVOKED_NOW)
			lane->expires_at = host_keep_alive_expiry(path);
		lane->revocation = MAX(lane->revocation, revocation);
		lane->attempts = 0;
		lane->deadline = 0;
		if (lane->state == HOST_LANE_CONNECTING || lane->state == HOST_LANE_READY)
			lane->state = HOST_LANE_CLOSING;
		else if (lane->state == HOST_LANE_LENT)
			host_queue_notify(lane->queue);
	}
}

void host_lanes_report(struct host_path *path)
{
	list_for_each(struct host_lane, lane, &path->lanes, link) {
		if (lane->state != HOST_LANE_RETURNED)
			continue;
		lane->state = HOST_LANE_CLOSING;
		if (lane->failure.code && lane->revocation != HOST_REVOKED_NOW)
			host_path_fail(path, lane->failure.code, "I/O queue %u: %s", lane->channel.id,
				       lane->failure.message);
	}
}

bool host_lanes_are_closed(const struct host_path *path)
{
	list_for_each(struct host_lane, lane, &path->lanes, link) {
		if (lane->channel.queue)
			return false;
	}
	return true;
}

/*
 * Returns 0 if none is free. A target may still be tearing down the queue that last had an ID, so on fabrics
 * they are used in turn. On PCIe the lowest are the ones that are not shared.
 */
static uint16_t choose_queue_id(struct host_path *path)
{
	bool used[HOST_MAX_QUEUES + 1] = { false };
	uint32_t count = host_path_max_queues(path);
	uint32_t last = host_path_is_fabrics(path) ? path->last_queue_id : 0;

	list_for_each(struct host_lane, lane, &path->lanes, link) {
		if (lane->channel.queue)
			used[lane->channel.id] = true;
	}
	for (uint32_t i = 0; i < count; i++) {
		uint16_t id = (last + i) % count + 1;

		if (!used[id])
			return path->last_queue_id = id;
	}
	return 0;
}

/* It is not the path's failure: the target may be short of queues, and Keep Alive notices if it is dead. */
static void fail_attempt(struct host_lane *lane, struct error *error)
{
	struct host_path *path = lane->path;

	if (error->code == -ENODEV)
		host_path_fail(path, error->code, "%s", error->message);
	lane->state = HOST_LANE_CLOSING;
	lane->deadline = host_path_now(path) + host_backoff(lane->attempts);
	lane->attempts += error->code == -ETIMEDOUT ? 4 : 1;
	if (host_path_is_open(path)) {
		error_prefix(error, "cannot make an I/O queue");
		host_path_name_error(&path->settings.endpoint.id, error);
		host_export_error(&path->last_error, error);
	}
	host_queue_notify(lane->queue);
}

static void begin_attempt(struct host_lane *lane)
{
	struct host_path *path = lane->path;
	uint32_t max_commands = from_le16(path->identify.maxcmd);
	struct host_queue_settings settings = {
		.id = choose_queue_id(path),
		.controller_id = path->controller_id,
		.depth = host_min(lane->queue->commands, nvme_field_get(path->cap, NVME_CAP_MQES)),
		.wake_fd = lane->queue->wake_fd,
	};
	struct error error;

	if (max_commands > 0)
		settings.depth = MIN(settings.depth, max_commands);
	lane->state = HOST_LANE_CONNECTING;
	lane->deadline = host_path_now(path) + path->settings.connect_timeout;
	lane->revocation = HOST_NOT_REVOKED;
	lane->limits = path->limits;
	lane->failure.code = 0;
	if (settings.id == 0)
		error_format(&error, -ENOSPC, "all %u are in use: use fewer, or let the target grant more",
			     host_path_max_queues(path));
	if (settings.id == 0 || host_channel_open(&lane->channel, path, &settings, &error) < 0)
		fail_attempt(lane, &error);
}

static void continue_attempt(struct host_lane *lane)
{
	struct error error;
	int result = host_channel_connect(&lane->channel, lane->path, &error);

	if (result == -EINPROGRESS && host_path_now(lane->path) >= lane->deadline)
		result = error_set(&error, -ETIMEDOUT, "no answer in time");
	if (result == 0) {
		host_channel_unwatch(&lane->channel);
		lane->state = HOST_LANE_READY;
		lane->attempts = 0;
		lane->deadline = 0;
		host_queue_notify(lane->queue);
	} else if (result != -EINPROGRESS) {
		fail_attempt(lane, &error);
	}
}

static void continue_closing(struct host_lane *lane)
{
	enum host_close result = host_channel_close(&lane->channel);

	if (result == HOST_CLOSE_PENDING)
		return;
	host_channel_release(&lane->channel);
	lane->confirmed = result == HOST_CLOSE_CONFIRMED;
	lane->state = lane->stranded ? HOST_LANE_CLOSED : HOST_LANE_DOWN;
	if (lane->stranded)
		host_queue_notify(lane->queue);
}

static void free_lane(struct host_lane *lane)
{
	list_remove(&lane->link);
	lane->queue->lanes[lane->slot] = NULL;
	host_queue_put(lane->queue);
	free(lane);
}

static uint64_t service_lane(struct host_lane *lane)
{
	struct host_path *path = lane->path;
	uint64_t now = host_path_now(path);
	bool wanted = !lane->queue->destroyed && !path->removing;

	if (!wanted && (lane->state == HOST_LANE_CONNECTING || lane->state == HOST_LANE_READY))
		lane->state = HOST_LANE_CLOSING;
	if (lane->state == HOST_LANE_DOWN && wanted && path->state == HOST_PATH_LIVE && now >= lane->deadline)
		begin_attempt(lane);
	if (lane->state == HOST_LANE_CONNECTING)
		continue_attempt(lane);
	if (lane->state == HOST_LANE_CLOSING)
		continue_closing(lane);
	if (lane->state == HOST_LANE_CONNECTING || lane->state == HOST_LANE_CLOSING) {
		uint64_t due =
			host_channel_arm(&lane->channel, path->controller->context->epoll_fd, path, now);

		return lane->state == HOST_LANE_CONNECTING ? MIN(due, lane->deadline) : due;
	}
	if (lane->state != HOST_LANE_DOWN)
		return NEVER;
	if (wanted)
		return path->state == HOST_PATH_LIVE ? lane->deadline : NEVER;
	if (!lane->abort_is_out)
		free_lane(lane);
	return NEVER;
}

uint64_t host_lanes_service(struct host_path *path)
{
	uint64_t due = NEVER;

	list_for_each_safe(struct host_lane, lane, &path->lanes, link)
		due = host_min(due, service_lane(lane));
	return due;
}
