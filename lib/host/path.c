/* A path's life: attempts, failure, reconnecting, loss and removal. */
#include "host/path.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "host/authenticate.h"
#include "host/controller.h"
#include "host/io_qpair.h"
#include "util/text.h"

_Static_assert(NVME_TRANSPORT_TEXT_SIZE == HEDDLE_TRANSPORT_SIZE, "size of a transport string");

#define FIRST_DELAY (50 * MILLISECOND)
#define LONGEST_DELAY SECOND

/* For I/O to drain, and then for the controller to shut down. */
#define REMOVAL_TIME (3 * SECOND)

uint64_t host_path_now(const struct host_path *path)
{
	return path->controller->context->now;
}

uint64_t host_backoff(unsigned int attempts)
{
	return host_min(FIRST_DELAY << MIN(attempts, 16), LONGEST_DELAY);
}

void host_path_name_error(const struct nvme_transport_id *id, struct error *error)
{
	char address[NVME_ADDRESS_TEXT_SIZE];

	error_prefix(error, "%s%s%s", id->subnqn, id->subnqn[0] ? " at " : "",
		     nvme_address_format(&id->address, address));
}

static void free_path(struct host_work *work)
{
	host_path_free(container_of(work, struct host_path, free_work));
}

int host_path_create(struct heddle_controller *controller, const struct host_settings *settings,
		     heddle_done_fn *done, void *user, struct host_path **path, struct error *error)
{
	const struct nvme_transport_id *id = &settings->endpoint.id;
	const struct host_transport *transport = host_transport_find(id->address.trtype, error);

	if (!transport)
		return error->code;
	if (!transport->access_register && !id->subnqn[0])
		return error_set(error, -EINVAL,
				 "the transport string has no subnqn: add one, or use discovery");
	if (id->address.trtype != NVME_TRTYPE_TCP && settings->endpoint.psk.type)
		return error_set(error, -EINVAL, "only TCP has TLS, so with psk this path cannot be used");
	if (transport->access_register && settings->dhchap.host_key.type)
		return error_set(error, -EINVAL, "PCIe has no authentication: leave dhchap_key out");

	struct host_path *new = calloc(1, sizeof(*new));

	if (!new)
		return error_set(error, -ENOMEM, "out of memory");
	new->controller = controller;
	new->transport = transport;
	new->settings = *settings;
	new->settings.endpoint.host_nqn = controller->info.host_nqn;
	new->down_since = NEVER;
	new->free_work.run = free_path;
	nvme_transport_id_format(new->name, id);
	list_init(&new->qpairs);
	list_init(&new->admin_backlog);
	list_init(&new->admin.sent);
	new->adding = host_operation_create(done, user);

	int result = new->adding ? transport->open(&controller->context->memory, &new->settings.endpoint,
						   &new->endpoint, error)
				 : error_set(error, -ENOMEM, "out of memory");

	if (result < 0) {
		free(new->adding);
		host_settings_wipe(&new->settings);
		free(new);
		return result;
	}
	new->endpoint->path = new;
	new->endpoint->identify = &new->identify;
	*path = new;
	return 0;
}

void host_path_free(struct host_path *path)
{
	path->transport->close(path->endpoint);
	free(path->adding);
	explicit_bzero(path, sizeof(*path));
	free(path);
}

void host_path_wake(struct host_path *path)
{
	path->due = 0;
	host_context_wake(path->controller->context);
}

void host_path_remove(struct host_path *path)
{
	path->removing = true;
	host_path_wake(path);
}

static void post_event(struct host_path *path, struct host_event *slot, enum heddle_event_type type)
{
	if (host_path_is_attached(path))
		host_event_post(
			slot, (struct heddle_event){
				      .type = type,
				      .controller = path->controller,
				      .transport = path->name,
				      .message = type == HEDDLE_EVENT_PATH_UP ? "" : path->last_error.message,
			      });
}

void host_path_fail(struct host_path *path, int code, const char *format, ...)
{
	struct error error = { .code = code };
	uint64_t now = host_path_now(path);
	va_list arguments;

	if (path->state != HOST_PATH_OPENING && !host_path_is_open(path))
		return;
	va_start(arguments, format);
	vsnprintf(error.message, sizeof(error.message), format, arguments);
	va_end(arguments);
	host_path_name_error(&path->settings.endpoint.id, &error);
	host_export_error(&path->last_error, &error);
	if (path->state == HOST_PATH_LIVE) {
		path->down_since = now;
		/* A path that fails as soon as it is up goes on backing off. */
		if (now - path->live_since > LONGEST_DELAY)
			path->attempts = 0;
		post_event(path, &path->down_event, HEDDLE_EVENT_PATH_DOWN);
	}
	if (path->resetting)
		path->controller->reset_error = error;
	if (path->adding) {
		path->adding_error = error;
		path->removing = true;
	}
	path->resetting = false;
	path->device_gone = code == -ENODEV;
	path->state = HOST_PATH_CLOSING;
	path->steps.next = NULL;
	host_io_qpairs_stop(path, HOST_STOP_NOW);
	path->due = 0;
}

