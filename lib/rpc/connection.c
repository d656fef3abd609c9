/* A client's socket. All work happens in one task per connection, so no reply runs into a read. */
#include "rpc/connection.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "util/handover.h"

#define READ_SIZE (64 * KIB)

/* Past either, the client's requests wait in its socket. */
#define MAX_UNANSWERED 2048
#define MAX_UNSENT (1 * MIB)

/* Other work of the reactor gets its turn after this many requests. */
#define REQUESTS_PER_PASS 32

static void tell_of_no_memory(int fd)
{
	static const char line[] = "{\"jsonrpc\":\"2.0\",\"id\":null,\"error\":{\"code\":-12,\"message\":"
				   "\"Cannot allocate memory: the connection is closed, and a request "
				   "without a response may or may not have been carried out\"}}\n";

	send(fd, line, strlen(line), MSG_NOSIGNAL);
}

/* Nothing more is read: after a mistake there is no telling where the next request begins. */
static void refuse_stream(struct rpc_connection *connection, struct error *error)
{
	rpc_requests_refuse(&connection->session, error);
	rpc_buffer_consume(&connection->input, rpc_buffer_length(&connection->input));
	connection->frame = (struct frame){ 0 };
	connection->input_ended = true;
}

static bool has_room(const struct rpc_connection *connection)
{
	return !connection->clients->are_paused && connection->session.unanswered < MAX_UNANSWERED &&
	       rpc_buffer_length(&connection->session.output) < MAX_UNSENT;
}

/* Returns whether whole requests may be left in the buffer. */
static bool take_requests(struct rpc_connection *connection)
{
	struct rpc_buffer *input = &connection->input;
	struct error error;

	for (unsigned int taken = 0; rpc_buffer_length(input) > 0;) {
		json_t *value;

		if (taken == REQUESTS_PER_PASS || !has_room(connection) || connection->session.is_broken)
			return true;

		ssize_t size = frame_next(&connection->frame, input->bytes + input->start,
					  rpc_buffer_length(input), &value, &error);

		if (size == 0 && connection->input_ended)
			size = error_set(&error, -EINVAL, "the connection ended inside a request");
		if (size < 0)
			refuse_stream(connection, &error);
		if (size <= 0)
			break;
		rpc_buffer_consume(input, (size_t)size);
		if (value) {
			rpc_request_accept(&connection->session, value);
			taken++;
		}
	}
	return false;
}

static void receive(struct rpc_connection *connection)
{
	struct rpc_buffer *input = &connection->input;

	if (!rpc_buffer_reserve(input, READ_SIZE)) {
		rpc_out_of_memory(&connection->session);
		return;
	}

	ssize_t length = recv(connection->watch.fd, input->bytes + input->end, READ_SIZE, 0);

	if (length > 0)
		input->end += (size_t)length;
	else if (length == 0 || errno != EAGAIN)
		connection->input_ended = true;
}

/* What a client sent before it left is still carried out. Only its responses are dropped. */
static void flush(struct rpc_connection *connection)
{
	struct rpc_buffer *output = &connection->session.output;

	while (rpc_buffer_length(output) > 0) {
		ssize_t sent = send(connection->watch.fd, output->bytes + output->start,
				    rpc_buffer_length(output), MSG_NOSIGNAL);

		if (sent < 0 && errno == EAGAIN)
			return;
		if (sent < 0)
			shutdown(connection->watch.fd, SHUT_WR); /* If it is still there, it must not wait. */
		rpc_buffer_consume(output, sent < 0 ? rpc_buffer_length(output) : (size_t)sent);
	}
}

/* epoll reports a hang-up whatever is asked for, so a socket that is not waited for is not watched. */
static void wait_for(struct rpc_connection *connection, uint32_t events)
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
	connection->session.is_broken = true;
	reactor_defer(reactor, &connection->session.task);
}

static void close_socket(struct rpc_connection *connection)
{
	if (connection->watch.fd < 0)
		return;
	wait_for(connection, 0);
	close(connection->watch.fd);
	connection->watch.fd = -1;
	assert(connection->clients->count > 0);
	connection->clients->count--;
}

