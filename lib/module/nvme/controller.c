/*
 * A controller's life on the control thread. A worker makes the calls that block. The library's callbacks
 * come back as messages, in their order, so the end of the disconnect is the last.
 */
#include "module/nvme/controller.h"

#include <stdlib.h>
#include <string.h>

#include "module/nvme/remote.h"
#include "nvme/transport_id.h"
#include "reactor/runtime.h"
#include "util/log.h"
#include "util/text.h"

/* The end of one of the library's operations, on its way to the control thread. */
struct outcome {
	struct message message;
	void (*arrived)(struct message *message);
	struct error error; /* Its code is 0 for success. */
	done_fn *done;
	void *context;
	struct list link; /* Of a reset or a change of keys, while somebody waits for it. */
};

struct nvme_attachment {
	struct nvme_controller *controller;
	char transport[HEDDLE_TRANSPORT_SIZE];
	bool is_remote;
	struct heddle_connect_options options;

	struct work work;
	struct heddle_controller *handle; /* The worker's until it has returned. */
	struct error refusal;
	bool worker_is_done;
	bool has_outcome;
	bool is_cancelled;
	struct outcome outcome;
};

static struct list controllers = LIST_INITIALIZER(controllers);
static struct hash_table by_name;
static struct list awaited = LIST_INITIALIZER(awaited);

static struct nvme_controller *controller_of(const struct bdev_nvme *nvme)
{
	return container_of(nvme, struct nvme_controller, base);
}

static struct nvme_controller *find(const char *name)
{
	return hash_entry(hash_find_string(&by_name, name), struct nvme_controller, by_name);
}

struct bdev_nvme *bdev_nvme_find(const char *name)
{
	struct nvme_controller *controller = find(name);

	return controller && controller->links ? &controller->base : NULL;
}

struct bdev_nvme *bdev_nvme_next(const struct bdev_nvme *previous)
{
	const struct list *position = previous ? &controller_of(previous)->link : &controllers;

	for (position = position->next; position != &controllers; position = position->next) {
		struct nvme_controller *controller = container_of(position, struct nvme_controller, link);

		if (controller->links)
			return &controller->base;
	}
	return NULL;
}

static void send_outcome(void *user, const struct heddle_error *error)
{
	struct outcome *outcome = user;

	if (error)
		error_from_library(&outcome->error, error);
	reactor_send(runtime_control(), &outcome->message, outcome->arrived);
}

/* Detaching */

static void put_context(struct work *work)
{
	if (container_of(work, struct nvme_controller, free_work)->context)
		nvme_context_put();
}

static void release(struct nvme_controller *controller)
{
	json_decref(controller->base.namespaces);
	free(controller->base.duplicates.entries);
	free(controller);
}

static void free_controller(struct work *work)
{
	struct nvme_controller *controller = container_of(work, struct nvme_controller, free_work);

	if (controller->done)
		controller->done(controller->done_context,
				 controller->failure.code ? &controller->failure : NULL);
	release(controller);
	bdev_work_end();
}

static void start_freeing(struct message *message)
{
	work_submit(runtime_control(), container_of(message, struct work, message), put_context,
		    free_controller);
}

static void disconnected(void *user, const struct heddle_error *error)
{
	struct nvme_controller *controller = user;

	if (error)
		log_warning("controller '%s': %s", controller->base.name, error->message);
	reactor_send(runtime_control(), &controller->free_work.message, start_freeing);
}

void nvme_controller_continue(struct nvme_controller *controller)
{
	if (!controller->is_leaving || controller->is_disconnecting || controller->holds > 0 ||
	    !list_is_empty(&controller->disks) ||
	    (controller->attachment && !controller->attachment->worker_is_done))
		return;
	controller->is_disconnecting = true;
	nvme_links_destroy(controller);
	if (controller->base.handle)
		heddle_disconnect_start(controller->base.handle, disconnected, controller);
	else
		disconnected(controller, NULL);
}

