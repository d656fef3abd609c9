/* How a queue's thread takes qpairs from the service thread, and hands them back. */
#pragma once

#include "host/multipath/queue.h"

/* Acts on `needs_sync`. The first never waits: if the lock is taken, it leaves the work to its next call. */
void host_queue_sync(struct heddle_queue *queue);
void host_queue_sync_locked(struct heddle_queue *queue);

/* Stops using a qpair, because of its `failure` or its `stop`. The next sync hands it back. */
void host_queue_deactivate_qpair(struct heddle_queue *queue, struct host_io_qpair *qpair);

/* The qpair's oldest command is overdue. The first call aborts it, and the second deactivates the qpair. */
void host_queue_handle_timeout(struct heddle_queue *queue, struct host_io_qpair *qpair);
