/* A path's life: connecting, initialization, failure, reconnecting, loss and removal. */
#include "host/path/path.h"

#include <stdlib.h>
#include <string.h>

#include "host/path/init.h"

_Static_assert(NVME_TRANSPORT_TEXT_SIZE == HEDDLE_TRANSPORT_SIZE, "size of a transport string");

/* For I/O to drain, and again for the controller to shut down. */
#define REMOVAL_TIMEOUT (3 * SECOND)

static struct host_path *path_of(struct host_sequence *sequence)
{
	return container_of(sequence, struct host_path, sequence);
}

static void post_event(struct host_path *path, struct host_event *slot, enum heddle_event_type type)
{
	const char *message = type == HEDDLE_EVENT_PATH_DOWN || type == HEDDLE_EVENT_PATH_LOST
				      ? path->ctrlr.last_error.message
				      : "";

	if (host_path_is_attached(path))
		host_event_post(
			path->owner->events, slot,
			(struct heddle_event){ .type = type, .transport = path->name, .message = message });
}

static void ctrlr_failed(struct host_ctrlr *ctrlr, const struct error *error, bool was_live)
{
	struct host_path *path = container_of(ctrlr, struct host_path, ctrlr);

	if (was_live)
		post_event(path, &path->down_event, HEDDLE_EVENT_PATH_DOWN);
	if (path->reconnect.is_resetting)
		path->owner->ops->reset_done(path, error);
	if (path->adding) {
		path->adding_error = *error;
		path->removing = true;
	}
	host_reconnect_on_failure(&path->reconnect, error->code, was_live, host_ctrlr_now(ctrlr));
	host_sequence_cancel(&path->sequence);
	host_io_qpairs_stop(&path->qpairs, HOST_STOP_NOW);
}

static void free_deferred(struct host_work *work)
{
	host_path_free(container_of(work, struct host_path, free_work));
}

int host_path_create(struct host_path_owner *owner, const struct host_settings *settings,
		     heddle_done_fn *done, void *user, struct host_path **path, struct error *error)
{
	struct host_path *new = calloc(1, sizeof(*new));

	if (!new)
		return error_set(error, -ENOMEM, "out of memory");
	new->owner = owner;
	new->ctrlr.poller.loop = owner->loop;
	new->ctrlr.on_failure = ctrlr_failed;
	new->ctrlr.settings = *settings;
	new->ctrlr.settings.endpoint.host_nqn = owner->host_nqn;
	new->ctrlr.settings.host_id = owner->host_id;
	new->sequence.ctrlr = new->keep_alive.ctrlr = new->qpairs.ctrlr = &new->ctrlr;
	new->qpairs.keep_alive = &new->keep_alive;
	new->qpairs.lost = new->fencing.lost = owner->lost_qpairs;
	list_init(&new->qpairs.list);
	new->reconnect.down_since = NEVER;
	new->free_work.run = free_deferred;
	nvme_transport_id_format(new->name, &settings->endpoint.id);
	new->adding = host_operation_create(done, user);

	int result = new->adding ? host_ctrlr_open_endpoint(&new->ctrlr, owner->memory, error)
				 : error_set(error, -ENOMEM, "out of memory");

	if (result < 0) {
		free(new->adding);
		host_settings_wipe(&new->ctrlr.settings);
		free(new);
		return result;
	}
	*path = new;
	return 0;
}

void host_path_free(struct host_path *path)
{
	assert(list_is_empty(&path->qpairs.list) && !path->scan);
	host_ctrlr_close_endpoint(&path->ctrlr);
	free(path->adding);
	explicit_bzero(path, sizeof(*path));
	free(path);
}

void host_path_wake(struct host_path *path)
{
	host_poller_wake(&path->ctrlr.poller);
}

void host_path_reset(struct host_path *path)
{
	path->needs_reset = host_path_is_attached(path);
	host_path_wake(path);
}

void host_path_remove(struct host_path *path)
{
	path->removing = true;
	host_path_wake(path);
}

/* Initialization, from its last stage to its first */

static void go_live(struct host_path *path)
{
	if (path->adding && path->owner->ops->attach(path) < 0) {
		host_ctrlr_fail(&path->ctrlr, -ENOMEM, "out of memory");
		return;
	}
	host_ctrlr_set_live(&path->ctrlr);
	if (path->reconnect.is_resetting)
		path->owner->ops->reset_done(path, NULL);
	host_reconnect_on_live(&path->reconnect, host_ctrlr_now(&path->ctrlr));
	if (path->adding) {
		host_operation_end(path->owner->loop, path->adding, NULL);
		path->adding = NULL;
	} else {
		path->reconnects++;
		post_event(path, &path->up_event, HEDDLE_EVENT_PATH_UP);
	}
}

static void free_scan(struct host_path *path)
{
	host_scan_free(path->scan);
	path->scan = NULL;
}

static void scan_done(struct host_sequence *sequence)
{
	struct host_path *path = path_of(sequence);
	struct error error;
	int result = path->owner->ops->scanned(path, path->scan, &error);

	free_scan(path);
	if (result < 0)
		host_ctrlr_fail(&path->ctrlr, result, "%s", error.message);
	else if (path->ctrlr.state == HOST_CTRLR_INITIALIZING)
		go_live(path);
}

