/* Authentication Send and Receive: DH-HMAC-CHAP on one queue, after Connect or at any time later. */
#include <stdlib.h>
#include <string.h>

#include "auth/dhchap.h"
#include "nvmf/command/fabrics.h"
#include "nvmf/handshake_crypto.h"
#include "nvmf/host_access.h"
#include "nvmf/incident.h"

/* Hosts ask for 4 KiB. An unauthenticated peer must not be able to take large buffers. */
#define MAX_ALLOCATION_LENGTH (16 * KIB)

_Static_assert(MAX_ALLOCATION_LENGTH <= GROUP_MAX_SMALL_BUFFERS * BDEV_SMALL_BUFFER,
	       "handshakes have a share of the small pool only");

/* A transaction under way. The control thread's, except while it is calculated. */
struct authentication {
	struct handshake_crypto crypto;
	struct request *request; /* The Send that is being calculated. */
	struct dhchap dhchap;
	struct dhchap_serials keys;
	struct dhchap_serials previous_keys;
};

void authentication_drop(struct queue *queue)
{
	if (queue->authentication)
		dhchap_end(&queue->authentication->dhchap);
	free(queue->authentication);
	queue->authentication = NULL;
}

static void log_refusal(const struct queue *queue, const char *reason)
{
	char peer[NVME_ADDRESS_TEXT_SIZE];

	log_limited(LOG_LEVEL_WARNING, "refused host %s at %s on subsystem %s, queue %u: %s",
		    queue->controller->hostnqn, nvme_address_format(&queue->info.peer, peer),
		    queue->controller->subsystem->nqn, queue->info.qid, reason);
	incident_count(TOTAL_DHCHAP_FAILURES);
	incident_note(INCIDENT_REFUSED, &queue->info.peer, queue->controller->hostnqn,
		      queue->controller->subsystem->nqn, reason);
}

static enum nvme_status log_early_command(struct request *request)
{
	log_refusal(request->queue, "it sent a command before it had authenticated");
	return request->status;
}

void authentication_refuse_command(struct request *request)
{
	request_run_on_control(request, log_early_command, request_respond);
}

/* A queue that has authenticated before only loses the transaction, unless that has failed. */
static void miss_deadline(struct timer *timer)
{
	struct queue *queue = container_of(timer, struct queue, connect_deadline);

	if (queue->authentication->request)
		reactor_start_timer(runtime_control(), timer, SECOND, miss_deadline);
	else if (queue->authentication->dhchap.failure)
		queue_request_close(queue, false);
	else
		authentication_drop(queue);
}

/* Returns its serial. */
static uint64_t copy_key(struct auth_key *key, const char *name)
{
	struct error ignored;
	const struct keyring_entry *entry = name[0] ? keyring_get(name, AUTH_KEY_DHCHAP, &ignored) : NULL;

	if (entry)
		*key = entry->key;
	return entry ? entry->serial : 0;
}

/* Where only one of the two sets has a controller key, that one serves both. */
static void copy_keys(struct authentication *authentication, struct dhchap_settings *settings,
		      const struct allowed_host *host)
{
	const char *present = host->keys.dhchap_controller;
	const char *previous = host->previous.dhchap_controller;

	authentication->keys = (struct dhchap_serials){
		copy_key(&settings->host_key, host->keys.dhchap),
		copy_key(&settings->controller_key, present[0] ? present : previous),
	};
	authentication->previous_keys = (struct dhchap_serials){
		copy_key(&settings->previous_host_key, host->previous.dhchap),
		copy_key(&settings->previous_controller_key, previous[0] ? previous : present),
	};
}

/* With the keys of this moment, so that a change of keys never meets half a transaction. */
static bool begin(struct queue *queue)
{
	const struct controller *controller = queue->controller;
	const struct allowed_host *host = subsystem_find_host(controller->subsystem, controller->hostnqn);
	struct dhchap_settings settings = { .hashes = target_options()->dhchap_hashes,
					    .groups = target_options()->dhchap_groups };

	authentication_drop(queue);
	if (!queue->info.is_authenticating)
		timer_stop(&queue->connect_deadline);
	queue->authentication = calloc(1, sizeof(*queue->authentication));
	if (!queue->authentication)
		return false;
	if (host)
		copy_keys(queue->authentication, &settings, host);
	dhchap_begin_controller(&queue->authentication->dhchap, &settings, controller->hostnqn,
				controller->subsystem->nqn);
	explicit_bzero(&settings, sizeof(settings));
	if (!queue->info.is_authenticating)
		reactor_start_timer(runtime_control(), &queue->connect_deadline,
				    QUEUE_HANDSHAKE_SECONDS * SECOND, miss_deadline);
	return true;
}

static void open_queue(struct request *request)
{
	struct queue *queue = request->queue;

	queue->state = queue->qid ? QUEUE_IO : QUEUE_ADMIN;
	request_complete(request, request->status);
}

/* A failure ends the connection, so each guess at a key costs a new one. */
static void close_queue(struct request *request, enum nvme_status status)
{
	struct queue *queue = request->queue;

	request_reply(request, status);
	queue_request_close(queue, true);
}

static void succeed(struct request *request)
{
	struct queue *queue = request->queue;
	const struct authentication *done = queue->authentication;
	struct error error;

	/* Until now it had no claim to its ID, so that an unauthenticated peer could not occupy that. */
	if (queue->info.is_authenticating && controller_find_queue(queue->controller, queue->info.qid)) {
		log_refusal(queue, "that queue exists already");
		close_queue(request, NVME_STATUS_COMMAND_SEQUENCE_ERROR);
		return;
	}
	queue->dhchap_keys = done->dhchap.has_previous_keys ? done->previous_keys : done->keys;
	if (!done->dhchap.is_two_way)
		queue->dhchap_keys.controller = 0;
	/* The key may have been revoked since the transaction began. */
	if (host_access_check_queue(queue, &error) < 0) {
		log_refusal(queue, error.message);
		close_queue(request, NVME_STATUS_AUTHENTICATION_REQUIRED);
		return;
	}
	queue->info.hash = done->dhchap.hash;
	queue->info.group = done->dhchap.group;
	authentication_drop(queue);
	queue_set_connected(queue);
	request->resume = open_queue;
	request_reply(request, NVME_STATUS_SUCCESS);
}

