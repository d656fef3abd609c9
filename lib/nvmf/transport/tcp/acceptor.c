/* The TCP transport's table, and its listening sockets, which belong to the control thread. */
#include <errno.h>
#include <stdlib.h>

#include "nvme/identify.h"
#include "nvmf/transport/tcp/connection.h"
#include "nvmf/transport/tcp/send_ring.h"
#include "reactor/acceptor.h"
#include "tcp/socket.h"
#include "util/cache_line.h"

#define HIGHEST_PRIORITY 16 /* As in SPDK. */

struct endpoint {
	struct acceptor acceptor;
	struct port *port;
};

/* Connections inherit the congestion control from their listener. */
static struct tcp_tuning tuning_of(const struct transport_options *options)
{
	return (struct tcp_tuning){ .priority = options->sock_priority,
				    .busy_poll_usecs = options->busy_poll_usecs,
				    .busy_poll_budget = options->busy_poll_budget,
				    .prefer_busy_poll = options->prefer_busy_poll };
}

static void set_busy_poll(struct tcp_tuning tuning)
{
	int result = 0;
	struct error error;

	for (unsigned int i = 0; i < runtime_reactor_count() && result == 0; i++)
		result = reactor_set_busy_poll(runtime_reactor(i), tuning.busy_poll_usecs,
					       (uint16_t)tuning.busy_poll_budget, tuning.prefer_busy_poll);
	if (result == 0 || !tuning.busy_poll_usecs)
		return;
	error_format_errno(&error, result, "the reactors cannot be made to busy poll");
	log_warning("%s; before Linux 6.9, set the sysctl net.core.busy_poll", error.message);
}

static int check_transport(const struct transport_options *options, const struct bdev_pool_options *pools,
			   struct error *error)
{
	if (options->sock_priority > HIGHEST_PRIORITY)
		return error_set(error, -EINVAL, "sock_priority is %u; it must be from 0 to %d",
				 options->sock_priority, HIGHEST_PRIORITY);

	struct tcp_tuning tuning = tuning_of(options);

	if (tcp_congestion_name_copy(tuning.congestion_control, options->congestion_control, error) < 0)
		return error->code;
	return tcp_tuning_check(&tuning, error);
}

static int create_transport(const struct transport_options *options, struct transport **result,
			    struct error *error)
{
	if (check_transport(options, bdev_pool_options(), error) < 0)
		return error->code;

	struct tcp_transport *transport = calloc(1, sizeof(*transport));
	struct tcp_stats *stats = calloc_lines(runtime_reactor_count(), sizeof(*stats));
	uint8_t *scratch = aligned_alloc(BDEV_SMALL_BUFFER, runtime_reactor_count() * TCP_SCRATCH_SIZE);

	if (!transport || !stats || !scratch) {
		free(transport);
		free(stats);
		free(scratch);
		return error_set_errno(error, -ENOMEM, "cannot create the TCP transport");
	}
	transport->scratch = scratch;
	transport->stats = stats;
	transport->send_rings = send_rings_create();
	if (options->busy_poll_usecs)
		set_busy_poll(tuning_of(options));
	*result = &transport->transport;
	return 0;
}

static void destroy_transport(struct transport *base, void (*done)(void))
{
	struct tcp_transport *transport = container_of(base, struct tcp_transport, transport);

	if (base->options.busy_poll_usecs)
		set_busy_poll((struct tcp_tuning){ 0 });
	tls_context_free(transport->tls);
	send_rings_destroy(transport->send_rings);
	free(transport->stats);
	free(transport->scratch);
	free(transport);
	done();
}

const struct tcp_stats *tcp_transport_stats(struct transport *base, unsigned int reactor_index)
{
	return &container_of(base, struct tcp_transport, transport)->stats[reactor_index];
}

static void refuse(int fd, const union socket_address *peer, const char *reason)
{
	queue_report_refusal(NVME_TRTYPE_TCP, peer, reason);
	tcp_socket_abort(fd);
}

static const char *adopt(struct acceptor *acceptor, int fd, const union socket_address *peer)
{
	struct port *port = container_of(acceptor, struct endpoint, acceptor)->port;
	struct tcp_transport *transport = container_of(port->transport, struct tcp_transport, transport);
	struct tcp_tuning tuning = tuning_of(&port->transport->options);
	struct error error;
	const char *refusal = queue_refusal();
	union socket_address local = { 0 };
	socklen_t length = sizeof(local);

	if (refusal)
		return refusal;
	if (getsockname(fd, &local.any, &length) < 0 || tcp_socket_prepare(fd, &tuning, &error) < 0)
		return "its socket cannot be set up";

	struct connection *connection = connection_create(transport, fd, port->is_secure);

	if (!connection)
		return "there is no memory for the connection";
	queue_accept(&connection->queue, port, &local, peer,
		     placement_choose(transport, fd, peer->any.sa_family));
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

	if (tcp_socket_set_congestion(endpoint->acceptor.watch.fd,
				      port->transport->options.congestion_control, error) < 0)
		return error->code;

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
	.needs_no_memory_registration = true,
	.sgls = NVME_SGLS_BYTE_ALIGNED | NVME_SGLS_OFFSET | NVME_SGLS_TRANSPORT,
	.check = check_transport,
	.create = create_transport,
	.destroy = destroy_transport,
	.bind = bind_port,
	.listen = listen_on_port,
	.unbind = unbind_port,
	.start = connection_start,
	.fetch = tcp_io_fetch,
	.respond = tcp_io_respond,
	.shutdown = connection_shut,
	.pause = connection_pause,
	.is_drained = connection_is_drained,
	.detach = connection_detach,
	.resume = connection_resume,
	.take_turn = connection_take_turn,
	.for_each_request = connection_for_each_request,
	.readiness = connection_readiness,
	.save = connection_save,
	.restore = connection_restore,
	.abandon = connection_abandon,
	.free = connection_free,
};
