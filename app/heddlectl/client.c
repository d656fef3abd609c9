/* One connection, one request at a time. The daemon ends each response with a newline. */
#include "client.h"

#include <errno.h>
#include <libgen.h>
#include <limits.h>
#include <pwd.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <sys/un.h>
#include <unistd.h>

#include "schema/json_memory.h"
#include "schema/schema.h"
#include "util/feature.h"
#include "util/text.h"

#define RETRY_MICROSECONDS 200000
#define START_RETRIES 10
#define SERVICE_USER "heddle"

/* On a socket with a timeout, any signal fails the call: a resized terminal, or a stop and a continue. */
static ssize_t read_socket(void *cookie, char *bytes, size_t size)
{
	const struct client *client = cookie;

	return TEMP_FAILURE_RETRY(recv(client->fd, bytes, size, 0));
}

static int dial(struct client *client, const char *path)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };

	if (!text_copy(address.sun_path, sizeof(address.sun_path), path))
		return -ENAMETOOLONG;

	time_t seconds = (time_t)client->timeout;
	struct timeval timeout = { seconds, (suseconds_t)((client->timeout - (double)seconds) * 1e6) };
	int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);

	if (fd < 0)
		return -errno;
	setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof(timeout));
	setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof(timeout));
	client->fd = fd;
	if (TEMP_FAILURE_RETRY(connect(fd, (const struct sockaddr *)&address, sizeof(address))) == 0 &&
	    (client->stream = fopencookie(client, "r", (cookie_io_functions_t){ .read = read_socket })))
		return 0;

	int result = -errno;

	close(fd);
	return result;
}

static int dial_until(struct client *client, const char *path, unsigned int retries)
{
	int result = dial(client, path);

	for (; result < 0 && result != -ENAMETOOLONG && retries > 0; retries--) {
		usleep(RETRY_MICROSECONDS);
		result = dial(client, path);
	}
	return result;
}

static bool is_absent(int result)
{
	return result == -ENOENT || result == -ECONNREFUSED;
}

/*
 * Retries are for a target that was just started with `nvmf_tgt &`, so they never end at the service. A
 * caller who has no service to use gives such a target a moment unasked.
 */
static int find_target(struct client *client)
{
	client->socket = SCHEMA_DEFAULT_SOCKET;
	if (client->retries)
		return dial_until(client, client->socket, client->retries);

	bool may_use_service = access(BUILT_SERVICE_SOCKET, W_OK) == 0;
	int result = dial(client, client->socket);

	if (is_absent(result) && !may_use_service)
		result = dial_until(client, client->socket, START_RETRIES);
	if (!is_absent(result) || access(BUILT_SERVICE_SOCKET, F_OK) < 0)
		return result;
	client->socket = BUILT_SERVICE_SOCKET;
	return dial(client, client->socket);
}

uid_t client_user(void)
{
	const char *text = getenv("SUDO_UID");
	uint64_t id;

	return geteuid() == 0 && text && text_to_number(text, UINT32_MAX - 1, &id) ? (uid_t)id : geteuid();
}

/* Whoever names a socket in a folder that is not open to all has chosen those who can write there. */
static bool is_in_closed_folder(const char *path)
{
	char copy[PATH_MAX];
	struct stat status;

	text_copy(copy, sizeof(copy), path);
	return stat(dirname(copy), &status) == 0 && !(status.st_mode & S_IWOTH);
}

/* Any user can listen in /var/tmp first, and would then get the requests, with their secrets. */
static int check_owner(struct client *client, struct error *error)
{
	struct ucred peer;
	socklen_t length = sizeof(peer);

	if (getsockopt(client->fd, SOL_SOCKET, SO_PEERCRED, &peer, &length) < 0)
		return error_set_errno(error, -errno, "cannot tell who listens on %s", client->socket);
	if (peer.uid == 0 || peer.uid == geteuid() || peer.uid == client_user() ||
	    is_in_closed_folder(client->socket))
		return 0;

	const struct passwd *service = getpwnam(SERVICE_USER);

	if (service && service->pw_uid == peer.uid)
		return 0;
	return error_set(
		error, -EPERM,
		"%s belongs to user %u, and any user could have made it, so nothing was sent; run as "
		"that user, or name another socket with -s",
		client->socket, peer.uid);
}

