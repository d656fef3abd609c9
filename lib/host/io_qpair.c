/* The service thread's side of qpairs. */
#include "host/io_qpair.h"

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

static int add_qpair(struct heddle_queue *queue, struct host_path *path)
{
	struct host_io_qpair *qpair = calloc(1, sizeof(*qpair));

	if (!qpair)
		return -ENOMEM;
	qpair->path = path;
	qpair->queue = queue;
	qpair->slot = path->slot;
	qpair->path_id = path->path_id;
	qpair->io_timeout = path->settings.io_timeout;
	qpair->can_abort = !host_path_is_fabrics(path);
	qpair->abort_cid = -1;
	list_append(&path->qpairs, &qpair->link);
	queue->qpairs[path->slot] = qpair;
	queue->references++;
	host_path_wake(path);
	return 0;
}

int host_io_qpairs_add_queue(struct heddle_queue *queue)
{
	list_for_each(struct host_path, path, &queue->controller->paths, link) {
		if (host_path_is_attached(path) && add_qpair(queue, path) < 0)
			return -ENOMEM;
	}
	return 0;
}

int host_io_qpairs_add_path(struct host_path *path)
{
	list_for_each(struct heddle_queue, queue, &path->controller->queues, link) {
		if (add_qpair(queue, path) < 0)
			return -ENOMEM;
	}
	return 0;
}

static void abort_done(struct host_admin *admin, int failure)
{
	container_of(admin, struct host_io_qpair, abort)->abort_in_flight = false;
}

void host_io_qpair_abort(struct host_io_qpair *qpair, uint16_t cid)
{
	const struct host_transport_queue *queue = qpair->base.queue;

	if (qpair->abort_in_flight || qpair->stop == HOST_STOP_NOW)
		return;
	qpair->abort = (struct host_admin){
		.command = { .opcode = NVME_ADMIN_ABORT,
			     .abort = { to_le16(queue->abort_sqid), to_le16(queue->abort_first_cid + cid) } },
		.done = abort_done,
	};
	qpair->abort_in_flight = host_endpoint_send_admin(qpair->path->endpoint, &qpair->abort);
}

void host_io_qpairs_stop(struct host_path *path, enum host_qpair_stop stop)
{
	list_for_each(struct host_io_qpair, qpair, &path->qpairs, link) {
		if (qpair->stop != HOST_STOP_NOW)
			qpair->expires_at = host_keep_alive_expiry(path);
		qpair->stop = MAX(qpair->stop, stop);
		qpair->attempts = 0;
		qpair->deadline = 0;
		if (qpair->state == HOST_QPAIR_CONNECTING || qpair->state == HOST_QPAIR_CONNECTED)
			qpair->state = HOST_QPAIR_DISCONNECTING;
		else if (qpair->state == HOST_QPAIR_ENABLED)
			host_queue_notify(qpair->queue);
	}
}

void host_io_qpairs_check(struct host_path *path)
{
	list_for_each(struct host_io_qpair, qpair, &path->qpairs, link) {
		if (qpair->state != HOST_QPAIR_DISABLED)
			continue;
		qpair->state = HOST_QPAIR_DISCONNECTING;
		if (qpair->failure.code && qpair->stop != HOST_STOP_NOW)
			host_path_fail(path, qpair->failure.code, "I/O queue %u: %s", qpair->base.id,
				       qpair->failure.message);
	}
}

