/* The life of an I/O qpair: connecting, the hand-over to its owner and back, and disconnecting. */
#include "host/path/io_qpair.h"

#include <stdlib.h>
#include <sys/eventfd.h>

#include "nvme/registers.h"

static inline bool is_valid_transition(enum host_io_qpair_state from, enum host_io_qpair_state to)
{
	switch (from) {
	case HOST_QPAIR_DISCONNECTED:
		return to == HOST_QPAIR_CONNECTING;
	case HOST_QPAIR_CONNECTING:
		return to == HOST_QPAIR_CONNECTED || to == HOST_QPAIR_DISCONNECTING;
	case HOST_QPAIR_CONNECTED:
		return to == HOST_QPAIR_ENABLED || to == HOST_QPAIR_DISCONNECTING;
	case HOST_QPAIR_ENABLED:
		return to == HOST_QPAIR_DISABLED;
	case HOST_QPAIR_DISABLED:
		return to == HOST_QPAIR_DISCONNECTING;
	case HOST_QPAIR_DISCONNECTING:
		return to == HOST_QPAIR_RECOVERING || to == HOST_QPAIR_DISCONNECTED;
	case HOST_QPAIR_RECOVERING:
		return to == HOST_QPAIR_DISCONNECTED;
	}
	return false;
}

static void set_state(struct host_io_qpair *qpair, enum host_io_qpair_state state)
{
	assert(host_loop_is_locked(qpair->qpairs->ctrlr->poller.loop));
	assert(is_valid_transition(qpair->state, state));
	qpair->state = state;
}

void host_qpair_owner_notify(struct host_qpair_owner *owner)
{
	atomic_store(&owner->needs_sync, true);
	eventfd_write(owner->wake_fd, 1);
}

struct host_io_qpair *host_io_qpair_create(struct host_io_qpairs *qpairs, struct host_qpair_owner *owner)
{
	struct host_io_qpair *qpair = calloc(1, sizeof(*qpair));

	if (!qpair)
		return NULL;
	qpair->qpairs = qpairs;
	qpair->owner = owner;
	qpair->io_timeout = qpairs->ctrlr->settings.io_timeout;
	qpair->can_abort = !host_ctrlr_is_fabrics(qpairs->ctrlr);
	qpair->abort_cid = -1;
	list_append(&qpairs->list, &qpair->link);
	host_poller_wake(&qpairs->ctrlr->poller);
	return qpair;
}

/* On the owner's thread */

void host_io_qpair_enable(struct host_io_qpair *qpair)
{
	set_state(qpair, HOST_QPAIR_ENABLED);
	qpair->base.queue->posts = 0;
	qpair->deactivated = false;
	qpair->draining = false;
	qpair->abort_cid = -1;
}

static void abort_done(struct host_admin *admin, int failure)
{
	container_of(admin, struct host_io_qpair, abort)->abort_in_flight = false;
}

static void send_abort(struct host_io_qpair *qpair, uint16_t cid)
{
	const struct host_transport_queue *queue = qpair->base.queue;

	if (qpair->abort_in_flight || qpair->stop == HOST_STOP_NOW)
		return;
	qpair->abort = (struct host_admin){
		.command = { .opcode = NVME_ADMIN_ABORT,
			     .abort = { to_le16(queue->abort_sqid), to_le16(queue->abort_first_cid + cid) } },
		.done = abort_done,
	};
	qpair->abort_in_flight = host_ctrlr_send_admin(qpair->qpairs->ctrlr, &qpair->abort);
}

void host_io_qpair_pass_on_requests(struct host_io_qpair *qpair)
{
	struct host_ctrlr *ctrlr = qpair->qpairs->ctrlr;

	if (!qpair->needs_ana_log && !qpair->needs_scan && qpair->abort_cid < 0)
		return;
	ctrlr->needs_ana_log |= qpair->needs_ana_log;
	ctrlr->needs_scan |= qpair->needs_scan;
	if (qpair->abort_cid >= 0)
		send_abort(qpair, (uint16_t)qpair->abort_cid);
	qpair->needs_ana_log = qpair->needs_scan = false;
	qpair->abort_cid = -1;
	host_poller_wake(&ctrlr->poller);
}

void host_io_qpair_disable(struct host_io_qpair *qpair)
{
	assert(qpair->deactivated);
	set_state(qpair, HOST_QPAIR_DISABLED);
	host_poller_wake(&qpair->qpairs->ctrlr->poller);
}

