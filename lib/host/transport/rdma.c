/* NVMe/RDMA: making and ending a connection, and sleeping on it. */
#include "host/transport/rdma.h"

#include <stdlib.h>

#include "host/abi.h"

#define RESOLVE_TIMEOUT_MS 3000
/* InfiniBand's reason for a rejection that carries the listener's own data. iWARP gives an errno. */
#define REJECTED_BY_CONSUMER 28
#define REJECTED_AS_STALE 10
#define STALE_RETRIES 7
#define FIRST_STALE_DELAY (10 * MILLISECOND) /* It doubles. */

static void close_connection(struct host_rdma_queue *queue)
{
	host_rdma_close_rings(queue);
	if (queue->id)
		rdma_destroy_id(queue->id);
	if (queue->channel)
		rdma_destroy_event_channel(queue->channel);
	if (queue->base.domain)
		host_domain_put(queue->base.domain);
	host_rdma_forget_removed_device(queue->endpoint);
}

static void free_queue(struct host_rdma_queue *queue)
{
	close_connection(queue);
	free(queue);
}

/* To the core -ENODEV means gone for good, but another device may come to have the address. */
static int make_retryable(struct error *error)
{
	if (error->code == -ENODEV)
		error->code = -ENETDOWN;
	return error->code;
}

static int fail_resolving(int code, struct error *error)
{
	return error_set(error, code < 0 ? code : -EHOSTUNREACH,
			 "no RDMA device reaches this address: %s; check `rdma link` and the route",
			 host_errno_text(code));
}

static int resolve_address(struct host_rdma_queue *queue, struct error *error)
{
	struct host_addresses addresses = queue->endpoint->addresses;
	struct sockaddr *source = addresses.source.any.sa_family == AF_UNSPEC ? NULL : &addresses.source.any;

	/* A port can be bound only once, so hostsvcid is the admin queue's. */
	if (queue->settings.id != 0)
		addresses.source.ipv4.sin_port = 0;
	queue->channel = rdma_manager_open(error);
	if (!queue->channel)
		return error->code;
	if (rdma_create_id(queue->channel, &queue->id, NULL, RDMA_PS_TCP) < 0)
		return error_set_errno(error, -errno, "cannot make an RDMA endpoint");
	if (rdma_resolve_addr(queue->id, source, &addresses.target.any, RESOLVE_TIMEOUT_MS) < 0)
		return fail_resolving(-errno, error);
	return 0;
}

static int open_queue(struct host_endpoint *base, const struct host_qpair_settings *settings,
		      struct host_transport_queue **queue, struct error *error)
{
	struct host_rdma_queue *new = calloc(1, sizeof(*new));

	if (!new)
		return error_set(error, -ENOMEM, "out of memory");
	new->endpoint = container_of(base, struct host_rdma_endpoint, base);
	new->settings = *settings;
	if (settings->id != 0 && (from_le32(base->identify->sgls) & NVME_SGLS_OFFSET))
		new->in_capsule_size = host_in_capsule_size(base->identify);
	if (resolve_address(new, error) < 0) {
		free_queue(new);
		return make_retryable(error);
	}
	*queue = &new->base;
	return 0;
}

/* The target's queue pair takes its class, and on RoCE a timeout no shorter than this, from the request. */
static int set_path_options(struct host_rdma_queue *queue, struct error *error)
{
	uint8_t tos = queue->endpoint->settings->tos;
	uint8_t ack_timeout = queue->endpoint->settings->ack_timeout;

	if (tos && rdma_set_option(queue->id, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &tos, sizeof(tos)) < 0)
		return error_set_errno(error, -errno, "cannot set transport_tos");
	if (ack_timeout && rdma_set_option(queue->id, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT,
					   &ack_timeout, sizeof(ack_timeout)) < 0)
		return error_set_errno(error, -errno, "cannot set transport_ack_timeout");
	return 0;
}

static int resolve_route(struct host_rdma_queue *queue, struct error *error)
{
	if (set_path_options(queue, error) < 0 ||
	    host_rdma_follow_route(queue->endpoint, queue->id, error) < 0)
		return error->code;
	queue->base.domain = host_domain_hold(queue->endpoint->domain);
	return rdma_resolve_route(queue->id, RESOLVE_TIMEOUT_MS) < 0 ? fail_resolving(-errno, error) : 0;
}

