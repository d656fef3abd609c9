/* NVMe/TCP: making and ending a connection. */
#include "host/transport/tcp.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "host/abi.h"
#include "tcp/socket.h"

struct tcp_endpoint {
	struct host_endpoint base;
	const struct host_endpoint_settings *settings;
	struct host_addresses addresses;
	struct tcp_digests digests;
	struct tls_context *tls;    /* NULL for clear text. */
	enum psk_scheme psk_scheme; /* The last that the target took. A queue tries it first. */
};

static void close_endpoint(struct host_endpoint *base)
{
	struct tcp_endpoint *endpoint = container_of(base, struct tcp_endpoint, base);

	tls_context_free(endpoint->tls);
	free(endpoint);
}

static int prepare_tls(struct tcp_endpoint *endpoint, const struct host_endpoint_settings *settings,
		       struct error *error)
{
	if (!settings->psk.type)
		return 0;
	endpoint->psk_scheme = psk_scheme_fits(settings->psk_scheme, settings->host_nqn, settings->id.subnqn)
				       ? settings->psk_scheme
				       : PSK_VERSION_1;
	endpoint->tls = tls_context_create(TCP_ROLE_HOST, error);
	return endpoint->tls ? 0 : error->code;
}

static int open_endpoint(struct host_memory *memory, const struct host_endpoint_settings *settings,
			 struct host_endpoint **endpoint, struct error *error)
{
	struct tcp_endpoint *new = calloc(1, sizeof(*new));

	if (!new)
		return error_set(error, -ENOMEM, "out of memory");
	if (tcp_tuning_check(&settings->tuning, error) < 0 ||
	    host_resolve(&new->addresses, &settings->id, error) < 0 ||
	    prepare_tls(new, settings, error) < 0) {
		close_endpoint(&new->base);
		return error->code;
	}
	new->base.numa_node = -1;
	new->settings = settings;
	new->digests = (struct tcp_digests){ settings->header_digest, settings->data_digest };
	*endpoint = &new->base;
	return 0;
}

static int connect_error(int code, struct error *error)
{
	const char *hint = "";

	if (code == -ECONNREFUSED)
		hint = "; check that the target is running and listens on this address";
	else if (code == -ECONNRESET) /* It was accepted, and closed before anything had been sent. */
		hint = HOST_TCP_LIMIT_HINT;
	return error_set(error, code, "cannot connect: %s%s", host_errno_text(code), hint);
}

