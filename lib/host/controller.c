/* The public calls on controllers and their paths. They leave orders for the service thread. */
#include "host/controller.h"

#include <stdlib.h>
#include <string.h>

#include "host/authenticate.h"
#include "host/identity.h"
#include "host/saved_fence.h"

static void free_controller(struct host_work *work)
{
	struct heddle_controller *controller = container_of(work, struct heddle_controller, free_work);
	heddle_done_fn *done = controller->on_closed;
	void *user = controller->closed_user;
	struct heddle_error error = controller->shutdown_error;

	list_for_each_safe(struct heddle_namespace, ns, &controller->namespaces, link) {
		pthread_mutex_destroy(&ns->fence_lock);
		free(ns);
	}
	explicit_bzero(controller, sizeof(*controller));
	free(controller);
	if (done)
		done(user, error.code ? &error : NULL);
}

uint64_t host_controller_due(const struct heddle_controller *controller)
{
	uint64_t due = NEVER;

	list_for_each(struct host_path, path, &controller->paths, link)
		due = MIN(due, path->due);
	return due;
}

int host_controller_no_path_error(const struct heddle_controller *controller, struct error *error)
{
	list_for_each(struct host_path, path, &controller->paths, link) {
		if (host_path_is_attached(path) && path->state != HOST_PATH_LIVE)
			return error_set(error, -ENOTCONN, "%s", path->last_error.message);
	}
	list_for_each(struct host_path, path, &controller->paths, link) {
		if (host_path_is_attached(path) && path->last_error.code)
			return error_set(error, -ENOTCONN, "%s", path->last_error.message);
	}
	return error_set(error, -ENOTCONN, "%s: no path has access to the namespace",
			 controller->info.subsystem_nqn);
}

/* Concludes what depends on all the paths together. */
static void update_state(struct heddle_controller *controller)
{
	const struct host_path *lost = NULL;
	bool resetting = false;
	bool alive = false;

	list_for_each(struct host_path, path, &controller->paths, link) {
		if (!host_path_is_attached(path))
			continue;
		resetting |= path->reset_wanted || path->resetting;
		if (path->state == HOST_PATH_LOST)
			lost = path;
		else
			alive = true;
	}
	if (lost && !alive && !controller->lost)
		host_event_post(&controller->lost_event,
				(struct heddle_event){ .type = HEDDLE_EVENT_CONTROLLER_LOST,
						       .controller = controller,
						       .message = lost->last_error.message });
	controller->lost = lost && !alive;
	if (controller->reset && !resetting) {
		host_operation_end(controller->context, controller->reset,
				   controller->reset_succeeded ? NULL : &controller->reset_error);
		controller->reset = NULL;
	}
}

uint64_t host_controller_service(struct heddle_controller *controller)
{
	list_for_each_safe(struct host_path, path, &controller->paths, link) {
		if (path->due <= controller->context->now)
			host_path_service(path);
	}
	update_state(controller);
	host_keys_review(controller);
	if (atomic_load(&controller->closing) && list_is_empty(&controller->paths)) {
		list_remove(&controller->link);
		host_context_post(controller->context, &controller->free_work);
	}
	return host_controller_due(controller);
}

void host_controller_close(struct heddle_controller *controller)
{
	if (!atomic_exchange(&controller->closing, true))
		host_fences_save(controller);
	list_for_each(struct host_path, path, &controller->paths, link)
		host_path_remove(path);
	host_context_wake(controller->context);
}

static struct host_path *find_path(struct heddle_controller *controller, const struct nvme_transport_id *id)
{
	list_for_each(struct host_path, path, &controller->paths, link) {
		if (!path->removing && nvme_transport_id_same_path(&path->settings.endpoint.id, id))
			return path;
	}
	return NULL;
}

static int check_new_path(struct heddle_controller *controller, const struct nvme_transport_id *id,
			  unsigned int *slot, struct error *error)
{
	uint32_t used = 0;

	if (find_path(controller, id))
		return error_set(error, -EALREADY, "the controller has this path already");
	list_for_each(struct host_path, path, &controller->paths, link)
		used |= 1U << path->slot;
	*slot = (unsigned int)__builtin_ctz(~used);
	if (*slot >= HOST_MAX_PATHS)
		return error_set(error, -ENOSPC, "a controller has at most %d paths", HOST_MAX_PATHS);
	return 0;
}

