/* What the target keeps for each reactor, and the choice of a reactor for a new connection. */
#pragma once

#include "bdev/pool.h"
#include "nvmf/host_stats.h"
#include "nvmf/target.h"
#include "reactor/runtime.h"
#include "util/io_stats.h"

/* Longer data goes into large buffers. */
#define GROUP_MAX_SMALL_BUFFERS 4

/* What the scheduler has seen of a reactor in its last period. */
struct group_load {
	double busy; /* From 0 to 1. */
	unsigned int periods_over_limit;
	uint64_t queue_time;   /* The sum of its queues' costs, with `shared_time`. */
	double per_queue_time; /* What one nanosecond of that stands for in `busy`. */
	uint64_t busy_before;
	uint64_t completed_before;
	uint64_t shared_time_before;
};

/* Enough to tell each user when the last of the others came. */
struct recent_users {
	const void *last; /* It is only compared. */
	uint64_t last_at;
	uint64_t another_at;
};

struct poll_group {
	/* The reactor's. */
	_Alignas(CACHE_LINE) struct reactor *reactor;
	bool takes_connections;	   /* Constant. */
	atomic_bool measures_cost; /* The scheduler sets it while the reactor is near its limit. */
	struct counter
		shared_time; /* Meanwhile: nanoseconds in polls that serve many queues, as RDMA's do. */
	struct list open_queues;
	struct host_channel other_hosts; /* For the queues without a host's record. */
	struct recent_users went_first;	 /* Hosts whose I/O did. */
	struct recent_users had_io;	 /* Queues. */

	/* The control thread's. */
	_Alignas(CACHE_LINE) struct poll_group_stats queues;
	struct io_totals retired; /* Of the queues that are gone. */
	struct io_totals totals;
	struct group_load load;
};

/* All on the control thread. The first comes after bdev_pools_start(), before a pool is used. */
int groups_create(const struct target_options *options, struct error *error);

/* Once every queue is gone. The first waits until the reactors have let go of them, the second only frees. */
void groups_stop(void (*done)(void));
void groups_free(void);

struct poll_group *groups_at(unsigned int reactor_index);

/* Raises the pools' limits to hold one I/O of this size, ahead of any queue that is started later. */
int groups_fit_io(uint32_t size, struct error *error);

/* The one with the fewest queues that do, or may come to do, I/O; of equals, one on `numa_node`. */
struct poll_group *groups_choose(int numa_node);

/* `wanted`, which may be NULL, unless that has clearly more such queues than groups_choose()'s. */
struct poll_group *groups_choose_evenly(struct poll_group *wanted, int numa_node);
