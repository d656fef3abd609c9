/*
 * A connection's states and deadlines. The reactor decides, and sends the QP thread to do each step. Buffers
 * that the device may know return only when the queue pair has been flushed and destroyed.
 */
#include "nvmf/transport/rdma/connection.h"

/* A device that is gone, and Soft-RoCE and bnxt_re in older kernels, never report the last receive. */
#define FLUSHING_LIMIT (2 * SECOND)
/* Disconnecting, destroying and freeing. */
#define TEARDOWN_STEPS 3

#define connection_of_step(pointer) container_of(pointer, struct rdma_connection, step)
#define connection_of_teardown(pointer) container_of(pointer, struct rdma_connection, teardown)
#define connection_of_timer(pointer) container_of(pointer, struct rdma_connection, timer)

static void run_on_qp_thread(struct rdma_connection *connection, enum rdma_connection_state state,
			     void (*step)(struct rdma_teardown *teardown))
{
	connection->state = state;
	timer_stop(&connection->timer);
	rdma_qp_thread_send_teardown(connection->transport, &connection->teardown, step);
}

static void on_destroyed(struct message *message)
{
	struct rdma_connection *connection = connection_of_step(message);

	connection->state = RDMA_CLOSED;
	if (connection->poller)
		rdma_poller_detach(connection->poller, connection);
	rdma_io_abandon(connection);
	queue_put(&connection->queue);
}

static void destroy_on_qp_thread(struct rdma_teardown *teardown)
{
	struct rdma_connection *connection = connection_of_teardown(teardown);

	rdma_resources_destroy_qp(connection);
	reactor_send(connection->queue.reactor, &connection->step, on_destroyed);
}

static void give_up_flushing(struct timer *timer);

/* Destroying a queue pair can erase its completions, and with them buffers of the shared queue. */
static void destroy(struct rdma_connection *connection)
{
	if (!connection->poller || rdma_poller_drain(connection->poller))
		run_on_qp_thread(connection, RDMA_DESTROYING, destroy_on_qp_thread);
	else
		reactor_start_timer(connection->queue.reactor, &connection->timer, MILLISECOND,
				    give_up_flushing);
}

static void give_up_flushing(struct timer *timer)
{
	destroy(connection_of_timer(timer));
}

static void on_disconnected(struct message *message)
{
	struct rdma_connection *connection = connection_of_step(message);

	connection->state = RDMA_FLUSHING;
	/* iWARP has no such event: its queue pairs are flushed when they stop. */
	if (connection->qp && connection->receives->srq && !connection->saw_last_receive &&
	    !connection->device->nic.is_iwarp)
		reactor_start_timer(connection->queue.reactor, &connection->timer, FLUSHING_LIMIT,
				    give_up_flushing);
	else
		destroy(connection);
}

static void disconnect_on_qp_thread(struct rdma_teardown *teardown)
{
	struct rdma_connection *connection = connection_of_teardown(teardown);

	rdma_resources_disconnect(connection);
	reactor_send(connection->queue.reactor, &connection->step, on_disconnected);
}

void rdma_connection_disconnect(struct rdma_connection *connection)
{
	task_cancel(&connection->flush);
	connection->own_receives.qp = NULL;
	run_on_qp_thread(connection, RDMA_DISCONNECTING, disconnect_on_qp_thread);
}

static void give_up_finishing(struct timer *timer)
{
	rdma_connection_disconnect(connection_of_timer(timer));
}

void rdma_connection_shut(struct queue *queue, bool gracefully)
{
	struct rdma_connection *connection = rdma_connection_of(queue);

	if (connection->state == RDMA_OPENING)
		return;
	rdma_io_drop_backlog(connection);
	if (gracefully && connection->slots_busy > 0) {
		connection->state = RDMA_FINISHING;
		reactor_start_timer(queue->reactor, &connection->timer, QUEUE_GRACEFUL_CLOSE_LIMIT,
				    give_up_finishing);
	} else {
		rdma_connection_disconnect(connection);
	}
}

static void on_broken(struct message *message)
{
	struct rdma_connection *connection = container_of(message, struct rdma_connection, broken);

	queue_close(&connection->queue, LOG_LEVEL_WARNING, "%s", connection->break_reason);
}

void rdma_connection_break(struct rdma_connection *connection, const char *reason)
{
	if (connection->break_reason)
		return;
	connection->break_reason = reason;
	reactor_send(connection->queue.reactor, &connection->broken, on_broken);
}

