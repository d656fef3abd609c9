/* The I/O of each host and each reactor, added up from their queues. On the control thread. */
#pragma once

#include "nvme/nqn.h"
#include "util/io_stats.h"
#include "util/list.h"

/* Hosts without a connection are remembered too, up to this many. */
#define HOST_STATS_MAX_ABSENT 1024

struct poll_group;
struct queue;

struct host_record {
	struct list link;
	char nqn[NVME_NQN_SIZE];
	unsigned int io_queues;
	struct io_totals totals; /* As of the last host_stats_collect(). */

	struct io_totals retired;
	struct list absent_link;
};

/* Reads every queue's counters, without pausing I/O. Returns the list of struct host_record. */
const struct list *host_stats_collect(void);

/* As of the last host_stats_collect(). */
const struct io_totals *host_stats_of_reactor(unsigned int index);

/* For the rest of lib/nvmf: an I/O queue has been attached to its controller, or is about to be freed. */
void host_stats_add_queue(struct queue *queue);
void host_stats_remove_queue(struct queue *queue);
void host_stats_clear(void);

/* It is about to change its reactor. What it has done so far stays the old one's. */
void host_stats_move_queue(const struct queue *queue, struct poll_group *to);

/* All I/O queues, by their host_stats_link. */
const struct list *host_stats_queues(void);
