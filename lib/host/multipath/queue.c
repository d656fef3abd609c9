/* Creating and freeing a queue, and giving it qpairs. */
#include "host/multipath/queue.h"

#include <stdlib.h>

#define DEFAULT_DEPTH 128
#define MIN_DEFAULT_COMMANDS 32
#define MAX_COMMANDS 4095

void host_queue_put(struct heddle_queue *queue)
{
	assert(queue->references > 0);
	if (--queue->references > 0)
		return;
	host_close_epoll(queue->epoll_fd, queue->shared.wake_fd);
	free(queue);
}

static void release_qpair(struct host_io_qpair *qpair)
{
	struct heddle_queue *queue = container_of(qpair->owner, struct heddle_queue, shared);

	queue->qpairs[qpair->slot] = NULL;
	host_queue_put(queue);
}

int host_queue_create(struct host_subsystem *subsystem, uint32_t depth, uint32_t commands,
		      struct heddle_queue **queue, struct error *error)
{
	depth = depth ? depth : DEFAULT_DEPTH;
	/* Compare and Write needs two. */
	commands = commands ? MAX(commands, 2) : MAX(depth, MIN_DEFAULT_COMMANDS);

	struct heddle_queue *new = calloc(1, sizeof(*new) + depth * sizeof(new->ios[0]));

	if (!new)
		return error_set(error, -ENOMEM, "no memory for a queue");
	new->subsystem = subsystem;
	new->references = 1;
	new->requeue_at = NEVER;
	new->depth = depth;
	new->shared.commands = MIN(commands, MAX_COMMANDS);
	new->shared.release = release_qpair;
	list_init(&new->free);
	list_init(&new->waiting);
	list_init(&new->requeued);
	list_init(&new->done);
	for (uint32_t i = 0; i < depth; i++)
		list_append(&new->free, &new->ios[i].link);

	int result = host_open_epoll(&new->epoll_fd, &new->shared.wake_fd);

	if (result < 0) {
		host_queue_put(new);
		return error_set(error, result, "cannot make a queue's descriptors: %s",
				 host_errno_text(result));
	}
	*queue = new;
	return 0;
}

int host_queue_add_qpair(struct heddle_queue *queue, struct host_path *path)
{
	struct host_io_qpair *qpair = host_io_qpair_create(&path->qpairs, &queue->shared);

	assert(!queue->qpairs[path->slot]);
	if (!qpair)
		return -ENOMEM;
	qpair->slot = path->slot;
	qpair->path_id = path->id;
	queue->qpairs[path->slot] = qpair;
	queue->references++;
	return 0;
}

bool host_queue_is_connecting(const struct heddle_queue *queue)
{
	for (size_t slot = 0; slot < HOST_MAX_PATHS; slot++) {
		const struct host_io_qpair *qpair = queue->qpairs[slot];

		if (qpair && host_path_is_usable(host_path_of(qpair)) &&
		    qpair->state != HOST_QPAIR_CONNECTED && !host_io_qpair_has_failed(qpair))
			return true;
	}
	return false;
}
