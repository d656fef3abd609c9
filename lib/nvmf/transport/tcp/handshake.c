/*
 * The TLS handshake before ICReq. When the host has named its key, the handshake leaves the reactor: the
 * control thread finds the key, and a worker does the key exchange.
 */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "nvmf/handshake_crypto.h"
#include "nvmf/incident.h"
#include "nvmf/transport/tcp/connection.h"

struct handshake {
	struct connection *connection;
	struct message message;
	struct handshake_crypto crypto;
	size_t offer; /* The first whose identity has a key. */
	struct psk_candidates candidates;
	bool has_previous_key; /* The first hello showed it, and a second one cannot. */
	struct error refusal;  /* Its code is 0 if the key was found. */
	struct tls_peer peer;
};

bool handshake_create(struct connection *connection, struct tls_context *context)
{
	connection->handshake = calloc(1, sizeof(*connection->handshake));
	connection->tls = tls_create(context, NULL);
	if (!connection->handshake || !connection->tls)
		return false;
	connection->handshake->connection = connection;
	connection->queue.tls_peer = &connection->handshake->peer;
	return true;
}

static void continue_handshake(struct connection *connection);

static void resume_on_reactor(struct message *message)
{
	struct handshake *handshake = container_of(message, struct handshake, message);
	struct connection *connection = handshake->connection;
	struct queue *queue = &connection->queue;

	if (!queue->is_closing && reactor_watch(queue->reactor, &connection->watch, EPOLLIN) < 0)
		queue_close(queue, LOG_LEVEL_ERROR, "there is no memory to watch it");
	if (!queue->is_closing)
		continue_handshake(connection);
	queue_put(queue);
}

static void exchange_keys(struct handshake_crypto *crypto)
{
	struct handshake *handshake = container_of(crypto, struct handshake, crypto);

	tls_answer(handshake->connection->tls, handshake->offer, &handshake->candidates);
}

static void send_back(struct handshake_crypto *crypto)
{
	struct handshake *handshake = container_of(crypto, struct handshake, crypto);

	explicit_bzero(&handshake->candidates, sizeof(handshake->candidates));
	reactor_send(handshake->connection->queue.reactor, &handshake->message, resume_on_reactor);
}

static int find_key_of_offer(struct handshake *handshake, const char *identity)
{
	struct psk_candidates *candidates = &handshake->candidates;

	handshake->has_previous_key =
		subsystems_find_psk(identity, true, candidates, &handshake->peer, &handshake->refusal) == 0 &&
		(handshake->has_previous_key ||
		 tls_binder_matches(handshake->connection->tls, handshake->offer, candidates));
	if (handshake->has_previous_key)
		return 0;
	return subsystems_find_psk(identity, false, candidates, &handshake->peer, &handshake->refusal);
}

static void find_key(struct message *message)
{
	struct handshake *handshake = container_of(message, struct handshake, message);
	struct connection *connection = handshake->connection;
	const char *identity;
	int result = -ENOKEY;

	handshake->crypto = (struct handshake_crypto){ .queue = &connection->queue,
						       .run = exchange_keys,
						       .done = send_back };
	for (size_t i = 0; result < 0 && (identity = tls_offered_identity(connection->tls, i)); i++) {
		handshake->offer = i;
		result = find_key_of_offer(handshake, identity);
	}
	handshake->refusal.code = result;
	if (result < 0)
		tls_answer(connection->tls, 0, NULL);
	if (result < 0 || connection->queue.info.is_closing)
		send_back(&handshake->crypto);
	else
		handshake_crypto_submit(&handshake->crypto);
}

static void refuse(struct connection *connection, const struct error *error)
{
	const struct handshake *handshake = connection->handshake;
	bool is_anonymous = !handshake->peer.names.hostnqn[0];
	struct queue *queue = &connection->queue;

	if (handshake->refusal.code || !is_anonymous)
		incident_count(TOTAL_TLS_FAILURES);
	if (handshake->refusal.code)
		queue_close(queue, LOG_LEVEL_WARNING, "refused TLS: %s", handshake->refusal.message);
	else
		queue_close(queue,
			    is_anonymous && error->code == -ECONNRESET ? LOG_LEVEL_INFO : LOG_LEVEL_WARNING,
			    "%s", error->message);
}

static void continue_handshake(struct connection *connection)
{
	struct queue *queue = &connection->queue;
	struct error error;
	int result = tls_handshake(connection->tls, connection->watch.fd, &error);

	if (result == TLS_WANTS_KEY) {
		reactor_unwatch(queue->reactor, &connection->watch);
		queue->references++;
		reactor_send(runtime_control(), &connection->handshake->message, find_key);
	} else if (result == 0) {
		connection_end_handshake(connection);
	} else if (result != -EINPROGRESS) {
		refuse(connection, &error);
	} else if (reactor_change_watch(queue->reactor, &connection->watch,
					tls_has_backlog(connection->tls) ? EPOLLIN | EPOLLOUT : EPOLLIN) <
		   0) {
		queue_close(queue, LOG_LEVEL_ERROR, "there is no memory to watch it");
	}
}

void handshake_on_ready(struct watch *watch, uint32_t events)
{
	continue_handshake(container_of(watch, struct connection, watch));
}
