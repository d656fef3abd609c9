/* A connection's socket, memory and deadlines. */
#include "nvmf/transport/tcp/connection.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "nvmf/transport/tcp/send_ring.h"
#include "tcp/socket.h"
#include "util/cache_line.h"

#define LINGER_LIMIT (250 * MILLISECOND)
#define SLOTS_BEFORE_CONNECT 8
#define TRANSFER_TAGS (UINT16_MAX + 1U)

/* After a read of this size that ends within a PDU, more is likely to be there. */
#define LONG_READ (64 * KIB)

#define READ_EVENTS (EPOLLIN | EPOLLRDHUP)

static void prepare_zerocopy(struct connection *connection, int fd)
{
	list_init(&connection->zerocopy_waiters);
	connection->zerocopy = tcp_zerocopy_create(fd, target_options()->zerocopy_threshold);
	if (!connection->zerocopy)
		return;
	/* The host may have an answer, and send its next command, before the kernel returns the data. */
	connection->zerocopy->allowance = MIN(connection->slot_count, TRANSFER_TAGS - connection->slot_count);
	connection->slot_count += connection->zerocopy->allowance;
}

static struct connection *create(const struct tcp_transport *transport, int fd, bool is_secure,
				 uint32_t least_slots)
{
	const struct transport_options *options = &transport->transport.options;
	struct connection *connection = calloc_lines(1, sizeof(*connection));

	if (!connection)
		return NULL;
	connection->slot_count = MAX(options->max_queue_depth, options->max_aq_depth);
	if (target_options()->zerocopy && !is_secure)
		prepare_zerocopy(connection, fd);
	connection->slot_count = MAX(connection->slot_count, least_slots);
	connection->in_capsule_stride =
		ROUND_UP(MAX(options->in_capsule_data_size, NVME_ADMIN_IN_CAPSULE_SIZE), BDEV_SMALL_BUFFER);

	size_t slots_size = ROUND_UP(connection->slot_count * sizeof(struct slot), BDEV_SMALL_BUFFER);

	connection->mapped_size = slots_size + (size_t)connection->slot_count * connection->in_capsule_stride;
	connection->slots = queue_map_slots(connection->mapped_size);
	if (!connection->slots) {
		free(connection->zerocopy);
		free(connection);
		return NULL;
	}
	connection->in_capsule_buffers = (uint8_t *)connection->slots + slots_size;
	list_init(&connection->parked);
	tcp_receiver_init(&connection->receiver, TCP_ROLE_CONTROLLER);
	tcp_sender_init(&connection->sender, connection->zerocopy ? zerocopy_on_sent : tcp_io_on_sent);
	connection->sender.zerocopy = connection->zerocopy;
	connection->send_rings = transport->send_rings;
	connection->watch.fd = fd;
	if (is_secure && !handshake_create(connection, transport->tls)) {
		connection_free(&connection->queue);
		return NULL;
	}
	return connection;
}

struct connection *connection_create(const struct tcp_transport *transport, int fd, bool is_secure)
{
	return create(transport, fd, is_secure, 0);
}

struct connection *connection_create_with_slots(const struct tcp_transport *transport, int fd,
						uint32_t least_slots)
{
	return create(transport, fd, false, least_slots);
}

static void free_restored(struct connection *connection)
{
	if (connection->restored.iov_base)
		munmap(connection->restored.iov_base, connection->restored.iov_len);
	connection->restored.iov_base = NULL;
}

void connection_free(struct queue *queue)
{
	struct connection *connection = connection_of(queue);

	free_restored(connection);
	tls_free(connection->tls);
	free(connection->handshake);
	free(connection->zerocopy);
	munmap(connection->slots, connection->mapped_size);
	free(connection);
}

struct slot *connection_take_slot(struct connection *connection)
{
	struct slot *slot = connection->free_slots;

	if (likely(slot)) {
		connection->free_slots = slot->next_free;
	} else {
		bool connected = connection->queue.state >= QUEUE_ADMIN;

		if (connection->slots_touched >= (connected ? connection->slot_count : SLOTS_BEFORE_CONNECT))
			return NULL;
		slot = &connection->slots[connection->slots_touched++];
		slot->request.queue = &connection->queue;
		connection_start_watchdog(connection);
	}
	connection->slots_busy++;
	return slot;
}

