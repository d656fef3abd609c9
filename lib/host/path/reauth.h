/*
 * A change of a controller's DH-HMAC-CHAP keys. A live controller authenticates its admin queue again with
 * the new keys. Its I/O queues stay as they are. Under the lock.
 */
#pragma once

#include "host/path/sequence.h"

struct host_reauth {
	bool is_requested; /* Until `done` is called. */
	bool is_running;
	struct dhchap_settings keys;
	struct error error; /* Why we have rejected the controller, if we have. */
	done_fn *done;
	void *context;
};

/* Replaces the two keys of `settings`, and leaves its hashes and groups. */
void host_copy_keys(struct dhchap_settings *settings, const struct dhchap_settings *keys);

/* Any thread. `done` is called on the service thread, with the lock held. */
void host_reauth_request(struct host_reauth *reauth, const struct dhchap_settings *keys, done_fn *done,
			 void *context);

/* Carries out the request on a live controller. */
void host_reauth_start(struct host_reauth *reauth, struct host_sequence *sequence);

/* Ends the request without a command. A running one fails; otherwise the next Connect uses the keys. */
void host_reauth_finish_offline(struct host_reauth *reauth, struct host_ctrlr *ctrlr);
