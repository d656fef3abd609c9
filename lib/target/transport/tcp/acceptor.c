/* The TCP transport's table, and its listening sockets, which belong to the control thread. */
#include <errno.h>
#include <stdlib.h>

#include "nvme/identify.h"
#include "reactor/acceptor.h"
#include "target/incident.h"
#include "target/transport/tcp/connection.h"
#include "tcp/socket.h"

#define HIGHEST_UNPRIVILEGED_PRIORITY 6

struct endpoint {
	struct acceptor acceptor;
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

static void refuse(int fd, const union socket_address *peer, const char *reason)
{
	char text[NVME_ADDRESS_TEXT_SIZE];
	struct nvme_address address;

	socket_address_to_nvme(peer, NVME_TRTYPE_TCP, &address);
	log_limited(LOG_LEVEL_WARNING, "refusing a connection from %s: %s",
		    nvme_address_format(&address, text), reason);
	incident_note(INCIDENT_REFUSED, &address, "", "", reason);
	tcp_socket_abort(fd);
}

static const char *adopt(struct acceptor *acceptor, int fd, const union socket_address *peer)
{
	struct port *port = container_of(acceptor, struct endpoint, acceptor)->port;
	const struct tcp_transport *transport =
		container_of(port->transport, struct tcp_transport, transport);
	const char *refusal = queue_refusal();
	union socket_address local;
	socklen_t length = sizeof(local);

	if (refusal)
		return refusal;
	if (getsockname(fd, &local.any, &length) < 0 ||
	    tcp_socket_prepare(fd, port->transport->options.sock_priority) < 0)
		return "its socket cannot be set up";

	struct connection *connection = connection_create(transport, fd, port->is_secure);

	if (!connection)
		return "there is no memory for the connection";
	queue_accept(&connection->queue, port, &local, peer, -1);
	return NULL;
}

static const struct acceptor_ops hosts = { .name = "an NVMe/TCP port", .adopt = adopt, .refuse = refuse };

static int bind_port(struct port *port, union socket_address *address, struct error *error)
{
	struct tcp_transport *transport = container_of(port->transport, struct tcp_transport, transport);

	if (port->is_secure && !transport->tls)
		transport->tls = tls_context_create(TCP_ROLE_CONTROLLER, error);
	if (port->is_secure && !transport->tls)
		return error->code;

	struct endpoint *endpoint = calloc(1, sizeof(*endpoint));
	/* :: must leave 0.0.0.0 free. */
	int result = endpoint ? acceptor_bind(&endpoint->acceptor, &hosts, address, false) : -ENOMEM;

	if (result < 0) {
		free(endpoint);
		return port_explain_errno(error, result);
	}
	endpoint->port = port;
	port->endpoint = endpoint;
	return 0;
}

static int listen_on_port(struct port *port, struct error *error)
{
	struct endpoint *endpoint = port->endpoint;
	int result = acceptor_listen(&endpoint->acceptor);

	if (result == 0)
		result = acceptor_start(&endpoint->acceptor, runtime_control());
	return result < 0 ? port_explain_errno(error, result) : 0;
}

static void unbind_port(struct port *port)
{
	struct endpoint *endpoint = port->endpoint;

	acceptor_close(&endpoint->acceptor);
	free(endpoint);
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