void host_io_qpair_end_recovery(struct host_io_qpair *qpair)
{
	set_state(qpair, HOST_QPAIR_DISCONNECTED);
	qpair->has_unfinished_io = qpair->has_unfinished_writes = false;
	host_poller_wake(&qpair->qpairs->ctrlr->poller);
}

/* On the service thread */

void host_io_qpairs_stop(struct host_io_qpairs *qpairs, enum host_qpair_stop stop)
{
	list_for_each(struct host_io_qpair, qpair, &qpairs->list, link) {
		if (qpair->stop != HOST_STOP_NOW)
			qpair->expires_at = host_keep_alive_expiry(qpairs->keep_alive);
		qpair->stop = MAX(qpair->stop, stop);
		qpair->attempts = 0;
		qpair->deadline = 0;
		if (qpair->state == HOST_QPAIR_CONNECTING || qpair->state == HOST_QPAIR_CONNECTED)
			set_state(qpair, HOST_QPAIR_DISCONNECTING);
		else if (qpair->state == HOST_QPAIR_ENABLED)
			host_qpair_owner_notify(qpair->owner);
	}
}

void host_io_qpairs_check(struct host_io_qpairs *qpairs)
{
	list_for_each(struct host_io_qpair, qpair, &qpairs->list, link) {
		if (qpair->state != HOST_QPAIR_DISABLED)
			continue;
		set_state(qpair, HOST_QPAIR_DISCONNECTING);
		if (qpair->failure.code && qpair->stop != HOST_STOP_NOW)
			host_ctrlr_fail(qpairs->ctrlr, qpair->failure.code, "I/O queue %u: %s",
					qpair->base.id, qpair->failure.message);
	}
}

bool host_io_qpairs_are_closed(const struct host_io_qpairs *qpairs)
{
	list_for_each(struct host_io_qpair, qpair, &qpairs->list, link) {
		if (qpair->base.queue)
			return false;
	}
	return true;
}

/*
 * Returns 0 if none is free. A target may still be tearing down the queue that last had an ID, so on fabrics
 * they are used in turn. On PCIe the lowest are the ones that are not shared.
 */
static uint16_t choose_queue_id(struct host_io_qpairs *qpairs)
{
	bool used[HOST_MAX_QUEUES + 1] = { false };
	uint32_t count = host_ctrlr_max_queues(qpairs->ctrlr);
	uint32_t last = host_ctrlr_is_fabrics(qpairs->ctrlr) ? qpairs->last_id : 0;

	list_for_each(struct host_io_qpair, qpair, &qpairs->list, link) {
		if (qpair->base.queue)
			used[qpair->base.id] = true;
	}
	for (uint32_t i = 0; i < count; i++) {
		uint16_t id = (last + i) % count + 1;

		if (!used[id])
			return qpairs->last_id = id;
	}
	return 0;
}

/* The controller stays live: the target may be short of queues, and Keep Alive notices if it is dead. */
static void fail_attempt(struct host_io_qpair *qpair, struct error *error)
{
	struct host_ctrlr *ctrlr = qpair->qpairs->ctrlr;

	set_state(qpair, HOST_QPAIR_DISCONNECTING);
	if (error->code == -ENODEV)
		host_ctrlr_fail(ctrlr, error->code, "%s", error->message);
	qpair->deadline = host_ctrlr_now(ctrlr) + host_backoff(qpair->attempts);
	qpair->attempts += error->code == -ETIMEDOUT ? HOST_QPAIR_MAX_ATTEMPTS : 1;
	if (host_ctrlr_is_open(ctrlr)) {
		error_prefix(error, "cannot make an I/O queue");
		host_prefix_address(&ctrlr->settings.endpoint.id, error);
		host_export_error(&ctrlr->last_error, error);
	}
	host_qpair_owner_notify(qpair->owner);
}

static void begin_attempt(struct host_io_qpair *qpair)
{
	struct host_ctrlr *ctrlr = qpair->qpairs->ctrlr;
	uint32_t max_commands = from_le16(ctrlr->identify.maxcmd);
	struct host_qpair_settings settings = {
		.id = choose_queue_id(qpair->qpairs),
		.controller_id = ctrlr->id,
		.depth = host_min(qpair->owner->commands, nvme_field_get(ctrlr->cap, NVME_CAP_MQES)),
		.wake_fd = qpair->owner->wake_fd,
	};
	struct error error;

	if (max_commands > 0)
		settings.depth = MIN(settings.depth, max_commands);
	set_state(qpair, HOST_QPAIR_CONNECTING);
	qpair->deadline = host_ctrlr_now(ctrlr) + ctrlr->settings.connect_timeout;
	qpair->stop = HOST_STOP_NONE;
	qpair->limits = ctrlr->limits;
	qpair->failure.code = 0;
	qpair->connect = (struct host_connect){ .poller = &ctrlr->poller,
						.settings = &ctrlr->settings,
						.controller_id = ctrlr->id };
	if (settings.id == 0)
		error_format(&error, -ENOSPC, "all %u are in use: use fewer, or let the target grant more",
			     host_ctrlr_max_queues(ctrlr));
	if (settings.id == 0 ||
	    host_qpair_open(&qpair->base, ctrlr->transport, ctrlr->endpoint, &settings, &error) < 0)
		fail_attempt(qpair, &error);
}

