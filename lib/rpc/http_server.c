/* Our acceptor takes the clients, and the library's epoll descriptor and timeout drive the rest. */
#include "rpc/http_server.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "util/log.h"
#include "util/text.h"

/* TLS 1.2 and later, in GnuTLS's words. */
#define TLS_PRIORITIES "NORMAL:-VERS-TLS1.0:-VERS-TLS1.1"

struct http_client {
	struct list link; /* In `untrusted` or in `idle`, or in neither during a trusted request. */
	int fd;
	bool is_evicted;
};

int http_parse_address(const char *text, union socket_address *address, struct error *error)
{
	struct nvme_address parts = { 0 };
	const char *colon = strrchr(text, ':');
	bool bracketed = text[0] == '[' && colon && colon[-1] == ']';

	if (colon) {
		snprintf(parts.traddr, sizeof(parts.traddr), "%.*s", (int)(colon - text) - 2 * bracketed,
			 text + bracketed);
		text_copy(parts.trsvcid, sizeof(parts.trsvcid), colon + 1);
		parts.adrfam = bracketed ? NVME_ADRFAM_IPV6 : NVME_ADRFAM_IPV4;
	}

	int result = colon ? socket_address_from_nvme(address, &parts, error) : -EINVAL;

	if (result == -ENOMEM)
		return result;
	if (result < 0 || address->ipv4.sin_port == 0)
		return error_set(error, -EINVAL,
				 "it is not a numeric address and a port, such as 127.0.0.1:9420");
	return 0;
}

enum MHD_Result http_respond(struct MHD_Connection *connection, unsigned int status, const char *content_type,
			     const char *body, size_t length, const char *header, const char *value)
{
	struct MHD_Response *response =
		MHD_create_response_from_buffer(length, (void *)body, MHD_RESPMEM_MUST_COPY);

	if (!response)
		return MHD_NO;

	bool is_queued = MHD_add_response_header(response, MHD_HTTP_HEADER_CONTENT_TYPE, content_type) &&
			 (!header || MHD_add_response_header(response, header, value)) &&
			 MHD_queue_response(connection, status, response);

	MHD_destroy_response(response);
	return is_queued ? MHD_YES : MHD_NO;
}

static void on_timeout(struct timer *timer)
{
	http_server_run(container_of(timer, struct http_server, timer));
}

static void on_ready(struct watch *watch, uint32_t events)
{
	http_server_run(container_of(watch, struct http_server, watch));
}

void http_server_run(struct http_server *server)
{
	MHD_UNSIGNED_LONG_LONG milliseconds;

	MHD_run(server->daemon);
	if (MHD_get_timeout(server->daemon, &milliseconds) == MHD_YES)
		reactor_start_timer(server->reactor, &server->timer, milliseconds * MILLISECOND, on_timeout);
	else
		timer_stop(&server->timer);
}

static void track_client(void *context, struct MHD_Connection *connection, void **state,
			 enum MHD_ConnectionNotificationCode event)
{
	struct http_server *server = context;
	struct http_client *client = *state;

	if (event == MHD_CONNECTION_NOTIFY_STARTED) {
		*state = client = server->evicts ? calloc(1, sizeof(*client)) : NULL;
		if (!client)
			return;
		client->fd =
			MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
		list_append(&server->untrusted, &client->link);
	} else if (client) {
		if (list_is_linked(&client->link))
			list_remove(&client->link);
		server->evicted -= client->is_evicted;
		free(client);
	}
}

