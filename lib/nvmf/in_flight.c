/* Each reactor goes through its own commands, while the control thread waits. */
#include "nvmf/in_flight.h"

#include "bdev/stats.h"
#include "nvmf/ns_channel.h"
#include "reactor/halt.h"

#define COUNT_TIMEOUT SECOND

/* A fence waits for a backend, and a turn comes just before the buffers. */
static enum io_wait reason_of(const struct request *request, bool waits_for_peer)
{
	if (waits_for_peer)
		return IO_WAIT_PEER;
	if (request->wait == REQUEST_WAITS_FOR_LIMIT ||
	    (request->ns_channel && bdev_io_is_throttled(&request->io)))
		return IO_WAIT_RATE_LIMIT;
	return request->wait == REQUEST_DOES_NOT_WAIT ? IO_WAIT_BACKEND : IO_WAIT_BUFFERS;
}

static void count_request(struct request *request, bool waits_for_peer, void *unused)
{
	struct queue *queue = request->queue;
	enum io_wait reason = reason_of(request, waits_for_peer);
	uint64_t age = queue->reactor->now - request->received;

	if (request->command.opcode == NVME_OPCODE_FABRICS)
		return;

	struct ns_channel *ns_channel = request->ns_channel ? request->ns_channel : ns_channel_named(request);

	io_waits_note(&queue->waits, reason, age);
	if (ns_channel)
		io_waits_note(&ns_channel->waits, reason, age);
}

static void count_on_reactor(struct reactor *reactor, void *only)
{
	list_for_each(struct queue, queue, &groups_at(reactor->index)->open_queues, group_link) {
		if (queue->state == QUEUE_IO && queue->ops->for_each_request)
			queue->ops->for_each_request(queue, count_request, NULL);
	}
	for (const struct bdev *bdev = only ?: bdev_first(); bdev; bdev = only ? NULL : bdev_next(bdev))
		bdev_count_waits(bdev, reactor);
}

int in_flight_count(struct bdev *only)
{
	io_waits_forget_all();
	bdevs_survey_backlogs();
	return reactors_call(count_on_reactor, only, COUNT_TIMEOUT);
}