static void continue_attempt(struct host_io_qpair *qpair)
{
	struct error error;
	int result = host_connect_poll(&qpair->connect, &qpair->base, &error);

	if (result == -EINPROGRESS && host_ctrlr_now(qpair->qpairs->ctrlr) >= qpair->deadline)
		result = error_set(&error, -ETIMEDOUT, "no answer in time");
	if (result == 0) {
		host_qpair_disarm(&qpair->base);
		set_state(qpair, HOST_QPAIR_CONNECTED);
		qpair->attempts = 0;
		qpair->deadline = 0;
		host_qpair_owner_notify(qpair->owner);
	} else if (result != -EINPROGRESS) {
		fail_attempt(qpair, &error);
	}
}

static void record_loss(struct host_io_qpair *qpair)
{
	const struct host_ctrlr *ctrlr = qpair->qpairs->ctrlr;

	assert(qpair->stop == HOST_STOP_NOW);
	qpair->expires_at = MAX(qpair->expires_at, host_ctrlr_now(ctrlr) + qpair->limits.fence);
	qpair->lost_number = host_lost_qpairs_add(qpair->qpairs->lost, ctrlr, &qpair->limits.instance,
						  qpair->connect.controller_id, qpair->expires_at);
}

static void continue_closing(struct host_io_qpair *qpair)
{
	if (host_qpair_close(&qpair->base) == HOST_CLOSE_PENDING)
		return;
	if (qpair->has_unfinished_writes)
		record_loss(qpair);
	host_connect_release(&qpair->connect);
	host_qpair_release(&qpair->base);
	set_state(qpair, qpair->has_unfinished_io ? HOST_QPAIR_RECOVERING : HOST_QPAIR_DISCONNECTED);
	if (qpair->has_unfinished_io)
		host_qpair_owner_notify(qpair->owner);
}

static void free_qpair(struct host_io_qpair *qpair)
{
	assert(!qpair->base.queue && !qpair->has_unfinished_io);
	list_remove(&qpair->link);
	qpair->owner->release(qpair);
	free(qpair);
}

static uint64_t service_qpair(struct host_io_qpair *qpair, bool removing)
{
	struct host_ctrlr *ctrlr = qpair->qpairs->ctrlr;
	uint64_t now = host_ctrlr_now(ctrlr);
	bool wanted = !qpair->owner->destroyed && !removing;

	if (!wanted && (qpair->state == HOST_QPAIR_CONNECTING || qpair->state == HOST_QPAIR_CONNECTED))
		set_state(qpair, HOST_QPAIR_DISCONNECTING);
	if (qpair->state == HOST_QPAIR_DISCONNECTED && wanted && ctrlr->state == HOST_CTRLR_LIVE &&
	    now >= qpair->deadline)
		begin_attempt(qpair);
	if (qpair->state == HOST_QPAIR_CONNECTING)
		continue_attempt(qpair);
	if (qpair->state == HOST_QPAIR_DISCONNECTING)
		continue_closing(qpair);
	if (qpair->state == HOST_QPAIR_CONNECTING || qpair->state == HOST_QPAIR_DISCONNECTING) {
		uint64_t due =
			host_qpair_arm(&qpair->base, ctrlr->poller.loop->epoll_fd, &ctrlr->poller, now);

		return qpair->state == HOST_QPAIR_CONNECTING ? MIN(due, qpair->deadline) : due;
	}
	if (qpair->state != HOST_QPAIR_DISCONNECTED)
		return NEVER;
	if (wanted)
		return ctrlr->state == HOST_CTRLR_LIVE ? qpair->deadline : NEVER;
	if (!qpair->abort_in_flight)
		free_qpair(qpair);
	return NEVER;
}

uint64_t host_io_qpairs_service(struct host_io_qpairs *qpairs, bool removing)
{
	uint64_t due = NEVER;

	list_for_each_safe(struct host_io_qpair, qpair, &qpairs->list, link)
		due = host_min(due, service_qpair(qpair, removing));
	return due;
}
