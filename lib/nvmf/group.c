/* The target's state on each reactor. */
#include "nvmf/group.h"

#include <errno.h>
#include <stdlib.h>

#include "util/cache_line.h"

#define HANDSHAKE_BUFFERS 256
#define ADMIN_SMALL_BUFFERS 256
#define ADMIN_LARGE_BUFFERS 16
#define FUSED_PAIR_BUFFERS 2

static struct {
	struct poll_group *all;
	unsigned int next;
	struct reactor_iter stop;
	void (*stopped)(void);
} groups;

static void init_group(struct poll_group *group, struct reactor *reactor,
		       const struct target_options *options)
{
	struct buffer_pool *small = bdev_pool(reactor->index, BDEV_POOL_SMALL);
	struct buffer_pool *large = bdev_pool(reactor->index, BDEV_POOL_LARGE);

	group->reactor = reactor;
	group->takes_connections =
		CPU_COUNT(&options->cores) == 0 || CPU_ISSET(reactor->core, &options->cores);
	list_init(&group->open_queues);
	buffer_pool_raise_limit(small, BUFFER_QUOTA_HANDSHAKE, HANDSHAKE_BUFFERS);
	buffer_pool_raise_limit(small, BUFFER_QUOTA_ADMIN, ADMIN_SMALL_BUFFERS);
	buffer_pool_raise_limit(small, BUFFER_QUOTA_IO, GROUP_MAX_SMALL_BUFFERS);
	buffer_pool_raise_limit(large, BUFFER_QUOTA_ADMIN, ADMIN_LARGE_BUFFERS);
	buffer_pool_raise_limit(large, BUFFER_QUOTA_IO, FUSED_PAIR_BUFFERS);
}

int groups_create(const struct target_options *options, struct error *error)
{
	bool any = false;

	groups.all = calloc_lines(runtime_reactor_count(), sizeof(*groups.all));
	if (!groups.all)
		return error_set_errno(error, -ENOMEM, "cannot start the target");
	for (unsigned int i = 0; i < runtime_reactor_count(); i++) {
		init_group(&groups.all[i], runtime_reactor(i), options);
		any |= groups.all[i].takes_connections;
	}
	if (any)
		return 0;
	groups_free();
	return error_set(error, -EINVAL, "poll_groups_mask names no core that has a reactor; see -m");
}

static void stop_group(struct reactor_iter *iter, struct reactor *reactor)
{
	assert(list_is_empty(&groups.all[reactor->index].open_queues));
	for_each_reactor_continue(iter);
}

void groups_free(void)
{
	free(groups.all);
	groups.all = NULL;
}

static void finish_stop(struct reactor_iter *iter)
{
	groups_free();
	groups.stopped();
}

void groups_stop(void (*done)(void))
{
	groups.stopped = done;
	for_each_reactor(&groups.stop, stop_group, runtime_control(), finish_stop);
}

struct poll_group *groups_at(unsigned int reactor_index)
{
	return &groups.all[reactor_index];
}

struct fitting {
	struct message message;
	struct buffer_pool *pool;
	uint32_t buffers;
};

static void fit_pool(struct message *message)
{
	struct fitting *fitting = container_of(message, struct fitting, message);

	for (int kind = 0; kind < BUFFER_QUOTAS; kind++)
		buffer_pool_raise_limit(fitting->pool, kind, fitting->buffers);
	free(fitting);
}

int groups_fit_io(uint32_t size, struct error *error)
{
	/* Not for_each_reactor(), which a queue's start could overtake. */
	for (unsigned int i = 0; i < runtime_reactor_count(); i++) {
		struct fitting *fitting = malloc(sizeof(*fitting));

		if (!fitting)
			return error_set_errno(error, -ENOMEM, "cannot size the buffer pools");
		fitting->pool = bdev_pool(i, BDEV_POOL_LARGE);
		fitting->buffers = DIV_ROUND_UP(size, BDEV_LARGE_BUFFER);
		reactor_send(groups.all[i].reactor, &fitting->message, fit_pool);
	}
	return 0;
}

/* Admin queues do not count: in plain rotation they would push all I/O queues onto every other core. */
static uint64_t load_of(const struct poll_group *group)
{
	return group->queues.current_io_qpairs + group->queues.current_unassociated_qpairs;
}

/* A queue costs 2, and being on another node 1. Equals take turns. */
struct poll_group *groups_choose(int numa_node)
{
	unsigned int count = runtime_reactor_count();
	unsigned int best = 0;
	uint64_t best_cost = UINT64_MAX;

	for (unsigned int step = 0; step < count; step++) {
		unsigned int index = (groups.next + step) % count;
		const struct poll_group *group = &groups.all[index];
		bool remote = numa_node >= 0 && group->reactor->numa_node != numa_node;
		uint64_t cost = 2 * load_of(group) + remote;

		if (group->takes_connections && cost < best_cost) {
			best = index;
			best_cost = cost;
		}
	}
	groups.next = best + 1;
	return &groups.all[best];
}

struct poll_group *groups_choose_evenly(struct poll_group *wanted, int numa_node)
{
	struct poll_group *idlest = groups_choose(numa_node);
	uint64_t least = load_of(idlest);

	return wanted && wanted->takes_connections && load_of(wanted) <= least + least / 4 + 1 ? wanted
											       : idlest;
}

struct poll_group_stats target_poll_group_stats(unsigned int reactor_index)
{
	const struct poll_group *group = &groups.all[reactor_index];
	struct poll_group_stats stats = group->queues;

	stats.completed_nvme_io = counter_get(&group->reactor->completed_io);
	for (enum bdev_pool_kind kind = 0; kind < BDEV_POOLS; kind++) {
		const struct buffer_pool *pool = bdev_pool(reactor_index, kind);

		stats.buffer_waits += counter_get(&pool->waits);
		stats.buffer_bytes_in_use += buffer_pool_in_use(pool) * pool->buffer_size;
	}
	return stats;
}