static struct http_client *client_of(struct MHD_Connection *connection)
{
	return MHD_get_connection_info(connection, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context;
}

void http_server_trust(struct MHD_Connection *connection)
{
	struct http_client *client = client_of(connection);

	if (client && list_is_linked(&client->link))
		list_remove(&client->link);
}

void http_server_note_idle(struct http_server *server, struct MHD_Connection *connection)
{
	struct http_client *client = client_of(connection);

	if (client && !list_is_linked(&client->link) && !client->is_evicted)
		list_append(&server->idle, &client->link);
}

void http_server_pause(struct http_server *server, bool is_paused)
{
	server->is_paused = is_paused;
	reactor_change_watch(server->reactor, &server->acceptor.watch, is_paused ? 0 : EPOLLIN);
	if (!is_paused)
		return;
	/* A request that has arrived is still answered. */
	http_server_run(server);
	for (struct http_client *client; (client = list_pop(&server->idle, struct http_client, link));)
		shutdown(client->fd, SHUT_RD);
}

unsigned int http_server_count_clients(const struct http_server *server)
{
	return MHD_get_daemon_info(server->daemon, MHD_DAEMON_INFO_CURRENT_CONNECTIONS)->num_connections -
	       server->evicted;
}

/* The library then finds the connection ended, and closes it. */
static bool evict_one(struct http_server *server)
{
	struct http_client *client = list_pop(&server->untrusted, struct http_client, link);

	if (!client)
		return false;
	shutdown(client->fd, SHUT_RDWR);
	client->is_evicted = true;
	server->evicted++;
	return true;
}

static const char *adopt(struct acceptor *acceptor, int fd, const union socket_address *peer)
{
	struct http_server *server = container_of(acceptor, struct http_server, acceptor);
	static char reason[64];

	/* Those that have left must not count. */
	http_server_run(server);
	if (http_server_count_clients(server) >= server->max_connections && !evict_one(server)) {
		snprintf(reason, sizeof(reason), "at most %u may be connected to %s", server->max_connections,
			 server->name);
		return reason;
	}
	/* It closes the socket if it fails. */
	if (MHD_add_connection(server->daemon, fd, &peer->any, socket_address_length(peer)) == MHD_NO)
		log_limited(LOG_LEVEL_WARNING, "cannot serve a client of %s: %m", server->name);
	http_server_run(server);
	return NULL;
}

static void refuse(int fd, const union socket_address *peer, const char *reason)
{
	const struct linger reset = { .l_onoff = 1 };

	log_limited(LOG_LEVEL_WARNING, "refusing an HTTP client: %s", reason);
	setsockopt(fd, SOL_SOCKET, SO_LINGER, &reset, sizeof(reset));
	close(fd);
}

int http_server_open(struct http_server *server, union socket_address *address)
{
	server->acceptor_ops =
		(struct acceptor_ops){ .name = server->name, .adopt = adopt, .refuse = refuse };
	list_init(&server->untrusted);
	list_init(&server->idle);

	int result = acceptor_bind(&server->acceptor, &server->acceptor_ops, address, true);

	return result < 0 ? result : acceptor_listen(&server->acceptor);
}

/* At the start its first message is the cause of a failure. Later ones are about single clients. */
static void take_library_message(void *context, const char *format, va_list arguments)
{
	struct http_server *server = context;
	char text[sizeof(server->library_message)];

	vsnprintf(text, sizeof(text), format, arguments);
	text[strcspn(text, "\n")] = '\0';
	if (server->daemon)
		log_limited(LOG_LEVEL_INFO, "%s: %s", server->name, text);
	else if (!server->library_message[0])
		memcpy(server->library_message, text, sizeof(text));
}

static struct MHD_Daemon *start_daemon(struct http_server *server)
{
	struct MHD_OptionItem tls[] = {
		{ MHD_OPTION_HTTPS_MEM_CERT, 0, (void *)server->certificate },
		{ MHD_OPTION_HTTPS_MEM_KEY, 0, (void *)server->private_key },
		{ MHD_OPTION_HTTPS_PRIORITIES, 0, (void *)TLS_PRIORITIES },
		{ MHD_OPTION_END, 0, NULL },
	};
	unsigned int flags = MHD_USE_EPOLL | MHD_USE_NO_LISTEN_SOCKET | MHD_ALLOW_SUSPEND_RESUME |
			     MHD_USE_ERROR_LOG | (server->certificate ? MHD_USE_TLS : 0);

	return MHD_start_daemon(
		flags, 0, NULL, NULL, server->answer, server->context, MHD_OPTION_EXTERNAL_LOGGER,
		take_library_message, server, MHD_OPTION_CONNECTION_TIMEOUT, HTTP_IDLE_SECONDS,
		MHD_OPTION_NOTIFY_CONNECTION, track_client, server, MHD_OPTION_NOTIFY_COMPLETED,
		server->completed, server->context, MHD_OPTION_ARRAY,
		server->certificate ? tls : &tls[ARRAY_SIZE(tls) - 1], MHD_OPTION_END);
}

static int start_or_explain(struct http_server *server, struct error *error)
{
	errno = 0;
	server->daemon = start_daemon(server);
	if (!server->daemon && server->certificate && errno != ENOMEM && errno != EMFILE)
		return error_set(error, -EINVAL,
				 "cannot serve %s with this certificate and key. Both must be PEM and belong "
				 "together, and the key must have no passphrase: %s",
				 server->name, server->library_message);
	if (!server->daemon)
		return error_set_errno(error, errno ? -errno : -EIO, "cannot start the HTTP server for %s",
				       server->name);
	return 0;
}

int http_server_check(struct http_server *server, struct error *error)
{
	int result = start_or_explain(server, error);

	if (result == 0)
		MHD_stop_daemon(server->daemon);
	server->daemon = NULL;
	return result;
}

int http_server_serve(struct http_server *server, struct reactor *reactor, struct error *error)
{
	if (start_or_explain(server, error) < 0)
		return error->code;
	server->reactor = reactor;
	server->watch = (struct watch){
		.ready = on_ready,
		.fd = MHD_get_daemon_info(server->daemon, MHD_DAEMON_INFO_EPOLL_FD)->epoll_fd,
	};

	int result = reactor_watch(reactor, &server->watch, EPOLLIN);

	if (result == 0)
		result = acceptor_start(&server->acceptor, reactor);
	return result < 0 ? error_set_errno(error, result, "cannot serve %s", server->name) : 0;
}

void http_server_close(struct http_server *server)
{
	if (server->daemon) {
		timer_stop(&server->timer);
		reactor_unwatch(server->reactor, &server->watch);
		MHD_stop_daemon(server->daemon);
	}
	server->daemon = NULL;
	acceptor_close(&server->acceptor);
}
