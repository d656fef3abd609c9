/* A queue of messages with many senders and one receiver at a time. Sending cannot fail. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>

#include "util/list.h"

/* Embedded in the object that it is about. It may be sent again once it has begun to run. */
struct message {
	void (*run)(struct message *message);
	struct list link;
};

struct mailbox {
	struct rte_ring *ring;
	struct list arrived; /* The receiver's: taken from the overflow, and older than all in the ring. */

	/* Used only while the ring is full, so the usual path takes no lock. */
	atomic_bool overflowing;
	pthread_mutex_t overflow_lock;
	struct list overflow;
};

/* Returns 0 or -ENOMEM. `slots` is a power of two. */
int mailbox_init(struct mailbox *mailbox, unsigned int slots);
void mailbox_destroy(struct mailbox *mailbox);

/* Any thread. One sender's messages arrive in order. */
void mailbox_put(struct mailbox *mailbox, struct message *message);

/* The receiver. Returns NULL if there is nothing. */
struct message *mailbox_take(struct mailbox *mailbox);
