/* Moves the messages of lib/auth. They are calculated in a notice, so without the context's lock. */
#include "host/authenticate.h"

#include <stdlib.h>
#include <string.h>

#include "host/controller.h"

struct host_authentication {
	struct host_work calculation;
	struct host_path *path;
	struct dhchap dhchap;
};

void host_authentication_free(struct host_qpair *qpair)
{
	if (!qpair->authentication)
		return;
	list_remove_if_linked(&qpair->authentication->calculation.link);
	dhchap_end(&qpair->authentication->dhchap);
	free(qpair->authentication);
	qpair->authentication = NULL;
}

/* Only the service thread frees a qpair, and this is that thread. */
static void calculate(struct host_work *work)
{
	struct host_authentication *authentication =
		container_of(work, struct host_authentication, calculation);
	struct host_path *path = authentication->path;

	dhchap_received(&authentication->dhchap, DHCHAP_MESSAGE_SIZE);
	pthread_mutex_lock(&path->controller->context->lock);
	host_path_wake(path);
	pthread_mutex_unlock(&path->controller->context->lock);
}

static int begin(struct host_qpair *qpair, struct host_path *path, const struct dhchap_settings *settings,
		 struct error *error)
{
	struct host_authentication *new = calloc(1, sizeof(*new));

	if (!new)
		return error_set(error, -ENOMEM, "no memory for authentication");
	new->calculation.run = calculate;
	new->path = path;
	dhchap_begin_host(&new->dhchap, settings, path->controller->info.host_nqn,
			  path->settings.endpoint.id.subnqn);
	qpair->authentication = new;
	return 0;
}

static int explain(const struct host_authentication *authentication, struct error *error)
{
	return error_set(error, -EKEYREJECTED, "authentication of host %s failed: %s",
			 authentication->path->controller->info.host_nqn, authentication->dhchap.failure);
}

/* A command has completed. A message that it has brought is calculated before the path's next service. */
static int take_status(struct host_authentication *authentication, enum nvme_status status,
		       struct error *error)
{
	struct dhchap *dhchap = &authentication->dhchap;

	if (nvme_status_code(status) != NVME_STATUS_SUCCESS) {
		if (dhchap->failure)
			return explain(authentication, error);
		return error_set(
			error, -EKEYREJECTED,
			"the target refused to authenticate (%s): check that it has keys for host %s",
			nvme_fabrics_status_name(status), authentication->path->controller->info.host_nqn);
	}
	if (dhchap->action == DHCHAP_SEND)
		dhchap_sent(dhchap);
	else
		host_context_post(authentication->path->controller->context, &authentication->calculation);
	return 0;
}

static bool awaits_calculation(const struct host_authentication *authentication)
{
	return list_is_linked(&authentication->calculation.link);
}

/* -EINPROGRESS while there is a command to send. */
static int outcome(const struct host_authentication *authentication, struct error *error)
{
	if (authentication->dhchap.action == DHCHAP_FAILED)
		return explain(authentication, error);
	return authentication->dhchap.action == DHCHAP_DONE ? 0 : -EINPROGRESS;
}

/* After Connect */

static int await_command(struct host_qpair *qpair, struct error *error)
{
	int result = qpair->transport->poll(qpair->queue, error);
	const struct host_request *request = host_qpair_reap(qpair);

	/* A target closes the connection after a failure, whose message must still be read. */
	if (request)
		return take_status(qpair->authentication, request->status, error);
	if (result < 0 && qpair->authentication->dhchap.failure)
		return explain(qpair->authentication, error);
	/* nvmet may close before it has sent Failure1. */
	if (result == -ECONNRESET)
		return error_set(
			error, -EKEYREJECTED,
			"the target closed the connection during authentication: check the keys of host %s",
			qpair->authentication->path->controller->info.host_nqn);
	return result < 0 ? result : -EINPROGRESS;
}

int host_authenticate(struct host_qpair *qpair, struct host_path *path, struct error *error)
{
	int result = qpair->authentication ? 0 : begin(qpair, path, &path->settings.dhchap, error);

	if (result == 0 && qpair->in_flight > 0)
		result = await_command(qpair, error);
	if (result < 0)
		return result;
	if (awaits_calculation(qpair->authentication))
		return -EINPROGRESS;
	result = outcome(qpair->authentication, error);
	if (result == -EINPROGRESS) {
		struct nvme_command command;
		struct iovec data = dhchap_command(&qpair->authentication->dhchap, &command);

		host_qpair_send_one(qpair, &command, data);
	} else if (result == 0) {
		host_authentication_free(qpair);
		qpair->is_authenticated = true;
	}
	return result;
}

/* With new keys. I/O queues have proved the old ones, which a target has no reason to doubt later. */

static void adopt_keys(struct dhchap_settings *settings, const struct heddle_controller *controller)
{
	settings->host_key = controller->new_keys.host_key;
	settings->controller_key = controller->new_keys.controller_key;
}

