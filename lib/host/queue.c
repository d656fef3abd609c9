/* Making and destroying queues. */
#include "host/queue.h"

#include <stdlib.h>
#include <sys/eventfd.h>

#include "host/controller.h"

#define DEFAULT_DEPTH 128
#define MAX_DEPTH (1U << 20)
#define FEWEST_DEFAULT_COMMANDS 32
#define MAX_COMMANDS 4095

void host_queue_notify(struct heddle_queue *queue)
{
	atomic_store(&queue->needs_sync, true);
	eventfd_write(queue->wake_fd, 1);
}

void host_queue_put(struct heddle_queue *queue)
{
	if (--queue->references > 0)
		return;
	host_close_wakeable(queue->epoll_fd, queue->wake_fd);
	free(queue);
}

static struct heddle_queue *allocate(struct heddle_controller *controller,
				     const struct heddle_queue_options *options)
{
	uint32_t depth = options->depth ? options->depth : DEFAULT_DEPTH;
	struct heddle_queue *queue = calloc(1, sizeof(*queue) + depth * sizeof(queue->ios[0]));

	if (!queue)
		return NULL;
	queue->controller = controller;
	queue->references = 1;
	queue->requeue_at = NEVER;
	queue->depth = depth;
	/* Compare and Write needs two. */
	queue->commands = options->commands ? MAX(options->commands, 2) : MAX(depth, FEWEST_DEFAULT_COMMANDS);
	queue->commands = MIN(queue->commands, MAX_COMMANDS);
	list_init(&queue->free);
	list_init(&queue->waiting);
	list_init(&queue->requeued);
	list_init(&queue->done);
	for (uint32_t i = 0; i < depth; i++)
		list_append(&queue->free, &queue->ios[i].link);
	return queue;
}

/* Gives up the application's reference. The service thread closes the qpairs, and frees it with the last. */
static void detach(struct heddle_queue *queue)
{
	queue->destroyed = true;
	host_queue_sync_locked(queue);
	for (size_t slot = 0; slot < HOST_MAX_PATHS; slot++) {
		if (queue->qpairs[slot])
			host_path_wake(queue->qpairs[slot]->path);
	}
	if (list_is_linked(&queue->link)) {
		list_remove(&queue->link);
		queue->controller->queue_count--;
	}
	host_close_wakeable(queue->epoll_fd, -1);
	queue->epoll_fd = -1;
	host_queue_put(queue);
}

static bool is_connecting(const struct heddle_queue *queue)
{
	for (size_t slot = 0; slot < HOST_MAX_PATHS; slot++) {
		const struct host_io_qpair *qpair = queue->qpairs[slot];

		if (qpair && qpair->path->state == HOST_PATH_LIVE && !qpair->path->removing &&
		    qpair->state != HOST_QPAIR_CONNECTED && !host_io_qpair_has_failed(qpair))
			return true;
	}
	return false;
}

static int attach(struct heddle_queue *queue, bool wait, struct error *error)
{
	struct heddle_controller *controller = queue->controller;
	uint32_t limit = host_controller_max_queues(controller);

	if (controller->queue_count >= limit)
		return error_set(error, -ENOSPC,
				 "%s grants %u I/O queues, and all are in use: use fewer, or let the target "
				 "grant more",
				 controller->info.subsystem_nqn, limit);
	list_append(&controller->queues, &queue->link);
	controller->queue_count++;
	if (host_io_qpairs_add_queue(queue) < 0)
		return error_set(error, -ENOMEM, "no memory for a queue");
	while (wait && is_connecting(queue))
		host_context_wait(controller->context);
	host_queue_sync_locked(queue);
	return wait && !queue->expects_path ? host_controller_no_path_error(controller, error) : 0;
}

int heddle_queue_create(struct heddle_controller *controller, const struct heddle_queue_options *options,
			struct heddle_queue **queue, struct heddle_error *error)
{
	struct heddle_queue_options known;
	struct error cause;
	int result = host_import_options(&known, sizeof(known), HOST_LEAST_QUEUE_OPTIONS, options,
					 HEDDLE_QUEUE_NO_WAIT, error);

	*queue = NULL;
	if (result < 0)
		return result;
	if (known.depth > MAX_DEPTH)
		return host_fail(error, -EINVAL, "a queue's depth is at most %u, not %u", MAX_DEPTH,
				 known.depth);

	struct heddle_queue *new = allocate(controller, &known);

	if (!new)
		return host_fail(error, -ENOMEM, "no memory for a queue");
	result = host_open_wakeable(&new->epoll_fd, &new->wake_fd);
	if (result < 0) {
		host_queue_put(new);
		return host_fail(error, result, "cannot make a queue's descriptors: %s",
				 host_errno_text(result));
	}
	pthread_mutex_lock(&controller->context->lock);
	result = attach(new, !(known.flags & HEDDLE_QUEUE_NO_WAIT), &cause);
	if (result < 0)
		detach(new);
	pthread_mutex_unlock(&controller->context->lock);
	if (result < 0)
		return host_export_error(error, &cause);
	*queue = new;
	return 0;
}

static void drain(struct heddle_queue *queue)
{
	struct heddle_context *context = queue->controller->context;
	struct pollfd fds[] = { { queue->epoll_fd, POLLIN, 0 },
				{ context->threaded ? -1 : context->epoll_fd, POLLIN, 0 } };
	struct heddle_completion completions[32];

	heddle_queue_cancel(queue, NULL);
	while (heddle_queue_poll(queue, completions, ARRAY_SIZE(completions)),
	       queue->counters.outstanding > 0) {
		/* As unsigned numbers, HEDDLE_FOREVER is the longest. */
		unsigned int service_ms = (unsigned int)heddle_context_service(context);
		unsigned int queue_ms = (unsigned int)heddle_queue_arm(queue);

		poll(fds, ARRAY_SIZE(fds), (int)MIN(service_ms, queue_ms));
	}
}

void heddle_queue_destroy(struct heddle_queue *queue)
{
	if (!queue)
		return;

	struct heddle_context *context = queue->controller->context;

	if (queue->counters.outstanding > 0)
		drain(queue);
	pthread_mutex_lock(&context->lock);
	detach(queue);
	pthread_mutex_unlock(&context->lock);
}

int heddle_queue_fd(const struct heddle_queue *queue)
{
	return queue->epoll_fd;
}

int heddle_queue_get_counters(const struct heddle_queue *queue, struct heddle_queue_counters *counters)
{
	struct heddle_queue_counters known = queue->counters;

	for (uint32_t i = 0; i < queue->active_count; i++) {
		known.posts += queue->active[i]->base.queue->posts;
		known.zerocopy_posts += queue->active[i]->base.queue->zerocopy_posts;
	}
	return sized_export(counters, &known, sizeof(known), HOST_LEAST_QUEUE_COUNTERS);
}