void connection_put_slot(struct connection *connection, struct slot *slot)
{
	debug_assert(slot->state != SLOT_FREE);
	slot->state = SLOT_FREE;
	slot->next_free = connection->free_slots;
	connection->free_slots = slot;
	debug_assert(connection->slots_busy > 0);
	connection->slots_busy--;
}

static void finish_closing(struct timer *timer)
{
	struct connection *connection = container_of(timer, struct connection, watchdog);

	if (connection->zerocopy) {
		if (!tcp_zerocopy_abort(connection->zerocopy, connection->watch.fd)) {
			reactor_start_timer(connection->queue.reactor, timer, TCP_ZEROCOPY_ABORT_PERIOD,
					    finish_closing);
			return;
		}
		zerocopy_release_completed(connection);
	}
	/* The kernel would go on trying to deliver to a peer that does not read. */
	if (connection->is_blocked && !connection->queue.handover.is_saved)
		tcp_socket_abort(connection->watch.fd);
	else if (!connection->queue.handover.is_saved)
		close(connection->watch.fd);
	for (struct tcp_output *output; (output = tcp_sender_take_back(&connection->sender));)
		tcp_io_on_sent(&connection->sender, output);
	queue_put(&connection->queue);
}

static void close_socket(struct connection *connection)
{
	if (connection->state == CONNECTION_CLOSED)
		return;
	connection->state = CONNECTION_CLOSED;
	reactor_unwatch(connection->queue.reactor, &connection->watch);
	timer_stop(&connection->watchdog);
	task_cancel(&connection->flush);
	list_remove_if_linked(&connection->send_link);
	finish_closing(&connection->watchdog);
}

static void give_up_closing(struct timer *timer)
{
	close_socket(container_of(timer, struct connection, watchdog));
}

static void lose_socket(struct connection *connection, int code)
{
	/* Linux closes without linger, so a reset is as normal as an end of stream. */
	bool orderly = code == -EPIPE || code == -ECONNRESET;
	char text[128];
	const char *reason = code == -EBADMSG ? "a TLS record was damaged, or the host says that one was"
					      : strerror_r(-code, text, sizeof(text));

	connection->is_terminating = false;
	queue_close(&connection->queue, orderly ? LOG_LEVEL_INFO : LOG_LEVEL_WARNING, "%s",
		    orderly ? "the host closed it" : reason);
	close_socket(connection);
}

static int change_events(struct connection *connection)
{
	uint32_t events = (connection->stops_reading ? EPOLLRDHUP : READ_EVENTS) |
			  (connection->is_blocked ? EPOLLOUT : 0);

	return reactor_change_watch(connection->queue.reactor, &connection->watch, events);
}

static void set_blocked(struct connection *connection, bool blocked)
{
	if (likely(connection->is_blocked == blocked))
		return;
	connection->is_blocked = blocked;

	int result = change_events(connection);

	if (result < 0)
		lose_socket(connection, result);
	else if (blocked || connection->tls) /* An emptied backlog has pages to give back. */
		connection_start_watchdog(connection);
}

static void send_queued(struct connection *connection)
{
	struct queue *queue = &connection->queue;
	uint64_t before = connection->sender.bytes;
	uint64_t end = queue->reactor->turn == &queue->turn ? connection->turn_end
							    : before + admission_turn_size(queue);
	uint64_t begun = queue_cost_begin(queue);
	int result = tcp_sender_flush_some(&connection->sender, connection->watch.fd, end - MIN(before, end));

	queue_cost_end(queue, begun);
	queue->reactor->turn_bytes += connection->sender.bytes - before;
	admission_count_commands(queue);
	if (unlikely(result == -EINPROGRESS)) {
		admission_request_turn(queue);
	} else if (unlikely(result < 0 && result != -EAGAIN)) {
		lose_socket(connection, result);
		return;
	}
	set_blocked(connection, result == -EAGAIN);
	if (unlikely(connection->state == CONNECTION_DRAINING) && result == 0 &&
	    (connection->is_terminating || connection->slots_busy == 0)) {
		shutdown(connection->watch.fd, SHUT_WR);
		connection->state = CONNECTION_LINGERING;
		reactor_start_timer(connection->queue.reactor, &connection->watchdog, LINGER_LIMIT,
				    give_up_closing);
	}
}

