/* The RDMA transport's table, its listeners, and the connection manager's events, on the control thread. */
#include <inttypes.h>
#include <linux/rtnetlink.h>
#include <stdlib.h>
#include <unistd.h>

#include "nvme/identify.h"
#include "nvmf/transport/rdma/connection.h"
#include "util/cache_line.h"

#define EVENTS_PER_PASS 64
#define REBIND_PERIOD (500 * MILLISECOND)
/* For each reactor: admin and scratch buffers, the rounding to chunks, and the queues themselves. */
#define LOCKED_MEMORY_MARGIN (20 * MIB)

struct rdma_listener {
	struct rdma_id_owner owner;
	struct list link;
	struct port *port;
	union socket_address address;
	struct rdma_cm_id *id; /* NULL while no device has the address. */
	struct timer rebind;
};

static void on_connection_event(struct rdma_id_owner *owner, struct rdma_cm_event *event)
{
	struct queue *queue = &container_of(owner, struct rdma_connection, owner)->queue;

	/* Closing from here raises the write fence before any later event, such as the host's return. */
	if (event->event == RDMA_CM_EVENT_DISCONNECTED)
		queue_disconnected(queue, LOG_LEVEL_INFO, "the host closed it");
	else if (event->event != RDMA_CM_EVENT_ESTABLISHED)
		queue_disconnected(queue, LOG_LEVEL_WARNING, rdma_event_str(event->event));
	/* From here on the QP thread may free the connection. */
	rdma_ack_cm_event(event);
}

/* Returns 0, or why to refuse. The private data may be padded. */
static enum nvme_rdma_cm_status check_request(const struct rdma_conn_param *offer,
					      const struct transport_options *options)
{
	const struct nvme_rdma_cm_request *request = offer->private_data;

	if (!request || offer->private_data_len < sizeof(*request))
		return NVME_RDMA_CM_INVALID_LENGTH;
	if (from_le16(request->recfmt) != 0)
		return NVME_RDMA_CM_INVALID_RECFMT;
	if (from_le16(request->qid) > options->max_io_qpairs_per_ctrlr)
		return NVME_RDMA_CM_INVALID_QID;

	uint32_t commands = from_le16(request->hsqsize);

	if (commands == 0 ||
	    commands >= (from_le16(request->qid) ? options->max_queue_depth : options->max_aq_depth))
		return NVME_RDMA_CM_INVALID_HSQSIZE;
	if (from_le16(request->hrqsize) < commands)
		return NVME_RDMA_CM_INVALID_HRQSIZE;
	/* An event gives the depths from our side: this is how many reads the host will answer at once. */
	if (offer->initiator_depth == 0)
		return NVME_RDMA_CM_INVALID_IRD;
	return 0;
}

/* Takes over `id` and returns NULL, or returns why it cannot. */
static const char *adopt(struct port *port, struct rdma_cm_id *id, const struct rdma_conn_param *offer,
			 const union socket_address *peer)
{
	const struct nvme_rdma_cm_request *request = offer->private_data;
	union socket_address local = rdma_manager_address(rdma_get_local_addr(id));
	const char *refusal = queue_refusal();

	if (refusal)
		return refusal;

	struct rdma_connection *connection = calloc_lines(1, sizeof(*connection));

	if (!connection)
		return "there is no memory for the connection";
	connection->transport = rdma_transport_of(port->transport);
	connection->id = id;
	connection->depth = from_le16(request->hsqsize) + 1U;
	connection->read_depth = offer->initiator_depth;
	connection->owner.on_event = on_connection_event;
	connection->queue.announced_qid = from_le16(request->qid);
	connection->queue.announced_sqsize = from_le16(request->hsqsize);
	id->context = &connection->owner;
	queue_accept(&connection->queue, port, &local, peer,
		     groups_choose(rdma_device_numa_node(id->verbs->device)));
	return NULL;
}

static void on_request(struct port *port, struct rdma_cm_event *event)
{
	struct rdma_cm_id *id = event->id;
	union socket_address peer = rdma_manager_address(rdma_get_peer_addr(id));
	enum nvme_rdma_cm_status status = check_request(&event->param.conn, &port->transport->options);
	const char *refusal =
		status ? rdma_manager_refusal_text(status) : adopt(port, id, &event->param.conn, &peer);

	rdma_ack_cm_event(event);
	if (!refusal)
		return;
	queue_report_refusal(NVME_TRTYPE_RDMA, &peer, refusal);
	rdma_manager_refuse(id, status ? status : NVME_RDMA_CM_NO_RESOURCES);
	rdma_destroy_id(id);
}