static void leave(struct nvme_controller *controller)
{
	if (!controller->is_leaving) {
		controller->is_leaving = true;
		list_remove(&controller->link);
		hash_remove(&by_name, &controller->by_name);
		nvme_disks_delete(controller);
		if (controller->holds > 0)
			heddle_controller_reset_start(controller->base.handle, NULL, NULL, NULL);
	}
	nvme_controller_continue(controller);
}

void bdev_nvme_hold(struct bdev_nvme *nvme)
{
	controller_of(nvme)->holds++;
}

void bdev_nvme_release(struct bdev_nvme *nvme)
{
	controller_of(nvme)->holds--;
	nvme_controller_continue(controller_of(nvme));
}

void bdev_nvme_detach(struct bdev_nvme *nvme, done_fn *done, void *context)
{
	controller_of(nvme)->done = done;
	controller_of(nvme)->done_context = context;
	leave(controller_of(nvme));
}

void bdev_nvme_detach_all(void)
{
	list_for_each_safe(struct nvme_controller, controller, &controllers, link)
		leave(controller);
}

/* Events */

/* Returns whether a path is left. The library refuses to remove the last. */
static bool drop_lost_paths(struct nvme_controller *controller)
{
	struct heddle_path_info path = { .size = sizeof(path) };
	bool is_any_left = false;

	for (unsigned int index = 0;
	     heddle_path_get_info(controller->base.handle, index, NULL, &path) == 0;) {
		is_any_left |= path.state != HEDDLE_PATH_LOST;
		if (path.state != HEDDLE_PATH_LOST ||
		    heddle_path_remove(controller->base.handle, path.transport, NULL) < 0)
			index++;
	}
	return is_any_left;
}

static void reconfigure(struct nvme_controller *controller)
{
	struct error logged;

	if (controller->is_leaving || !controller->links)
		return;
	if (drop_lost_paths(controller)) {
		nvme_disks_update(controller, &logged);
		if (controller->has_unsaved_namespaces)
			controller->has_unsaved_namespaces =
				!controller->namespaces_changed(&controller->base);
		return;
	}
	log_error("controller '%s' is lost, and its bdevs are deleted", controller->base.name);
	leave(controller);
}

void bdev_nvme_update_bdevs(struct bdev_nvme *nvme)
{
	reconfigure(controller_of(nvme));
}

static void handle_events(struct message *message)
{
	struct nvme_controller *controller = container_of(message, struct nvme_controller, event_message);

	atomic_store(&controller->has_events, false);
	reconfigure(controller);
}

/* On the library's thread. */
static void note_event(void *user, const struct heddle_event *event)
{
	struct nvme_controller *controller = user;
	const char *name = controller->base.name;

	if (event->type == HEDDLE_EVENT_PATH_DOWN)
		log_limited(LOG_LEVEL_WARNING, "controller '%s': a path is down: %s", name, event->message);
	else if (event->type == HEDDLE_EVENT_PATH_UP)
		log_limited(LOG_LEVEL_NOTICE, "controller '%s': a path is up again: %s", name,
			    event->transport);
	else if (event->type == HEDDLE_EVENT_PATH_LOST)
		log_warning("controller '%s': a path is given up: %s", name, event->message);
	if (event->type != HEDDLE_EVENT_PATH_DOWN && !atomic_exchange(&controller->has_events, true))
		reactor_send(runtime_control(), &controller->event_message, handle_events);
}

/* Attaching */

static void start_connecting(struct work *work)
{
	struct nvme_attachment *attachment = container_of(work, struct nvme_attachment, work);
	struct nvme_controller *controller = attachment->controller;
	struct heddle_error cause;
	int result;

	if (attachment->handle)
		result =
			heddle_path_add_start(attachment->handle, attachment->transport, &attachment->options,
					      send_outcome, &attachment->outcome, &cause);
	else if (nvme_context_get(&controller->context, &attachment->refusal) == 0)
		result =
			heddle_connect_start(controller->context, attachment->transport, &attachment->options,
					     send_outcome, &attachment->outcome, &attachment->handle, &cause);
	else
		return;
	if (result < 0)
		error_from_library(&attachment->refusal, &cause);
}