static void free_connection(struct rpc_connection *connection)
{
	close_socket(connection);
	list_remove(&connection->link);
	rpc_session_release(&connection->session);
	free(connection->input.bytes);
	free(connection);
}

static bool has_hung_up(const struct rpc_connection *connection)
{
	return send(connection->watch.fd, "", 0, MSG_NOSIGNAL) < 0 && errno == EPIPE;
}

static void work(struct task *task)
{
	struct rpc_connection *connection = container_of(task, struct rpc_connection, session.task);
	bool has_backlog = take_requests(connection);

	flush(connection);

	bool has_output = rpc_buffer_length(&connection->session.output) > 0;
	bool is_drained = connection->input_ended && !has_backlog && !has_output;

	if (connection->session.is_broken ||
	    (is_drained && (!connection->session.unanswered || has_hung_up(connection)))) {
		connection->session.is_broken = true;
		if (connection->session.lacks_memory && !has_output && connection->watch.fd >= 0)
			tell_of_no_memory(connection->watch.fd);
		close_socket(connection);
		if (connection->session.unanswered == 0)
			free_connection(connection);
		return;
	}

	/* The socket is writable, so asking for that brings us back in the next pass. */
	bool resumes = has_backlog && has_room(connection);
	bool reads = !connection->input_ended && !has_backlog && !connection->clients->are_paused;

	wait_for(connection, (reads ? EPOLLIN : 0) | (has_output || resumes ? EPOLLOUT : 0));
}

static void socket_ready(struct watch *watch, uint32_t events)
{
	struct rpc_connection *connection = container_of(watch, struct rpc_connection, watch);

	if ((connection->events & EPOLLIN) && !connection->clients->are_paused)
		receive(connection);
	reactor_defer(connection->clients->reactor, &connection->session.task);
}

bool rpc_connection_open(struct rpc_clients *clients, int fd)
{
	struct rpc_connection *connection = malloc(sizeof(*connection));

	if (!connection)
		return false;
	*connection = (struct rpc_connection){
		.clients = clients,
		.watch = { .ready = socket_ready, .fd = fd },
	};
	rpc_session_init(&connection->session, clients->reactor, clients->dispatch, work);
	connection->session.caller.process.uid = (uid_t)-1;
	getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &connection->session.caller.process,
		   &(socklen_t){ sizeof(struct ucred) });
	list_append(&clients->connections, &connection->link);
	clients->count++;
	work(&connection->session.task);
	return true;
}

void rpc_connections_hand_over(const struct rpc_clients *clients)
{
	list_for_each(struct rpc_connection, connection, &clients->connections, link) {
		const struct rpc_buffer *input = &connection->input;
		size_t length = rpc_buffer_length(input);

		if (!connection->session.is_broken && rpc_buffer_length(&connection->session.output) == 0)
			handover_add_descriptor(&handover_outgoing,
						handover_add(&handover_outgoing,
							     length ? input->bytes + input->start : NULL,
							     length, "rpc-client %d", connection->watch.fd),
						connection->watch.fd);
	}
}

void rpc_connections_take_over(struct rpc_clients *clients)
{
	list_for_each(struct handover_item, item, &handover_incoming.items, link) {
		if (!handover_is_kind(item, "rpc-client ") || item->fd < 0 ||
		    !rpc_connection_open(clients, item->fd))
			continue;
		handover_take_descriptor(item);

		struct rpc_connection *connection =
			container_of(clients->connections.previous, struct rpc_connection, link);
		struct rpc_buffer *input = &connection->input;

		if (item->size == 0)
			continue;
		if (!rpc_buffer_reserve(input, item->size)) {
			rpc_out_of_memory(&connection->session);
			continue;
		}
		memcpy(input->bytes + input->end, item->data, item->size);
		input->end += item->size;
	}
}

void rpc_connections_close(struct rpc_clients *clients)
{
	list_for_each_safe(struct rpc_connection, connection, &clients->connections, link) {
		flush(connection);
		free_connection(connection);
	}
}