static int bind_listener(struct rdma_listener *listener, struct error *error)
{
	listener->id = rdma_manager_bind(rdma_transport_of(listener->port->transport)->channel,
					 &listener->address, &listener->owner, error);
	if (listener->id)
		return 0;
	return error->code == -EADDRINUSE || error->code == -EACCES ? port_explain_errno(error, error->code)
								    : error->code;
}

static void unbind_listener(struct rdma_listener *listener)
{
	if (listener->id)
		rdma_destroy_id(listener->id);
	listener->id = NULL;
}

/* One that has lost its device begins to listen when it is bound again. */
static int listen_on_port(struct port *port, struct error *error)
{
	struct rdma_listener *listener = port->endpoint;
	int backlog = (int)MIN(port->transport->options.acceptor_backlog, INT32_MAX);

	return listener->id && rdma_listen(listener->id, backlog) < 0 ? port_explain_errno(error, -errno) : 0;
}

/* No event says that a device has come to an interface. */
static void rebind(struct timer *timer)
{
	struct rdma_listener *listener = container_of(timer, struct rdma_listener, rebind);
	char text[NVME_ADDRESS_TEXT_SIZE];
	struct error error;

	if (bind_listener(listener, &error) == 0 &&
	    (!listener->port->is_open || listen_on_port(listener->port, &error) == 0)) {
		log_notice("listening on %s again", nvme_address_format(&listener->port->address, text));
		return;
	}
	unbind_listener(listener);
	reactor_start_timer(runtime_control(), timer, REBIND_PERIOD, rebind);
}

static void lose_device(struct rdma_listener *listener)
{
	char text[NVME_ADDRESS_TEXT_SIZE];

	log_warning("the listener on %s has lost its device, and waits for one with that address",
		    nvme_address_format(&listener->port->address, text));
	unbind_listener(listener);
	reactor_start_timer(runtime_control(), &listener->rebind, REBIND_PERIOD, rebind);
}

static void on_listener_event(struct rdma_id_owner *owner, struct rdma_cm_event *event)
{
	struct rdma_listener *listener = container_of(owner, struct rdma_listener, owner);
	enum rdma_cm_event_type type = event->event;

	if (type == RDMA_CM_EVENT_CONNECT_REQUEST) {
		on_request(listener->port, event);
		return;
	}
	rdma_ack_cm_event(event);
	if (type == RDMA_CM_EVENT_DEVICE_REMOVAL)
		rdma_manager_release_device(listener->id);
	if (type == RDMA_CM_EVENT_DEVICE_REMOVAL || type == RDMA_CM_EVENT_ADDR_CHANGE)
		lose_device(listener);
}

static int bind_port(struct port *port, union socket_address *address, struct error *error)
{
	struct rdma_listener *listener = malloc(sizeof(*listener));

	if (!listener)
		return port_explain_errno(error, -ENOMEM);
	*listener = (struct rdma_listener){ .owner.on_event = on_listener_event,
					    .port = port,
					    .address = *address };
	if (bind_listener(listener, error) < 0) {
		free(listener);
		return error->code;
	}
	listener->address.ipv4.sin_port = address->ipv4.sin_port = rdma_get_src_port(listener->id);
	list_append(&rdma_transport_of(port->transport)->listeners, &listener->link);
	port->endpoint = listener;
	return 0;
}

static void unbind_port(struct port *port)
{
	struct rdma_listener *listener = port->endpoint;

	list_remove(&listener->link);
	timer_stop(&listener->rebind);
	unbind_listener(listener);
	free(listener);
}

static bool has_moved(struct rdma_transport *transport, const struct rdma_listener *listener)
{
	union socket_address address = listener->address;
	struct error ignored;

	if (!listener->id || !listener->id->verbs)
		return false;
	address.ipv4.sin_port = 0;

	struct rdma_cm_id *probe = rdma_manager_bind(transport->channel, &address, NULL, &ignored);
	bool moved =
		probe && (probe->verbs != listener->id->verbs || probe->port_num != listener->id->port_num);

	if (probe)
		rdma_destroy_id(probe);
	return moved;
}

static void follow_addresses(struct timer *timer)
{
	struct rdma_transport *transport = container_of(timer, struct rdma_transport, follow);

	list_for_each(struct rdma_listener, listener, &transport->listeners, link) {
		if (has_moved(transport, listener))
			lose_device(listener);
	}
}

/*
 * The connection manager reports the failover of a bond, but not an address that is moved to another
 * interface. A device learns of its addresses a little after the interface does.
 */
static void on_address_change(struct watch *watch, uint32_t events)
{
	struct rdma_transport *transport = container_of(watch, struct rdma_transport, addresses);

	recv(watch->fd, NULL, 0, MSG_DONTWAIT);
	reactor_start_timer(runtime_control(), &transport->follow, REBIND_PERIOD, follow_addresses);
}