static void finish_attaching(struct nvme_attachment *attachment)
{
	struct nvme_controller *controller = attachment->controller;
	struct outcome *outcome = &attachment->outcome;
	struct error *error = attachment->refusal.code ? &attachment->refusal : &outcome->error;
	bool is_first = !controller->links && !controller->is_disconnecting;

	controller->attachment = NULL;
	if (!error->code && controller->is_leaving)
		error_format(error, -ECANCELED, "controller '%s' went away meanwhile", controller->base.name);
	if (!error->code)
		controller->is_remote |= attachment->is_remote;
	if (!error->code && is_first && nvme_links_create(controller, error) == 0)
		nvme_disks_update(controller, error);
	controller->detects_duplicates = controller->requires_namespaces = false;
	if (error->code && is_first) {
		controller->failure = *error;
		bdev_nvme_detach(&controller->base, outcome->done, outcome->context);
	} else {
		outcome->done(outcome->context, error->code ? error : NULL);
		if (is_first)
			log_notice("controller '%s' attached: %s", controller->base.name,
				   attachment->transport);
		reconfigure(controller);
	}
	free(attachment);
}

static void abandon(struct nvme_attachment *attachment)
{
	struct nvme_controller *controller = attachment->controller;

	if (controller->links)
		heddle_path_remove(controller->base.handle, attachment->transport, NULL);
	else
		leave(controller);
}

static void worker_returned(struct work *work)
{
	struct nvme_attachment *attachment = container_of(work, struct nvme_attachment, work);
	struct nvme_controller *controller = attachment->controller;

	attachment->worker_is_done = true;
	controller->base.handle = attachment->handle;
	if (attachment->refusal.code || attachment->has_outcome)
		finish_attaching(attachment);
	else if (attachment->is_cancelled && !controller->is_leaving)
		abandon(attachment);
	nvme_controller_continue(controller);
}

static void outcome_arrived(struct message *message)
{
	struct nvme_attachment *attachment = container_of(message, struct nvme_attachment, outcome.message);

	attachment->has_outcome = true;
	if (attachment->worker_is_done)
		finish_attaching(attachment);
}

void bdev_nvme_cancel(const char *name)
{
	struct nvme_controller *controller = find(name);
	struct nvme_attachment *attachment = controller ? controller->attachment : NULL;

	if (!attachment)
		return;
	attachment->is_cancelled = true;
	if (attachment->worker_is_done)
		abandon(attachment);
}

static int copy_options(struct nvme_controller *controller, const struct bdev_nvme_options *options,
			struct error *error)
{
	controller->base.allows_write_cache = options->allows_write_cache;
	controller->base.prefers_uuid = options->prefers_uuid;
	controller->requires_namespaces = options->requires_namespaces;
	controller->namespaces_changed = options->namespaces_changed;
	controller->detects_duplicates = !options->duplicates;
	for (size_t i = 0; options->duplicates && i < options->duplicates->count; i++) {
		const struct bdev_nvme_duplicate *entry = &options->duplicates->entries[i];

		if (bdev_nvme_duplicates_add(&controller->base.duplicates, entry->nsid, entry->ids) < 0)
			return error_set_errno(error, -ENOMEM, "cannot attach");
	}
	controller->base.namespaces = json_object();
	if (!controller->base.namespaces)
		return error_set_errno(error, -ENOMEM, "cannot attach");
	return nvme_remote_load(controller->base.namespaces, options->namespaces, error);
}

static struct nvme_controller *add_controller(const char *name, const struct bdev_nvme_options *options,
					      struct error *error)
{
	struct nvme_controller *controller = calloc(1, sizeof(*controller));

	if (!controller) {
		error_format_errno(error, -ENOMEM, "controller '%s'", name);
		return NULL;
	}
	if (copy_options(controller, options, error) < 0) {
		release(controller);
		return NULL;
	}
	text_copy(controller->base.name, sizeof(controller->base.name), name);
	list_init(&controller->disks);
	list_append(&controllers, &controller->link);
	hash_add_string(&by_name, &controller->by_name, controller->base.name);
	bdev_work_begin();
	return controller;
}