void host_path_go_live(struct host_path *path)
{
	struct heddle_controller *controller = path->controller;

	if (path->adding && host_io_qpairs_add_path(path) < 0) {
		host_path_fail(path, -ENOMEM, "out of memory");
		return;
	}
	path->state = HOST_PATH_LIVE;
	path->live_since = host_path_now(path);
	path->down_since = NEVER;
	path->deadline = NEVER;
	controller->reset_succeeded |= path->resetting;
	path->resetting = false;
	if (path->adding) {
		host_operation_end(controller->context, path->adding, NULL);
		path->adding = NULL;
		controller->connected = true;
	} else {
		path->reconnects++;
		post_event(path, &path->up_event, HEDDLE_EVENT_PATH_UP);
	}
}

/*
 * An SSD's own times may exceed the loss timeout, so its attempts are not cut short. It always gets two,
 * since the first may fail and end in a function-level reset. The count includes the failure that began them.
 */
static uint64_t lost_at(const struct host_path *path)
{
	if (!host_path_is_fabrics(path) && (path->state != HOST_PATH_WAITING || path->attempts < 3))
		return NEVER;
	return path->resetting ? NEVER : host_later(path->down_since, path->settings.loss_timeout);
}

static void begin_attempt(struct host_path *path)
{
	struct host_qpair_settings settings = { .depth = NVME_ADMIN_QUEUE_SIZE - 1,
						.wake_fd = path->controller->context->wake_fd };
	struct error error;

	path->state = HOST_PATH_OPENING;
	path->deadline = host_path_now(path) + path->settings.connect_timeout + path->endpoint->reset_timeout;
	path->keep_alive.answered_at = NEVER;
	if (host_qpair_open(&path->admin, path, &settings, &error) < 0)
		host_path_fail(path, error.code, "%s", error.message);
}

static void continue_opening(struct host_path *path)
{
	struct error error;
	int result = host_qpair_connect(&path->admin, path, &error);

	if (result == 0) {
		path->state = HOST_PATH_STARTING;
		path->controller_id = path->admin.connect_result & NVME_CONNECT_CNTLID;
		host_start(path);
	} else if (result != -EINPROGRESS) {
		host_path_fail(path, result, "%s", error.message);
	}
}

static void continue_closing(struct host_path *path)
{
	if (host_qpair_close(&path->admin) == HOST_CLOSE_PENDING)
		return;
	host_admin_fail_all(path);
	host_qpair_release(&path->admin);
	host_scan_free(path);

	uint64_t delay = path->settings.reconnect_delay ? path->settings.reconnect_delay
							: host_backoff(path->attempts);

	/* An SSD may take longer to stop than the loss timeout, which must leave time to try it again. */
	if (!host_path_is_fabrics(path) && path->attempts == 0 && path->down_since != NEVER)
		path->down_since = host_path_now(path);
	path->attempts++;
	path->state = HOST_PATH_WAITING;
	path->deadline = host_path_now(path) + (path->resetting ? 0 : delay);
}

static void continue_waiting(struct host_path *path)
{
	uint64_t now = host_path_now(path);

	if (path->device_gone || now >= lost_at(path)) {
		path->state = HOST_PATH_LOST;
		post_event(path, &path->lost_event, HEDDLE_EVENT_PATH_LOST);
		host_namespaces_forget_path(path);
	} else if (now >= path->deadline) {
		begin_attempt(path);
	}
}

static void begin_reset(struct host_path *path)
{
	host_path_fail(path, -ECONNRESET, "reset by the application");
	if (path->state != HOST_PATH_CLOSING)
		path->state = HOST_PATH_WAITING;
	path->reset_wanted = false;
	path->resetting = true;
	path->device_gone = false;
	path->down_since = host_path_now(path);
	path->deadline = 0;
}

static void begin_removal(struct host_path *path)
{
	path->leaving = true;
	path->reset_wanted = false;
	path->deadline = host_path_now(path) + REMOVAL_TIME;
	if (path->state == HOST_PATH_LIVE)
		host_io_qpairs_stop(path, HOST_STOP_WHEN_DRAINED);
	else if (path->state == HOST_PATH_WAITING && path->adding && !path->adding_error.code)
		error_format(&path->adding_error, -ECANCELED, "connecting to %s was cancelled", path->name);
	else
		host_path_fail(path, -ECANCELED, "connecting was cancelled");
}

