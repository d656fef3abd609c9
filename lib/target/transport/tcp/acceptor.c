/* The TCP transport's table, and its listening sockets, which belong to the control thread. */
#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <unistd.h>

#include "nvme/identify.h"
#include "target/incident.h"
#include "target/transport/tcp/connection.h"
#include "tcp/socket.h"

#define ACCEPTS_PER_PASS 64
#define ACCEPT_PAUSE (100 * MILLISECOND)
#define HIGHEST_UNPRIVILEGED_PRIORITY 6

struct acceptor {
	struct watch watch;
	struct timer pause;
	struct port *port;
};

static int create_transport(const struct transport_options *options, struct transport **result,
			    struct error *error)
{
	if (options->sock_priority > HIGHEST_UNPRIVILEGED_PRIORITY)
		return error_set(error, -EINVAL, "sock_priority is %u; it must be from 0 to %d",
				 options->sock_priority, HIGHEST_UNPRIVILEGED_PRIORITY);

	struct tcp_transport *transport = calloc(1, sizeof(*transport));
	uint8_t *scratch = aligned_alloc(TARGET_SMALL_BUFFER, runtime_reactor_count() * TCP_SCRATCH_SIZE);

	if (!transport || !scratch) {
		free(transport);
		free(scratch);
		return error_set_errno(error, -ENOMEM, "cannot create the TCP transport");
	}
	transport->scratch = scratch;
	*result = &transport->transport;
	return 0;
}

static void destroy_transport(struct transport *base, void (*done)(void))
{
	struct tcp_transport *transport = container_of(base, struct tcp_transport, transport);

	tls_context_free(transport->tls);
	free(transport->scratch);
	free(transport);
	done();
}

static bool refuse(const union socket_address *peer, const char *reason)
{
	char text[NVME_ADDRESS_TEXT_SIZE];
	struct nvme_address address;

	socket_address_to_nvme(peer, NVME_TRTYPE_TCP, &address);
	log_limited(LOG_LEVEL_WARNING, "refusing a connection from %s: %s",
		    nvme_address_format(&address, text), reason);
	incident_note(INCIDENT_REFUSED, &address, "", "", reason);
	return false;
}

/* Returns whether the connection has taken over `fd`. */
static bool adopt(struct port *port, int fd, const union socket_address *peer)
{
	const struct tcp_transport *transport =
		container_of(port->transport, struct tcp_transport, transport);
	union socket_address local;
	socklen_t length = sizeof(local);

	if (!queue_may_accept())
		return refuse(peer, "too many other connections have not finished their handshake");
	if (getsockname(fd, &local.any, &length) < 0 ||
	    tcp_socket_prepare(fd, port->transport->options.sock_priority) < 0)
		return false;

	struct connection *connection = connection_create(transport, fd, port->is_secure);

	if (!connection)
		return refuse(peer, "there is no memory for the connection");
	queue_accept(&connection->queue, port, &local, peer, -1);
	return true;
}

static void resume_accepting(struct timer *timer)
{
	reactor_change_watch(runtime_control(), &container_of(timer, struct acceptor, pause)->watch, EPOLLIN);
}

/* The connection stays in the backlog, so without a pause this would spin. */
static void pause_accepting(struct acceptor *acceptor, int code)
{
	char address[NVME_ADDRESS_TEXT_SIZE];
	struct error error;

	error_format_errno(&error, code, "cannot accept on %s",
			   nvme_address_format(&acceptor->port->address, address));
	log_limited(LOG_LEVEL_ERROR, "%s%s", error.message,
		    code == -EMFILE ? "; raise the limit of open files (ulimit -n)" : "");
	reactor_change_watch(runtime_control(), &acceptor->watch, 0);
	reactor_start_timer(runtime_control(), &acceptor->pause, ACCEPT_PAUSE, resume_accepting);
}

static void accept_connections(struct watch *watch, uint32_t events)
{
	struct acceptor *acceptor = container_of(watch, struct acceptor, watch);

	for (int i = 0; i < ACCEPTS_PER_PASS; i++) {
		union socket_address peer;
		socklen_t length = sizeof(peer);
		int fd = accept4(watch->fd, &peer.any, &length, SOCK_NONBLOCK | SOCK_CLOEXEC);

		if (fd < 0) {
			if (errno != EAGAIN && errno != EINTR && errno != ECONNABORTED)
				pause_accepting(acceptor, -errno);
			return;
		}
		if (!adopt(acceptor->port, fd, &peer))
			tcp_socket_abort(fd);
	}
}

static int bind_socket(int fd, union socket_address *address)
{
	socklen_t length = socket_address_length(address);
	const int on = 1;

	/* A restarted target must get its port back at once, and :: must leave 0.0.0.0 free. */
	if (setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on)) < 0 ||
	    (address->any.sa_family == AF_INET6 &&
	     setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &on, sizeof(on)) < 0) ||
	    bind(fd, &address->any, length) < 0 || getsockname(fd, &address->any, &length) < 0)
		return -errno;
	return 0;
}

static int bind_port(struct port *port, union socket_address *address, struct error *error)
{
	struct tcp_transport *transport = container_of(port->transport, struct tcp_transport, transport);

	if (port->is_secure && !transport->tls)
		transport->tls = tls_context_create(TCP_ROLE_CONTROLLER, error);
	if (port->is_secure && !transport->tls)
		return error->code;

	struct acceptor *acceptor = calloc(1, sizeof(*acceptor));

	if (!acceptor)
		return port_explain_errno(error, -ENOMEM);

	int fd = socket(address->any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	int result = fd < 0 ? -errno : bind_socket(fd, address);

	if (result < 0) {
		if (fd >= 0)
			close(fd);
		free(acceptor);
		return port_explain_errno(error, result);
	}
	acceptor->watch = (struct watch){ .ready = accept_connections, .fd = fd };
	acceptor->port = port;
	port->endpoint = acceptor;
	return 0;
}

static int listen_on_port(struct port *port, struct error *error)
{
	struct acceptor *acceptor = port->endpoint;

	/* As long as the kernel allows: after a restart every host comes back at once, and retries little. */
	int result = listen(acceptor->watch.fd, INT_MAX) < 0
			     ? -errno
			     : reactor_watch(runtime_control(), &acceptor->watch, EPOLLIN);

	return result < 0 ? port_explain_errno(error, result) : 0;
}

static void unbind_port(struct port *port)
{
	struct acceptor *acceptor = port->endpoint;

	timer_stop(&acceptor->pause);
	reactor_unwatch(runtime_control(), &acceptor->watch);
	close(acceptor->watch.fd);
	free(acceptor);
}

const struct transport_ops tcp_transport_ops = {
	.trtype = NVME_TRTYPE_TCP,
	.sgls = NVME_SGLS_BYTE_ALIGNED | NVME_SGLS_OFFSET | NVME_SGLS_TRANSPORT,
	.create = create_transport,
	.destroy = destroy_transport,
	.bind = bind_port,
	.listen = listen_on_port,
	.unbind = unbind_port,
	.start = connection_start,
	.fetch = exchange_fetch,
	.respond = exchange_respond,
	.shut = connection_shut,
	.free = connection_free,
};
