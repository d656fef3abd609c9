/* A host's or a reactor's figures are the sum of its queues' counters, past and present. */
#include "nvmf/census.h"

#include <stdlib.h>
#include <string.h>

#include "nvmf/queue.h"
#include "util/text.h"

static struct {
	struct list queues;
	struct list hosts;
	struct list absent; /* The longest absent first. */
	unsigned int absent_count;
} census = {
	.queues = LIST_INITIALIZER(census.queues),
	.hosts = LIST_INITIALIZER(census.hosts),
	.absent = LIST_INITIALIZER(census.absent),
};

/* NULL if there is no memory. The host then goes uncounted, which is better than refusing it. */
static struct host_record *find_or_add_host(const char *nqn)
{
	list_for_each(struct host_record, known, &census.hosts, link) {
		if (strcmp(known->nqn, nqn) == 0)
			return known;
	}

	struct host_record *host = calloc(1, sizeof(*host));

	if (host) {
		text_copy(host->nqn, sizeof(host->nqn), nqn);
		list_append(&census.hosts, &host->link);
	}
	return host;
}

void census_add_queue(struct queue *queue)
{
	struct host_record *host = queue->host_record = find_or_add_host(queue->controller->hostnqn);

	list_append(&census.queues, &queue->census_link);
	if (!host)
		return;
	host->io_queues++;
	census.absent_count -= list_is_linked(&host->absent_link);
	list_remove_if_linked(&host->absent_link);
}

static void forget_absent_hosts(unsigned int keep)
{
	for (; census.absent_count > keep; census.absent_count--) {
		struct host_record *host = list_pop(&census.absent, struct host_record, absent_link);

		if (host)
			list_remove(&host->link);
		free(host);
	}
}

void census_remove_queue(struct queue *queue)
{
	struct host_record *host = queue->host_record;

	list_remove(&queue->census_link);
	io_totals_add(&queue->group->retired, &queue->counters);
	if (!host)
		return;
	io_totals_add(&host->retired, &queue->counters);
	if (--host->io_queues > 0)
		return;
	list_append(&census.absent, &host->absent_link);
	census.absent_count++;
	forget_absent_hosts(CENSUS_MAX_ABSENT_HOSTS);
}

void census_clear(void)
{
	forget_absent_hosts(0);
}

const struct list *census_take(void)
{
	for (unsigned int i = 0; i < runtime_reactor_count(); i++)
		groups_at(i)->totals = groups_at(i)->retired;
	list_for_each(struct host_record, host, &census.hosts, link)
		host->totals = host->retired;
	list_for_each(struct queue, queue, &census.queues, census_link) {
		io_totals_add(&queue->group->totals, &queue->counters);
		if (queue->host_record)
			io_totals_add(&queue->host_record->totals, &queue->counters);
	}
	return &census.hosts;
}

const struct io_totals *census_of_reactor(unsigned int index)
{
	return &groups_at(index)->totals;
}
