/*
 * Each POST is a session with one request or batch. Its connection is suspended while that runs, so a slow
 * call holds up no other client. An error of JSON-RPC has status 200, since clients show no other's message.
 */
#include "rpc/http.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <openssl/crypto.h>

#include "rpc/frame.h"
#include "rpc/http_server.h"
#include "rpc/request.h"
#include "schema/words.h"
#include "util/file.h"
#include "util/log.h"
#include "util/secret.h"
#include "util/text.h"

#define MAX_PEM_SIZE (256 * KIB)

/* Longer than Go's client keeps an idle connection, so that no POST meets one that we are closing. */
#define TRUSTED_IDLE_SECONDS 120

/* Up to this much of a refused body is read, since a close with unread bytes may destroy the response. */
#define MAX_DISCARDED (4 * RPC_MAX_REQUEST)

struct rpc_http {
	struct http_server server;
	rpc_dispatch_fn *dispatch;
	char credentials[SECRET_SIZE]; /* Padded with zeros. */
	char user[SECRET_SIZE];
	char *certificate;
	char *private_key;
	struct list suspended;
	uint64_t failed_logins;
};

struct refusal {
	unsigned int status;
	const char *text;
	const char *header;
	const char *value;
};

struct exchange {
	struct rpc_session session;
	struct list link; /* While it is suspended. */
	struct rpc_http *http;
	struct MHD_Connection *connection;
	const struct refusal *refusal;
	struct rpc_buffer body;
	size_t received;
	bool has_started;
};

static const struct refusal unauthorized = { MHD_HTTP_UNAUTHORIZED, "The user or the password is wrong.\n",
					     MHD_HTTP_HEADER_WWW_AUTHENTICATE, "Basic realm=\"Heddle\"" };
static const struct refusal from_web_page = { MHD_HTTP_FORBIDDEN, .text = "A web page may not call.\n" };
static const struct refusal no_post = { MHD_HTTP_METHOD_NOT_ALLOWED, "Send JSON-RPC with POST.\n",
					MHD_HTTP_HEADER_ALLOW, MHD_HTTP_METHOD_POST };
static const struct refusal too_large = { MHD_HTTP_CONTENT_TOO_LARGE,
					  .text = "A request may have at most 1 MiB.\n" };
static const struct refusal no_memory = {
	MHD_HTTP_SERVICE_UNAVAILABLE,
	.text = "Cannot allocate memory: the request may or may not have been carried out.\n",
};

_Static_assert(RPC_MAX_REQUEST == MIB, "the refusal names the limit");

static const char *find_header(struct MHD_Connection *connection, const char *name)
{
	return MHD_lookup_connection_value(connection, MHD_HEADER_KIND, name);
}

static bool check_login(struct exchange *exchange)
{
	char peer[NVME_ADDRESS_TEXT_SIZE];
	char given[SECRET_SIZE] = "";
	char *password = NULL;
	char *user = MHD_basic_auth_get_username_password(exchange->connection, &password);
	bool is_right = user && password &&
			snprintf(given, sizeof(given), "%s:%s", user, password) < (int)sizeof(given) &&
			CRYPTO_memcmp(given, exchange->http->credentials, sizeof(given)) == 0;

	explicit_bzero(given, sizeof(given));
	if (password)
		explicit_bzero(password, strlen(password));
	MHD_free(password);
	MHD_free(user);
	/* Many clients first ask without credentials. The user is not logged, as it may be a password. */
	if (!is_right && find_header(exchange->connection, MHD_HTTP_HEADER_AUTHORIZATION)) {
		exchange->http->failed_logins++;
		log_limited(LOG_LEVEL_WARNING, "refused a client of %s at %s: wrong user or password",
			    exchange->http->server.name,
			    nvme_address_format(&exchange->session.caller.address, peer));
	}
	return is_right;
}

static const struct refusal *check_request(struct exchange *exchange, const char *method)
{
	if (!check_login(exchange))
		return &unauthorized;
	http_server_trust(exchange->connection);
	MHD_set_connection_option(exchange->connection, MHD_CONNECTION_OPTION_TIMEOUT, TRUSTED_IDLE_SECONDS);
	/* A browser adds a password that it remembers to the requests of any site. */
	if (find_header(exchange->connection, MHD_HTTP_HEADER_ORIGIN))
		return &from_web_page;
	return strcmp(method, MHD_HTTP_METHOD_POST) == 0 ? NULL : &no_post;
}

