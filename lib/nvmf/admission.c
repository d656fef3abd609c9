/* The steps of admission, each of which may wait: pass_limits(), pass_turn(), get_buffers(). */
#include "nvmf/admission.h"

#include "nvmf/host_stats.h"

/* The host's limit comes before those of the bdev. */
#define HOST_LIMITS 1

static void begin_wait(struct request *request, enum request_wait reason)
{
	struct queue *queue = request->queue;

	request->wait = reason;
	list_append(reason == REQUEST_WAITS_FOR_TURN ? &queue->backlog : &queue->waiting, &request->link);
	if (request->admission.ns_channel)
		list_append(&request->admission.ns_channel->waiting, &request->admission.link);
}

static void end_wait(struct request *request)
{
	request->wait = REQUEST_DOES_NOT_WAIT;
	list_remove(&request->link);
	list_remove_if_linked(&request->admission.link);
}

void admission_withdraw(struct request *request)
{
	if (request->wait == REQUEST_WAITS_FOR_LIMIT)
		qos_cancel(&request->admission.ticket);
	else if (request->wait == REQUEST_WAITS_FOR_BUFFERS)
		buffer_allocation_release(&request->allocation);
	end_wait(request);
}

void admission_fail_waiting(struct ns_channel *ns_channel)
{
	for (struct request *request;
	     (request = list_first(&ns_channel->waiting, struct request, admission.link));) {
		enum nvme_status status;

		admission_withdraw(request);
		ns_channel_find(request, request->type, &status);
		request_complete(request, status);
	}
}

/* Buffers */

static enum bdev_pool_kind pool_for(uint32_t length, uint32_t *count)
{
	bool is_small = length <= GROUP_MAX_SMALL_BUFFERS * BDEV_SMALL_BUFFER;

	*count = is_small ? DIV_ROUND_UP(length, BDEV_SMALL_BUFFER) : DIV_ROUND_UP(length, BDEV_LARGE_BUFFER);
	return is_small ? BDEV_POOL_SMALL : BDEV_POOL_LARGE;
}

/* A command that needs no backend, such as one for reservations, counts as an admin command. */
static struct buffer_account *choose_accounts(struct request *request, const struct ns_channel *ns_channel,
					      enum bdev_pool_kind pool)
{
	struct queue *queue = request->queue;

	request->allocation.bdev_account = ns_channel ? &ns_channel->accounts[pool] : NULL;
	if (ns_channel)
		return &queue->host->accounts[pool];
	return queue->state < QUEUE_ADMIN && pool == BDEV_POOL_SMALL ? &queue->handshake_account
								     : &queue->admin_accounts[pool];
}

static void on_buffers(struct buffer_allocation *allocation)
{
	struct request *request = container_of(allocation, struct request, allocation);

	end_wait(request);
	request->admission.admitted(request);
}

static void get_buffers(struct request *request)
{
	const struct request_admission *admission = &request->admission;
	struct buffer_account *account = choose_accounts(request, admission->ns_channel, admission->pool);

	request->queue->reactor->turn_bytes += request->length;
	if (likely(buffer_allocation_try(&request->allocation, account, admission->buffers))) {
		admission->admitted(request);
		return;
	}
	request->has_waited = true;
	request_trace(request, TRACE_BUFFER_WAIT);
	begin_wait(request, REQUEST_WAITS_FOR_BUFFERS);
	buffer_allocation_wait(&request->allocation, account, admission->buffers, on_buffers);
}

/* Turns */

/* To start a large command may be to copy its data, so a deep queue starts only a few at a time. */
static bool may_start(const struct request *request)
{
	struct queue *queue = request->queue;

	if (request->length <= BDEV_SMALL_BUFFER)
		return true;
	admission_note_depth(queue);
	return list_is_empty(&queue->backlog) &&
	       (admission_goes_first(queue) ||
		(queue->reactor->turn_bytes < admission_turn_size(queue) && admission_may_run(queue)));
}

