/* The start and stop of the reactors' buffer pools. */
#include "bdev/pool.h"

#include <errno.h>
#include <stdlib.h>

#include "reactor/runtime.h"
#include "util/cache_line.h"

struct reactor_pools {
	_Alignas(CACHE_LINE) struct buffer_pool of_kind[BDEV_POOLS];
	struct list retired_accounts;
	struct timer stop;
};

static struct {
	struct bdev_pool_options options;
	struct reactor_pools *all;
	struct reactor_iter iter;
	done_fn *stopped;
	void *context;
} pools;

static uint32_t buffers_in(uint64_t bytes, uint32_t size)
{
	return (uint32_t)MIN(bytes / size, UINT32_MAX / 2);
}

int bdev_pools_start(const struct bdev_pool_options *options, struct error *error)
{
	assert(!pools.all);
	pools.options = *options;
	pools.all = calloc_lines(runtime_reactor_count(), sizeof(*pools.all));
	if (!pools.all)
		return error_set_errno(error, -ENOMEM, "cannot make the buffer pools");
	for (unsigned int i = 0; i < runtime_reactor_count(); i++) {
		buffer_pool_init(bdev_pool(i, BDEV_POOL_SMALL), runtime_reactor(i), BDEV_SMALL_BUFFER,
				 buffers_in(options->small_bytes, BDEV_SMALL_BUFFER));
		buffer_pool_init(bdev_pool(i, BDEV_POOL_LARGE), runtime_reactor(i), BDEV_LARGE_BUFFER,
				 buffers_in(options->large_bytes, BDEV_LARGE_BUFFER));
		buffer_pool_init(bdev_pool(i, BDEV_POOL_SCRATCH), runtime_reactor(i), BDEV_LARGE_BUFFER,
				 BDEV_SCRATCH_BUFFERS);
		bdev_pool(i, BDEV_POOL_SCRATCH)->context_size = BDEV_SCRATCH_CONTEXT;
		list_init(&pools.all[i].retired_accounts);
	}
	return 0;
}

const struct bdev_pool_options *bdev_pool_options(void)
{
	return &pools.options;
}

struct buffer_pool *bdev_pool(unsigned int reactor_index, enum bdev_pool_kind kind)
{
	return &pools.all[reactor_index].of_kind[kind];
}

struct bdev_accounts *bdev_accounts_create(unsigned int reactor_index)
{
	struct bdev_accounts *accounts = malloc(sizeof(*accounts));

	for (enum bdev_pool_kind kind = 0; accounts && kind < BDEV_DATA_POOLS; kind++)
		buffer_account_init(&accounts->of_kind[kind], bdev_pool(reactor_index, kind),
				    BUFFER_QUOTA_IO);
	return accounts;
}

static void free_idle_accounts(struct reactor_pools *own)
{
	list_for_each_safe(struct bdev_accounts, accounts, &own->retired_accounts, link) {
		if (accounts->of_kind[BDEV_POOL_SMALL].held + accounts->of_kind[BDEV_POOL_LARGE].held == 0) {
			list_remove(&accounts->link);
			free(accounts);
		}
	}
}

void bdev_accounts_retire(struct bdev_accounts *accounts)
{
	if (!accounts)
		return;

	struct reactor_pools *own = &pools.all[accounts->of_kind->pool->reactor->index];

	list_append(&own->retired_accounts, &accounts->link);
	free_idle_accounts(own);
}

bool bdev_pools_lack_memory(void)
{
	for (unsigned int i = 0; i < runtime_reactor_count(); i++) {
		for (enum bdev_pool_kind kind = 0; kind < BDEV_POOLS; kind++) {
			if (counter_get(&bdev_pool(i, kind)->starved_until) > runtime_control()->now)
				return true;
		}
	}
	return false;
}

static void try_to_stop(struct timer *timer)
{
	struct reactor_pools *own = container_of(timer, struct reactor_pools, stop);
	bool stopped = true;

	free_idle_accounts(own);
	for (enum bdev_pool_kind kind = 0; kind < BDEV_POOLS; kind++)
		stopped &= buffer_pool_stop(&own->of_kind[kind]);
	if (stopped)
		for_each_reactor_continue(&pools.iter);
	else
		reactor_start_timer(own->of_kind->reactor, timer, MILLISECOND, try_to_stop);
}

static void stop_on_reactor(struct reactor_iter *iter, struct reactor *reactor)
{
	try_to_stop(&pools.all[reactor->index].stop);
}

static void finish_stop(struct reactor_iter *iter)
{
	for (unsigned int i = 0; i < runtime_reactor_count(); i++) {
		for (enum bdev_pool_kind kind = 0; kind < BDEV_POOLS; kind++)
			buffer_pool_destroy(bdev_pool(i, kind));
	}
	free(pools.all);
	pools.all = NULL;
	pools.stopped(pools.context, NULL);
}

void bdev_pools_stop(done_fn *done, void *context)
{
	pools.stopped = done;
	pools.context = context;
	if (pools.all)
		for_each_reactor(&pools.iter, stop_on_reactor, runtime_control(), finish_stop);
	else
		done(context, NULL);
}
