/* A host's or a reactor's figures are the sum of its queues' counters, past and present. */
#include "nvmf/host_stats.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "nvmf/queue.h"
#include "util/cache_line.h"
#include "util/text.h"

static struct {
	struct list queues;
	struct list hosts;
	struct hash_table by_nqn;
	struct list absent; /* The longest absent first. */
	unsigned int absent_count;
} host_stats = {
	.queues = LIST_INITIALIZER(host_stats.queues),
	.hosts = LIST_INITIALIZER(host_stats.hosts),
	.absent = LIST_INITIALIZER(host_stats.absent),
};

static struct host_record *find_host(const char *nqn)
{
	return hash_entry(hash_find_string(&host_stats.by_nqn, nqn), struct host_record, by_nqn);
}

/* NULL if there is no memory. */
static struct host_record *find_or_add_host(const char *nqn)
{
	struct host_record *host = find_host(nqn);

	if (host)
		return host;
	host = calloc_lines(1, sizeof(*host) + runtime_reactor_count() * sizeof(host->channels[0]));
	if (host) {
		text_copy(host->nqn, sizeof(host->nqn), nqn);
		list_append(&host_stats.hosts, &host->link);
		hash_add_string(&host_stats.by_nqn, &host->by_nqn, host->nqn);
	}
	return host;
}

static void forget_host(struct host_record *host)
{
	qos_limit_retire(host->channels[0].limit);
	list_remove_if_linked(&host->absent_link);
	hash_remove(&host_stats.by_nqn, &host->by_nqn);
	list_remove(&host->link);
	free(host);
}

/* It may free the host. */
static void update_absence(struct host_record *host)
{
	host_stats.absent_count -= list_is_linked(&host->absent_link);
	list_remove_if_linked(&host->absent_link);
	if (host->io_queues > 0 || host->channels[0].limit)
		return;
	list_append(&host_stats.absent, &host->absent_link);
	if (host_stats.absent_count < HOST_STATS_MAX_ABSENT)
		host_stats.absent_count++;
	else
		forget_host(container_of(host_stats.absent.next, struct host_record, absent_link));
}

int host_set_qos(const char *nqn, const struct qos_settings *settings)
{
	struct host_record *host = find_host(nqn);
	struct qos_limit *old = host ? host->channels[0].limit : NULL;
	struct qos_limit *limit;

	if (qos_limit_matches(old, settings))
		return 0;
	if (qos_limit_create(settings, &limit) < 0 || !(host = find_or_add_host(nqn))) {
		qos_limit_retire(limit);
		return -ENOMEM;
	}
	for (unsigned int i = 0; i < runtime_reactor_count(); i++)
		host->channels[i].limit = limit;
	qos_limit_retire(old);
	update_absence(host);
	return 0;
}

/* Without memory for its record, a host goes uncounted. That is better than refusing it. */
void host_stats_add_queue(struct queue *queue)
{
	struct host_record *host = queue->host_record = find_or_add_host(queue->controller->hostnqn);

	list_append(&host_stats.queues, &queue->host_stats_link);
	if (!host)
		return;
	host->io_queues++;
	update_absence(host);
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
	host->io_queues--;
	update_absence(host);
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
	list_for_each_safe(struct host_record, host, &host_stats.hosts, link)
		forget_host(host);
	host_stats.absent_count = 0;
}

const struct list *host_stats_collect(void)
{
	for (unsigned int i = 0; i < runtime_reactor_count(); i++)
		groups_at(i)->totals = groups_at(i)->retired;
	list_for_each(struct host_record, host, &host_stats.hosts, link)
		host->totals = host->retired;
	list_for_each(struct queue, queue, &host_stats.queues, host_stats_link) {
		queue_info_add_totals(&queue->info, &queue->group->totals);
		if (queue->host_record)
			queue_info_add_totals(&queue->info, &queue->host_record->totals);
	}
	return &host_stats.hosts;
}

const struct io_totals *host_stats_of_reactor(unsigned int index)
{
	return &groups_at(index)->totals;
}
