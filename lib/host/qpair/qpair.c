/* Opening and closing a queue pair, bounce buffers, and sleeping on it. */
#include "host/qpair/qpair.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/epoll.h>

#include "host/timeout.h"

int host_qpair_open(struct host_qpair *qpair, const struct host_transport *transport,
		    struct host_endpoint *endpoint, const struct host_qpair_settings *settings,
		    struct error *error)
{
	assert(!qpair->queue && !qpair->requests);
	*qpair = (struct host_qpair){ .transport = transport, .id = settings->id };
	list_init(&qpair->sent);

	struct host_transport_queue *queue;
	int result = transport->queue_open(endpoint, settings, &queue, error);

	if (result < 0)
		return result;
	queue->completed_tail = &queue->completed;
	qpair->queue = queue;
	return 0;
}

static int add_requests(struct host_qpair *qpair, struct error *error)
{
	struct host_transport_queue *queue = qpair->queue;

	qpair->requests = calloc(queue->depth, sizeof(*qpair->requests));
	if (!qpair->requests)
		return error_set(error, -ENOMEM, "no memory for %u commands", queue->depth);
	queue->requests = qpair->requests;
	for (uint32_t i = queue->depth; i-- > 0;) {
		qpair->requests[i].cid = to_le16((uint16_t)i);
		qpair->requests[i].next = qpair->free;
		qpair->free = &qpair->requests[i];
	}
	return queue->domain ? host_memory_view_open(&queue->view, queue->domain, error) : 0;
}

int host_qpair_connect_transport(struct host_qpair *qpair, struct error *error)
{
	host_qpair_disarm(qpair);

	int result = qpair->transport->queue_connect(qpair->queue, error);

	return result < 0 ? result : add_requests(qpair, error);
}

void host_qpair_send_one(struct host_qpair *qpair, const struct nvme_command *command, struct iovec data)
{
	assert(qpair->in_flight == 0);
	qpair->free->command = *command;
	host_request_set_data(qpair->free, data.iov_base, data.iov_len);
	host_qpair_map_data(qpair, qpair->free, 0); /* The arena is empty, so there is room. */
	host_qpair_submit(qpair, NULL, 0);
	host_qpair_flush(qpair);
}

enum host_close host_qpair_close(struct host_qpair *qpair)
{
	if (!qpair->queue)
		return HOST_CLOSE_DONE;
	host_qpair_disarm(qpair);

	/* The bounce buffers must outlive the queue in which their view lies. */
	struct host_memory_view view = qpair->queue->view;
	enum host_close result = qpair->transport->queue_close(qpair->queue);

	if (result != HOST_CLOSE_PENDING) {
		qpair->queue = NULL;
		host_memory_view_close(&view);
	}
	return result;
}

void host_qpair_release(struct host_qpair *qpair)
{
	assert(!qpair->queue);
	free(qpair->requests);
	*qpair = (struct host_qpair){ 0 };
	list_init(&qpair->sent);
}

static void unregister_fd(struct host_qpair *qpair, struct pollfd *registered)
{
	if (registered->events)
		epoll_ctl(qpair->epoll_fd, EPOLL_CTL_DEL, registered->fd, NULL);
	registered->events = 0;
}

void host_qpair_disarm(struct host_qpair *qpair)
{
	for (size_t i = 0; i < HOST_QUEUE_POLLFDS; i++)
		unregister_fd(qpair, &qpair->registered[i]);
}

uint64_t host_qpair_arm(struct host_qpair *qpair, int epoll_fd, void *tag, uint64_t now)
{
	uint64_t sleep = qpair->transport->arm(qpair->queue);

	qpair->epoll_fd = epoll_fd;
	for (size_t i = 0; i < HOST_QUEUE_POLLFDS; i++) {
		const struct pollfd *wanted = &qpair->queue->pollfds[i];
		struct pollfd *registered = &qpair->registered[i];
		struct epoll_event event = { .events = (uint32_t)wanted->events, .data.ptr = tag };

		if (!wanted->events || wanted->fd != registered->fd)
			unregister_fd(qpair, registered);
		if (wanted->events == registered->events)
			continue;
		if (epoll_ctl(epoll_fd, registered->events ? EPOLL_CTL_MOD : EPOLL_CTL_ADD, wanted->fd,
			      &event) == 0)
			*registered = *wanted;
		else /* The kernel is short of memory: poll until it has some. */
			sleep = MIN(sleep, MILLISECOND);
	}
	return host_add_time(now, sleep);
}

int host_qpair_split_or_bounce(struct host_qpair *qpair, struct host_request *request, uint32_t unit,
			       uint32_t length)
{
	if (unit && length >= unit) {
		request->length = length - length % unit;
		return 0;
	}
	length = unit ? MIN(request->length, HOST_BOUNCE_SIZE) : request->length;
	if (length > HOST_ARENA_SIZE)
		return -EMSGSIZE;

	void *buffer = host_arena_alloc(&qpair->queue->view, length);

	if (!buffer)
		return -EAGAIN;
	request->bounce = (struct iovec){ buffer, length };
	request->bounced_data = request->data;
	if (nvme_command_direction(&request->command) == NVME_DATA_TO_CONTROLLER)
		iov_gather(&request->data, buffer, length);
	request->data = (struct iov_cursor){ &request->bounce, 0 };
	request->length = length;
	return 0;
}

void host_qpair_unbounce(struct host_qpair *qpair, struct host_request *request, bool deliver)
{
	if (deliver && nvme_command_direction(&request->command) == NVME_DATA_TO_HOST)
		iov_scatter(&request->bounced_data, request->bounce.iov_base, request->bounce.iov_len);
	host_arena_free(&qpair->queue->view, request->bounce.iov_base, request->bounce.iov_len);
	request->bounce.iov_base = NULL;
}