bool admission_try_buffers(struct request *request, const struct ns_channel *ns_channel)
{
	uint32_t count;
	struct buffer_account *account =
		choose_accounts(request, ns_channel, pool_for(request->length, &count));
	bool is_read = request->command.opcode == NVME_NVM_READ;

	if ((is_read && !may_start(request)) || !buffer_allocation_try(&request->allocation, account, count))
		return false;
	if (is_read)
		request->queue->reactor->turn_bytes += request->length;
	request_use_allocation(request);
	return true;
}

static void pass_turn(struct request *request)
{
	if (request->admission.buffers == 0) {
		request->admission.admitted(request);
	} else if (may_start(request)) {
		get_buffers(request);
	} else {
		begin_wait(request, REQUEST_WAITS_FOR_TURN);
		admission_request_turn(request->queue);
	}
}

static void take_turn(struct task *task)
{
	struct queue *queue = container_of(task, struct queue, turn);
	uint64_t begun = queue_cost_begin(queue);

	for (struct request *request; (request = list_first(&queue->backlog, struct request, link));) {
		if (queue->reactor->turn_bytes >= admission_turn_size(queue)) {
			admission_request_turn(queue);
			break;
		}
		end_wait(request);
		get_buffers(request);
	}
	queue_cost_end(queue, begun);
	if (queue->ops->take_turn)
		queue->ops->take_turn(queue);
}

/* Rate limits */

/* The block layer charges a Compare to the bdev, by the reads and writes that it makes of it. */
static unsigned int count_limits(const struct request *request)
{
	uint8_t opcode = request->command.opcode;

	if (opcode == NVME_NVM_READ || opcode == NVME_NVM_WRITE)
		return HOST_LIMITS + BDEV_QOS_SCOPES;
	return opcode == NVME_NVM_COMPARE ? HOST_LIMITS : 0;
}

static void pass_limits(struct request *request)
{
	struct qos_ticket *ticket = &request->admission.ticket;
	const struct queue *queue = request->queue;

	while (ticket->passed < count_limits(request)) {
		struct qos_limit *limit = ticket->passed < HOST_LIMITS
						  ? queue->host->limit
						  : request->admission.ns_channel->bdev
							    ->qos_limits[ticket->passed - HOST_LIMITS];

		if (qos_pass(limit, queue->reactor, ticket))
			continue;
		/* With its data it needs nothing more of its host, which may give it up and send it again. */
		if (request->iov_count > 0)
			fence_order_write(request);
		request_trace(request, TRACE_HELD);
		begin_wait(request, REQUEST_WAITS_FOR_LIMIT);
		return;
	}
	pass_turn(request);
}

static void resume_limits(struct qos_ticket *ticket)
{
	struct request *request = container_of(ticket, struct request, admission.ticket);

	end_wait(request);
	pass_limits(request);
}

/* The ticket passes each limit as a read, and then as a write. The block layer charges an emulated Copy. */
static void pass_as_copy(struct request *request)
{
	struct qos_ticket *ticket = &request->admission.ticket;
	const struct queue *queue = request->queue;
	const struct bdev *bdev = request->admission.ns_channel->bdev;
	unsigned int limits = HOST_LIMITS + (bdev_is_native(bdev, BDEV_IO_COPY) ? BDEV_QOS_SCOPES : 0);

	while (ticket->passed < 2 * limits) {
		unsigned int index = ticket->passed / 2;
		struct qos_limit *limit =
			index < HOST_LIMITS ? queue->host->limit : bdev->qos_limits[index - HOST_LIMITS];

		ticket->is_write = ticket->passed % 2;
		if (qos_pass(limit, queue->reactor, ticket))
			continue;
		fence_order_write(request);
		request_trace(request, TRACE_HELD);
		begin_wait(request, REQUEST_WAITS_FOR_LIMIT);
		return;
	}
	request->admission.admitted(request);
}