static int watch_addresses(struct rdma_transport *transport)
{
	struct sockaddr_nl groups = { .nl_family = AF_NETLINK,
				      .nl_groups = RTMGRP_IPV4_IFADDR | RTMGRP_IPV6_IFADDR };
	int fd = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE);

	transport->addresses = (struct watch){ .ready = on_address_change, .fd = fd };
	if (fd < 0 || bind(fd, (struct sockaddr *)&groups, sizeof(groups)) < 0)
		return -errno;
	return reactor_watch(runtime_control(), &transport->addresses, EPOLLIN);
}

static void take_events(struct watch *watch, uint32_t events)
{
	struct rdma_transport *transport = container_of(watch, struct rdma_transport, watch);
	struct rdma_cm_event *event;

	for (int i = 0; i < EVENTS_PER_PASS && rdma_get_cm_event(transport->channel, &event) == 0; i++) {
		/* The new ID of a request has its listener's context. */
		struct rdma_id_owner *owner = event->id->context;

		owner->on_event(owner, event);
	}
}

/* Pools grow under load, and that is no time to find that their memory cannot be pinned. */
static int check_locked_memory(const struct transport_options *options, const struct bdev_pool_options *pools,
			       struct error *error)
{
	uint64_t shared =
		options->no_srq ? 0 : (uint64_t)options->max_srq_depth * rdma_receive_stride(options);
	uint64_t needed = runtime_reactor_count() *
			  (pools->small_bytes + MAX(pools->large_bytes, options->max_io_size) + shared +
			   LOCKED_MEMORY_MARGIN);
	uint64_t limit = rdma_locked_memory_limit();

	if (limit >= needed)
		return 0;
	return error_set(error, -ENOMEM,
			 "RDMA pins up to %" PRIu64
			 " KiB for each device, and the locked-memory limit is %" PRIu64
			 " KiB; " RDMA_MEMLOCK_REMEDY,
			 needed / KIB, limit / KIB);
}

static void free_transport(struct rdma_transport *transport)
{
	void (*destroyed)(void) = transport->destroyed;

	if (transport->channel) {
		reactor_unwatch(runtime_control(), &transport->watch);
		rdma_destroy_event_channel(transport->channel);
	}
	if (transport->addresses.fd >= 0) {
		reactor_unwatch(runtime_control(), &transport->addresses);
		close(transport->addresses.fd);
	}
	timer_stop(&transport->follow);
	free(transport);
	if (destroyed)
		destroyed();
}

static int open_transport(struct rdma_transport *transport, const struct transport_options *options,
			  struct error *error)
{
	transport->channel = rdma_manager_open(error);
	if (!transport->channel)
		return error->code;
	transport->watch = (struct watch){ .ready = take_events, .fd = transport->channel->fd };

	int result = reactor_watch(runtime_control(), &transport->watch, EPOLLIN);

	if (result < 0)
		return error_set_errno(error, result, "cannot wait for RDMA connections");
	if (watch_addresses(transport) < 0)
		log_warning(
			"netlink is not available: RDMA listeners will not follow an address that is moved");
	if (check_locked_memory(options, bdev_pool_options(), error) < 0)
		return error->code;
	return rdma_qp_thread_start(transport, error);
}

static int create_transport(const struct transport_options *options, struct transport **result,
			    struct error *error)
{
	struct rdma_transport *transport = calloc_lines(1, sizeof(*transport));

	if (!transport)
		return error_set_errno(error, -ENOMEM, "cannot create the RDMA transport");
	list_init(&transport->listeners);
	transport->addresses.fd = -1;
	if (open_transport(transport, options, error) < 0) {
		free_transport(transport);
		return error_prefix(error, "cannot create the RDMA transport");
	}
	*result = &transport->transport;
	return 0;
}

static void destroy_transport(struct transport *base, void (*done)(void))
{
	rdma_transport_of(base)->destroyed = done;
	rdma_qp_thread_stop(rdma_transport_of(base), free_transport);
}

const struct transport_ops rdma_transport_ops = {
	.trtype = NVME_TRTYPE_RDMA,
	.sgls = NVME_SGLS_BYTE_ALIGNED | NVME_SGLS_KEYED | NVME_SGLS_OFFSET,
	.check = check_locked_memory,
	.create = create_transport,
	.destroy = destroy_transport,
	.bind = bind_port,
	.listen = listen_on_port,
	.unbind = unbind_port,
	.start = rdma_connection_start,
	.fetch = rdma_io_fetch,
	.respond = rdma_io_respond,
	.shutdown = rdma_connection_shut,
	.for_each_request = rdma_io_for_each_request,
	.free = rdma_connection_free,
};
