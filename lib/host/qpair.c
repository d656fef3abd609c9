/* Opening, connecting and closing a transport queue; bouncing; sleeping on it. */
#include "host/qpair.h"

#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>

#include "host/authenticate.h"
#include "host/controller.h"
#include "util/text.h"

int host_qpair_open(struct host_qpair *qpair, struct host_path *path,
		    const struct host_qpair_settings *settings, struct error *error)
{
	*qpair = (struct host_qpair){ .transport = path->transport, .id = settings->id };
	list_init(&qpair->sent);

	struct host_transport_queue *queue;
	int result = path->transport->queue_open(path->endpoint, settings, &queue, error);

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

void host_qpair_send_one(struct host_qpair *qpair, const struct nvme_command *command, struct iovec data)
{
	qpair->free->command = *command;
	host_request_set_data(qpair->free, data.iov_base, data.iov_len);
	host_qpair_map_data(qpair, qpair->free, 0); /* The arena is empty, so there is room. */
	host_qpair_submit(qpair, NULL, 0);
	host_qpair_flush(qpair);
}

static int send_connect(struct host_qpair *qpair, struct host_path *path, struct error *error)
{
	struct nvme_connect_data *data = calloc(1, sizeof(*data));
	uint64_t keep_alive = qpair->id == 0 ? path->settings.keep_alive : 0;

	if (!data)
		return error_set(error, -ENOMEM, "no memory for Connect");
	qpair->connect_data = data;
	memcpy(data->hostid, &path->controller->host_id, sizeof(data->hostid));
	data->cntlid = to_le16(qpair->id == 0 ? NVME_CNTLID_DYNAMIC : path->controller_id);
	text_copy(data->subnqn, sizeof(data->subnqn), path->settings.endpoint.id.subnqn);
	text_copy(data->hostnqn, sizeof(data->hostnqn), path->controller->info.host_nqn);

	struct nvme_command command = {
		.opcode = NVME_OPCODE_FABRICS,
		.fctype = NVME_FABRICS_CONNECT,
		.connect = { .qid = to_le16(qpair->id),
			     .sqsize = to_le16((uint16_t)qpair->queue->depth),
			     .kato = to_le32((uint32_t)(keep_alive / MILLISECOND)) },
	};

	host_qpair_send_one(qpair, &command, (struct iovec){ data, sizeof(*data) });
	return 0;
}

static int explain_refusal(const struct host_request *request, const struct host_path *path,
			   struct error *error)
{
	enum nvme_status status = nvme_status_code(request->status);
	uint64_t field = request->result & (NVME_CONNECT_IPO | NVME_CONNECT_IATTR_DATA);

	if (status == NVME_STATUS_CONNECT_INVALID_HOST)
		return error_set(error, -EACCES,
				 "the target does not admit host %s: add it to the subsystem's hosts",
				 path->controller->info.host_nqn);
	if (status != NVME_STATUS_CONNECT_INVALID_PARAMETERS)
		return error_set(error, -ECONNREFUSED, "the target refused Connect: %s",
				 nvme_fabrics_status_name(status));
	if (field == (NVME_CONNECT_IATTR_DATA | offsetof(struct nvme_connect_data, subnqn)))
		return error_set(error, -ENOENT,
				 "the target has no such subsystem at this address: check subnqn");
	return error_set(error, -ECONNREFUSED, "the target refused Connect: %s, at byte %u of the %s",
			 nvme_fabrics_status_name(status), (unsigned int)(field & NVME_CONNECT_IPO),
			 field & NVME_CONNECT_IATTR_DATA ? "data" : "command");
}

static int begin_authentication(struct host_qpair *qpair, struct host_path *path, struct error *error)
{
	const struct host_settings *settings = &path->settings;
	bool is_asked = qpair->connect_result & NVME_CONNECT_AUTHREQ_ATR;

	if (qpair->connect_result & NVME_CONNECT_AUTHREQ_ASCR)
		return error_set(error, -EOPNOTSUPP,
				 "the target requires secure channel concatenation, which libheddle lacks");
	if (is_asked && !settings->dhchap.host_key.type)
		return error_set(error, -ENOKEY,
				 "the target requires authentication of host %s: give dhchap_key",
				 path->controller->info.host_nqn);
	/* An impostor would simply not ask. */
	if (is_asked || (settings->dhchap.controller_key.type && !settings->authenticates_only_if_asked))
		return host_authenticate(qpair, path, error);
	return 0;
}

static int await_connect(struct host_qpair *qpair, struct host_path *path, struct error *error)
{
	int result = qpair->transport->poll(qpair->queue, error);
	struct host_request *request = host_qpair_reap(qpair);

	if (!request)
		return result < 0 ? result : -EINPROGRESS;
	free(qpair->connect_data);
	qpair->connect_data = NULL;
	qpair->connect_result = request->result;
	if (nvme_status_code(request->status) != NVME_STATUS_SUCCESS)
		return explain_refusal(request, path, error);
	return result < 0 ? result : begin_authentication(qpair, path, error);
}

int host_qpair_connect(struct host_qpair *qpair, struct host_path *path, struct error *error)
{
	if (!qpair->requests) {
		host_qpair_disarm(qpair);

		int result = qpair->transport->queue_connect(qpair->queue, error);

		if (result == 0)
			result = add_requests(qpair, error);
		if (result < 0 || !host_path_is_fabrics(path))
			return result;
		if (send_connect(qpair, path, error) < 0)
			return error->code;
	}
	return qpair->authentication ? host_authenticate(qpair, path, error)
				     : await_connect(qpair, path, error);
}

enum host_close host_qpair_close(struct host_qpair *qpair)
{
	if (!qpair->queue)
		return HOST_CLOSE_CONFIRMED;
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
	host_authentication_free(qpair);
	free(qpair->requests);
	free(qpair->connect_data);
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
	return host_later(now, sleep);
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
