/* The public calls on controllers and their paths. The service thread does the work that they start. */
#include "host/api/controller.h"

#include "host/identity.h"
#include "util/text.h"

/* Opens a path and hands it to the service thread; with its first path, the controller too. */
static int add_path(struct heddle_controller *controller, const struct host_settings *settings,
		    heddle_done_fn *done, void *user, struct error *error)
{
	struct heddle_context *context = host_context_of(controller);
	struct host_path *path;
	unsigned int slot;

	/* Checked before opening as well, since a device cannot be opened twice. */
	pthread_mutex_lock(&context->loop.lock);

	int result = host_subsystem_find_slot(&controller->subsystem, &settings->endpoint.id, &slot, error);

	pthread_mutex_unlock(&context->loop.lock);
	if (result < 0 || host_path_create(&controller->path_owner, settings, done, user, &path, error) < 0)
		return error->code;
	pthread_mutex_lock(&context->loop.lock);
	result = host_controller_add_path(controller, path, error);
	if (result == 0 && !list_is_linked(&controller->link))
		list_append(&context->controllers, &controller->link);
	pthread_mutex_unlock(&context->loop.lock);
	if (result < 0)
		host_path_free(path);
	return result;
}

static int export_path_error(const struct nvme_transport_id *id, struct error *cause,
			     struct heddle_error *error)
{
	host_prefix_address(id, cause);
	return host_export_error(error, cause);
}

static int start_controller(struct heddle_context *context, const struct host_settings *settings,
			    const struct heddle_connect_options *options, heddle_done_fn *done, void *user,
			    struct heddle_controller **controller, struct heddle_error *error)
{
	const struct nvme_transport_id *id = &settings->endpoint.id;
	struct heddle_controller *new =
		host_controller_create(&context->loop, &context->memory, &context->fences, settings, options);
	struct error cause;

	if (!new)
		return host_fail(error, -ENOMEM, "no memory for a controller");
	/* Set first, because `done` may run before this function returns. */
	*controller = new;
	if (host_choose_identity(new->subsystem.info.host_nqn, &new->subsystem.host_id, options, id, &cause) <
		    0 ||
	    add_path(new, settings, done, user, &cause) < 0) {
		*controller = NULL;
		host_controller_free(new);
		return export_path_error(id, &cause, error);
	}
	return 0;
}

int host_connect_controller(struct heddle_context *context, const struct host_settings *settings,
			    const struct heddle_connect_options *options,
			    struct heddle_controller **controller, struct heddle_error *error)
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
	struct heddle_context *context = host_context_of(controller);

	pthread_mutex_lock(&context->loop.lock);
	controller->close.done = done;
	controller->close.user = user;
	host_controller_close(controller);
	pthread_mutex_unlock(&context->loop.lock);
}

void heddle_disconnect(struct heddle_controller *controller)
{
	if (!controller)
		return;

	struct host_wait wait = { .context = host_context_of(controller) };

	heddle_disconnect_start(controller, host_wait_done, &wait);
	host_wait_for(&wait, NULL);
}

int heddle_controller_reset_start(struct heddle_controller *controller, heddle_done_fn *done, void *user,
				  struct heddle_error *error)
{
	struct error cause;

	pthread_mutex_lock(&controller->subsystem.loop->lock);

	int result = host_controller_reset(controller, done, user, &cause);

	pthread_mutex_unlock(&controller->subsystem.loop->lock);
	return result < 0 ? host_export_error(error, &cause) : 0;
}

int heddle_controller_reset(struct heddle_controller *controller, struct heddle_error *error)
{
	struct host_wait wait = { .context = host_context_of(controller) };
	int result = heddle_controller_reset_start(controller, host_wait_done, &wait, error);

	return result < 0 ? result : host_wait_for(&wait, error);
}

int heddle_controller_set_keys_start(struct heddle_controller *controller, const char *dhchap_key,
				     const char *dhchap_ctrlr_key, heddle_done_fn *done, void *user,
				     struct heddle_error *error)
{
	struct error cause;

	pthread_mutex_lock(&controller->subsystem.loop->lock);

	int result = host_controller_set_keys(controller, dhchap_key, dhchap_ctrlr_key, done, user, &cause);

	pthread_mutex_unlock(&controller->subsystem.loop->lock);
	return result < 0 ? host_export_error(error, &cause) : 0;
}

int heddle_controller_set_keys(struct heddle_controller *controller, const char *dhchap_key,
			       const char *dhchap_ctrlr_key, struct heddle_error *error)
{
	struct host_wait wait = { .context = host_context_of(controller) };
	int result = heddle_controller_set_keys_start(controller, dhchap_key, dhchap_ctrlr_key,
						      host_wait_done, &wait, error);

	return result < 0 ? result : host_wait_for(&wait, error);
}