static void start_scan(struct host_path *path, bool ana_only)
{
	assert(!path->scan);
	path->scan = host_scan_create(ana_only);
	if (path->scan)
		host_scan_start(path->scan, &path->sequence, scan_done);
	else
		host_ctrlr_fail(&path->ctrlr, -ENOMEM, "no memory for a scan");
}

static void aer_started(struct host_sequence *sequence)
{
	start_scan(path_of(sequence), false);
}

/* Events are enabled before the scan, so that no change falls between the two. */
static void io_initialized(struct host_sequence *sequence)
{
	host_aer_start(&path_of(sequence)->aer, sequence, aer_started);
}

static void initialized_without_io(struct host_sequence *sequence)
{
	go_live(path_of(sequence));
}

/* A discovery service sends events only to a host that stays, which it knows by its Keep Alive. */
static void initialize_io(struct host_sequence *sequence)
{
	if (host_init_has_io(sequence->ctrlr))
		host_init_io(sequence, io_initialized);
	else if (host_ctrlr_is_fabrics(sequence->ctrlr) && sequence->ctrlr->settings.keep_alive)
		host_aer_start(&path_of(sequence)->aer, sequence, initialized_without_io);
	else
		initialized_without_io(sequence);
}

static void ctrlr_enabled(struct host_sequence *sequence)
{
	struct host_path *path = path_of(sequence);
	struct host_ctrlr *ctrlr = &path->ctrlr;
	struct error error;

	if (path->owner->ops->identified(path, &error) < 0) {
		host_ctrlr_fail(ctrlr, error.code, "%s", error.message);
		return;
	}
	host_init_read_limits(ctrlr);
	if (host_ctrlr_is_fabrics(ctrlr) && ctrlr->settings.keep_alive)
		host_keep_alive_start(&path->keep_alive, sequence, initialize_io);
	else
		initialize_io(sequence);
}

/* The service pass */

/*
 * An SSD's own times may exceed the loss timeout, so its attempts are not cut short. It always gets two,
 * since the first may fail and end in a function-level reset. The count includes the failure that began them.
 */
static uint64_t lost_at(const struct host_path *path)
{
	if (!host_ctrlr_is_fabrics(&path->ctrlr) &&
	    (path->ctrlr.state != HOST_CTRLR_CLOSED || path->reconnect.attempts < 3))
		return NEVER;
	return host_reconnect_deadline(&path->reconnect, path->ctrlr.settings.loss_timeout);
}

static void reconnect_if_due(struct host_path *path)
{
	uint64_t now = host_ctrlr_now(&path->ctrlr);

	if (path->reconnect.device_gone || now >= lost_at(path)) {
		path->reconnect.is_lost = true;
		post_event(path, &path->lost_event, HEDDLE_EVENT_PATH_LOST);
		path->owner->ops->lost(path);
	} else if (now >= path->reconnect.retry_at) {
		host_keep_alive_stop(&path->keep_alive);
		host_ctrlr_connect(&path->ctrlr);
	}
}

static void start_reset(struct host_path *path)
{
	struct host_ctrlr *ctrlr = &path->ctrlr;
	bool was_live = ctrlr->state == HOST_CTRLR_LIVE;

	path->needs_reset = false;
	host_ctrlr_fail(ctrlr, -ECONNRESET, "reset by the application");
	/* The PCIe transport disables an SSD whenever it closes the admin queue. */
	if (was_live && host_ctrlr_is_fabrics(ctrlr))
		host_ctrlr_disable(ctrlr, host_init_configuration());
	host_reconnect_reset(&path->reconnect, host_ctrlr_now(ctrlr));
}

static void start_removal(struct host_path *path)
{
	struct host_ctrlr *ctrlr = &path->ctrlr;

	path->removal_started = true;
	path->needs_reset = false;
	ctrlr->deadline = host_ctrlr_now(ctrlr) + REMOVAL_TIMEOUT;
	if (ctrlr->state == HOST_CTRLR_LIVE)
		host_io_qpairs_stop(&path->qpairs, HOST_STOP_WHEN_DRAINED);
	else if (ctrlr->state == HOST_CTRLR_CLOSED && path->adding && !path->adding_error.code)
		error_format(&path->adding_error, -ECANCELED, "connecting to %s was cancelled", path->name);
	else
		host_ctrlr_fail(ctrlr, -ECANCELED, "connecting was cancelled");
}

static void finish_removal(struct host_path *path)
{
	path->owner->ops->removed(path);
	host_loop_defer(path->owner->loop, &path->free_work);
	if (path->adding)
		host_operation_end(path->owner->loop, path->adding, &path->adding_error);
	path->adding = NULL;
}