/* Opens a path and hands it to the service thread; with its first path, the controller too. */
static int add_path(struct heddle_controller *controller, const struct host_settings *settings,
		    heddle_done_fn *done, void *user, struct error *error)
{
	struct heddle_context *context = controller->context;
	struct host_path *path;
	unsigned int slot;

	/* Asked first as well, since a device cannot be opened twice. */
	pthread_mutex_lock(&context->lock);

	int result = check_new_path(controller, &settings->endpoint.id, &slot, error);

	pthread_mutex_unlock(&context->lock);
	if (result < 0 || host_path_create(controller, settings, done, user, &path, error) < 0)
		return error->code;
	pthread_mutex_lock(&context->lock);
	result = check_new_path(controller, &settings->endpoint.id, &path->slot, error);
	if (result == 0) {
		if (!list_is_linked(&controller->link))
			list_append(&context->controllers, &controller->link);
		path->path_id = ++controller->paths_added;
		list_append(&controller->paths, &path->link);
		host_path_wake(path);
	}
	pthread_mutex_unlock(&context->lock);
	if (result < 0)
		host_path_free(path);
	return result;
}

static int fail_path(const struct nvme_transport_id *id, struct error *cause, struct heddle_error *error)
{
	host_path_name_error(id, cause);
	return host_export_error(error, cause);
}

static int start_controller(struct heddle_context *context, const struct host_settings *settings,
			    const struct heddle_connect_options *options, heddle_done_fn *done, void *user,
			    struct heddle_controller **controller, struct heddle_error *error)
{
	const struct nvme_transport_id *id = &settings->endpoint.id;
	struct heddle_controller *new = calloc(1, sizeof(*new));
	struct error cause;

	if (!new)
		return host_fail(error, -ENOMEM, "no memory for a controller");
	new->context = context;
	list_init(&new->paths);
	list_init(&new->namespaces);
	list_init(&new->queues);
	new->settings = *settings;
	new->on_event = options->on_event;
	new->event_user = options->event_user;
	new->free_work.run = free_controller;
	/* Set first, because `done` may run before this function returns. */
	*controller = new;
	if (host_choose_identity(new->info.host_nqn, &new->host_id, options, id, &cause) < 0 ||
	    add_path(new, settings, done, user, &cause) < 0) {
		*controller = NULL;
		host_settings_wipe(&new->settings);
		free(new);
		return fail_path(id, &cause, error);
	}
	return 0;
}

int host_connect(struct heddle_context *context, const struct host_settings *settings,
		 const struct heddle_connect_options *options, struct heddle_controller **controller,
		 struct heddle_error *error)
{
	struct host_wait wait = { .context = context };
	int result = start_controller(context, settings, options, host_wait_done, &wait, controller, error);

	if (result < 0)
		return result;
	result = host_wait_for(&wait, error);
	if (result < 0) {
		heddle_disconnect(*controller);
		*controller = NULL;
	}
	return result;
}

int heddle_connect(struct heddle_context *context, const char *transport,
		   const struct heddle_connect_options *options, struct heddle_controller **controller,
		   struct heddle_error *error)
{
	struct heddle_connect_options known;
	struct host_settings settings HOST_WIPED;
	int result = host_read_settings(&settings, &known, transport, options, error);

	*controller = NULL;
	return result < 0 ? result : host_connect(context, &settings, &known, controller, error);
}

int heddle_connect_start(struct heddle_context *context, const char *transport,
			 const struct heddle_connect_options *options, heddle_done_fn *done, void *user,
			 struct heddle_controller **controller, struct heddle_error *error)
{
	struct heddle_connect_options known;
	struct host_settings settings HOST_WIPED;
	int result = host_read_settings(&settings, &known, transport, options, error);

	*controller = NULL;
	return result < 0 ? result
			  : start_controller(context, &settings, &known, done, user, controller, error);
}

void heddle_disconnect_start(struct heddle_controller *controller, heddle_done_fn *done, void *user)
{
	struct heddle_context *context = controller->context;

	pthread_mutex_lock(&context->lock);
	controller->on_closed = done;
	controller->closed_user = user;
	host_controller_close(controller);
	pthread_mutex_unlock(&context->lock);
}

void heddle_disconnect(struct heddle_controller *controller)
{
	if (!controller)
		return;

	struct host_wait wait = { .context = controller->context };

	heddle_disconnect_start(controller, host_wait_done, &wait);
	host_wait_for(&wait, NULL);
}

int heddle_controller_reset_start(struct heddle_controller *controller, heddle_done_fn *done, void *user,
				  struct heddle_error *error)
{
	struct heddle_context *context = controller->context;
	int result = 0;