void connection_send_rest(struct connection *connection, int result)
{
	if (connection->state == CONNECTION_CLOSED)
		return;
	/* The socket reports this only once. Any other error comes again, or was the ring's own. */
	if (unlikely(result == -ETIMEDOUT)) {
		lose_socket(connection, result);
		return;
	}
	tcp_sender_commit(&connection->sender, (size_t)MAX(result, 0));
	if (connection->state < CONNECTION_LINGERING)
		send_queued(connection);
}

static void flush(struct task *task)
{
	struct connection *connection = container_of(task, struct connection, flush);

	if (connection->is_blocked)
		return;
	if (!admission_may_run(&connection->queue))
		admission_request_turn(&connection->queue);
	else if (connection->slots_busy != 1 || !connection->send_rings ||
		 !send_ring_take(connection->send_rings, connection))
		send_queued(connection);
}

/* A command is work, however little of it there is to read. */
static void count_received(struct connection *connection, size_t length, uint32_t commands)
{
	struct queue *queue = &connection->queue;

	queue->reactor->turn_bytes += MAX(length, (uint64_t)commands * BDEV_SMALL_BUFFER);
	if (commands > 0) {
		admission_note_depth(queue);
		admission_note_host(queue);
	}
}

static void receive(struct connection *connection)
{
	struct tcp_receiver *receiver = &connection->receiver;
	uint64_t begun = queue_cost_begin(&connection->queue);
	struct tcp_input input;
	ssize_t length =
		tcp_read(receiver, connection->watch.fd, connection->scratch, TCP_SCRATCH_SIZE, &input);

	if (unlikely(length < 0)) {
		lose_socket(connection, (int)length);
		return;
	}
	connection->bytes_received += (uint64_t)length;

	uint32_t busy_before = connection->slots_busy;
	bool is_long = (size_t)length >= LONG_READ && input.length > 0;

	/* One read a turn. What comes while closing is dropped. */
	while (likely(connection->state <= CONNECTION_OPEN)) {
		enum tcp_event event = tcp_receive(receiver, &input);

		if (event == TCP_HEADER)
			tcp_io_on_header(connection);
		else if (event == TCP_DATA)
			tcp_io_on_data(connection);
		else if (event == TCP_FAULT)
			connection_terminate(connection, receiver->fault);
		else
			break;
	}
	queue_cost_end(&connection->queue, begun);
	count_received(connection, (size_t)length,
		       connection->slots_busy - MIN(busy_before, connection->slots_busy));
	if (likely(!connection->receiving))
		return;
	connection_start_watchdog(connection);
	if (is_long && !admission_goes_first(&connection->queue)) {
		connection->events |= EPOLLIN;
		admission_request_turn(&connection->queue);
	}
}

static void handle_events(struct connection *connection)
{
	uint32_t events = connection->events;

	connection->events = 0;
	if (unlikely(events & EPOLLOUT))
		send_queued(connection);
	if (!(events & ~EPOLLOUT) || connection->state == CONNECTION_CLOSED)
		return;
	receive(connection);
	/* That read may have been short on purpose, and the next pass is behind the turns of others. */
	if (unlikely(connection->receiving) && !list_is_empty(&connection->queue.reactor->turns) &&
	    admission_goes_first(&connection->queue))
		receive(connection);
}

void connection_take_turn(struct queue *queue)
{
	struct connection *connection = connection_of(queue);

	connection->turn_end = connection->sender.bytes + admission_turn_size(queue);
	if (connection->state != CONNECTION_CLOSED)
		handle_events(connection);
	if (connection->state < CONNECTION_LINGERING)
		connection_send_soon(connection);
}

static void on_ready(struct watch *watch, uint32_t events)
{
	struct connection *connection = container_of(watch, struct connection, watch);

	/* The host may already be retrying elsewhere what is still unread here, so none of that may run. */
	if (unlikely(events & (EPOLLRDHUP | EPOLLHUP | EPOLLERR)))
		connection->peer_has_left = true;
	connection->events |= events;
	if (connection->peer_has_left || admission_may_run(&connection->queue))
		handle_events(connection);
	else
		admission_request_turn(&connection->queue);
}