int bdev_nvme_attach(const char *name, const char *transport, const struct heddle_connect_options *options,
		     const struct bdev_nvme_options *bdevs, done_fn *done, void *context, struct error *error)
{
	struct nvme_controller *controller = find(name);
	struct nvme_transport_id id;

	if (nvme_transport_id_parse(&id, transport, error) < 0)
		return error->code;
	if (bdev_is_shutting_down())
		return error_set(error, -ESHUTDOWN, "controller '%s': the target is shutting down", name);
	if (controller && controller->attachment)
		return error_set(error, -EBUSY, "controller '%s' is still connecting: wait for that", name);

	struct nvme_attachment *attachment = malloc(sizeof(*attachment));

	if (!attachment)
		return error_set_errno(error, -ENOMEM, "controller '%s'", name);
	if (!controller)
		controller = add_controller(name, bdevs, error);
	if (!controller) {
		free(attachment);
		return error->code;
	}
	*attachment = (struct nvme_attachment){
		.controller = controller,
		.is_remote = id.address.trtype != NVME_TRTYPE_PCIE,
		.options = *options,
		.handle = controller->base.handle,
		.outcome = { .arrived = outcome_arrived, .done = done, .context = context },
	};
	attachment->options.on_event = note_event;
	attachment->options.event_user = controller;
	text_copy(attachment->transport, sizeof(attachment->transport), transport);
	controller->attachment = attachment;
	work_submit(runtime_control(), &attachment->work, start_connecting, worker_returned);
	return 0;
}

static void drop_outcome(struct outcome *outcome)
{
	list_remove_if_linked(&outcome->link);
	free(outcome);
}

static void operation_ended(struct message *message)
{
	struct outcome *outcome = container_of(message, struct outcome, message);

	if (list_is_linked(&outcome->link))
		outcome->done(outcome->context, outcome->error.code ? &outcome->error : NULL);
	drop_outcome(outcome);
}

void bdev_nvme_stop_waiting(const void *context)
{
	list_for_each(struct outcome, outcome, &awaited, link) {
		struct error error;

		if (outcome->context != context)
			continue;
		list_remove(&outcome->link);
		error_format(&error, -ECANCELED, "the target is stopping");
		outcome->done(outcome->context, &error);
		return;
	}
}

static struct outcome *expect_outcome(const struct bdev_nvme *nvme, done_fn *done, void *context,
				      struct error *error)
{
	if (bdev_is_shutting_down()) {
		error_format(error, -ESHUTDOWN, "controller '%s': the target is shutting down", nvme->name);
		return NULL;
	}

	struct outcome *outcome = malloc(sizeof(*outcome));

	if (!outcome) {
		error_format_errno(error, -ENOMEM, "controller '%s'", nvme->name);
		return NULL;
	}
	*outcome = (struct outcome){ .arrived = operation_ended, .done = done, .context = context };
	list_append(&awaited, &outcome->link);
	return outcome;
}

int bdev_nvme_reset(struct bdev_nvme *nvme, done_fn *done, void *context, struct error *error)
{
	struct outcome *outcome = expect_outcome(nvme, done, context, error);
	struct heddle_error cause;

	if (!outcome)
		return error->code;
	if (heddle_controller_reset_start(nvme->handle, send_outcome, outcome, &cause) == 0)
		return 0;
	drop_outcome(outcome);
	return error_from_library(error, &cause);
}

int bdev_nvme_set_keys(struct bdev_nvme *nvme, const char *dhchap_key, const char *dhchap_ctrlr_key,
		       done_fn *done, void *context, struct error *error)
{
	struct outcome *outcome = expect_outcome(nvme, done, context, error);
	struct heddle_error cause;

	if (!outcome)
		return error->code;
	if (heddle_controller_set_keys_start(nvme->handle, dhchap_key, dhchap_ctrlr_key, send_outcome,
					     outcome, &cause) == 0)
		return 0;
	drop_outcome(outcome);
	return error_from_library(error, &cause);
}

void bdev_nvme_set_policy(struct bdev_nvme *nvme, enum heddle_policy policy)
{
	nvme->policy = policy;
	heddle_controller_set_policy(nvme->handle, policy);
}
