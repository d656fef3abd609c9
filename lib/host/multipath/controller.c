/* What a controller does when one of its paths changes, and the operations on all of its paths. */
#include "host/multipath/controller.h"

#include <stdlib.h>
#include <string.h>

#include "host/multipath/merge.h"
#include "host/multipath/sync.h"

/* The paths' callbacks */

static struct heddle_controller *controller_of(const struct host_path *path)
{
	return container_of(path->owner, struct heddle_controller, path_owner);
}

static void notify_queues(struct host_path *path)
{
	list_for_each(struct heddle_queue, queue, &controller_of(path)->queues, link)
		host_qpair_owner_notify(&queue->shared);
}

static int path_identified(struct host_path *path, struct error *error)
{
	return host_subsystem_check_path(&controller_of(path)->subsystem, path, error);
}

static int path_scanned(struct host_path *path, const struct host_scan *scan, struct error *error)
{
	struct heddle_controller *controller = controller_of(path);
	int result = host_merge_scan(&controller->subsystem, controller->fences, path, scan, error);

	notify_queues(path);
	return result;
}

static int attach_path(struct host_path *path)
{
	struct heddle_controller *controller = controller_of(path);

	list_for_each(struct heddle_queue, queue, &controller->queues, link) {
		if (host_queue_add_qpair(queue, path) < 0)
			return -ENOMEM;
	}
	controller->subsystem.is_connected = true;
	controller->subsystem.events.is_enabled = true;
	return 0;
}

static void path_reset_done(struct host_path *path, const struct error *error)
{
	if (error)
		controller_of(path)->reset.error = *error;
	else
		controller_of(path)->reset.succeeded = true;
}

static void path_lost(struct host_path *path)
{
	host_merge_drop_path(&controller_of(path)->subsystem, path);
	notify_queues(path);
}

static void path_removed(struct host_path *path)
{
	path_lost(path);
	list_remove(&path->link);
	if (path->shutdown.timed_out)
		controller_of(path)->close.error = path->ctrlr.last_error;
}

static const struct host_path_ops path_ops = {
	.identified = path_identified,
	.scanned = path_scanned,
	.attach = attach_path,
	.changed = notify_queues,
	.reset_done = path_reset_done,
	.lost = path_lost,
	.removed = path_removed,
};

/* Creating and closing */

void host_controller_free(struct heddle_controller *controller)
{
	assert(list_is_empty(&controller->subsystem.paths));
	list_for_each_safe(struct heddle_namespace, ns, &controller->subsystem.namespaces, link)
		host_namespace_free(ns);
	explicit_bzero(controller, sizeof(*controller));
	free(controller);
}

static void finish_closing(struct host_work *work)
{
	struct heddle_controller *controller = container_of(work, struct heddle_controller, close.free_work);
	heddle_done_fn *done = controller->close.done;
	void *user = controller->close.user;
	struct heddle_error error = controller->close.error;

	host_controller_free(controller);
	if (done)
		done(user, error.code ? &error : NULL);
}

struct heddle_controller *host_controller_create(struct host_loop *loop, struct host_memory *memory,
						 struct host_fence_table *fences,
						 const struct host_settings *settings,
						 const struct heddle_connect_options *options)
{
	struct heddle_controller *controller = calloc(1, sizeof(*controller));

	if (!controller)
		return NULL;

	struct host_subsystem *subsystem = &controller->subsystem;

	subsystem->loop = loop;
	list_init(&subsystem->paths);
	list_init(&subsystem->namespaces);
	subsystem->events = (struct host_event_sink){
		.loop = loop,
		.controller = controller,
		.on_event = options->on_event,
		.user = options->event_user,
	};
	controller->path_owner = (struct host_path_owner){
		.ops = &path_ops,
		.loop = loop,
		.memory = memory,
		.events = &subsystem->events,
		.lost_qpairs = &fences->lost_qpairs,
		.host_nqn = subsystem->info.host_nqn,
		.host_id = &subsystem->host_id,
	};
	controller->fences = fences;
	controller->settings = *settings;
	list_init(&controller->queues);
	controller->close.free_work.run = finish_closing;
	return controller;
}

void host_controller_close(struct heddle_controller *controller)
{
	struct host_subsystem *subsystem = &controller->subsystem;

	atomic_store(&subsystem->events.is_closed, true);
	if (!controller->close.has_begun)
		host_fence_table_remove(controller->fences, subsystem);
	controller->close.has_begun = true;
	list_for_each(struct host_path, path, &subsystem->paths, link)
		host_path_remove(path);
	host_loop_wake(subsystem->loop);
}

/* Paths and queues */

int host_controller_add_path(struct heddle_controller *controller, struct host_path *path,
			     struct error *error)
{
	struct host_subsystem *subsystem = &controller->subsystem;

	if (host_subsystem_find_slot(subsystem, &path->ctrlr.settings.endpoint.id, &path->slot, error) < 0)
		return error->code;
	if (subsystem->last_path_id == 0)
		host_fence_table_add(controller->fences, subsystem);
	path->id = ++subsystem->last_path_id;
	list_append(&subsystem->paths, &path->link);
	host_path_wake(path);
	return 0;
}

int host_controller_attach_queue(struct heddle_controller *controller, struct heddle_queue *queue,
				 struct error *error)
{
	uint32_t limit = host_subsystem_max_queues(&controller->subsystem);

