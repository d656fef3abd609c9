/* Carries the messages of lib/auth in Authentication Send and Receive commands. */
#include "host/qpair/auth.h"

#include <errno.h>
#include <stdlib.h>

/* Only the service thread frees a transaction, and this runs on that thread. */
static void calculate(struct host_work *work)
{
	struct host_auth *auth = container_of(work, struct host_auth, calculation);

	dhchap_received(&auth->dhchap, DHCHAP_MESSAGE_SIZE);
	pthread_mutex_lock(&auth->poller->loop->lock);
	host_poller_wake(auth->poller);
	pthread_mutex_unlock(&auth->poller->loop->lock);
}

int host_auth_create(struct host_poller *poller, const struct host_settings *settings,
		     const struct dhchap_settings *keys, struct host_auth **auth, struct error *error)
{
	struct host_auth *new = calloc(1, sizeof(*new));

	if (!new)
		return error_set(error, -ENOMEM, "no memory for authentication");
	new->calculation.run = calculate;
	new->poller = poller;
	new->host_nqn = settings->endpoint.host_nqn;
	dhchap_begin_host(&new->dhchap, keys, new->host_nqn, settings->endpoint.id.subnqn);
	*auth = new;
	return 0;
}

void host_auth_free(struct host_auth **auth)
{
	if (!*auth)
		return;
	list_remove_if_linked(&(*auth)->calculation.link);
	dhchap_end(&(*auth)->dhchap);
	free(*auth);
	*auth = NULL;
}

int host_auth_error(const struct host_auth *auth, struct error *error)
{
	return error_set(error, -EKEYREJECTED, "authentication of host %s failed: %s", auth->host_nqn,
			 auth->dhchap.failure);
}

int host_auth_complete(struct host_auth *auth, enum nvme_status status, struct error *error)
{
	struct dhchap *dhchap = &auth->dhchap;

	if (nvme_status_code(status) != NVME_STATUS_SUCCESS) {
		if (dhchap->failure)
			return host_auth_error(auth, error);
		return error_set(
			error, -EKEYREJECTED,
			"the target refused to authenticate (%s): check that it has keys for host %s",
			nvme_fabrics_status_name(status), auth->host_nqn);
	}
	if (dhchap->action == DHCHAP_SEND)
		dhchap_sent(dhchap);
	else
		host_loop_defer(auth->poller->loop, &auth->calculation);
	return 0;
}

int host_auth_result(const struct host_auth *auth, struct error *error)
{
	if (auth->dhchap.action == DHCHAP_FAILED)
		return host_auth_error(auth, error);
	return auth->dhchap.action == DHCHAP_DONE ? 0 : -EINPROGRESS;
}

static int await_command(struct host_auth *auth, struct host_qpair *qpair, struct error *error)
{
	int result = qpair->transport->poll(qpair->queue, error);
	const struct host_request *request = host_qpair_reap(qpair);

	/* A target closes the connection after a failure, whose message must still be read. */
	if (request)
		return host_auth_complete(auth, request->status, error);
	if (result < 0 && auth->dhchap.failure)
		return host_auth_error(auth, error);
	/* nvmet may close before it has sent Failure1. */
	if (result == -ECONNRESET)
		return error_set(
			error, -EKEYREJECTED,
			"the target closed the connection during authentication: check the keys of host %s",
			auth->host_nqn);
	return result < 0 ? result : -EINPROGRESS;
}

int host_auth_poll(struct host_auth *auth, struct host_qpair *qpair, struct error *error)
{
	int result = qpair->in_flight > 0 ? await_command(auth, qpair, error) : 0;

	if (result < 0)
		return result;
	if (list_is_linked(&auth->calculation.link))
		return -EINPROGRESS;
	result = host_auth_result(auth, error);
	if (result == -EINPROGRESS) {
		struct nvme_command command;
		struct iovec data = dhchap_command(&auth->dhchap, &command);

		host_qpair_send_one(qpair, &command, data);
	}
	return result;
}