static void on_last_receive(struct message *message)
{
	struct rdma_connection *connection = container_of(message, struct rdma_connection, last_receive);

	connection->saw_last_receive = true;
	if (connection->state == RDMA_FLUSHING) {
		destroy(connection);
	} else if (connection->state == RDMA_OPEN) {
		/* A completion may tell why. */
		rdma_poller_drain(connection->poller);
		queue_close(&connection->queue, LOG_LEVEL_WARNING, "its queue pair has failed");
	}
}

void rdma_connection_report_last_receive(struct rdma_connection *connection)
{
	if (connection->reported_last_receive)
		return;
	connection->reported_last_receive = true;
	reactor_send(connection->queue.reactor, &connection->last_receive, on_last_receive);
}

static void accept_on_qp_thread(struct message *message)
{
	struct rdma_connection *connection = container_of(message, struct rdma_connection, accept);

	if (rdma_resources_accept(connection) < 0)
		rdma_connection_break(connection, "it could not be accepted; the host may have given up");
}

/* The poller has to know the connection before the host may send. */
static void on_opened(struct message *message)
{
	struct rdma_connection *connection = connection_of_step(message);
	struct error *failure = &connection->failure;
	int result = failure->code ? 0 : rdma_poller_attach(connection->poller, connection);

	if (result < 0)
		error_format_errno(failure, result, "cannot wait for its completions");
	connection->state = RDMA_OPEN;
	if (connection->queue.is_closing)
		rdma_connection_disconnect(connection);
	else if (failure->code)
		queue_close(&connection->queue, LOG_LEVEL_ERROR, "%s", failure->message);
	else
		reactor_send(&connection->transport->qp_thread, &connection->accept, accept_on_qp_thread);
}

static void open_on_qp_thread(struct message *message)
{
	struct rdma_connection *connection = connection_of_step(message);
	struct rdma_transport *transport = connection->transport;

	connection->failure.code = rdma_resources_open(connection, &connection->failure);
	reactor_send(connection->queue.reactor, message, on_opened);
	/* Otherwise hosts that connect without pause could open queues faster than old ones go. */
	rdma_qp_thread_run_teardowns(transport, TEARDOWN_STEPS);
}

void rdma_connection_start(struct queue *queue)
{
	struct rdma_connection *connection = rdma_connection_of(queue);

	rdma_io_init(connection);
	connection->state = RDMA_OPENING;
	reactor_send(&connection->transport->qp_thread, &connection->step, open_on_qp_thread);
}

static void free_on_qp_thread(struct rdma_teardown *teardown)
{
	rdma_resources_free(connection_of_teardown(teardown));
}

void rdma_connection_free(struct queue *queue)
{
	struct rdma_connection *connection = rdma_connection_of(queue);

	rdma_qp_thread_send_teardown(connection->transport, &connection->teardown, free_on_qp_thread);
}

/* Since when the oldest command has waited for the host; NEVER if none does. */
static uint64_t longest_stall(struct rdma_connection *connection)
{
	const struct rdma_slot *firsts[] = { connection->posted.first, connection->to_read.first,
					     connection->to_send.first };
	uint64_t oldest = NEVER;

	for (size_t i = 0; i < ARRAY_SIZE(firsts); i++) {
		if (firsts[i])
			oldest = MIN(oldest, firsts[i]->waiting_since);
	}
	return oldest;
}

/* A host that posts no receives makes the device try for ever, so the device's own timeouts do not do. */
static void watch_over(struct timer *timer)
{
	struct rdma_connection *connection = connection_of_timer(timer);
	struct queue *queue = &connection->queue;
	uint64_t now = queue->reactor->now;
	uint64_t oldest = longest_stall(connection);

	if (oldest == NEVER)
		return;

	uint64_t silence = now - MAX(oldest, connection->last_progress);
	bool holds_buffers =
		!list_is_empty(&connection->backlog) && rdma_receive_queue_is_low(connection->receives);

	if (!queue_close_if_stalled(queue, now - oldest, silence, holds_buffers))
		rdma_connection_start_watchdog(connection);
}

void rdma_connection_start_watchdog(struct rdma_connection *connection)
{
	if (connection->state == RDMA_OPEN)
		reactor_start_timer(connection->queue.reactor, &connection->timer, QUEUE_WATCHDOG_PERIOD,
				    watch_over);
}
