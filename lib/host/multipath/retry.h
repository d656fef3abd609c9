/* Failover, retries, fences and cancelling. For the queue's thread. */
#pragma once

#include "host/multipath/queue.h"

/* Finishes it with an error. If an earlier attempt may still land, the namespace's next writes wait. */
void host_io_fail(struct heddle_queue *queue, struct host_io *io, int error);

/* Each takes a waiting I/O. The first returns true if it may be sent now, or else requeues or fails it. */
bool host_io_may_start(struct heddle_queue *queue, struct host_io *io);
void host_io_await_path(struct heddle_queue *queue, struct host_io *io);

/* Returns `chosen` if no fence applies to it, or else the best other qpair, or requeues the I/O. */
struct host_io_qpair *host_io_select_unfenced(struct heddle_queue *queue, struct host_io *io,
					      struct host_io_qpair *chosen);

/* Call the first for each command with an error status, and the second when the I/O's last has completed. */
void host_io_record_error(struct heddle_queue *queue, struct host_io *io, const struct host_request *request);
void host_io_retry_or_fail(struct heddle_queue *queue, struct host_io *io);

/* Requeues or fails the I/O that was on a qpair which has closed. */
void host_ios_recover(struct heddle_queue *queue, const struct host_io_qpair *qpair);

/* Under the lock: lets I/O with an unknown outcome fail, once a read would show what became of it. */
void host_ios_settle(struct heddle_queue *queue);

/* Moves the requeued I/O to the front of the waiting list. */
void host_ios_kick_requeued(struct heddle_queue *queue);

/* heddle_queue_cancel() */
void host_ios_cancel(struct heddle_queue *queue, const struct heddle_namespace *ns);
