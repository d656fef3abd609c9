/* Opening, connecting and closing a transport queue; bouncing; sleeping on it. */
#include "host/channel.h"

#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>

#include "host/authenticate.h"
#include "host/controller.h"
#include "util/text.h"

int host_channel_open(struct host_channel *channel, struct host_path *path,
		      const struct host_queue_settings *settings, struct error *error)
{
	*channel = (struct host_channel){ .transport = path->transport, .id = settings->id };
	list_init(&channel->sent);

	struct host_queue *queue;
	int result = path->transport->queue_open(path->endpoint, settings, &queue, error);

	if (result < 0)
		return result;
	queue->completed_tail = &queue->completed;
	channel->queue = queue;
	return 0;
}

static int add_requests(struct host_channel *channel, struct error *error)
{
	struct host_queue *queue = channel->queue;

	channel->requests = calloc(queue->depth, sizeof(*channel->requests));
	if (!channel->requests)
		return error_set(error, -ENOMEM, "no memory for %u commands", queue->depth);
	queue->requests = channel->requests;
	for (uint32_t i = queue->depth; i-- > 0;) {
		channel->requests[i].cid = to_le16((uint16_t)i);
		channel->requests[i].next = channel->free;
		channel->free = &channel->requests[i];
	}
	return queue->domain ? host_memory_view_open(&queue->view, queue->domain, error) : 0;
}

void host_channel_send_alone(struct host_channel *channel, const struct nvme_command *command,
			     struct iovec data)
{
	channel->free->command = *command;
	host_request_set_data(channel->free, data.iov_base, data.iov_len);
	host_channel_place(channel, channel->free, 0); /* The arena is empty, so there is room. */
	host_channel_submit(channel, NULL, 0);
	host_channel_flush(channel);
}