	if (controller->queue_count >= limit)
		return error_set(error, -ENOSPC,
				 "%s grants %u I/O queues, and all are in use: use fewer, or let the target "
				 "grant more",
				 controller->subsystem.info.subsystem_nqn, limit);
	list_append(&controller->queues, &queue->link);
	controller->queue_count++;
	list_for_each(struct host_path, path, &controller->subsystem.paths, link) {
		if (host_path_is_attached(path) && host_queue_add_qpair(queue, path) < 0)
			return error_set(error, -ENOMEM, "no memory for a queue");
	}
	return 0;
}

/* The service thread closes the qpairs, and frees the queue with the last. */
void host_controller_detach_queue(struct heddle_controller *controller, struct heddle_queue *queue)
{
	queue->shared.destroyed = true;
	host_queue_sync_locked(queue);
	for (size_t slot = 0; slot < HOST_MAX_PATHS; slot++) {
		if (queue->qpairs[slot])
			host_path_wake(host_path_of(queue->qpairs[slot]));
	}
	if (list_is_linked(&queue->link)) {
		list_remove(&queue->link);
		assert(controller->queue_count > 0);
		controller->queue_count--;
	}
	host_close_epoll(queue->epoll_fd, -1);
	queue->epoll_fd = -1;
	host_queue_put(queue);
}

/* Reset */

int host_controller_reset(struct heddle_controller *controller, heddle_done_fn *done, void *user,
			  struct error *error)
{
	if (controller->reset.operation)
		return error_set(error, -EBUSY, "%s is being reset already",
				 controller->subsystem.info.subsystem_nqn);
	controller->reset.operation = host_operation_create(done, user);
	if (!controller->reset.operation)
		return error_set(error, -ENOMEM, "no memory for a reset");
	controller->reset.succeeded = false;
	error_format(&controller->reset.error, -ECANCELED, "the controller was disconnected");
	list_for_each(struct host_path, path, &controller->subsystem.paths, link)
		host_path_reset(path);
	return 0;
}

static void end_reset_if_done(struct heddle_controller *controller)
{
	list_for_each(struct host_path, path, &controller->subsystem.paths, link) {
		if (host_path_is_attached(path) && host_path_is_resetting(path))
			return;
	}
	host_operation_end(controller->subsystem.loop, controller->reset.operation,
			   controller->reset.succeeded ? NULL : &controller->reset.error);
	controller->reset.operation = NULL;
}

/* A change of keys */

static void path_keys_changed(void *context, const struct error *error)
{
	struct heddle_controller *controller = context;

	if (error)
		controller->key_change.error = *error;
}

int host_controller_set_keys(struct heddle_controller *controller, const char *host_key,
			     const char *controller_key, heddle_done_fn *done, void *user,
			     struct error *error)
{
	struct dhchap_settings *keys = &controller->key_change.keys;

	if (controller->key_change.operation)
		return error_set(error, -EBUSY, "the keys for %s are being changed already",
				 controller->subsystem.info.subsystem_nqn);

	int result = host_read_keys(keys, host_key, controller_key, error);

	if (result == 0 && !(controller->key_change.operation = host_operation_create(done, user)))
		result = error_set(error, -ENOMEM, "no memory for a change of keys");
	if (result < 0) {
		explicit_bzero(keys, sizeof(*keys));
		return result;
	}
	controller->key_change.error.code = 0;
	list_for_each(struct host_path, path, &controller->subsystem.paths, link) {
		if (host_ctrlr_is_fabrics(&path->ctrlr))
			host_reauth_request(&path->reauth, keys, path_keys_changed, controller);
		host_path_wake(path);
	}
	return 0;
}

static void end_key_change_if_done(struct heddle_controller *controller)
{
	const struct error *error = &controller->key_change.error;

	list_for_each(struct host_path, path, &controller->subsystem.paths, link) {
		if (path->reauth.is_requested)
			return;
	}
	if (!error->code)
		host_copy_keys(&controller->settings.dhchap, &controller->key_change.keys);
	explicit_bzero(&controller->key_change.keys, sizeof(controller->key_change.keys));
	host_operation_end(controller->subsystem.loop, controller->key_change.operation,
			   error->code ? error : NULL);
	controller->key_change.operation = NULL;
}

/* The service pass */

/* A controller is lost when all of its paths are. */
static void update_is_lost(struct heddle_controller *controller)
{
	const struct host_path *lost = NULL;

	list_for_each(struct host_path, path, &controller->subsystem.paths, link) {
		if (!host_path_is_attached(path))
			continue;
		if (!path->reconnect.is_lost) {
			controller->is_lost = false;
			return;
		}
		lost = path;
	}
	if (lost && !controller->is_lost)
		host_event_post(&controller->subsystem.events, &controller->lost_event,
				(struct heddle_event){ .type = HEDDLE_EVENT_CONTROLLER_LOST,
						       .message = lost->ctrlr.last_error.message });
	controller->is_lost = lost != NULL;
}

uint64_t host_controller_service(struct heddle_controller *controller)
{
	struct host_subsystem *subsystem = &controller->subsystem;

	list_for_each_safe(struct host_path, path, &subsystem->paths, link) {
		if (host_path_is_due(path))
			host_path_service(path);
	}
	update_is_lost(controller);
	if (controller->reset.operation)
		end_reset_if_done(controller);
	if (controller->key_change.operation)
		end_key_change_if_done(controller);
	if (controller->close.has_begun && list_is_empty(&subsystem->paths)) {
		list_remove(&controller->link);
		host_loop_defer(subsystem->loop, &controller->close.free_work);
	}
	return host_subsystem_due(subsystem);
}
