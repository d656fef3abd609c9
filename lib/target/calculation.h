/*
 * The large-number work of handshakes. Strangers can ask for it, so it goes to the workers a few at a time,
 * in the order of asking, and leaves the rest of the pool to the disks. For the control thread.
 */
#pragma once

#include "reactor/worker.h"

struct queue;

/* The user sets the first three, and keeps the queue alive until `done`. */
struct calculation {
	const struct queue *queue;
	void (*run)(struct calculation *calculation);  /* On a worker. */
	void (*done)(struct calculation *calculation); /* Without `run`, if the queue is closing. */
	struct list link;
	struct work work;
};

void calculation_submit(struct calculation *calculation);

/* The queue is closing, and must not wait for its turn. */
void calculations_cancel(const struct queue *queue);
