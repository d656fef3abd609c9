/* The server's socket: its lock, its mode, and accepting clients. */
#include "rpc/server.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "rpc/connection.h"
#include "util/log.h"
#include "util/text.h"

#define ACCEPT_PAUSE (100 * MILLISECOND)
#define LOCK_ATTEMPTS 8

struct rpc_server {
	struct rpc_clients clients;
	struct sockaddr_un address;
	char lock_path[sizeof(struct sockaddr_un) + sizeof(".lock")];
	int lock_fd;
	bool is_bound;
	struct watch watch;
	struct timer pause;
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

		if (is_locked && fstat(fd, &status) == 0 && status.st_nlink > 0) {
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

static int start_listening(struct rpc_server *server, struct error *error)
{
	const char *path = server->address.sun_path;
	struct stat status;

	if (lstat(path, &status) == 0 && !S_ISSOCK(status.st_mode))
		return error_set(error, -EEXIST, "%s exists and is not a socket; name another with -r", path);
	unlink(path);

	int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

	/* Linux gives the file the socket's own mode, so it is never open to others. */
	server->watch.fd = fd;
	server->is_bound = fd >= 0 && fchmod(fd, 0600) == 0 &&
			   bind(fd, (struct sockaddr *)&server->address, sizeof(server->address)) == 0;
	if (!server->is_bound || listen(fd, SOMAXCONN) < 0)
		return error_set_errno(error, -errno, "cannot listen on RPC socket %s", path);
	return 0;
}

int rpc_server_open(const char *path, struct rpc_server **opened, struct error *error)
{
	struct rpc_server *server = malloc(sizeof(*server));
	int result;

	if (!server)
		return error_set_errno(error, -ENOMEM, "cannot start the RPC server");
	*server = (struct rpc_server){ .address.sun_family = AF_UNIX, .lock_fd = -1, .watch.fd = -1 };
	list_init(&server->clients.connections);
	snprintf(server->lock_path, sizeof(server->lock_path), "%s.lock", path);
	if (!*path || !text_copy(server->address.sun_path, sizeof(server->address.sun_path), path))
		result = error_set(error, -EINVAL, "RPC socket '%s': the path must have 1 to %zu bytes", path,
				   sizeof(server->address.sun_path) - 1);
	else if ((result = take_lock(server, error)) == 0)
		result = start_listening(server, error);
	if (result < 0)
		rpc_server_close(server);
	else
		*opened = server;
	return result;
}

static void resume_accepting(struct timer *timer)
{
	struct rpc_server *server = container_of(timer, struct rpc_server, pause);

	reactor_change_watch(server->clients.reactor, &server->watch, EPOLLIN);
}

static void accept_client(struct watch *watch, uint32_t events)
{
	struct rpc_server *server = container_of(watch, struct rpc_server, watch);
	int fd = accept4(watch->fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);

	if (fd >= 0) {
		rpc_connection_open(&server->clients, fd);
	} else if (errno != EAGAIN && errno != ECONNABORTED) {
		log_limited(LOG_LEVEL_WARNING, "cannot accept an RPC client: %m");
		reactor_change_watch(server->clients.reactor, watch, 0);
		reactor_start_timer(server->clients.reactor, &server->pause, ACCEPT_PAUSE, resume_accepting);
	}
}

int rpc_server_serve(struct rpc_server *server, struct reactor *reactor, rpc_dispatch_fn *dispatch,
		     struct error *error)
{
	server->watch.ready = accept_client;

	int result = reactor_watch(reactor, &server->watch, EPOLLIN);

	if (result < 0)
		return error_set_errno(error, result, "cannot serve RPC socket %s", server->address.sun_path);
	server->clients.reactor = reactor;
	server->clients.dispatch = dispatch;
	return 0;
}

void rpc_server_close(struct rpc_server *server)
{
	rpc_connections_close(&server->clients);
	timer_stop(&server->pause);
	if (server->clients.reactor)
		reactor_unwatch(server->clients.reactor, &server->watch);
	if (server->watch.fd >= 0)
		close(server->watch.fd);
	if (server->is_bound)
		unlink(server->address.sun_path);
	if (server->lock_fd >= 0) {
		unlink(server->lock_path);
		close(server->lock_fd);
	}
	free(server);
}