/* Returns a socket that is connecting. */
static int connect_socket(const struct tcp_endpoint *endpoint, bool is_admin, struct error *error)
{
	const struct host_addresses *addresses = &endpoint->addresses;
	union socket_address source = addresses->source;
	int fd = socket(addresses->target.any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

	if (fd < 0)
		return error_set_errno(error, -errno, "cannot make a socket");

	int result = tcp_socket_prepare(fd, &endpoint->settings->tuning, error);

	/* One port can carry only one connection to the target, so hostsvcid is the admin queue's. */
	if (!is_admin)
		source.ipv4.sin_port = 0;
	if (result < 0)
		error_prefix(error, "cannot set up a socket");
	else if (source.any.sa_family != AF_UNSPEC &&
		 bind(fd, &source.any, socket_address_length(&source)) < 0)
		result = error_set_errno(error, -errno, "cannot use hostaddr and hostsvcid");
	else if (connect(fd, &addresses->target.any, socket_address_length(&addresses->target)) < 0 &&
		 errno != EINPROGRESS)
		result = connect_error(-errno, error);
	if (result < 0)
		close(fd);
	return result < 0 ? result : fd;
}

/* For the next connection of a queue, with its present scheme. */
static int create_tls(struct host_tcp_queue *queue, struct error *error)
{
	const struct host_endpoint_settings *settings = queue->endpoint->settings;
	struct psk psk;
	bool is_derived =
		psk_derive(&psk, &settings->psk, queue->psk_scheme, settings->host_nqn, settings->id.subnqn);
	struct tls *tls = is_derived ? tls_create(queue->endpoint->tls, &psk) : NULL;

	explicit_bzero(&psk, sizeof(psk));
	if (!is_derived)
		return error_set(error, -EIO, "OpenSSL cannot derive the key for TLS");
	if (!tls)
		return error_set(error, -ENOMEM, "out of memory");
	tls_free(queue->tls);
	queue->tls = tls;
	return 0;
}

static void free_queue(struct host_tcp_queue *queue)
{
	tls_free(queue->tls);
	free(queue->sender.zerocopy);
	free(queue);
}

static void enable_zerocopy(struct host_tcp_queue *queue, uint32_t threshold)
{
	queue->sender.zerocopy = tcp_zerocopy_create(queue->fd, threshold);
	if (!queue->sender.zerocopy)
		return;
	queue->sender.zerocopy->stats = &queue->zerocopy_stats;
	queue->sender.sent = host_tcp_sent_zerocopy;
	list_init(&queue->zerocopy_pending);
}

static int open_queue(struct host_endpoint *base, const struct host_qpair_settings *settings,
		      struct host_transport_queue **queue, struct error *error)
{
	struct tcp_endpoint *endpoint = container_of(base, struct tcp_endpoint, base);
	struct host_tcp_queue *new = calloc(1, sizeof(*new) + settings->depth * sizeof(new->commands[0]));
	bool is_admin = settings->id == 0;

	if (!new)
		return error_set(error, -ENOMEM, "out of memory");
	new->endpoint = endpoint;
	new->is_admin = is_admin;
	new->psk_scheme = new->first_psk_scheme = endpoint->psk_scheme;
	new->fd = endpoint->tls &&create_tls(new, error) < 0 ? error->code
							     : connect_socket(endpoint, is_admin, error);
	if (new->fd < 0) {
		free_queue(new);
		return error->code;
	}
	new->base.depth = settings->depth;
	new->in_capsule_size = is_admin ? NVME_ADMIN_IN_CAPSULE_SIZE : host_in_capsule_size(base->identify);
	new->wanted_digests = endpoint->digests;
	tcp_sender_init(&new->sender, host_tcp_sent);
	if (endpoint->settings->zerocopy && !is_admin && !new->tls)
		enable_zerocopy(new, endpoint->settings->zerocopy_threshold);
	tcp_receiver_init(&new->receiver, TCP_ROLE_HOST);
	*queue = &new->base;
	return 0;
}

static int finish_connecting(struct host_tcp_queue *queue, struct error *error)
{
	struct pollfd state = { queue->fd, POLLOUT, 0 };
	socklen_t length = sizeof(int);
	int failure = 0;

	if (poll(&state, 1, 0) <= 0)
		return -EINPROGRESS;
	if (getsockopt(queue->fd, SOL_SOCKET, SO_ERROR, &failure, &length) < 0)
		failure = errno;
	if (failure)
		return connect_error(-failure, error);
	queue->state = HOST_TCP_TLS_HANDSHAKE;
	return 0;
}

static int explain_refusals(const struct host_tcp_queue *queue, struct error *error)
{
	const char *remedy = "";

	/* That is how nvmet refuses, whatever the cause. */
	if (queue->refusal_code == -ECONNRESET && queue->endpoint->settings->psk.length == 32)
		remedy = "; check that the target has this key for this host and subsystem";
	else if (queue->refusal_code == -ECONNRESET)
		remedy = "; nvmet takes no SHA-384 key if its tlshd has an older GnuTLS, which knows only "
			 "SHA-256 "
			 "binders: use a key of 32 bytes, or check that the target has this one";
	return error_set(error, queue->refusal_code,
			 "the TLS handshake failed with each known derivation of the key: %s%s",
			 queue->refusal, remedy);
}

/* A target's derivation of the key is unknown, and OpenSSL's hello offers only one. So connect again. */
static int try_next_scheme(struct host_tcp_queue *queue, struct error *error)
{
	const struct host_endpoint_settings *settings = queue->endpoint->settings;

	if (!queue->refusal) {
		queue->refusal = tls_peer_refusal(queue->tls);
		queue->refusal_code = error->code;
	}
	do
		queue->psk_scheme = (queue->psk_scheme + 1) % PSK_SCHEMES;
	while (!psk_scheme_fits(queue->psk_scheme, settings->host_nqn, settings->id.subnqn));
	if (queue->psk_scheme == queue->first_psk_scheme)
		return explain_refusals(queue, error);
	if (create_tls(queue, error) < 0)
		return error->code;

	/* The old socket goes first, since it may hold the port of hostsvcid. */
	tcp_socket_abort(queue->fd);
	queue->state = HOST_TCP_CONNECTING;
	queue->fd = connect_socket(queue->endpoint, queue->is_admin, error);
	return queue->fd < 0 ? error->code : -EINPROGRESS;
}

static int continue_handshake(struct host_tcp_queue *queue, struct error *error)
{
	int result = tls_handshake(queue->tls, queue->fd, error);

	if (result == 0)
		queue->endpoint->psk_scheme = queue->psk_scheme;
	return result < 0 && tls_peer_refusal(queue->tls) ? try_next_scheme(queue, error) : result;
}

static int initialize_connection(struct host_tcp_queue *queue, struct error *error)
{
	int result = queue->tls ? continue_handshake(queue, error) : 0;

	if (result < 0)
		return result;
	queue->receiver.tls = queue->sender.tls = queue->tls;
	queue->state = HOST_TCP_INITIALIZING;
	queue->icreq = (struct nvme_tcp_icreq){
		.header.type = NVME_TCP_ICREQ,
		.dgst = (queue->wanted_digests.header ? NVME_TCP_DGST_HEADER : 0) |
			(queue->wanted_digests.data ? NVME_TCP_DGST_DATA : 0),
	};
	tcp_sender_queue(&queue->sender, &queue->icreq_output, &queue->icreq.header, TCP_NO_DATA, 0);
	return 0;
}

static int connect_queue(struct host_transport_queue *base, struct error *error)
{
	struct host_tcp_queue *queue = host_tcp_queue_of(base);
	int result = queue->state == HOST_TCP_CONNECTING ? finish_connecting(queue, error) : 0;

	if (result == 0 && queue->state == HOST_TCP_TLS_HANDSHAKE)
		result = initialize_connection(queue, error);
	if (result == 0)
		result = host_tcp_poll(base, error);
	return result == 0 && queue->state != HOST_TCP_READY ? -EINPROGRESS : result;
}

static enum host_close close_queue(struct host_transport_queue *base)
{
	struct host_tcp_queue *queue = host_tcp_queue_of(base);

	/* Unread zero-copy notifications would keep the service thread awake. */
	if (queue->sender.zerocopy)
		tcp_zerocopy_collect(queue->sender.zerocopy, queue->fd);
	if (queue->sender.zerocopy && !tcp_zerocopy_abort(queue->sender.zerocopy, queue->fd)) {
		queue->state = HOST_TCP_ZEROCOPY_WAIT;
		return HOST_CLOSE_PENDING;
	}
	/* A reset drops what the kernel still holds, so that no old command arrives later. */
	if (queue->fd >= 0)
		tcp_socket_abort(queue->fd);
	free_queue(queue);
	return HOST_CLOSE_DONE;
}

static uint64_t arm(struct host_transport_queue *base)
{
	struct host_tcp_queue *queue = host_tcp_queue_of(base);

	base->pollfds[0] = (struct pollfd){ .fd = queue->fd, .events = POLLIN };
	if (queue->state == HOST_TCP_ZEROCOPY_WAIT) {
		base->pollfds[0].events = 0;
		return TCP_ZEROCOPY_ABORT_PERIOD;
	}
	if (queue->state == HOST_TCP_CONNECTING || !tcp_sender_is_idle(&queue->sender) ||
	    (queue->state == HOST_TCP_TLS_HANDSHAKE && tls_has_backlog(queue->tls)))
		base->pollfds[0].events |= POLLOUT;
	return base->completed || queue->send_error ? 0 : NEVER;
}

const struct host_transport host_tcp_transport = {
	.open = open_endpoint,
	.close = close_endpoint,
	.queue_open = open_queue,
	.queue_connect = connect_queue,
	.queue_close = close_queue,
	.submit = host_tcp_submit,
	.flush = host_tcp_flush,
	.poll = host_tcp_poll,
	.arm = arm,
};