	pthread_mutex_lock(&context->lock);
	if (controller->reset) {
		result =
			host_fail(error, -EBUSY, "%s is being reset already", controller->info.subsystem_nqn);
	} else if (!(controller->reset = host_operation_create(done, user))) {
		result = host_fail(error, -ENOMEM, "no memory for a reset");
	} else {
		controller->reset_succeeded = false;
		error_format(&controller->reset_error, -ECANCELED, "the controller was disconnected");
		list_for_each(struct host_path, path, &controller->paths, link) {
			path->reset_wanted = host_path_is_attached(path);
			host_path_wake(path);
		}
	}
	pthread_mutex_unlock(&context->lock);
	return result;
}

int heddle_controller_reset(struct heddle_controller *controller, struct heddle_error *error)
{
	struct host_wait wait = { .context = controller->context };
	int result = heddle_controller_reset_start(controller, host_wait_done, &wait, error);

	return result < 0 ? result : host_wait_for(&wait, error);
}

int heddle_path_add_start(struct heddle_controller *controller, const char *transport,
			  const struct heddle_connect_options *options, heddle_done_fn *done, void *user,
			  struct heddle_error *error)
{
	struct heddle_connect_options known;
	struct host_settings settings HOST_WIPED;
	struct error cause;
	int result = host_read_settings(&settings, &known, transport, options, error);

	if (result < 0)
		return result;
	if (!options) {
		struct nvme_transport_id id = settings.endpoint.id;

		pthread_mutex_lock(&controller->context->lock);
		settings = controller->settings;
		pthread_mutex_unlock(&controller->context->lock);
		settings.endpoint.id = id;
	}
	if (add_path(controller, &settings, done, user, &cause) < 0)
		return fail_path(&settings.endpoint.id, &cause, error);
	return 0;
}

int heddle_path_add(struct heddle_controller *controller, const char *transport,
		    const struct heddle_connect_options *options, struct heddle_error *error)
{
	struct host_wait wait = { .context = controller->context };
	int result = heddle_path_add_start(controller, transport, options, host_wait_done, &wait, error);

	return result < 0 ? result : host_wait_for(&wait, error);
}

static int remove_path(struct heddle_controller *controller, const struct nvme_transport_id *id,
		       struct error *error)
{
	struct host_path *path = find_path(controller, id);

	if (!path)
		return error_set(error, -ENOENT, "the controller has no such path");
	list_for_each(struct host_path, other, &controller->paths, link) {
		if (other != path && host_path_is_attached(other)) {
			host_path_remove(path);
			return 0;
		}
	}
	return error_set(error, -EBUSY,
			 "it is the controller's last path: disconnect the controller instead");
}

int heddle_path_remove(struct heddle_controller *controller, const char *transport,
		       struct heddle_error *error)
{
	struct nvme_transport_id id;
	struct error cause;

	if (nvme_transport_id_parse(&id, transport ? transport : "", &cause) < 0)
		return host_export_error(error, &cause);
	pthread_mutex_lock(&controller->context->lock);

	int result = remove_path(controller, &id, &cause);

	pthread_mutex_unlock(&controller->context->lock);
	return result < 0 ? fail_path(&id, &cause, error) : 0;
}

int heddle_controller_set_policy(struct heddle_controller *controller, enum heddle_policy policy)
{
	if ((unsigned int)policy > HEDDLE_POLICY_QUEUE_DEPTH)
		return -EINVAL;
	atomic_store(&controller->policy, policy);
	return 0;
}

int heddle_controller_get_info(const struct heddle_controller *controller,
			       struct heddle_controller_info *info)
{
	pthread_mutex_lock(&controller->context->lock);

	struct heddle_controller_info known = controller->info;

	known.max_queues = host_controller_max_queues(controller);
	pthread_mutex_unlock(&controller->context->lock);
	return sized_export(info, &known, sizeof(known), HOST_LEAST_CONTROLLER_INFO);
}

uint32_t host_controller_max_queues(const struct heddle_controller *controller)
{
	uint32_t count = HOST_MAX_QUEUES;

	list_for_each(struct host_path, path, &controller->paths, link) {
		if (host_path_is_attached(path))
			count = MIN(count, host_path_max_queues(path));
	}
	return count;
}

int heddle_path_get_info(const struct heddle_controller *controller, unsigned int index,
			 const struct heddle_namespace *ns, struct heddle_path_info *info)
{
	int result = -ENOENT;

	if (ns && ns->controller != controller)
		return -EINVAL;
	pthread_mutex_lock(&controller->context->lock);
	list_for_each(struct host_path, path, &controller->paths, link) {
		if (!path->removing && index-- == 0) {
			result = host_path_describe(path, ns, info);
			break;
		}
	}
	pthread_mutex_unlock(&controller->context->lock);
	return result;
}