/* Here EPOLLERR stands for a notice. A broken connection has EPOLLHUP too. */
static void on_ready_with_zerocopy(struct watch *watch, uint32_t events)
{
	struct connection *connection = container_of(watch, struct connection, watch);

	if (events & EPOLLERR) {
		tcp_zerocopy_collect(connection->zerocopy, watch->fd);
		zerocopy_release_completed(connection);
		if (connection->state == CONNECTION_DRAINING)
			connection_send_soon(connection);
	}
	on_ready(watch, events & ~EPOLLERR);
}

static void attach(struct connection *connection)
{
	struct reactor *reactor = connection->queue.reactor;
	struct tcp_transport *transport =
		container_of(connection->queue.options, struct tcp_transport, transport.options);

	connection->is_detached = false;
	connection->scratch = transport->scratch + reactor->index * TCP_SCRATCH_SIZE;
	if (connection->zerocopy)
		connection->zerocopy->stats = &transport->stats[reactor->index].zerocopy;

	int result = reactor_watch(reactor, &connection->watch, READ_EVENTS);

	if (result < 0)
		lose_socket(connection, result);
}

void connection_start(struct queue *queue)
{
	struct connection *connection = connection_of(queue);

	connection->flush.run = flush;
	connection->watch.ready = connection->zerocopy ? on_ready_with_zerocopy : on_ready;
	if (connection->tls)
		connection->watch.ready = handshake_on_ready;
	connection->watch.carries_io = true;
	if (!connection->is_detached)
		attach(connection);
}

static void set_reading(struct connection *connection, bool reads)
{
	if (connection->stops_reading != reads)
		return;
	connection->stops_reading = !reads;

	int result = change_events(connection);

	if (result < 0)
		lose_socket(connection, result);
}

void connection_pause(struct queue *queue, bool keeps_reading)
{
	connection_of(queue)->is_paused = true;
	set_reading(connection_of(queue), keeps_reading);
}

/* A capsule may be half received, since the memory that it goes into is the connection's own. */
bool connection_is_drained(const struct queue *queue)
{
	const struct connection *connection = connection_of(queue);

	for (uint32_t i = 0; i < connection->slots_touched; i++) {
		const struct slot *slot = &connection->slots[i];

		if (slot->state > SLOT_PARKED || slot->request.allocation.buffers)
			return false;
	}
	return tcp_sender_is_idle(&connection->sender) && !connection->is_blocked &&
	       (!connection->zerocopy || tcp_zerocopy_is_idle(connection->zerocopy));
}

void connection_detach(struct queue *queue)
{
	struct connection *connection = connection_of(queue);

	connection->is_detached = true;
	reactor_unwatch(queue->reactor, &connection->watch);
	timer_stop(&connection->watchdog);
	task_cancel(&connection->flush);
	list_remove_if_linked(&connection->send_link);
}

/* What is parked counts as unread, so none of it may run once the host has left. */
static bool has_peer_left(const struct connection *connection)
{
	struct pollfd socket = { .fd = connection->watch.fd, .events = POLLRDHUP };

	return connection->peer_has_left ||
	       (poll(&socket, 1, 0) > 0 && (socket.revents & (POLLRDHUP | POLLHUP)));
}

void connection_resume(struct queue *queue)
{
	struct connection *connection = connection_of(queue);

	connection->is_paused = false;
	if (connection->is_detached)
		attach(connection);
	set_reading(connection, true);
	if (queue->is_closing)
		return;
	connection_start_watchdog(connection);
	connection_send_soon(connection);
	if (!list_is_empty(&connection->parked) && has_peer_left(connection))
		lose_socket(connection, -EPIPE);
	tcp_io_pass_parked(connection);
}

void connection_end_handshake(struct connection *connection)
{
	connection->receiver.tls = connection->sender.tls = connection->tls;
	connection->watch.ready = on_ready;

	int result = reactor_change_watch(connection->queue.reactor, &connection->watch, READ_EVENTS);

	if (result < 0)
		lose_socket(connection, result);
}