/*
 * Linux takes a new host key and a new controller key in two writes, and authenticates after each. After the
 * first it rejects our proof. It would do the same on a new connection, and then give the disk up.
 */
static bool is_between_keys(const struct queue *queue)
{
	const struct authentication *failed = queue->authentication;

	return !queue->info.is_authenticating && failed->dhchap.is_host_proved &&
	       failed->keys.controller != failed->previous_keys.controller;
}

/* Answers the command that has moved a message. */
static void finish_request(struct request *request)
{
	enum dhchap_action action = request->queue->authentication->dhchap.action;

	if (action == DHCHAP_DONE) {
		succeed(request);
	} else if (action != DHCHAP_FAILED) {
		request_reply(request, NVME_STATUS_SUCCESS);
	} else if (is_between_keys(request->queue)) {
		timer_stop(&request->queue->connect_deadline);
		authentication_drop(request->queue);
		request_reply(request, NVME_STATUS_SUCCESS);
	} else {
		close_queue(request, NVME_STATUS_SUCCESS);
	}
}

static void calculate(struct handshake_crypto *crypto)
{
	struct authentication *authentication = container_of(crypto, struct authentication, crypto);

	dhchap_received(&authentication->dhchap, authentication->request->length);
}

static void calculated(struct handshake_crypto *crypto)
{
	struct authentication *authentication = container_of(crypto, struct authentication, crypto);
	struct request *request = authentication->request;

	authentication->request = NULL;
	if (authentication->dhchap.failure && !is_between_keys(request->queue))
		log_refusal(request->queue, authentication->dhchap.failure);
	if (request->queue->info.is_closing)
		request_run_handler(request); /* It cancels. */
	else
		finish_request(request);
}

static enum nvme_status out_of_turn(struct request *request)
{
	log_refusal(request->queue, "it sent an authentication command out of turn");
	return REQUEST_SET_ERROR(request, NVME_STATUS_COMMAND_SEQUENCE_ERROR, fctype);
}

static enum nvme_status send_on_control(struct request *request)
{
	struct queue *queue = request->queue;
	struct authentication *current = queue->authentication;
	struct nvme_auth_header header;

	request_read_data(request, 0, &header, sizeof(header));

	bool negotiates = header.auth_type == NVME_AUTH_TYPE_COMMON && header.auth_id == NVME_AUTH_NEGOTIATE;

	if (current && (current->request || current->dhchap.failure))
		return out_of_turn(request);
	/* Only a host that is known may start over. */
	if (negotiates && (!current || !queue->info.is_authenticating) && !begin(queue))
		return NVME_STATUS_INTERNAL_ERROR;
	current = queue->authentication;
	if (!current || current->dhchap.action != DHCHAP_RECEIVE)
		return out_of_turn(request);
	request_read_data(request, 0, &current->dhchap.message, request->length);
	current->request = request;
	current->crypto = (struct handshake_crypto){ .queue = queue, .run = calculate, .done = calculated };
	handshake_crypto_submit(&current->crypto);
	return REQUEST_PENDING;
}

static enum nvme_status receive_on_control(struct request *request)
{
	struct authentication *current = request->queue->authentication;
	struct iov_cursor cursor = { request->iov, 0 };

	if (!current || current->request || current->dhchap.action != DHCHAP_SEND)
		return out_of_turn(request);
	if (request->length < current->dhchap.length) {
		log_refusal(request->queue, "it left no room for the authentication message");
		return REQUEST_BAD_FIELD(request, authentication.length);
	}
	iov_scatter(&cursor, &current->dhchap.message, current->dhchap.length);
	iov_zero(&cursor, request->length - current->dhchap.length);
	dhchap_sent(&current->dhchap);
	finish_request(request);
	return REQUEST_PENDING;
}

static enum nvme_status parse(struct request *request)
{
	const struct nvme_command_authentication *fields = &request->command.authentication;
	bool sends = request->command.fctype == NVME_FABRICS_AUTHENTICATION_SEND;
	uint32_t length = from_le32(fields->length);

	if (request->queue->state < QUEUE_AUTHENTICATING)
		return REQUEST_SET_ERROR(request, NVME_STATUS_COMMAND_SEQUENCE_ERROR, fctype);
	if (fields->secp != NVME_SECP_AUTHENTICATION)
		return REQUEST_BAD_FIELD(request, authentication.secp);
	if (fields->spsp0 != NVME_AUTH_SPSP || fields->spsp1 != NVME_AUTH_SPSP)
		return REQUEST_BAD_FIELD(request, authentication.spsp0);
	if (length < sizeof(struct nvme_auth_failure) ||
	    length > (sends ? DHCHAP_MESSAGE_SIZE : MAX_ALLOCATION_LENGTH))
		return REQUEST_BAD_FIELD(request, authentication.length);
	return request_expect_length(request, length);
}

static void execute_send(struct request *request)
{
	request_run_on_control(request, send_on_control, NULL);
}

static void execute_receive(struct request *request)
{
	request_run_on_control(request, receive_on_control, NULL);
}

const struct command_type authentication_send_command = { .parse = parse, .execute = execute_send };
const struct command_type authentication_receive_command = { .parse = parse, .execute = execute_receive };
