/* A subsystem's pending namespaces, sorted by NSID, and the pace of their commands. */
#include "nvmf/pending.h"

#include <stdlib.h>
#include <string.h>

#include "nvmf/controller.h"
#include "nvmf/ns_channel.h"

/*
 * Linux sends a command again as soon as it gets a path error, so that an answer at once would keep both ends
 * busy. A long wait would keep the queue's entries from the other namespaces.
 */
#define RESPONSE_DELAY (100 * MILLISECOND)

static int compare_entries(const void *first, const void *second)
{
	const struct pending_namespace *a = first;
	const struct pending_namespace *b = second;

	return a->nsid != b->nsid ? (a->nsid > b->nsid) - (a->nsid < b->nsid)
				  : strcmp(a->hostnqn, b->hostnqn);
}

const struct pending_namespace *pending_namespace_find(const struct controller *controller, uint32_t nsid)
{
	const struct subsystem *subsystem = controller->subsystem;

	if (subsystem->pending_count == 0)
		return NULL;

	struct pending_namespace key = { .nsid = nsid };
	const struct pending_namespace *found =
		bsearch(&key, subsystem->pending, subsystem->pending_count, sizeof(key), compare_entries);

	if (found)
		return found;
	memcpy(key.hostnqn, controller->hostnqn, sizeof(key.hostnqn));
	return bsearch(&key, subsystem->pending, subsystem->pending_count, sizeof(key), compare_entries);
}

void pending_namespaces_set(struct subsystem *subsystem, struct pending_namespace *entries, size_t count)
{
	struct pending_namespace *old = subsystem->pending;
	size_t old_count = subsystem->pending_count;

	if (count > 0)
		qsort(entries, count, sizeof(*entries), compare_entries);
	subsystem->pending = entries;
	subsystem->pending_count = count;
	for (size_t i = 0; i < old_count; i++)
		access_update_nsid(subsystem, old[i].nsid);
	for (size_t i = 0; i < count; i++)
		access_update_nsid(subsystem, entries[i].nsid);
	free(old);
}

static void respond(struct timer *timer)
{
	request_respond(container_of(timer, struct request, timer));
}

bool pending_namespace_delay_response(struct request *request)
{
	const struct queue *queue = request->queue;

	if (!nvme_status_is_path_error(request->status) || queue->state != QUEUE_IO || queue->is_closing ||
	    from_le32(request->command.nsid) - 1 >= queue->binding.max_nsid ||
	    !(request_access(request) & ACCESS_PENDING))
		return false;
	reactor_start_timer(queue->reactor, &request->timer, RESPONSE_DELAY, respond);
	return true;
}
