/*
 * Moving an I/O queue to another reactor. Its transport parks new commands until the started ones have ended.
 * Then the queue holds nothing of its reactor, and is detached there and attached to the other. On the
 * control thread.
 */
#pragma once

#include "reactor/reactor.h"

/* A queue whose backend or host takes longer than this to finish its commands stays where it is. */
#define QUEUE_MOVE_TIMEOUT_MS 100

struct poll_group;
struct queue;

/* Embedded in the queue. */
struct queue_move {
	struct poll_group *to; /* NULL unless it is moving. */
	done_fn *done;
	void *context;
	uint64_t count; /* Of the moves that succeeded. */

	/* These pass between the threads with the message. */
	struct message message;
	struct timer poll;
	uint64_t deadline;
	bool is_detached;
};

/* Why it cannot move now, or NULL. */
const char *queue_move_refusal(const struct queue *queue);

/* It has no refusal, and `to` takes connections. `done` may be NULL, and never comes inside this call. */
void queue_move(struct queue *queue, struct poll_group *to, done_fn *done, void *context);

unsigned int queues_moving(void);
