/* Authenticates a live admin queue again, with new keys. */
#include "host/path/reauth.h"

#include <string.h>

void host_copy_keys(struct dhchap_settings *settings, const struct dhchap_settings *keys)
{
	settings->host_key = keys->host_key;
	settings->controller_key = keys->controller_key;
}

void host_reauth_request(struct host_reauth *reauth, const struct dhchap_settings *keys, done_fn *done,
			 void *context)
{
	assert(!reauth->is_requested);
	*reauth =
		(struct host_reauth){ .is_requested = true, .keys = *keys, .done = done, .context = context };
}

static void finish(struct host_reauth *reauth, struct host_ctrlr *ctrlr, const struct error *error)
{
	assert(reauth->is_requested);
	if (!error)
		host_copy_keys(&ctrlr->settings.dhchap, &reauth->keys);
	explicit_bzero(&reauth->keys, sizeof(reauth->keys));
	reauth->is_requested = false;
	reauth->is_running = false;
	reauth->done(reauth->context, error);
}

static void end_transaction(struct host_sequence *sequence, struct error *error)
{
	struct host_ctrlr *ctrlr = sequence->ctrlr;
	bool has_failed = error && ctrlr->connect.auth->dhchap.failure;

	host_auth_free(&ctrlr->connect.auth);
	/* The target closes the connection next, and the caller's next change must not be tried on it. */
	if (has_failed)
		host_ctrlr_fail(ctrlr, error->code, "%s", error->message);
	if (error)
		host_prefix_address(&ctrlr->settings.endpoint.id, error);
	finish(sequence->context, ctrlr, error);
}

static void send_next(struct host_sequence *sequence);

static void command_done(struct host_sequence *sequence)
{
	struct error error;

	if (host_auth_complete(sequence->ctrlr->connect.auth, sequence->admin.status, &error) < 0)
		end_transaction(sequence, &error);
	else
		host_step_after(sequence, 1, send_next); /* In the next pass, so after the calculation. */
}

static void send_next(struct host_sequence *sequence)
{
	struct host_reauth *reauth = sequence->context;
	struct host_auth *auth = sequence->ctrlr->connect.auth;
	struct nvme_command command;
	struct error error;
	int result = host_auth_result(auth, &error);

	if (result != -EINPROGRESS) {
		end_transaction(sequence, result < 0 ? &error : NULL);
		return;
	}
	/* The target answers our failure message by closing the connection, which would hide the cause. */
	if (auth->dhchap.failure)
		host_auth_error(auth, &reauth->error);

	struct iovec data = dhchap_command(&auth->dhchap, &command);

	host_step(sequence, NULL, command, data, command_done);
}

void host_reauth_start(struct host_reauth *reauth, struct host_sequence *sequence)
{
	struct host_ctrlr *ctrlr = sequence->ctrlr;
	struct dhchap_settings *keys = &reauth->keys;
	struct error error;

	keys->hashes = ctrlr->settings.dhchap.hashes;
	keys->groups = ctrlr->settings.dhchap.groups;
	if (!keys->controller_key.type && !(keys->host_key.type && ctrlr->connect.is_authenticated)) {
		finish(reauth, ctrlr, NULL);
	} else if (host_auth_create(&ctrlr->poller, &ctrlr->settings, keys, &ctrlr->connect.auth, &error) <
		   0) {
		finish(reauth, ctrlr, &error);
	} else {
		reauth->is_running = true;
		host_sequence_begin(sequence, reauth, NULL);
		send_next(sequence);
	}
	host_poller_wake(&ctrlr->poller); /* If it has finished already, another sequence may be waiting. */
}

void host_reauth_finish_offline(struct host_reauth *reauth, struct host_ctrlr *ctrlr)
{
	struct error error;

	if (reauth->is_running)
		error_format(&error, -EKEYREJECTED, "the new keys were not accepted: %s",
			     reauth->error.code ? reauth->error.message : ctrlr->last_error.message);
	finish(reauth, ctrlr, reauth->is_running ? &error : NULL);
}