static int send_connect(struct host_channel *channel, struct host_path *path, struct error *error)
{
	struct nvme_connect_data *data = calloc(1, sizeof(*data));
	uint64_t keep_alive = channel->id == 0 ? path->settings.keep_alive : 0;

	if (!data)
		return error_set(error, -ENOMEM, "no memory for Connect");
	channel->connect_data = data;
	memcpy(data->hostid, &path->controller->host_id, sizeof(data->hostid));
	data->cntlid = to_le16(channel->id == 0 ? NVME_CNTLID_DYNAMIC : path->controller_id);
	text_copy(data->subnqn, sizeof(data->subnqn), path->settings.endpoint.id.subnqn);
	text_copy(data->hostnqn, sizeof(data->hostnqn), path->controller->info.host_nqn);

	struct nvme_command command = {
		.opcode = NVME_OPCODE_FABRICS,
		.fctype = NVME_FABRICS_CONNECT,
		.connect = { .qid = to_le16(channel->id),
			     .sqsize = to_le16((uint16_t)channel->queue->depth),
			     .kato = to_le32((uint32_t)(keep_alive / MILLISECOND)) },
	};

	host_channel_send_alone(channel, &command, (struct iovec){ data, sizeof(*data) });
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

static int begin_authentication(struct host_channel *channel, struct host_path *path, struct error *error)
{
	const struct host_settings *settings = &path->settings;
	bool is_asked = channel->connect_result & NVME_CONNECT_AUTHREQ_ATR;

	if (channel->connect_result & NVME_CONNECT_AUTHREQ_ASCR)
		return error_set(error, -EOPNOTSUPP,
				 "the target requires secure channel concatenation, which libheddle lacks");
	if (is_asked && !settings->dhchap.host_key.type)
		return error_set(error, -ENOKEY,
				 "the target requires authentication of host %s: give dhchap_key",
				 path->controller->info.host_nqn);
	/* An impostor would simply not ask. */
	if (is_asked || (settings->dhchap.controller_key.type && !settings->authenticates_only_if_asked))
		return host_authenticate(channel, path, error);
	return 0;
}

static int await_connect(struct host_channel *channel, struct host_path *path, struct error *error)
{
	int result = channel->transport->poll(channel->queue, error);
	struct host_request *request = host_channel_reap(channel);

	if (!request)
		return result < 0 ? result : -EINPROGRESS;
	free(channel->connect_data);
	channel->connect_data = NULL;
	channel->connect_result = request->result;
	if (nvme_status_code(request->status) != NVME_STATUS_SUCCESS)
		return explain_refusal(request, path, error);
	return result < 0 ? result : begin_authentication(channel, path, error);
}

int host_channel_connect(struct host_channel *channel, struct host_path *path, struct error *error)
{
	if (!channel->requests) {
		host_channel_unwatch(channel);

		int result = channel->transport->queue_connect(channel->queue, error);

		if (result == 0)
			result = add_requests(channel, error);
		if (result < 0 || !host_path_is_fabrics(path))
			return result;
		if (send_connect(channel, path, error) < 0)
			return error->code;
	}
	return channel->authentication ? host_authenticate(channel, path, error)
				       : await_connect(channel, path, error);
}

enum host_close host_channel_close(struct host_channel *channel)
{
	if (!channel->queue)
		return HOST_CLOSE_CONFIRMED;
	host_channel_unwatch(channel);

	/* The bounce buffers must outlive the queue in which their view lies. */
	struct host_memory_view view = channel->queue->view;
	enum host_close result = channel->transport->queue_close(channel->queue);

	if (result != HOST_CLOSE_PENDING) {
		channel->queue = NULL;
		host_memory_view_close(&view);
	}
	return result;
}

void host_channel_release(struct host_channel *channel)
{
	host_authentication_free(channel);
	free(channel->requests);
	free(channel->connect_data);
	*channel = (struct host_channel){ 0 };
	list_init(&channel->sent);
}

static void unwatch(struct host_channel *channel, struct pollfd *watched)
{
	if (watched->events)
		epoll_ctl(channel->epoll_fd, EPOLL_CTL_DEL, watched->fd, NULL);
	watched->events = 0;
}

void host_channel_unwatch(struct host_channel *channel)
{
	for (size_t i = 0; i < HOST_QUEUE_WATCHES; i++)
		unwatch(channel, &channel->watched[i]);
}

uint64_t host_channel_arm(struct host_channel *channel, int epoll_fd, void *tag, uint64_t now)
{
	uint64_t sleep = channel->transport->arm(channel->queue);

	channel->epoll_fd = epoll_fd;
	for (size_t i = 0; i < HOST_QUEUE_WATCHES; i++) {
		const struct pollfd *wanted = &channel->queue->watch[i];
		struct pollfd *watched = &channel->watched[i];
		struct epoll_event event = { .events = (uint32_t)wanted->events, .data.ptr = tag };

		if (!wanted->events || wanted->fd != watched->fd)
			unwatch(channel, watched);
		if (wanted->events == watched->events)
			continue;
		if (epoll_ctl(epoll_fd, watched->events ? EPOLL_CTL_MOD : EPOLL_CTL_ADD, wanted->fd,
			      &event) == 0)
			*watched = *wanted;
		else /* The kernel is short of memory: poll until it has some. */
			sleep = MIN(sleep, MILLISECOND);
	}
	return host_later(now, sleep);
}

int host_channel_cut_or_bounce(struct host_channel *channel, struct host_request *request, uint32_t unit,
			       uint32_t length)
{
	if (unit && length >= unit) {
		request->length = length - length % unit;
		return 0;
	}
	length = unit ? MIN(request->length, HOST_BOUNCE_SIZE) : request->length;
	if (length > HOST_ARENA_SIZE)
		return -EMSGSIZE;

	void *buffer = host_arena_take(&channel->queue->view, length);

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

void host_channel_unbounce(struct host_channel *channel, struct host_request *request, bool deliver)
{
	if (deliver && nvme_command_direction(&request->command) == NVME_DATA_TO_HOST)
		iov_scatter(&request->bounced_data, request->bounce.iov_base, request->bounce.iov_len);
	host_arena_give(&channel->queue->view, request->bounce.iov_base, request->bounce.iov_len);
	request->bounce.iov_base = NULL;
}