static void complete_path(const struct heddle_controller *controller, struct nvme_transport_id *id)
{
	if (id->address.trtype != NVME_TRTYPE_PCIE && !id->subnqn[0])
		text_copy(id->subnqn, sizeof(id->subnqn), controller->settings.endpoint.id.subnqn);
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

	struct nvme_transport_id id = settings.endpoint.id;

	pthread_mutex_lock(&controller->subsystem.loop->lock);
	if (!options)
		settings = controller->settings;
	complete_path(controller, &id);
	pthread_mutex_unlock(&controller->subsystem.loop->lock);
	settings.endpoint.id = id;
	if (add_path(controller, &settings, done, user, &cause) < 0)
		return export_path_error(&settings.endpoint.id, &cause, error);
	return 0;
}

int heddle_path_add(struct heddle_controller *controller, const char *transport,
		    const struct heddle_connect_options *options, struct heddle_error *error)
{
	struct host_wait wait = { .context = host_context_of(controller) };
	int result = heddle_path_add_start(controller, transport, options, host_wait_done, &wait, error);

	return result < 0 ? result : host_wait_for(&wait, error);
}

static int remove_path(struct heddle_controller *controller, const struct nvme_transport_id *id,
		       struct error *error)
{
	struct host_path *path = host_subsystem_find_path(&controller->subsystem, id);

	if (!path)
		return error_set(error, -ENOENT, "the controller has no such path");
	list_for_each(struct host_path, other, &controller->subsystem.paths, link) {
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
	pthread_mutex_lock(&controller->subsystem.loop->lock);
	complete_path(controller, &id);

	int result = remove_path(controller, &id, &cause);

	pthread_mutex_unlock(&controller->subsystem.loop->lock);
	return result < 0 ? export_path_error(&id, &cause, error) : 0;
}

int heddle_controller_set_policy(struct heddle_controller *controller, enum heddle_policy policy)
{
	if ((unsigned int)policy > HEDDLE_POLICY_QUEUE_DEPTH)
		return -EINVAL;
	atomic_store(&controller->subsystem.policy, policy);
	return 0;
}

int heddle_controller_get_info(const struct heddle_controller *controller,
			       struct heddle_controller_info *info)
{
	pthread_mutex_lock(&controller->subsystem.loop->lock);

	struct heddle_controller_info known = controller->subsystem.info;

	known.max_queues = host_subsystem_max_queues(&controller->subsystem);
	pthread_mutex_unlock(&controller->subsystem.loop->lock);
	return sized_export(info, &known, sizeof(known), HOST_MIN_SIZE_CONTROLLER_INFO);
}

static enum heddle_path_state path_state(const struct host_path *path)
{
	if (path->adding || path->ctrlr.state == HOST_CTRLR_CONNECTING ||
	    path->ctrlr.state == HOST_CTRLR_INITIALIZING)
		return HEDDLE_PATH_CONNECTING;
	if (path->ctrlr.state == HOST_CTRLR_LIVE)
		return HEDDLE_PATH_LIVE;
	return path->reconnect.is_lost ? HEDDLE_PATH_LOST : HEDDLE_PATH_WAITING;
}

static int describe_path(const struct host_path *path, const struct heddle_namespace *ns,
			 struct heddle_path_info *info)
{
	struct heddle_path_info known = {
		.state = path_state(path),
		.ana_state = ns ? atomic_load(&ns->ana_state[path->slot]) : HEDDLE_ANA_ABSENT,
		.controller_id = path->ctrlr.id,
		.keep_alive_ms = (uint32_t)(path->keep_alive.granted / MILLISECOND),
		.reconnects = path->reconnects,
		.last_error = path->ctrlr.last_error,
	};

	text_copy(known.transport, sizeof(known.transport), path->name);
	return sized_export(info, &known, sizeof(known), HOST_MIN_SIZE_PATH_INFO);
}

int heddle_path_get_info(const struct heddle_controller *controller, unsigned int index,
			 const struct heddle_namespace *ns, struct heddle_path_info *info)
{
	int result = -ENOENT;

	if (ns && ns->subsystem != &controller->subsystem)
		return -EINVAL;
	pthread_mutex_lock(&controller->subsystem.loop->lock);
	list_for_each(struct host_path, path, &controller->subsystem.paths, link) {
		if (!path->removing && index-- == 0) {
			result = describe_path(path, ns, info);
			break;
		}
	}
	pthread_mutex_unlock(&controller->subsystem.loop->lock);
	return result;
}
