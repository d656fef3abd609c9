/*
 * What is kept for each host, whatever its subsystems: its accounts, its rate limit, and its I/O as added up
 * from its queues. The same sums for each reactor. On the control thread.
 */
#pragma once

#include "bdev/pool.h"
#include "bdev/qos.h"
#include "nvme/nqn.h"
#include "util/hash.h"
#include "util/io_stats.h"
#include "util/list.h"

/* Hosts without a connection are remembered too: all that have a rate limit, and this many others. */
#define HOST_STATS_MAX_ABSENT 1024

struct poll_group;
struct queue;

/* A host on one reactor, which owns this. Its closing queues count too. */
struct host_channel {
	_Alignas(CACHE_LINE) struct qos_limit *_Atomic limit; /* The control thread sets it. */
	unsigned int commands;
	struct buffer_account accounts[BDEV_DATA_POOLS];
};

struct host_record {
	struct list link;
	char nqn[NVME_NQN_SIZE];
	unsigned int io_queues;
	struct io_totals totals; /* As of the last host_stats_collect(). */

	struct io_totals retired;
	struct list absent_link;
	struct hash_node by_nqn;
	struct host_channel channels[]; /* By reactor. */
};

/* Whether or not the host is connected. Returns 0 or -ENOMEM. Lifting all limits cannot fail. */
int host_set_qos(const char *nqn, const struct qos_settings *settings);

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