static int open_stream(struct client *client, struct error *error)
{
	int result =
		client->socket ? dial_until(client, client->socket, client->retries) : find_target(client);

	if (result == 0) {
		result = check_owner(client, error);
		if (result < 0)
			client_close(client);
		return result;
	}
	if (result == -ENAMETOOLONG)
		return error_set(error, result, "%s is too long for a socket's path", client->socket);
	return error_set(error, result, "cannot reach the target at %s: %s; %s", client->socket,
			 strerror(-result),
			 result == -EACCES ? "run as the user that nvmf_tgt runs as, or as root"
					   : "start nvmf_tgt, or name its socket with -s");
}

/* A daemon that refuses a request half way has still answered, so a failure shows when reading. */
static int send_text(const char *bytes, size_t length, int fd)
{
	for (ssize_t sent; length > 0; bytes += sent, length -= (size_t)sent) {
		sent = TEMP_FAILURE_RETRY(send(fd, bytes, length, MSG_NOSIGNAL));
		if (sent < 0)
			return -errno;
	}
	return 0;
}

static int receive(struct client *client, const char *method, json_t **response, struct error *error)
{
	char *line = NULL;
	size_t size = 0;
	ssize_t length = getline(&line, &size, client->stream);
	bool is_late = ferror(client->stream) && errno == EAGAIN;

	*response = NULL;
	if (length > 0)
		json_memory_parse(line, (size_t)length, 0, response, NULL);
	free(line);
	if (*response)
		return 0;
	client_close(client);
	if (is_late)
		return error_set(error, -ETIMEDOUT,
				 "no answer within %g s, and the call may yet succeed; -t waits longer",
				 client->timeout);
	if (strcmp(method, "spdk_kill_instance") != 0)
		return error_set(error, -ECONNRESET,
				 "the target at %s hung up without an answer; see its log", client->socket);
	*response = json_pack("{s:b}", "result", true);
	return 0;
}

static int exchange(struct client *client, const char *method, const char *request, json_t **result,
		    struct error *error)
{
	json_t *response;

	if (!client->stream && open_stream(client, error) < 0)
		return error->code;
	send_text(request, strlen(request), client->fd);
	if (receive(client, method, &response, error) < 0)
		return error->code;

	const json_t *failure = json_object_get(response, "error");
	const char *message = param_string(failure, "message");
	int code = failure ? (int)MIN(param_number(failure, "code", -1), -1) : 0;

	if (failure)
		error_format(error, code, "%s (code %d)", message ? message : "it failed", code);
	else if (result)
		*result = json_incref(json_object_get(response, "result"));
	json_decref(response);
	return code;
}

int client_call(struct client *client, const char *method, json_t *params, json_t **result,
		struct error *error)
{
	json_t *request = json_pack("{s:s, s:o}", "method", method, "params", params);
	int code = 0;

	if (result)
		*result = NULL;
	if (!client->is_dry_run) {
		if (json_object_size(json_object_get(request, "params")) == 0)
			json_object_del(request, "params");
		json_object_update_new(request,
				       json_pack("{s:s, s:I}", "jsonrpc", "2.0", "id", ++client->last_id));
	}

	char *text = json_dumps(request, client->is_dry_run ? JSON_INDENT(2) : JSON_COMPACT);

	if (!text)
		code = error_set(error, -ENOMEM,
				 "cannot make the request: no memory, or a name that is not UTF-8");
	else if (client->is_dry_run)
		printf("Request:\n%s\n", text);
	else
		code = exchange(client, method, text, result, error);
	free(text);
	json_decref(request);
	return code;
}

json_t *client_query(struct client *client, const char *method, json_t *params, struct error *error)
{
	json_t *result = NULL;

	if (client->is_dry_run) {
		json_decref(params);
		error_format(error, -EINVAL, "this command needs the target's answers, so it has no dry run");
	} else if (client_call(client, method, params, &result, error) == 0 && !result) {
		error_format(error, -EPROTO, "the answer to %s has no result", method);
	}
	return result;
}

json_t *client_list_if_offered(struct client *client, const char *method, struct error *error)
{
	json_t *list = client_query(client, method, json_object(), error);

	return !list && error->code == CLIENT_METHOD_NOT_FOUND ? json_array() : list;
}

void client_close(struct client *client)
{
	if (!client->stream)
		return;
	fclose(client->stream);
	close(client->fd);
	client->stream = NULL;
}