/* With no sequence under way, a live path begins the next. */
static void choose_steps(struct host_path *path)
{
	if (path->leaving) {
		if (!host_io_qpairs_are_closed(path))
			return;
		path->deadline = host_path_now(path) + REMOVAL_TIME;
		host_shut_down(path);
	} else if (path->keys_wanted) {
		host_keys_prove(path);
	} else if (path->needs_scan) {
		host_scan_namespaces(path);
	} else if (path->needs_ana_log) {
		host_scan_ana(path);
	}
}

static void check_deadline(struct host_path *path)
{
	uint64_t now = host_path_now(path);

	if (path->state == HOST_PATH_LIVE ? now >= path->deadline
					  : now >= host_min(path->deadline, lost_at(path)))
		host_path_fail(path, -ETIMEDOUT, "no answer in time while %s",
			       path->leaving ? "closing" : "connecting");
}

/* Sends what the pass has queued, and prepares to sleep. */
static uint64_t arm_admin(struct host_path *path)
{
	uint64_t due = NEVER;

	if (path->state == HOST_PATH_LIVE && !path->steps.next)
		choose_steps(path);
	if (host_path_is_open(path))
		due = host_steps_resume(path);
	if (host_path_is_open(path))
		due = host_min(due, host_keep_alive_service(path));
	if (host_path_is_open(path))
		due = host_min(due, host_admin_flush(path));
	if (path->admin.queue)
		due = host_min(due, host_qpair_arm(&path->admin, path->controller->context->epoll_fd, path,
						   host_path_now(path)));
	if (path->state == HOST_PATH_CLOSING || path->state == HOST_PATH_LOST ||
	    (path->leaving && !path->admin.queue))
		return due;
	return host_min(due, host_min(path->deadline, lost_at(path)));
}

/* Tells the queues when waiting for this path becomes pointless, or sensible again. Returns the next time. */
static uint64_t update_may_reconnect(struct host_path *path)
{
	uint64_t until =
		path->resetting ? NEVER : host_later(path->down_since, path->settings.fast_fail_timeout);
	bool may_reconnect = !path->removing && !path->device_gone && path->state != HOST_PATH_LOST &&
			     host_path_now(path) < until;

	if (may_reconnect != path->may_reconnect) {
		path->may_reconnect = may_reconnect;
		host_queues_notify(path->controller);
	}
	return may_reconnect ? until : NEVER;
}

static void finish_removal(struct host_path *path)
{
	struct heddle_context *context = path->controller->context;

	host_namespaces_forget_path(path);
	list_remove(&path->link);
	host_context_post(context, &path->free_work);
	if (path->adding)
		host_operation_end(context, path->adding, &path->adding_error);
	path->adding = NULL;
}

void host_path_service(struct host_path *path)
{
	path->due = NEVER;
	if (path->removing && !path->leaving)
		begin_removal(path);
	host_io_qpairs_check(path);
	if (path->reset_wanted)
		begin_reset(path);
	if (host_path_is_open(path))
		host_admin_poll(path);
	if (path->keys_wanted && (path->state != HOST_PATH_LIVE || (path->leaving && !path->proves_keys)))
		host_keys_settle(path);
	if (path->state == HOST_PATH_CLOSING)
		continue_closing(path);
	if (path->state == HOST_PATH_WAITING && !path->removing)
		continue_waiting(path);
	if (path->state == HOST_PATH_OPENING)
		continue_opening(path);
	check_deadline(path);

	uint64_t due = host_io_qpairs_service(path);

	due = host_min(due, arm_admin(path));
	due = host_min(due, update_may_reconnect(path));
	path->due = host_min(path->due, due);
	if (path->leaving && !path->admin.queue && path->state != HOST_PATH_CLOSING &&
	    list_is_empty(&path->qpairs))
		finish_removal(path);
}

int host_path_describe(const struct host_path *path, const struct heddle_namespace *ns,
		       struct heddle_path_info *info)
{
	static const enum heddle_path_state states[] = {
		[HOST_PATH_WAITING] = HEDDLE_PATH_WAITING,     [HOST_PATH_OPENING] = HEDDLE_PATH_CONNECTING,
		[HOST_PATH_STARTING] = HEDDLE_PATH_CONNECTING, [HOST_PATH_LIVE] = HEDDLE_PATH_LIVE,
		[HOST_PATH_CLOSING] = HEDDLE_PATH_WAITING,     [HOST_PATH_LOST] = HEDDLE_PATH_LOST,
	};
	struct heddle_path_info known = {
		.state = path->adding ? HEDDLE_PATH_CONNECTING : states[path->state],
		.ana_state = ns ? atomic_load(&ns->ana_state[path->slot]) : HEDDLE_ANA_ABSENT,
		.controller_id = path->controller_id,
		.keep_alive_ms = (uint32_t)(path->keep_alive.granted / MILLISECOND),
		.reconnects = path->reconnects,
		.last_error = path->last_error,
	};

	text_copy(known.transport, sizeof(known.transport), path->name);
	return sized_export(info, &known, sizeof(known), HOST_LEAST_PATH_INFO);
}
