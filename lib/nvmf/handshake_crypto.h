/*
 * The expensive step of a TLS or DH-HMAC-CHAP handshake: its key exchange. Unauthenticated peers can ask for
 * it, so it goes to the workers a few at a time, in the order of asking, and leaves the rest of the pool to
 * the disks. For the control thread.
 */
#pragma once

#include "reactor/worker.h"

struct queue;

/* The user sets the first three, and keeps the queue alive until `done`. */
struct handshake_crypto {
	const struct queue *queue;
	void (*run)(struct handshake_crypto *crypto);  /* On a worker. */
	void (*done)(struct handshake_crypto *crypto); /* Without `run`, if the queue is closing. */
	struct list link;
	struct work work;
};

void handshake_crypto_submit(struct handshake_crypto *crypto);

/* The queue is closing, and must not wait for its turn. */
void handshake_crypto_cancel(const struct queue *queue);