static int send_request(struct host_rdma_queue *queue, struct error *error)
{
	const struct rdma_nic *nic = host_rdma_nic(queue->base.domain);

	if (rdma_nic_check_read_limit(nic, nic->limits.max_qp_rd_atom, error) < 0 ||
	    host_rdma_open_rings(queue, error) < 0)
		return error->code;

	struct nvme_rdma_cm_request request = {
		.qid = to_le16(queue->settings.id),
		.hrqsize = to_le16((uint16_t)(queue->base.depth + 1)),
		.hsqsize = to_le16((uint16_t)queue->base.depth),
		.cntlid = to_le16(queue->settings.id ? queue->settings.controller_id : 0),
	};
	struct rdma_conn_param parameters = {
		.private_data = &request,
		.private_data_len = sizeof(request),
		.responder_resources = (uint8_t)nic->limits.max_qp_rd_atom,
		.flow_control = 1,
		.retry_count = RDMA_MOST_RETRIES,
		.rnr_retry_count = RDMA_MOST_RETRIES,
		.qp_num = queue->qp->qp_num,
	};

	return rdma_connect(queue->id, &parameters) < 0 ? rdma_nic_explain(nic, -errno, "connect", error) : 0;
}

static int establish(struct host_rdma_queue *queue, struct error *error)
{
	int result = rdma_manager_start_qp(queue->id, queue->qp, NULL);

	if (result == 0 && rdma_establish(queue->id) < 0)
		result = -errno;
	if (result < 0)
		return rdma_nic_explain(host_rdma_nic(queue->base.domain), result, "start a queue pair",
					error);
	queue->state = HOST_RDMA_READY;
	return 0;
}

static int explain_rejection(const struct rdma_cm_event *event, struct error *error)
{
	const struct nvme_rdma_cm_reject *reject = event->param.conn.private_data;

	if (event->status == REJECTED_AS_STALE)
		return error_set(
			error, -ESTALE,
			"cannot connect: the target rejects the queue pair as a stale connection, one that "
			"this host had before it restarted; try again in a few seconds");
	if (reject && event->param.conn.private_data_len >= sizeof(*reject) &&
	    (event->status == REJECTED_BY_CONSUMER || event->status < 0))
		return error_set(error, -ECONNREFUSED, "the target refused the connection: %s",
				 rdma_manager_refusal_text(from_le16(reject->sts)));
	return error_set(
		error, -ECONNREFUSED,
		"cannot connect: refused with reason %d; check that the target is running and listens "
		"on this address with RDMA",
		event->status);
}

static int on_event(struct host_rdma_queue *queue, const struct rdma_cm_event *event, struct error *error)
{
	switch (event->event) {
	case RDMA_CM_EVENT_ADDR_RESOLVED:
		return resolve_route(queue, error);
	case RDMA_CM_EVENT_ROUTE_RESOLVED:
		return send_request(queue, error);
	case RDMA_CM_EVENT_CONNECT_RESPONSE:
		return establish(queue, error);
	case RDMA_CM_EVENT_ESTABLISHED: /* On iWARP, in place of the response. */
		queue->state = HOST_RDMA_READY;
		return 0;
	case RDMA_CM_EVENT_ADDR_ERROR:
	case RDMA_CM_EVENT_ROUTE_ERROR:
		return fail_resolving(event->status, error);
	case RDMA_CM_EVENT_REJECTED:
		return explain_rejection(event, error);
	case RDMA_CM_EVENT_UNREACHABLE:
		return error_set(error, -EHOSTUNREACH,
				 "the target does not answer; check that it has RDMA there");
	case RDMA_CM_EVENT_DISCONNECTED:
		return error_set(error, -ECONNRESET, "the target closed the connection");
	case RDMA_CM_EVENT_DEVICE_REMOVAL:
		return error_set(error, -ENETDOWN, "the RDMA device was removed");
	case RDMA_CM_EVENT_ADDR_CHANGE:
		return error_set(error, -ENETRESET, "the local address has moved to another RDMA device");
	default:
		return error_set(error, -ECONNABORTED, "the connection failed: %s, status %d",
				 rdma_event_str(event->event), event->status);
	}
}