void connection_shut(struct queue *queue, bool gracefully)
{
	struct connection *connection = connection_of(queue);
	bool has_more_to_say =
		connection->is_terminating ||
		(gracefully && (connection->slots_busy > 0 || !tcp_sender_is_idle(&connection->sender)));

	connection->state = CONNECTION_DRAINING;
	tcp_io_stop_receiving(connection);
	if (!has_more_to_say || connection->is_detached) {
		close_socket(connection);
		return;
	}
	reactor_start_timer(queue->reactor, &connection->watchdog, QUEUE_GRACEFUL_CLOSE_LIMIT,
			    give_up_closing);
	connection_send_soon(connection);
}

void connection_abandon(struct queue *queue)
{
	close_socket(connection_of(queue));
}

void connection_terminate(struct connection *connection, struct tcp_fault fault)
{
	const struct tcp_receiver *receiver = &connection->receiver;

	connection->is_terminating = true;
	tcp_sender_queue_termination(&connection->sender, &connection->termination, NVME_TCP_C2H_TERM_REQ,
				     fault, receiver->pdu,
				     MIN(receiver->pdu_length, MAX(receiver->pdu->header.hlen, 8U)));
	queue_close(&connection->queue, LOG_LEVEL_WARNING, "the host sent %s (%s)", fault.reason,
		    tcp_fes_name(fault.status));
}

void connection_for_each_request(struct queue *queue, request_visitor *visit, void *context)
{
	struct connection *connection = connection_of(queue);

	for (struct slot *slot = connection->slots; slot < connection->slots + connection->slots_touched;
	     slot++) {
		if (slot->state == SLOT_IN_CAPSULE || slot->state == SLOT_PARKED)
			slot->request.received = slot->waiting_since;
		if (slot->state != SLOT_FREE)
			visit(&slot->request, slot->state != SLOT_IN_CORE && slot->state != SLOT_PARKED,
			      context);
	}
}

/* Since when the oldest command has waited for the host to send or to read; NEVER if none does. */
static uint64_t longest_stall(const struct connection *connection)
{
	uint64_t oldest = NEVER;

	for (uint32_t i = 0; i < connection->slots_touched; i++) {
		const struct slot *slot = &connection->slots[i];

		if (slot->state != SLOT_FREE && slot->state != SLOT_IN_CORE)
			oldest = MIN(oldest, slot->waiting_since);
	}
	return oldest;
}

static void give_back_pages(struct connection *connection)
{
	madvise(connection->slots, connection->mapped_size, MADV_DONTNEED);
	if (tcp_sender_is_idle(&connection->sender))
		free_restored(connection);
	if (connection->tls)
		tls_give_back_pages(connection->tls);
	connection->slots_touched = 0;
	connection->free_slots = NULL;
}

static void watch_over(struct timer *timer)
{
	struct connection *connection = container_of(timer, struct connection, watchdog);
	struct queue *queue = &connection->queue;
	uint64_t now = queue->reactor->now;
	uint64_t bytes = connection->bytes_received +
			 (connection->tls ? tls_bytes_sent(connection->tls) : connection->sender.bytes);
	uint64_t oldest = longest_stall(connection);
	uint64_t waited = now - MIN(oldest, now);

	if (bytes != connection->bytes_at_last_check)
		connection->last_progress = now;
	connection->bytes_at_last_check = bytes;
	if (queue_close_if_stalled(queue, waited, MIN(waited, now - connection->last_progress), false))
		return;
	if (connection->slots_busy == 0 && connection->last_progress != now)
		give_back_pages(connection);
	/* An admin queue is never without a command, and must not keep its reactor from sleeping. */
	else if (oldest != NEVER || queue->state == QUEUE_IO || connection->slots_busy == 0)
		connection_start_watchdog(connection);
}

void connection_start_watchdog(struct connection *connection)
{
	if (timer_is_running(&connection->watchdog) || connection->state > CONNECTION_OPEN)
		return;
	reactor_start_timer(connection->queue.reactor, &connection->watchdog, QUEUE_WATCHDOG_PERIOD,
			    watch_over);
	if (connection->queue.state == QUEUE_IO)
		scheduler_wake();
}
