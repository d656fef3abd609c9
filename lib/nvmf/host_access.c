/* Whether a subsystem's rules let a connection in, and let it stay. */
#include "nvmf/host_access.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "nvmf/loopback.h"

static bool is_key(uint64_t serial, const char *name)
{
	return serial != 0 && serial == keyring_serial(name);
}

/* A key for one pair of names opens no other, and none once it has been taken away. */
static int check_tls(const struct tls_peer *peer, const struct subsystem *subsystem, const char *hostnqn,
		     struct error *error)
{
	const struct allowed_host *host = subsystem_find_host(subsystem, hostnqn);

	if (!peer && host && host->keys.psk[0])
		return error_set(error, -EACCES,
				 "the host has a psk, so it must use TLS on a secure_channel listener");
	if (!peer)
		return 0;
	if (strcmp(peer->names.hostnqn, hostnqn) != 0 || strcmp(peer->names.subnqn, subsystem->nqn) != 0)
		return error_set(error, -EACCES, "its TLS identity names another host or subsystem");
	if (host &&
	    (is_key(peer->key_serial, host->keys.psk) || is_key(peer->key_serial, host->previous.psk)))
		return 0;
	return error_set(error, -EACCES, "its psk has changed since the handshake");
}

static int check_user(struct queue *queue, const struct loopback_users *users, struct error *error)
{
	if (!users->is_limited || !nvme_traddr_is_loopback(queue->info.local.traddr))
		return 0;

	int result =
		queue->has_user ? 0 : loopback_find_user(&queue->info.local, &queue->info.peer, &queue->user);

	if (result == -ENOENT)
		return error_set(error, result,
				 "its local user is unknown, because the peer has disconnected, the "
				 "connection is not TCP, or Linux lacks tcp_diag");
	if (result < 0)
		return error_set_errno(error, result, "its user cannot be looked up");
	queue->has_user = true;
	if (queue->user == 0 || queue->user == geteuid())
		return 0;
	for (size_t i = 0; i < users->count; i++) {
		if (users->ids[i] == queue->user)
			return 0;
	}
	return error_set(error, -EACCES, "user %u is not among its loopback_users; see export --allow-user",
			 queue->user);
}

static int check_rules(struct queue *queue, const struct subsystem *subsystem, const char *hostnqn,
		       struct error *error)
{
	const struct allowed_host *host = subsystem_find_host(subsystem, hostnqn);

	if (check_tls(queue->tls_peer, subsystem, hostnqn, error) < 0)
		return error->code;
	if (!subsystem_host_allowed(subsystem, hostnqn))
		return error_set(error, -EACCES,
				 "the host is not on the subsystem's list of allowed hosts; see "
				 "nvmf_subsystem_add_host");
	if (host && (host->keys.dhchap[0] || host->keys.psk[0]))
		return 0;
	return check_user(queue, &subsystem->options.loopback_users, error);
}

/* A key that is missing must show here, since Linux gives a disk up after a failed authentication. */
int host_access_check_connect(struct queue *queue, const struct subsystem *subsystem, const char *hostnqn,
			      struct error *error)
{
	const struct allowed_host *host = subsystem_find_host(subsystem, hostnqn);

	if (check_rules(queue, subsystem, hostnqn, error) < 0)
		return error->code;
	if (host && host->keys.dhchap[0] && !keyring_get(host->keys.dhchap, AUTH_KEY_DHCHAP, error))
		return error->code;
	if (host && host->keys.dhchap_controller[0] &&
	    !keyring_get(host->keys.dhchap_controller, AUTH_KEY_DHCHAP, error))
		return error->code;
	return 0;
}

int host_access_check_queue(struct queue *queue, struct error *error)
{
	const struct controller *controller = queue->controller;
	const struct allowed_host *host = subsystem_find_host(controller->subsystem, controller->hostnqn);
	uint64_t proved = queue->dhchap_keys.host;

	if (host && host->keys.dhchap[0] && !is_key(proved, host->keys.dhchap) &&
	    !is_key(proved, host->previous.dhchap))
		return error_set(error, -EACCES, "it has not proved the host's present dhchap_key");
	return check_rules(queue, controller->subsystem, controller->hostnqn, error);
}

/* A queue that is still authenticating has its key checked when it has proved one. */
static int check_controller(const struct controller *controller, struct error *error)
{
	list_for_each(struct queue_info, info, &controller->queues, link) {
		struct queue *queue = queue_of_info(info);

		if (info->is_closing)
			continue;
		if (info->is_authenticating
			    ? check_rules(queue, controller->subsystem, controller->hostnqn, error)
			    : host_access_check_queue(queue, error))
			return error->code;
	}
	return 0;
}

void subsystem_close_refused(struct subsystem *subsystem, const char *hostnqn)
{
	struct error error;

	list_for_each_safe(struct controller, controller, &subsystem->controllers, link) {
		if ((!hostnqn || strcmp(controller->hostnqn, hostnqn) == 0) &&
		    check_controller(controller, &error) < 0)
			controller_close(controller, true, LOG_LEVEL_NOTICE, error.message);
	}
}

/* Some hosts authenticate only the admin queue again, so that one tells which keys a host has. */
bool subsystem_host_uses_key(const struct subsystem *subsystem, const char *hostnqn, const char *name)
{
	list_for_each(struct controller, controller, &subsystem->controllers, link) {
		const struct queue *admin = controller->admin;

		if (strcmp(controller->hostnqn, hostnqn) == 0 && admin->is_established &&
		    (is_key(admin->dhchap_keys.host, name) || is_key(admin->dhchap_keys.controller, name) ||
		     (admin->tls_peer && is_key(admin->tls_peer->key_serial, name))))
			return true;
	}
	return false;
}