void host_rdma_process_events(struct host_rdma_queue *queue)
{
	struct rdma_cm_event *event;

	while (rdma_get_cm_event(queue->channel, &event) == 0) {
		if (!queue->failure.code)
			queue->failure.code = on_event(queue, event, &queue->failure);
		rdma_ack_cm_event(event);
	}
}

/*
 * After a crash a host has the same queue pair numbers again, which the target's kernel still has on record.
 * It drops such a record once it has rejected the request and has disconnected the old connection.
 */
static void wait_to_retry(struct host_rdma_queue *queue)
{
	close_connection(queue);
	queue->base.domain = NULL;
	*queue = (struct host_rdma_queue){
		.base = queue->base,
		.in_capsule_size = queue->in_capsule_size,
		.state = HOST_RDMA_WAITING_TO_RETRY,
		.endpoint = queue->endpoint,
		.settings = queue->settings,
		.stale_retries = queue->stale_retries + 1,
		.deadline = clock_now() + (FIRST_STALE_DELAY << queue->stale_retries),
	};
}

static int connect_queue(struct host_transport_queue *base, struct error *error)
{
	struct host_rdma_queue *queue = host_rdma_queue_of(base);

	if (queue->state == HOST_RDMA_WAITING_TO_RETRY) {
		if (clock_now() < queue->deadline)
			return -EINPROGRESS;
		queue->state = HOST_RDMA_CONNECTING;
		if (resolve_address(queue, error) < 0)
			return make_retryable(error);
	}
	host_rdma_process_events(queue);
	if (queue->failure.code == -ESTALE && queue->stale_retries < STALE_RETRIES)
		wait_to_retry(queue);
	if (!queue->failure.code)
		return queue->state == HOST_RDMA_READY ? 0 : -EINPROGRESS;
	*error = queue->failure;
	if (error->code == -ESTALE)
		error->code = -ECONNREFUSED;
	return make_retryable(error);
}

/* Once the queue pair is destroyed, neither the device nor the target can reach the requests' memory. */
static enum host_close close_queue(struct host_transport_queue *base)
{
	struct host_rdma_queue *queue = host_rdma_queue_of(base);

	if (queue->state == HOST_RDMA_READY) {
		rdma_manager_stop_qp(queue->qp);
		rdma_disconnect(queue->id);
	}
	free_queue(queue);
	return HOST_CLOSE_DONE;
}

static uint64_t arm(struct host_transport_queue *base)
{
	struct host_rdma_queue *queue = host_rdma_queue_of(base);
	struct pollfd *pollfds = base->pollfds;

	pollfds[0] = pollfds[1] = (struct pollfd){ 0 };
	if (queue->channel)
		pollfds[0] = (struct pollfd){ .fd = queue->channel->fd, .events = POLLIN };
	if (queue->state == HOST_RDMA_CONNECTING)
		return NEVER;
	if (queue->state != HOST_RDMA_READY) {
		uint64_t now = clock_now();

		return queue->deadline - MIN(now, queue->deadline);
	}
	host_rdma_post(queue);
	pollfds[1] = (struct pollfd){ .fd = queue->cq.channel->fd, .events = POLLIN };
	if (poll(pollfds, HOST_QUEUE_POLLFDS, 0) > 0) {
		if (pollfds[0].revents)
			host_rdma_process_events(queue);
		if (pollfds[1].revents)
			rdma_cq_take_wakeup(&queue->cq);
	}
	if (!rdma_cq_arm(&queue->cq))
		return queue->failure.code ? 0 : MILLISECOND;
	while (!base->completed && host_rdma_process_completions(queue))
		continue;
	return base->completed || queue->failure.code ? 0 : NEVER;
}

const struct host_transport host_rdma_transport = {
	.open = host_rdma_open_endpoint,
	.close = host_rdma_close_endpoint,
	.queue_open = open_queue,
	.queue_connect = connect_queue,
	.queue_close = close_queue,
	.submit = host_rdma_submit,
	.flush = host_rdma_flush,
	.poll = host_rdma_poll,
	.arm = arm,
	.fit = host_rdma_fit,
};
