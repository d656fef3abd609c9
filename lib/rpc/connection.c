/* Requests in, responses out. All work happens in one task per connection, so no reply runs into a read. */
#include "rpc/connection.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "rpc/frame.h"
#include "schema/json_memory.h"
#include "util/text.h"

#define READ_SIZE (64 * KIB)

/* Past either, the client's requests wait in its socket. */
#define MAX_UNANSWERED 2048
#define MAX_UNSENT (1 * MIB)

/* A batch's responses are sent together. Its requests that come after this much are refused. */
#define MAX_BATCH_RESPONSE (32 * MIB)

/* Other work of the reactor gets its turn after this many requests. */
#define REQUESTS_PER_PASS 32

struct buffer {
	char *bytes;
	size_t start;
	size_t end;
	size_t size;
	bool has_gap; /* Something could not be appended. */
};

struct connection {
	struct list link;
	struct rpc_clients *clients;
	struct watch watch; /* Its fd is -1 once closed. */
	uint32_t events;
	struct task task;
	struct frame frame;
	struct buffer input;
	struct buffer output;
	struct list requests;
	unsigned int unanswered;
	bool input_ended;
	bool is_broken;
	bool lacks_memory;
};

/* A single request, or a batch with its current one. */
struct rpc_request {
	struct list link;
	struct connection *connection;
	struct timer next_in_batch;
	json_t *value;
	size_t position;
	json_t *id; /* NULL for a notification. */
	struct buffer response;
};

static size_t buffer_length(const struct buffer *buffer)
{
	return buffer->end - buffer->start;
}

static bool buffer_reserve(struct buffer *buffer, size_t room)
{
	if (buffer->size - buffer->end >= room)
		return true;
	if (buffer->start > 0) {
		memmove(buffer->bytes, buffer->bytes + buffer->start, buffer_length(buffer));
		buffer->end -= buffer->start;
		buffer->start = 0;
		return buffer_reserve(buffer, room);
	}

	size_t size = MAX(2 * buffer->size, buffer->end + room);
	char *bytes = realloc(buffer->bytes, size);

	if (!bytes)
		return false;
	buffer->bytes = bytes;
	buffer->size = size;
	return true;
}

static int buffer_append(const char *bytes, size_t length, void *context)
{
	struct buffer *buffer = context;

	if (length == 0)
		return 0;
	buffer->has_gap = buffer->has_gap || !buffer_reserve(buffer, length);
	if (buffer->has_gap)
		return -1;
	memcpy(buffer->bytes + buffer->end, bytes, length);
	buffer->end += length;
	return 0;
}

static void buffer_consume(struct buffer *buffer, size_t length)
{
	buffer->start += length;
	if (buffer->start < buffer->end)
		return;
	free(buffer->bytes);
	*buffer = (struct buffer){ 0 };
}

/* A client that misses a response would wait for ever, so it is dropped. */
static void run_out_of_memory(struct connection *connection)
{
	connection->is_broken = connection->lacks_memory = true;
}

static void tell_of_no_memory(int fd)
{
	static const char line[] = "{\"jsonrpc\":\"2.0\",\"id\":null,\"error\":{\"code\":-12,\"message\":"
				   "\"Cannot allocate memory: the connection is closed, and a request "
				   "without a response may or may not have been carried out\"}}\n";

	send(fd, line, strlen(line), MSG_NOSIGNAL);
}

/* Takes over `value`. */
static void write_response(struct connection *connection, struct buffer *buffer, json_t *id, const char *key,
			   json_t *value)
{
	json_t *response = json_pack("{s:s, s:O?, s:o}", "jsonrpc", "2.0", "id", id, key, value);

	if (json_dump_callback(response, buffer_append, buffer, JSON_COMPACT) < 0 || buffer->has_gap)
		run_out_of_memory(connection);
	json_decref(response);
}

static void write_text(struct connection *connection, struct buffer *buffer, const char *text)
{
	if (buffer_append(text, strlen(text), buffer) < 0)
		run_out_of_memory(connection);
}

/* Only whole responses go out. */
static void send_response(struct connection *connection, const struct buffer *response)
{
	if (!connection->is_broken &&
	    buffer_append(response->bytes, buffer_length(response), &connection->output) < 0)
		run_out_of_memory(connection);
}

static json_t *error_object(int code, const char *message)
{
	char escaped[2 * ERROR_MESSAGE_SIZE];

	text_escape(escaped, sizeof(escaped), message);
	return json_pack("{s:i, s:s}", "code", code, "message", escaped);
}

