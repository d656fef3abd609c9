/* The public calls that create and destroy queues. io.c has those of the I/O path. */
#include "host/api/queue.h"

#include "host/api/context.h"
#include "host/multipath/sync.h"

#define MAX_DEPTH (1U << 20)

static int attach(struct heddle_controller *controller, struct heddle_queue *queue, bool wait,
		  struct error *error)
{
	if (host_controller_attach_queue(controller, queue, error) < 0)
		return error->code;
	while (wait && host_queue_is_connecting(queue))
		host_context_wait(host_context_of(controller));
	host_queue_sync_locked(queue);
	return wait && !queue->expects_path ? host_subsystem_no_path_error(&controller->subsystem, error) : 0;
}

int heddle_queue_create(struct heddle_controller *controller, const struct heddle_queue_options *options,
			struct heddle_queue **queue, struct heddle_error *error)
{
	struct heddle_queue_options known;
	struct error cause;
	int result = host_import_options(&known, sizeof(known), HOST_MIN_SIZE_QUEUE_OPTIONS, options,
					 HEDDLE_QUEUE_NO_WAIT, error);

	*queue = NULL;
	if (result < 0)
		return result;
	if (known.depth > MAX_DEPTH)
		return host_fail(error, -EINVAL, "a queue's depth is at most %u, not %u", MAX_DEPTH,
				 known.depth);

	struct heddle_queue *new;

	if (host_queue_create(&controller->subsystem, known.depth, known.commands, &new, &cause) < 0)
		return host_export_error(error, &cause);
	pthread_mutex_lock(&controller->subsystem.loop->lock);
	result = attach(controller, new, !(known.flags & HEDDLE_QUEUE_NO_WAIT), &cause);
	if (result < 0)
		host_controller_detach_queue(controller, new);
	pthread_mutex_unlock(&controller->subsystem.loop->lock);
	if (result < 0)
		return host_export_error(error, &cause);
	*queue = new;
	return 0;
}

void host_queue_sleep(struct heddle_queue *queue)
{
	struct heddle_context *context = host_context_of(host_controller_of(queue->subsystem));
	struct pollfd fds[] = { { queue->epoll_fd, POLLIN, 0 },
				{ context->threaded ? -1 : context->loop.epoll_fd, POLLIN, 0 } };
	/* As unsigned numbers, HEDDLE_FOREVER is the longest. */
	unsigned int service_ms = (unsigned int)heddle_context_service(context);
	unsigned int queue_ms = (unsigned int)heddle_queue_arm(queue);

	poll(fds, ARRAY_SIZE(fds), (int)MIN(service_ms, queue_ms));
}

static void drain(struct heddle_queue *queue)
{
	struct heddle_completion completions[32];

	heddle_queue_cancel(queue, NULL);
	while (heddle_queue_poll(queue, completions, ARRAY_SIZE(completions)),
	       queue->counters.outstanding > 0)
		host_queue_sleep(queue);
}

void heddle_queue_destroy(struct heddle_queue *queue)
{
	if (!queue)
		return;

	struct heddle_context *context = host_context_of(host_controller_of(queue->subsystem));

	if (queue->counters.outstanding > 0)
		drain(queue);
	pthread_mutex_lock(&context->loop.lock);
	host_controller_detach_queue(host_controller_of(queue->subsystem), queue);
	pthread_mutex_unlock(&context->loop.lock);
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
	return sized_export(counters, &known, sizeof(known), HOST_MIN_SIZE_QUEUE_COUNTERS);
}
