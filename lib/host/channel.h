/*
 * A transport queue with what every use of one needs: its requests, Connect, bounce buffers, and its place in
 * an epoll set. A path has one for admin commands, and a lane has one for I/O.
 */
#pragma once

#include "host/transport.h"

/* The most that a command which can be split bounces, so that several are in flight. */
#define HOST_BOUNCE_SIZE (128 * KIB)

struct host_channel {
	const struct host_transport *transport;
	struct host_queue *queue; /* NULL while closed. */
	struct host_request *requests;
	struct host_request *free;
	struct list sent; /* Oldest first. It outlives the queue, until host_channel_release(). */
	uint32_t in_flight;
	bool unflushed;

	uint16_t id;
	struct nvme_connect_data *connect_data; /* While Connect is outstanding. */
	uint64_t connect_result;
	struct host_authentication *authentication; /* While a transaction is under way. */
	bool is_authenticated;

	int epoll_fd;
	struct pollfd watched[HOST_QUEUE_WATCHES];
};

/* These four are for the service thread. After a failure to connect, close and release the channel. */
int host_channel_open(struct host_channel *channel, struct host_path *path,
		      const struct host_queue_settings *settings, struct error *error);

/* Connects the transport, then the fabrics queue. Returns 0 when it is ready, or -EINPROGRESS, or fails. */
int host_channel_connect(struct host_channel *channel, struct host_path *path, struct error *error);
enum host_close host_channel_close(struct host_channel *channel);
void host_channel_release(struct host_channel *channel);

/* For Connect and authentication, while nothing else is in flight. */
void host_channel_send_alone(struct host_channel *channel, const struct nvme_command *command,
			     struct iovec data);

/* Arms the queue and puts its descriptors into an epoll set. Returns when it must be looked at anyway. */
uint64_t host_channel_arm(struct host_channel *channel, int epoll_fd, void *tag, uint64_t now);
void host_channel_unwatch(struct host_channel *channel);

/* For host_channel_place(), when the device reaches only the first `length` bytes. */
int host_channel_cut_or_bounce(struct host_channel *channel, struct host_request *request, uint32_t unit,
			       uint32_t length);
void host_channel_unbounce(struct host_channel *channel, struct host_request *request, bool deliver);

/*
 * Makes the request's data reachable by the device. If `unit` is not 0, it may cut the length to a multiple
 * of that. Returns -EAGAIN until a bounce buffer is free, or -EMSGSIZE if none is large enough.
 */
static inline int host_channel_place(struct host_channel *channel, struct host_request *request,
				     uint32_t unit)
{
	struct host_queue *queue = channel->queue;

	if (!queue->domain || request->length == 0)
		return 0;

	uint32_t length = channel->transport->fit(queue, &request->command, request->data, request->length);

	return likely(length == request->length) ? 0
						 : host_channel_cut_or_bounce(channel, request, unit, length);
}

/* Sends `channel->free`, which the caller has filled in and placed. */
static inline void host_channel_submit(struct host_channel *channel, void *owner, uint64_t now)
{
	struct host_request *request = channel->free;

	channel->free = request->next;
	request->command.cid = request->cid;
	request->active = true;
	request->aborted = false;
	request->owner = owner;
	request->sent_at = now;
	list_append(&channel->sent, &request->link);
	channel->in_flight++;
	channel->unflushed = true;
	channel->transport->submit(channel->queue, request);
}

static inline void host_channel_flush(struct host_channel *channel)
{
	if (channel->unflushed)
		channel->transport->flush(channel->queue);
	channel->unflushed = false;
}

/* The next request that a poll has completed, or NULL. It is free again, and readable until it is reused. */
static inline struct host_request *host_channel_reap(struct host_channel *channel)
{
	struct host_queue *queue = channel->queue;
	struct host_request *request = queue->completed;

	if (!request)
		return NULL;
	queue->completed = request->next;
	if (!queue->completed)
		queue->completed_tail = &queue->completed;
	if (unlikely(request->bounce.iov_base))
		host_channel_unbounce(channel, request,
				      nvme_status_code(request->status) == NVME_STATUS_SUCCESS);
	list_remove(&request->link);
	request->next = channel->free;
	channel->free = request;
	channel->in_flight--;
	return request;
}

/* Gives a request one contiguous buffer. */
static inline void host_request_set_data(struct host_request *request, const void *buffer, size_t length)
{
	request->own_data = (struct iovec){ (void *)buffer, length };
	request->data = (struct iov_cursor){ &request->own_data, 0 };
	request->length = (uint32_t)length;
}