/* Nothing more is read: after a mistake there is no telling where the next request begins. */
static void refuse_stream(struct connection *connection, int code, const char *message)
{
	struct buffer response = { 0 };

	write_response(connection, &response, NULL, "error", error_object(code, message));
	write_text(connection, &response, "\n");
	send_response(connection, &response);
	free(response.bytes);
	buffer_consume(&connection->input, buffer_length(&connection->input));
	connection->frame = (struct frame){ 0 };
	connection->input_ended = true;
}

static bool is_batch(const struct rpc_request *request)
{
	return json_array_size(request->value) > 0;
}

static void free_request(struct rpc_request *request)
{
	list_remove(&request->link);
	timer_stop(&request->next_in_batch);
	request->connection->unanswered--;
	json_decref(request->value);
	free(request->response.bytes);
	free(request);
}

static void dispatch(struct rpc_request *request)
{
	json_t *call = is_batch(request) ? json_array_get(request->value, request->position) : request->value;
	json_t *id = json_object_get(call, "id");
	bool id_is_valid = json_is_string(id) || json_is_number(id) || json_is_null(id);
	unsigned int failures = json_memory_failures();
	const char *version = "2.0";
	json_t *params = NULL;
	const char *method;
	json_error_t shape;
	struct error error;

	request->id = id_is_valid ? id : json_null();
	if (json_unpack_ex(call, &shape, JSON_STRICT, "{s:s, s?s, s?o, s?o}", "method", &method, "jsonrpc",
			   &version, "id", &id, "params", &params) < 0)
		error_format(&error, 0, "it must be {\"jsonrpc\", \"id\", \"method\", \"params\"}: %s",
			     shape.text);
	else if (strcmp(version, "2.0") != 0)
		error_format(&error, 0, "'jsonrpc' must be \"2.0\"");
	else if (id && !id_is_valid)
		error_format(&error, 0, "'id' must be a string, a number or null");
	else if (params && !json_is_object(params) && !json_is_array(params) && !json_is_null(params))
		error_format(&error, 0, "'params' must be an object");
	else if (buffer_length(&request->response) > MAX_BATCH_RESPONSE)
		error_format(&error, 0, "the batch's response has passed %lu MiB; send smaller batches",
			     MAX_BATCH_RESPONSE / MIB);
	else {
		request->id = id;
		request->connection->clients->dispatch(request, method, params);
		return;
	}
	error_prefix(&error, "Invalid request");
	if (failures == json_memory_failures())
		rpc_reply_error(request, RPC_INVALID_REQUEST, error.message);
	else
		rpc_reply(request, NULL);
}

static void continue_batch(struct timer *timer)
{
	dispatch(container_of(timer, struct rpc_request, next_in_batch));
}

static void answer(struct rpc_request *request, const char *key, json_t *value)
{
	struct connection *connection = request->connection;
	struct buffer *response = &request->response;

	if (request->id && is_batch(request))
		write_text(connection, response, buffer_length(response) ? "," : "[");
	if (request->id)
		write_response(connection, response, request->id, key, value);
	else
		json_decref(value);
	if (++request->position < json_array_size(request->value)) {
		reactor_start_timer(connection->clients->reactor, &request->next_in_batch, 1, continue_batch);
		return;
	}
	if (buffer_length(response))
		write_text(connection, response, is_batch(request) ? "]\n" : "\n");
	send_response(connection, response);
	free_request(request);
	reactor_defer(connection->clients->reactor, &connection->task);
}

void rpc_reply(struct rpc_request *request, json_t *result)
{
	if (result)
		answer(request, "result", result);
	else
		rpc_reply_error(request, -ENOMEM, "Cannot allocate memory");
}

void rpc_reply_error(struct rpc_request *request, int code, const char *message)
{
	answer(request, "error", error_object(code, message));
}

static void accept_request(struct connection *connection, json_t *value)
{
	struct rpc_request *request = malloc(sizeof(*request));

	if (!request) {
		json_decref(value);
		run_out_of_memory(connection);
		return;
	}
	*request = (struct rpc_request){ .connection = connection, .value = value };
	list_append(&connection->requests, &request->link);
	connection->unanswered++;
	dispatch(request);
}

static bool has_room(const struct connection *connection)
{
	return connection->unanswered < MAX_UNANSWERED && buffer_length(&connection->output) < MAX_UNSENT;
}

/* Returns whether whole requests may be left in the buffer. */
static bool take_requests(struct connection *connection)
{
	struct buffer *input = &connection->input;
	struct error error;

	for (unsigned int taken = 0; buffer_length(input) > 0;) {
		json_t *value;

		if (taken == REQUESTS_PER_PASS || !has_room(connection) || connection->is_broken)
			return true;

		ssize_t size = frame_next(&connection->frame, input->bytes + input->start,
					  buffer_length(input), &value, &error);

		if (size == 0 && connection->input_ended)
			size = error_set(&error, -EINVAL, "the connection ended inside a request");
		if (size == -ENOMEM) {
			refuse_stream(connection, -ENOMEM, error.message);
		} else if (size < 0) {
			error_prefix(&error, "Parse error");
			refuse_stream(connection, RPC_PARSE_ERROR, error.message);
		}
		if (size <= 0)
			break;
		buffer_consume(input, (size_t)size);
		if (value) {
			accept_request(connection, value);
			taken++;
		}
	}
	return false;
}

