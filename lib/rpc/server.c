/* The server's socket: its lock, its mode, and accepting clients. */
#include "rpc/server.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "reactor/acceptor.h"
#include "rpc/connection.h"
#include "util/handover.h"
#include "util/log.h"
#include "util/text.h"

#define LOCK_ATTEMPTS 8

struct rpc_server {
	struct rpc_clients clients;
	struct sockaddr_un address;
	char lock_path[sizeof(struct sockaddr_un) + sizeof(".lock")];
	int lock_fd;
	bool is_bound;
	struct acceptor acceptor;
};

/* A holder removes the file when it ends, so a lock counts only while the path still leads to it. */
static int take_lock(struct rpc_server *server, struct error *error)
{
	for (int attempt = 0; attempt < LOCK_ATTEMPTS; attempt++) {
		int fd = open(server->lock_path, O_RDONLY | O_CREAT | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC,
			      0600);
		struct stat status;

		if (fd < 0)
			return error_set_errno(error, -errno, "cannot open %s (-r names another socket)",
					       server->lock_path);

		bool is_locked = flock(fd, LOCK_EX | LOCK_NB) == 0;

		if (is_locked ? fstat(fd, &status) < 0 : errno != EWOULDBLOCK) {
			error_format_errno(error, -errno, "cannot lock %s", server->lock_path);
			close(fd);
			return error->code;
		}
		if (is_locked && status.st_nlink > 0) {
			server->lock_fd = fd;
			return 0;
		}
		close(fd);
		if (!is_locked)
			break;
	}
	return error_set(error, -EADDRINUSE,
			 "RPC socket %s is in use by another target; stop that one, or name another with -r",
			 server->address.sun_path);
}

static const char *adopt(struct acceptor *acceptor, int fd, const union socket_address *peer)
{
	struct rpc_clients *clients = &container_of(acceptor, struct rpc_server, acceptor)->clients;

	if (clients->count >= RPC_MAX_CONNECTIONS)
		return "at most " STRINGIFY(RPC_MAX_CONNECTIONS) " clients may be connected; close some";
	return rpc_connection_open(clients, fd) ? NULL : "there is no memory for another client";
}

/* It allocates nothing. No reason has a character that JSON would escape. */
static void refuse(int fd, const union socket_address *peer, const char *reason)
{
	char line[256];

	log_limited(LOG_LEVEL_WARNING, "refusing an RPC client: %s", reason);
	snprintf(line, sizeof(line),
		 "{\"jsonrpc\":\"2.0\",\"id\":null,\"error\":{\"code\":%d,\"message\":\"%s\"}}\n", -EMFILE,
		 reason);
	send(fd, line, strlen(line), MSG_NOSIGNAL);
	close(fd);
}

static const struct acceptor_ops clients_ops = {
	.name = "the RPC socket",
	.may_use_kept_descriptors = true,
	.adopt = adopt,
	.refuse = refuse,
};

static int start_listening(struct rpc_server *server, struct error *error)
{
	const char *path = server->address.sun_path;
	struct stat status;

	if (lstat(path, &status) == 0 && !S_ISSOCK(status.st_mode))
		return error_set(error, -EEXIST, "%s exists and is not a socket; name another with -r", path);
	unlink(path);

	int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

	if (fd >= 0)
		acceptor_init(&server->acceptor, &clients_ops, fd);
	/* Linux gives the file the socket's own mode, so it is never open to others. */
	server->is_bound = fd >= 0 && fchmod(fd, 0600) == 0 &&
			   bind(fd, (struct sockaddr *)&server->address, sizeof(server->address)) == 0;

	int result = server->is_bound ? acceptor_listen(&server->acceptor) : -errno;

	return result < 0 ? error_set_errno(error, result, "cannot listen on RPC socket %s", path) : 0;
}

void rpc_server_pause(struct rpc_server *server, bool is_paused)
{
	server->clients.are_paused = is_paused;
	list_for_each(struct rpc_connection, connection, &server->clients.connections, link)
		reactor_defer(server->clients.reactor, &connection->session.task);
}

void rpc_server_hand_over(const struct rpc_server *server)
{
	struct handover *items = &handover_outgoing;

	handover_add_descriptor(items, handover_add(items, NULL, 0, "rpc-socket"), server->acceptor.watch.fd);
	handover_add_descriptor(items, handover_add(items, NULL, 0, "rpc-lock"), server->lock_fd);
	rpc_connections_hand_over(&server->clients);
}

static bool take_over(struct rpc_server *server)
{
	int fd = handover_take_descriptor(handover_find(&handover_incoming, "rpc-socket"));

	if (fd < 0)
		return false;
	acceptor_init(&server->acceptor, &clients_ops, fd);
	/* So that SO_PEERCRED gives clients this process. */
	acceptor_listen(&server->acceptor);
	server->lock_fd = handover_take_descriptor(handover_find(&handover_incoming, "rpc-lock"));
	server->is_bound = server->clients.are_paused = true;
	return true;
}

void rpc_server_disown(struct rpc_server *server)
{
	server->is_bound = false;
	close(server->lock_fd);
	server->lock_fd = -1;
}

int rpc_server_open(const char *path, struct rpc_server **opened, struct error *error)
{
	struct rpc_server *server = malloc(sizeof(*server));
	int result;

	if (!server)
		return error_set_errno(error, -ENOMEM, "cannot start the RPC server");
	*server = (struct rpc_server){ .address.sun_family = AF_UNIX, .lock_fd = -1 };
	list_init(&server->clients.connections);
	snprintf(server->lock_path, sizeof(server->lock_path), "%s.lock", path);
	if (!*path || !text_copy(server->address.sun_path, sizeof(server->address.sun_path), path))
		result = error_set(error, -EINVAL, "RPC socket '%s': the path must have 1 to %zu bytes", path,
				   sizeof(server->address.sun_path) - 1);
	else if (take_over(server))
		result = 0;
	else if ((result = take_lock(server, error)) == 0)
		result = start_listening(server, error);
	if (result < 0)
		rpc_server_close(server);
	else
		*opened = server;
	return result;
}

int rpc_server_serve(struct rpc_server *server, struct reactor *reactor, rpc_dispatch_fn *dispatch,
		     struct error *error)
{
	int result = acceptor_start(&server->acceptor, reactor);

	if (result < 0)
		return error_set_errno(error, result, "cannot serve RPC socket %s", server->address.sun_path);
	server->clients.reactor = reactor;
	server->clients.dispatch = dispatch;
	rpc_connections_take_over(&server->clients);
	return 0;
}

void rpc_server_close(struct rpc_server *server)
{
	rpc_connections_close(&server->clients);
	acceptor_close(&server->acceptor);
	if (server->is_bound)
		unlink(server->address.sun_path);
	if (server->lock_fd >= 0) {
		unlink(server->lock_path);
		close(server->lock_fd);
	}
	free(server);
}
