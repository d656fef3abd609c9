/*
 * The control thread waits for the old reactor while that detaches the queue. So each of its messages for the
 * queue has either run there, or is sent to the new reactor after the one that attaches it.
 */
#include "nvmf/move.h"

#include <errno.h>

#include "nvmf/queue.h"
#include "reactor/halt.h"

#define POLL_PERIOD (50 * MICROSECOND)
#define TIMEOUT (QUEUE_MOVE_TIMEOUT_MS * MILLISECOND)

static unsigned int moving;

#define queue_of_message(pointer) container_of(pointer, struct queue, move.message)

static void finish(struct message *message)
{
	struct queue *queue = queue_of_message(message);
	struct queue_move *move = &queue->move;
	struct error error;

	if (queue->info.is_closing)
		error_format(&error, -ENOTCONN, "the queue has closed");
	else
		error_format(&error, -ETIMEDOUT,
			     "its backend or its host has not finished its commands in %d ms",
			     QUEUE_MOVE_TIMEOUT_MS);
	moving--;
	move->to = NULL;
	if (move->done)
		move->done(move->context, move->is_detached ? NULL : &error);
}

/* On whichever reactor has the queue in the end. */
static void resume(struct message *message)
{
	struct queue *queue = queue_of_message(message);

	if (queue->move.is_detached)
		queue_enter_reactor(queue);
	if (!queue->is_closing)
		queue->ops->resume(queue);
	reactor_send(runtime_control(), message, finish);
	queue_put(queue);
}

static void detach(struct reactor *reactor, void *context)
{
	struct queue *queue = context;

	if (queue->is_closing || !queue->ops->is_drained(queue))
		return;
	queue->ops->detach(queue);
	queue_leave_reactor(queue);
	queue->move.is_detached = true;
}

static void switch_reactors(struct message *message)
{
	struct queue *queue = queue_of_message(message);

	if (reactor_call(queue->reactor, detach, queue, TIMEOUT) && queue->move.is_detached) {
		queue_set_group(queue, queue->move.to);
		queue->move.count++;
	}
	reactor_send(queue->reactor, message, resume);
}

static void poll_drain(struct timer *timer)
{
	struct queue *queue = container_of(timer, struct queue, move.poll);
	struct queue_move *move = &queue->move;

	if (!queue->is_closing && queue->ops->is_drained(queue))
		reactor_send(runtime_control(), &move->message, switch_reactors);
	else if (queue->is_closing || queue->reactor->now >= move->deadline)
		resume(&move->message);
	else
		reactor_start_timer(queue->reactor, timer, POLL_PERIOD, poll_drain);
}

static void pause_queue(struct message *message)
{
	struct queue *queue = queue_of_message(message);

	queue->references++;
	queue->move.deadline = queue->reactor->now + TIMEOUT;
	if (!queue->is_closing)
		queue->ops->pause(queue, true);
	poll_drain(&queue->move.poll);
}

const char *queue_move_refusal(const struct queue *queue)
{
	if (!queue->ops->pause)
		return "only TCP queues can move";
	if (queue->info.qid == 0)
		return "admin queues stay where they are";
	if (queue->info.is_closing || !queue->is_established)
		return "it is not connected";
	return queue->move.to ? "it is moving already" : NULL;
}

void queue_move(struct queue *queue, struct poll_group *to, done_fn *done, void *context)
{
	struct queue_move *move = &queue->move;

	assert(on_control_thread() && !queue_move_refusal(queue) && to->takes_connections);
	moving++;
	move->to = to;
	move->done = done;
	move->context = context;
	move->is_detached = false;
	reactor_send(queue->reactor, &move->message, pause_queue);
}

unsigned int queues_moving(void)
{
	return moving;
}