static void start_next_sequence(struct host_path *path)
{
	if (path->removal_started) {
		if (!host_io_qpairs_are_closed(&path->qpairs))
			return;
		path->ctrlr.deadline = host_ctrlr_now(&path->ctrlr) + REMOVAL_TIMEOUT;
		host_keep_alive_stop(&path->keep_alive);
		host_shutdown_start(&path->shutdown, &path->sequence);
	} else if (path->reauth.is_requested) {
		host_reauth_start(&path->reauth, &path->sequence);
	} else if (!host_fencing_start(&path->fencing, &path->sequence) &&
		   (path->ctrlr.needs_scan || path->ctrlr.needs_ana_log)) {
		start_scan(path, !path->ctrlr.needs_scan);
	}
}

/* When the current state times out, or the next attempt is due. */
static uint64_t next_deadline(const struct host_path *path)
{
	if (path->ctrlr.state == HOST_CTRLR_CLOSING || path->reconnect.is_lost)
		return NEVER;
	if (path->ctrlr.state != HOST_CTRLR_CLOSED)
		return host_min(path->ctrlr.deadline, lost_at(path));
	return path->removal_started ? NEVER : host_min(path->reconnect.retry_at, lost_at(path));
}

static void advance_ctrlr(struct host_path *path)
{
	struct host_ctrlr *ctrlr = &path->ctrlr;

	if (ctrlr->state == HOST_CTRLR_CLOSING && host_ctrlr_poll_close(ctrlr)) {
		free_scan(path);
		host_reconnect_on_closed(&path->reconnect, ctrlr);
	}
	if (ctrlr->state == HOST_CTRLR_CLOSED && !path->reconnect.is_lost && !path->removing)
		reconnect_if_due(path);
	if (ctrlr->state == HOST_CTRLR_CONNECTING && host_ctrlr_poll_connect(ctrlr))
		host_init_enable(&path->sequence, ctrlr_enabled);
	if (host_ctrlr_now(ctrlr) >= next_deadline(path))
		host_ctrlr_fail(ctrlr, -ETIMEDOUT, "no answer in time while %s",
				path->removal_started ? "closing" : "connecting");
}

/* Returns when the admin queue next needs service. Each call here may fail the controller. */
static uint64_t service_admin(struct host_path *path)
{
	struct host_ctrlr *ctrlr = &path->ctrlr;
	uint64_t due = NEVER;

	if (ctrlr->rescan_at && host_ctrlr_now(ctrlr) >= ctrlr->rescan_at) {
		ctrlr->needs_scan = true;
		ctrlr->rescan_at = 0;
	}
	if (ctrlr->has_new_discovery_log)
		post_event(path, &path->discovery_event, HEDDLE_EVENT_DISCOVERY_CHANGED);
	ctrlr->has_new_discovery_log = false;
	if (ctrlr->state == HOST_CTRLR_LIVE && !host_sequence_is_running(&path->sequence))
		start_next_sequence(path);
	if (host_ctrlr_is_open(ctrlr))
		due = host_sequence_resume(&path->sequence);
	if (host_ctrlr_is_open(ctrlr))
		due = host_min(due, host_keep_alive_service(&path->keep_alive));
	if (ctrlr->rescan_at)
		due = host_min(due, ctrlr->rescan_at);
	return host_min(due, host_ctrlr_arm(ctrlr));
}

/* Returns when `may_reconnect` will next change by itself. */
static uint64_t update_may_reconnect(struct host_path *path)
{
	const struct host_reconnect *reconnect = &path->reconnect;
	uint64_t until = host_reconnect_deadline(reconnect, path->ctrlr.settings.fast_fail_timeout);
	bool may_reconnect = !path->removing && !reconnect->device_gone && !reconnect->is_lost &&
			     host_ctrlr_now(&path->ctrlr) < until;

	if (may_reconnect != path->may_reconnect) {
		path->may_reconnect = may_reconnect;
		path->owner->ops->changed(path);
	}
	return may_reconnect ? until : NEVER;
}

void host_path_service(struct host_path *path)
{
	struct host_ctrlr *ctrlr = &path->ctrlr;

	assert(host_loop_is_in_pass(path->owner->loop));
	ctrlr->poller.due = NEVER;
	if (path->removing && !path->removal_started)
		start_removal(path);
	host_io_qpairs_check(&path->qpairs);
	if (path->needs_reset)
		start_reset(path);
	if (host_ctrlr_is_open(ctrlr))
		host_ctrlr_poll_admin(ctrlr);
	if (path->reauth.is_requested &&
	    (ctrlr->state != HOST_CTRLR_LIVE || (path->removal_started && !path->reauth.is_running)))
		host_reauth_finish_offline(&path->reauth, ctrlr);
	advance_ctrlr(path);

	uint64_t due = host_io_qpairs_service(&path->qpairs, path->removing);

	due = host_min(due, service_admin(path));
	due = host_min(due, next_deadline(path));
	due = host_min(due, update_may_reconnect(path));
	if (host_fencing_update(&path->fencing, ctrlr))
		path->owner->ops->changed(path);
	ctrlr->poller.due = host_min(ctrlr->poller.due, due);
	if (path->removal_started && ctrlr->state == HOST_CTRLR_CLOSED && list_is_empty(&path->qpairs.list))
		finish_removal(path);
}