static void end_change(struct host_path *path, const struct error *error)
{
	if (error)
		path->controller->keys_error = *error;
	else
		adopt_keys(&path->settings.dhchap, path->controller);
	path->keys_wanted = false;
	path->proves_keys = false;
}

static void take_step(struct host_path *path);

static void end_steps(struct host_path *path, struct error *error)
{
	bool has_failed = error && path->admin.authentication->dhchap.failure;

	host_authentication_free(&path->admin);
	/* The target closes the connection next, and the caller's next change must not be tried on it. */
	if (has_failed)
		host_path_fail(path, error->code, "%s", error->message);
	if (error)
		host_path_name_error(&path->settings.endpoint.id, error);
	end_change(path, error);
}

static void step_done(struct host_path *path)
{
	struct error error;

	if (take_status(path->admin.authentication, path->steps.admin.status, &error) < 0)
		end_steps(path, &error);
	else
		host_step_after(path, 1, take_step); /* In the next pass, so after the calculation. */
}

static void take_step(struct host_path *path)
{
	struct nvme_command command;
	struct error error;
	int result = outcome(path->admin.authentication, &error);

	if (result != -EINPROGRESS) {
		end_steps(path, result < 0 ? &error : NULL);
		return;
	}
	/* The target answers our failure by closing the connection, which would hide the cause. */
	if (path->admin.authentication->dhchap.failure)
		explain(path->admin.authentication, &path->controller->keys_error);

	struct iovec data = dhchap_command(&path->admin.authentication->dhchap, &command);

	host_step(path, NULL, command, data, step_done);
}

void host_keys_prove(struct host_path *path)
{
	struct dhchap_settings *keys = &path->controller->new_keys;
	struct error error;

	keys->hashes = path->settings.dhchap.hashes;
	keys->groups = path->settings.dhchap.groups;
	if (!keys->controller_key.type && !(keys->host_key.type && path->admin.is_authenticated)) {
		end_change(path, NULL);
	} else if (begin(&path->admin, path, keys, &error) < 0) {
		end_change(path, &error);
	} else {
		path->proves_keys = true;
		take_step(path);
	}
	host_path_wake(path); /* If there are no steps, it may have others to take. */
}

void host_keys_settle(struct host_path *path)
{
	const struct error *known = &path->controller->keys_error;
	struct error error;

	if (path->proves_keys)
		error_format(&error, -EKEYREJECTED, "the new keys were not accepted: %s",
			     known->code ? known->message : path->last_error.message);
	end_change(path, path->proves_keys ? &error : NULL);
}

void host_keys_review(struct heddle_controller *controller)
{
	if (!controller->keys_change)
		return;
	list_for_each(struct host_path, path, &controller->paths, link) {
		if (path->keys_wanted)
			return;
	}
	if (!controller->keys_error.code)
		adopt_keys(&controller->settings.dhchap, controller);
	explicit_bzero(&controller->new_keys, sizeof(controller->new_keys));
	host_operation_end(controller->context, controller->keys_change,
			   controller->keys_error.code ? &controller->keys_error : NULL);
	controller->keys_change = NULL;
}

static int order_change(struct heddle_controller *controller, const char *host_key,
			const char *controller_key, heddle_done_fn *done, void *user, struct error *error)
{
	if (controller->keys_change)
		return error_set(error, -EBUSY, "the keys for %s are being changed already",
				 controller->info.subsystem_nqn);
	if (host_read_keys(&controller->new_keys, host_key, controller_key, error) < 0)
		return error->code;
	controller->keys_change = host_operation_create(done, user);
	if (!controller->keys_change)
		return error_set(error, -ENOMEM, "no memory for a change of keys");
	controller->keys_error.code = 0;
	list_for_each(struct host_path, path, &controller->paths, link) {
		path->keys_wanted = host_path_is_fabrics(path);
		host_path_wake(path);
	}
	return 0;
}

int heddle_controller_set_keys_start(struct heddle_controller *controller, const char *dhchap_key,
				     const char *dhchap_ctrlr_key, heddle_done_fn *done, void *user,
				     struct heddle_error *error)
{
	struct error cause;

	pthread_mutex_lock(&controller->context->lock);

	int result = order_change(controller, dhchap_key, dhchap_ctrlr_key, done, user, &cause);

	if (!controller->keys_change)
		explicit_bzero(&controller->new_keys, sizeof(controller->new_keys));
	pthread_mutex_unlock(&controller->context->lock);
	return result < 0 ? host_export_error(error, &cause) : 0;
}

int heddle_controller_set_keys(struct heddle_controller *controller, const char *dhchap_key,
			       const char *dhchap_ctrlr_key, struct heddle_error *error)
{
	struct host_wait wait = { .context = controller->context };
	int result = heddle_controller_set_keys_start(controller, dhchap_key, dhchap_ctrlr_key,
						      host_wait_done, &wait, error);

	return result < 0 ? result : host_wait_for(&wait, error);
}
