/*
 * A queue pair: a transport's queue, with its requests, its bounce buffers and its entries in an epoll set.
 * The admin queue and each I/O qpair are built on one.
 */
#pragma once

#include "host/transport/transport.h"

/* The largest bounce buffer for an I/O that can be split, so that several commands fit in the arena. */
#define HOST_BOUNCE_SIZE (128 * KIB)

struct host_qpair {
	const struct host_transport *transport;
	struct host_transport_queue *queue; /* NULL while closed. */
	struct host_request *requests;
	struct host_request *free;
	struct list sent; /* Oldest first. It outlives the queue, until host_qpair_release(). */
	uint32_t in_flight;
	bool unflushed;

	uint16_t id;

	int epoll_fd;
	struct pollfd registered[HOST_QUEUE_POLLFDS];
};

static inline bool host_transport_is_fabrics(const struct host_transport *transport)
{
	return !transport->access_register;
}

/* These four are for the service thread. After a failure to connect, close and release the qpair. */
int host_qpair_open(struct host_qpair *qpair, const struct host_transport *transport,
		    struct host_endpoint *endpoint, const struct host_qpair_settings *settings,
		    struct error *error);

/* Connects the transport's queue. Returns 0 when it takes commands, or -EINPROGRESS, or fails. */
int host_qpair_connect_transport(struct host_qpair *qpair, struct error *error);
enum host_close host_qpair_close(struct host_qpair *qpair);
void host_qpair_release(struct host_qpair *qpair);

/* For Connect and authentication, while nothing else is in flight. */
void host_qpair_send_one(struct host_qpair *qpair, const struct nvme_command *command, struct iovec data);

/* Arms the queue and puts its descriptors into an epoll set. Returns the latest time for the next poll. */
uint64_t host_qpair_arm(struct host_qpair *qpair, int epoll_fd, void *tag, uint64_t now);
void host_qpair_disarm(struct host_qpair *qpair);

/* For host_qpair_map_data(), when the device reaches only the first `length` bytes. */
int host_qpair_split_or_bounce(struct host_qpair *qpair, struct host_request *request, uint32_t unit,
			       uint32_t length);
void host_qpair_unbounce(struct host_qpair *qpair, struct host_request *request, bool deliver);

/*
 * Makes the request's data reachable by the device. If `unit` is not 0, it may cut the length to a multiple
 * of that. Returns -EAGAIN until a bounce buffer is free, or -EMSGSIZE if none is large enough.
 */
static inline int host_qpair_map_data(struct host_qpair *qpair, struct host_request *request, uint32_t unit)
{
	struct host_transport_queue *queue = qpair->queue;

	if (!queue->domain || request->length == 0)
		return 0;

	uint32_t length = qpair->transport->fit(queue, &request->command, request->data, request->length);

	return likely(length == request->length) ? 0
						 : host_qpair_split_or_bounce(qpair, request, unit, length);
}

/* Sends `qpair->free`, which the caller has filled in and mapped. */
static inline void host_qpair_submit(struct host_qpair *qpair, void *owner, uint64_t now)
{
	struct host_request *request = qpair->free;

	debug_assert(!request->active && qpair->in_flight < qpair->queue->depth);
	qpair->free = request->next;
	request->command.cid = request->cid;
	request->active = true;
	request->aborted = false;
	request->owner = owner;
	request->sent_at = now;
	list_append(&qpair->sent, &request->link);
	qpair->in_flight++;
	qpair->unflushed = true;
	qpair->transport->submit(qpair->queue, request);
}

static inline void host_qpair_flush(struct host_qpair *qpair)
{
	if (qpair->unflushed)
		qpair->transport->flush(qpair->queue);
	qpair->unflushed = false;
}

/* The next request that a poll has completed, or NULL. It is free again, and readable until it is reused. */
static inline struct host_request *host_qpair_reap(struct host_qpair *qpair)
{
	struct host_transport_queue *queue = qpair->queue;
	struct host_request *request = queue->completed;

	if (!request)
		return NULL;
	debug_assert(!request->active && qpair->in_flight > 0);
	queue->completed = request->next;
	if (!queue->completed)
		queue->completed_tail = &queue->completed;
	if (unlikely(request->bounce.iov_base))
		host_qpair_unbounce(qpair, request, nvme_status_code(request->status) == NVME_STATUS_SUCCESS);
	list_remove(&request->link);
	request->next = qpair->free;
	qpair->free = request;
	qpair->in_flight--;
	return request;
}

/* Gives a request one contiguous buffer. */
static inline void host_request_set_data(struct host_request *request, const void *buffer, size_t length)
{
	request->own_data = (struct iovec){ (void *)buffer, length };
	request->data = (struct iov_cursor){ &request->own_data, 0 };
	request->length = (uint32_t)length;
}