static void resume_copy(struct qos_ticket *ticket)
{
	struct request *request = container_of(ticket, struct request, admission.ticket);

	end_wait(request);
	pass_as_copy(request);
}

void admission_limit_copy(struct request *request, void (*admitted)(struct request *request))
{
	struct request_admission *admission = &request->admission;

	admission->ns_channel = ns_channel_named(request);
	if (!admission->ns_channel) {
		admitted(request);
		return;
	}
	admission->admitted = admitted;
	admission->ticket = (struct qos_ticket){
		.resume = resume_copy,
		.bytes = request->block_count * admission->ns_channel->bdev->block_size,
	};
	pass_as_copy(request);
}

void admission_start_with(struct request *request, enum bdev_pool_kind pool, uint32_t count,
			  void (*admitted)(struct request *request))
{
	struct request_admission *admission = &request->admission;

	admission->ns_channel = request->type->run ? ns_channel_named(request) : NULL;
	admission->pool = pool;
	admission->buffers = count;
	admission->admitted = admitted;
	if (!admission->ns_channel || !admission_has_limits(request->queue, admission->ns_channel)) {
		pass_turn(request);
		return;
	}
	admission->ticket = (struct qos_ticket){ .resume = resume_limits,
						 .bytes = request->length,
						 .is_write = request->type->writes };
	pass_limits(request);
}

void admission_start(struct request *request, void (*admitted)(struct request *request))
{
	uint32_t count;
	enum bdev_pool_kind pool = pool_for(request->iov_count > 0 ? 0 : request->length, &count);

	admission_start_with(request, pool, count, admitted);
}

/* A queue's accounts */

static bool is_of_another_queue(const struct buffer_allocation *waiter, const void *queue)
{
	return container_of(waiter, struct request, allocation)->queue != queue;
}

static void check_holder(struct request *request, bool waits_for_peer, void *holds_up_others)
{
	bool *found = holds_up_others;

	if (!*found && waits_for_peer && request->allocation.buffers)
		*found = buffer_is_awaited(&request->allocation, is_of_another_queue, request->queue);
}

bool admission_holds_up_others(struct queue *queue)
{
	bool found = false;

	queue->ops->for_each_request(queue, check_holder, &found);
	return found;
}

void admission_bind_host(struct queue *queue)
{
	unsigned int index = queue->reactor->index;
	struct host_channel *host =
		queue->host_record ? &queue->host_record->channels[index] : &queue->group->other_hosts;

	assert(queue->counted_commands == 0);
	for (enum bdev_pool_kind kind = 0; kind < BDEV_DATA_POOLS; kind++) {
		if (!host->accounts[kind].pool)
			buffer_account_init(&host->accounts[kind], bdev_pool(index, kind), BUFFER_QUOTA_IO);
	}
	queue->host = host;
}

void admission_open(struct queue *queue)
{
	unsigned int index = queue->reactor->index;

	list_init(&queue->waiting);
	list_init(&queue->backlog);
	list_init(&queue->held);
	queue->turn.run = take_turn;
	for (enum bdev_pool_kind kind = 0; kind < BDEV_DATA_POOLS; kind++)
		buffer_account_init(&queue->admin_accounts[kind], bdev_pool(index, kind), BUFFER_QUOTA_ADMIN);
	buffer_account_init(&queue->handshake_account, bdev_pool(index, BDEV_POOL_SMALL),
			    BUFFER_QUOTA_HANDSHAKE);
	admission_bind_host(queue);
	list_append(&queue->group->open_queues, &queue->group_link);
}

void admission_close(struct queue *queue)
{
	assert(list_is_empty(&queue->waiting) && list_is_empty(&queue->backlog) &&
	       list_is_empty(&queue->held));
	queue->host->commands -= queue->counted_commands;
	queue->counted_commands = 0;
	task_cancel(&queue->turn);
	timer_stop(&queue->held_retry);
	list_remove(&queue->group_link);
}