static enum MHD_Result refuse(struct MHD_Connection *connection, const struct refusal *refusal)
{
	return http_respond(connection, refusal->status, "text/plain", refusal->text, strlen(refusal->text),
			    refusal->header, refusal->value);
}

static enum MHD_Result respond(struct exchange *exchange)
{
	const struct rpc_buffer *output = &exchange->session.output;
	size_t length = rpc_buffer_length(output);

	if (exchange->session.is_broken)
		return refuse(exchange->connection, &no_memory);
	return http_respond(exchange->connection, length ? MHD_HTTP_OK : MHD_HTTP_NO_CONTENT,
			    "application/json", length ? output->bytes : "", length,
			    exchange->http->server.is_paused ? MHD_HTTP_HEADER_CONNECTION : NULL, "close");
}

static void resume(struct exchange *exchange)
{
	list_remove(&exchange->link);
	task_cancel(&exchange->session.task);
	MHD_resume_connection(exchange->connection);
}

/* It runs outside the library's callbacks: first to start the request, and again when that is answered. */
static void work(struct task *task)
{
	struct exchange *exchange = container_of(task, struct exchange, session.task);
	struct error error;
	json_t *value;

	if (!exchange->has_started) {
		exchange->has_started = true;
		if (frame_only(exchange->body.bytes, rpc_buffer_length(&exchange->body), &value, &error) < 0)
			rpc_requests_refuse(&exchange->session, &error);
		else
			rpc_request_accept(&exchange->session, value);
	}
	if (exchange->session.unanswered == 0) {
		resume(exchange);
		http_server_run(&exchange->http->server);
	}
}

static enum MHD_Result begin(struct rpc_http *http, struct MHD_Connection *connection, const char *method,
			     void **state)
{
	const char *length = find_header(connection, MHD_HTTP_HEADER_CONTENT_LENGTH);
	const void *peer =
		MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CLIENT_ADDRESS)->client_addr;
	struct exchange *exchange = calloc(1, sizeof(*exchange));

	if (!exchange)
		return refuse(connection, &no_memory);
	*state = exchange;
	exchange->http = http;
	exchange->connection = connection;
	rpc_session_init(&exchange->session, http->server.reactor, http->dispatch, work);
	exchange->session.caller.http_user = http->user;
	socket_address_to_nvme(peer, NVME_TRTYPE_TCP, &exchange->session.caller.address);
	exchange->refusal = check_request(exchange, method);
	if (length && strtoull(length, NULL, 10) > MAX_DISCARDED)
		return refuse(connection, exchange->refusal ? exchange->refusal : &too_large);
	return MHD_YES;
}

static enum MHD_Result receive(struct exchange *exchange, const char *bytes, size_t *length)
{
	exchange->received += *length;
	if (!exchange->refusal && exchange->received > RPC_MAX_REQUEST)
		exchange->refusal = &too_large;
	if (!exchange->refusal && rpc_buffer_append(bytes, *length, &exchange->body) < 0)
		exchange->refusal = &no_memory;
	*length = 0;
	return exchange->received <= MAX_DISCARDED ? MHD_YES : MHD_NO;
}

/* The library calls it for the headers, for each part of the body, at its end, and after a suspension. */
static enum MHD_Result answer(void *context, struct MHD_Connection *connection, const char *url,
			      const char *method, const char *version, const char *upload,
			      size_t *upload_size, void **state)
{
	struct exchange *exchange = *state;

	if (!exchange)
		return begin(context, connection, method, state);
	if (*upload_size > 0)
		return receive(exchange, upload, upload_size);
	if (exchange->refusal)
		return refuse(connection, exchange->refusal);
	if (exchange->has_started)
		return respond(exchange);
	/* The server is closing. */
	if (!exchange->http->dispatch)
		return MHD_NO;
	MHD_suspend_connection(connection);
	list_append(&exchange->http->suspended, &exchange->link);
	reactor_defer(exchange->session.reactor, &exchange->session.task);
	return MHD_YES;
}

/* Never for a suspended connection, so no request is running. */
static void completed(void *unused, struct MHD_Connection *connection, void **state,
		      enum MHD_RequestTerminationCode code)
{
	struct exchange *exchange = *state;