static void receive(struct connection *connection)
{
	struct buffer *input = &connection->input;

	if (!buffer_reserve(input, READ_SIZE)) {
		run_out_of_memory(connection);
		return;
	}

	ssize_t length = recv(connection->watch.fd, input->bytes + input->end, READ_SIZE, 0);

	if (length > 0)
		input->end += (size_t)length;
	else if (length == 0 || errno != EAGAIN)
		connection->input_ended = true;
}

/* What a client sent before it left is still carried out. Only its responses are dropped. */
static void flush(struct connection *connection)
{
	struct buffer *output = &connection->output;

	while (buffer_length(output) > 0) {
		ssize_t sent = send(connection->watch.fd, output->bytes + output->start,
				    buffer_length(output), MSG_NOSIGNAL);

		if (sent < 0 && errno == EAGAIN)
			return;
		if (sent < 0)
			shutdown(connection->watch.fd, SHUT_WR); /* If it is still there, it must not wait. */
		buffer_consume(output, sent < 0 ? buffer_length(output) : (size_t)sent);
	}
}

/* epoll reports a hang-up whatever is asked for, so a socket that is not waited for is not watched. */
static void wait_for(struct connection *connection, uint32_t events)
{
	struct reactor *reactor = connection->clients->reactor;
	int result = 0;

	if (events == connection->events)
		return;
	if (!events)
		reactor_unwatch(reactor, &connection->watch);
	else if (connection->events)
		result = reactor_change_watch(reactor, &connection->watch, events);
	else
		result = reactor_watch(reactor, &connection->watch, events);
	if (result == 0) {
		connection->events = events;
		return;
	}
	connection->is_broken = true;
	reactor_defer(reactor, &connection->task);
}

static void close_socket(struct connection *connection)
{
	if (connection->watch.fd < 0)
		return;
	wait_for(connection, 0);
	close(connection->watch.fd);
	connection->watch.fd = -1;
	connection->clients->count--;
}

static void free_connection(struct connection *connection)
{
	close_socket(connection);
	list_remove(&connection->link);
	task_cancel(&connection->task);
	free(connection->input.bytes);
	free(connection->output.bytes);
	free(connection);
}

static bool has_hung_up(const struct connection *connection)
{
	return send(connection->watch.fd, "", 0, MSG_NOSIGNAL) < 0 && errno == EPIPE;
}

static void work(struct task *task)
{
	struct connection *connection = container_of(task, struct connection, task);
	bool has_backlog = take_requests(connection);

	flush(connection);

	bool has_output = buffer_length(&connection->output) > 0;
	bool is_drained = connection->input_ended && !has_backlog && !has_output;

	if (connection->is_broken || (is_drained && (!connection->unanswered || has_hung_up(connection)))) {
		connection->is_broken = true;
		if (connection->lacks_memory && !has_output && connection->watch.fd >= 0)
			tell_of_no_memory(connection->watch.fd);
		close_socket(connection);
		if (connection->unanswered == 0)
			free_connection(connection);
		return;
	}

	/* The socket is writable, so asking for that brings us back in the next pass. */
	bool resumes = has_backlog && has_room(connection);
	bool reads = !connection->input_ended && !has_backlog;

	wait_for(connection, (reads ? EPOLLIN : 0) | (has_output || resumes ? EPOLLOUT : 0));
}

static void socket_ready(struct watch *watch, uint32_t events)
{
	struct connection *connection = container_of(watch, struct connection, watch);

	if (connection->events & EPOLLIN)
		receive(connection);
	reactor_defer(connection->clients->reactor, &connection->task);
}

bool rpc_connection_open(struct rpc_clients *clients, int fd)
{
	struct connection *connection = malloc(sizeof(*connection));

	if (!connection)
		return false;
	*connection = (struct connection){
		.clients = clients,
		.watch = { .ready = socket_ready, .fd = fd },
		.task.run = work,
	};
	list_init(&connection->requests);
	list_append(&clients->connections, &connection->link);
	clients->count++;
	work(&connection->task);
	return true;
}

void rpc_connections_close(struct rpc_clients *clients)
{
	list_for_each_safe(struct connection, connection, &clients->connections, link) {
		list_for_each_safe(struct rpc_request, request, &connection->requests, link)
			free_request(request);
		flush(connection);
		free_connection(connection);
	}
}
