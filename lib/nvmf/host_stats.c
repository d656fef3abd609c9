/* A host's or a reactor's figures are the sum of its queues' counters, past and present. */
#include "nvmf/host_stats.h"

#include <stdlib.h>
#include <string.h>

#include "nvmf/queue.h"
#include "util/text.h"

static struct {
	struct list queues;
	struct list hosts;
	struct list absent; /* The longest absent first. */
	unsigned int absent_count;
} host_stats = {
	.queues = LIST_INITIALIZER(host_stats.queues),
	.hosts = LIST_INITIALIZER(host_stats.hosts),
	.absent = LIST_INITIALIZER(host_stats.absent),
};

/* NULL if there is no memory. The host then goes uncounted, which is better than refusing it. */
static struct host_record *find_or_add_host(const char *nqn)
{
	list_for_each(struct host_record, known, &host_stats.hosts, link) {
		if (strcmp(known->nqn, nqn) == 0)
			return known;
	}

	struct host_record *host = calloc(1, sizeof(*host));

	if (host) {
		text_copy(host->nqn, sizeof(host->nqn), nqn);
		list_append(&host_stats.hosts, &host->link);
	}
	return host;
}

void host_stats_add_queue(struct queue *queue)
{
	struct host_record *host = queue->host_record = find_or_add_host(queue->controller->hostnqn);

	list_append(&host_stats.queues, &queue->host_stats_link);
	if (!host)
		return;
	host->io_queues++;
	host_stats.absent_count -= list_is_linked(&host->absent_link);
	list_remove_if_linked(&host->absent_link);
}

static void forget_absent_hosts(unsigned int keep)
{
	for (; host_stats.absent_count > keep; host_stats.absent_count--) {
		struct host_record *host = list_pop(&host_stats.absent, struct host_record, absent_link);

		if (host)
			list_remove(&host->link);
		free(host);
	}
}

void host_stats_remove_queue(struct queue *queue)
{
	struct host_record *host = queue->host_record;

	list_remove(&queue->host_stats_link);
	io_totals_add(&queue->group->retired, &queue->counters);
	if (!host)
		return;
	io_totals_add(&host->retired, &queue->counters);
	assert(host->io_queues > 0);
	if (--host->io_queues > 0)
		return;
	list_append(&host_stats.absent, &host->absent_link);
	host_stats.absent_count++;
	forget_absent_hosts(HOST_STATS_MAX_ABSENT);
}

void host_stats_move_queue(const struct queue *queue, struct poll_group *to)
{
	io_totals_add(&queue->group->retired, &queue->counters);
	io_totals_subtract(&to->retired, &queue->counters);
}

const struct list *host_stats_queues(void)
{
	return &host_stats.queues;
}

void host_stats_clear(void)
{
	forget_absent_hosts(0);
}

const struct list *host_stats_collect(void)
{
	for (unsigned int i = 0; i < runtime_reactor_count(); i++)
		groups_at(i)->totals = groups_at(i)->retired;
	list_for_each(struct host_record, host, &host_stats.hosts, link)
		host->totals = host->retired;
	list_for_each(struct queue, queue, &host_stats.queues, host_stats_link) {
		io_totals_add(&queue->group->totals, &queue->counters);
		if (queue->host_record)
			io_totals_add(&queue->host_record->totals, &queue->counters);
	}
	return &host_stats.hosts;
}

const struct io_totals *host_stats_of_reactor(unsigned int index)
{
	return &groups_at(index)->totals;
}