	if (!exchange)
		return;
	assert(!list_is_linked(&exchange->link));
	if (code == MHD_REQUEST_TERMINATED_COMPLETED_OK)
		http_server_note_idle(&exchange->http->server, connection);
	rpc_session_release(&exchange->session);
	free(exchange->body.bytes);
	free(exchange);
	*state = NULL;
}

static int take_credentials(struct rpc_http *http, char *text, const char *path, struct error *error)
{
	char *line = text + words_bom_length(text, strlen(text));
	size_t length = strcspn(line, "\r\n");
	bool has_more = line[length + strspn(line + length, "\r\n \t")];

	line[length] = '\0';

	const char *colon = strchr(line, ':');

	if (has_more || !colon || colon == line || !colon[1] || !text_is_printable(line))
		return error_set(error, -EINVAL, "%s must hold one line of UTF-8, USER:PASSWORD", path);
	if (line[0] == ' ' || colon[-1] == ' ' || colon[1] == ' ' || line[length - 1] == ' ')
		return error_set(error, -EINVAL,
				 "the user or the password in %s begins or ends with a space; remove it",
				 path);
	memcpy(http->credentials, line, length);
	memcpy(http->user, line, (size_t)(colon - line));
	return 0;
}

static int read_files(struct rpc_http *http, const struct rpc_http_files *files, struct error *error)
{
	char text[SECRET_SIZE];
	struct stat status;
	size_t length;
	int result = secret_read(files->credentials, text, error);

	if (result == 0)
		result = take_credentials(http, text, files->credentials, error);
	explicit_bzero(text, sizeof(text));
	if (result < 0 || !files->certificate)
		return result;
	/* A group may have it, as Debian's ssl-cert does. */
	if (stat(files->private_key, &status) == 0 && (status.st_mode & S_IRWXO))
		return error_set(error, -EPERM, "key file %s is open to others (mode %04o); use chmod 600",
				 files->private_key, status.st_mode & ALLPERMS);
	result = file_read(files->certificate, MAX_PEM_SIZE, &http->certificate, &length, error);
	return result < 0 ? result
			  : file_read(files->private_key, MAX_PEM_SIZE, &http->private_key, &length, error);
}

int rpc_http_create(const char *name, const struct rpc_http_files *files, struct rpc_http **created,
		    struct error *error)
{
	struct rpc_http *http = calloc(1, sizeof(*http));

	assert(files->credentials && !files->certificate == !files->private_key);
	if (!http)
		return error_set_errno(error, -ENOMEM, "cannot start the HTTP server");
	list_init(&http->suspended);
	if (read_files(http, files, error) < 0) {
		rpc_http_close(http);
		return error->code;
	}
	http->server = (struct http_server){
		.name = name,
		.max_connections = RPC_MAX_CONNECTIONS,
		.evicts = true,
		.certificate = http->certificate,
		.private_key = http->private_key,
		.answer = answer,
		.completed = completed,
		.context = http,
	};
	*created = http;
	return 0;
}

int rpc_http_listen(struct rpc_http *http, union socket_address *address)
{
	return http_server_open(&http->server, address);
}

int rpc_http_serve(struct rpc_http *http, struct reactor *reactor, rpc_dispatch_fn *dispatch,
		   struct error *error)
{
	http->dispatch = dispatch;
	return http_server_serve(&http->server, reactor, error);
}

int rpc_http_check(struct rpc_http *http, struct error *error)
{
	return http_server_check(&http->server, error);
}

bool rpc_http_pause(struct rpc_http *http, bool is_paused)
{
	http_server_pause(&http->server, is_paused);
	return http_server_count_clients(&http->server) > 0;
}

uint64_t rpc_http_failed_logins(const struct rpc_http *http)
{
	return http->failed_logins;
}

void rpc_http_close(struct rpc_http *http)
{
	http->dispatch = NULL;
	/* A batch that is cut short gets no response, rather than an empty one. */
	list_for_each_safe(struct exchange, exchange, &http->suspended, link) {
		exchange->has_started &= exchange->session.unanswered == 0;
		resume(exchange);
	}
	/* The first pass resumes and queues the responses, and the second sends what is left. */
	for (int pass = 0; pass < 2 && http->server.daemon; pass++)
		http_server_run(&http->server);
	http_server_close(&http->server);
	if (http->private_key)
		explicit_bzero(http->private_key, strlen(http->private_key));
	explicit_bzero(http->credentials, sizeof(http->credentials));
	free(http->private_key);
	free(http->certificate);
	free(http);
}