bool host_io_qpairs_are_closed(const struct host_path *path)
{
	list_for_each(struct host_io_qpair, qpair, &path->qpairs, link) {
		if (qpair->base.queue)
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

	list_for_each(struct host_io_qpair, qpair, &path->qpairs, link) {
		if (qpair->base.queue)
			used[qpair->base.id] = true;
	}
	for (uint32_t i = 0; i < count; i++) {
		uint16_t id = (last + i) % count + 1;

		if (!used[id])
			return path->last_queue_id = id;
	}
	return 0;
}

/* It is not the path's failure: the target may be short of queues, and Keep Alive notices if it is dead. */
static void fail_attempt(struct host_io_qpair *qpair, struct error *error)
{
	struct host_path *path = qpair->path;

	if (error->code == -ENODEV)
		host_path_fail(path, error->code, "%s", error->message);
	qpair->state = HOST_QPAIR_DISCONNECTING;
	qpair->deadline = host_path_now(path) + host_backoff(qpair->attempts);
	qpair->attempts += error->code == -ETIMEDOUT ? 4 : 1;
	if (host_path_is_open(path)) {
		error_prefix(error, "cannot make an I/O queue");
		host_path_name_error(&path->settings.endpoint.id, error);
		host_export_error(&path->last_error, error);
	}
	host_queue_notify(qpair->queue);
}

static void begin_attempt(struct host_io_qpair *qpair)
{
	struct host_path *path = qpair->path;
	uint32_t max_commands = from_le16(path->identify.maxcmd);
	struct host_qpair_settings settings = {
		.id = choose_queue_id(path),
		.controller_id = path->controller_id,
		.depth = host_min(qpair->queue->commands, nvme_field_get(path->cap, NVME_CAP_MQES)),
		.wake_fd = qpair->queue->wake_fd,
	};
	struct error error;

	if (max_commands > 0)
		settings.depth = MIN(settings.depth, max_commands);
	qpair->state = HOST_QPAIR_CONNECTING;
	qpair->deadline = host_path_now(path) + path->settings.connect_timeout;
	qpair->stop = HOST_STOP_NONE;
	qpair->limits = path->limits;
	qpair->failure.code = 0;
	if (settings.id == 0)
		error_format(&error, -ENOSPC, "all %u are in use: use fewer, or let the target grant more",
			     host_path_max_queues(path));
	if (settings.id == 0 || host_qpair_open(&qpair->base, path, &settings, &error) < 0)
		fail_attempt(qpair, &error);
}

static void continue_attempt(struct host_io_qpair *qpair)
{
	struct error error;
	int result = host_qpair_connect(&qpair->base, qpair->path, &error);

	if (result == -EINPROGRESS && host_path_now(qpair->path) >= qpair->deadline)
		result = error_set(&error, -ETIMEDOUT, "no answer in time");
	if (result == 0) {
		host_qpair_disarm(&qpair->base);
		qpair->state = HOST_QPAIR_CONNECTED;
		qpair->attempts = 0;
		qpair->deadline = 0;
		host_queue_notify(qpair->queue);
	} else if (result != -EINPROGRESS) {
		fail_attempt(qpair, &error);
	}
}

static void continue_closing(struct host_io_qpair *qpair)
{
	enum host_close result = host_qpair_close(&qpair->base);

	if (result == HOST_CLOSE_PENDING)
		return;
	host_qpair_release(&qpair->base);
	qpair->confirmed = result == HOST_CLOSE_CONFIRMED;
	qpair->state = qpair->has_unfinished_io ? HOST_QPAIR_RECOVERING : HOST_QPAIR_DISCONNECTED;
	if (qpair->has_unfinished_io)
		host_queue_notify(qpair->queue);
}

static void free_qpair(struct host_io_qpair *qpair)
{
	list_remove(&qpair->link);
	qpair->queue->qpairs[qpair->slot] = NULL;
	host_queue_put(qpair->queue);
	free(qpair);
}

static uint64_t service_qpair(struct host_io_qpair *qpair)
{
	struct host_path *path = qpair->path;
	uint64_t now = host_path_now(path);
	bool wanted = !qpair->queue->destroyed && !path->removing;

	if (!wanted && (qpair->state == HOST_QPAIR_CONNECTING || qpair->state == HOST_QPAIR_CONNECTED))
		qpair->state = HOST_QPAIR_DISCONNECTING;
	if (qpair->state == HOST_QPAIR_DISCONNECTED && wanted && path->state == HOST_PATH_LIVE &&
	    now >= qpair->deadline)
		begin_attempt(qpair);
	if (qpair->state == HOST_QPAIR_CONNECTING)
		continue_attempt(qpair);
	if (qpair->state == HOST_QPAIR_DISCONNECTING)
		continue_closing(qpair);
	if (qpair->state == HOST_QPAIR_CONNECTING || qpair->state == HOST_QPAIR_DISCONNECTING) {
		uint64_t due = host_qpair_arm(&qpair->base, path->controller->context->epoll_fd, path, now);

		return qpair->state == HOST_QPAIR_CONNECTING ? MIN(due, qpair->deadline) : due;
	}
	if (qpair->state != HOST_QPAIR_DISCONNECTED)
		return NEVER;
	if (wanted)
		return path->state == HOST_PATH_LIVE ? qpair->deadline : NEVER;
	if (!qpair->abort_in_flight)
		free_qpair(qpair);
	return NEVER;
}

uint64_t host_io_qpairs_service(struct host_path *path)
{
	uint64_t due = NEVER;

	list_for_each_safe(struct host_io_qpair, qpair, &path->qpairs, link)
		due = host_min(due, service_qpair(qpair));
	return due;
}
