/* Buffer pools: growth through the workers, and fair service of waiters. */
#include "bdev/buffer.h"

#include <stdlib.h>
#include <string.h>

#include "util/log.h"

#define ACCOUNTS_TO_FILL_A_QUOTA 4
#define GROWTH_RETRY_DELAY (100 * MILLISECOND)

struct buffer_block {
	struct list link;
	struct env_chunk *chunk;
	uint32_t count;
	struct buffer buffers[];
};

static void make_block(struct work *work)
{
	struct buffer_pool *pool = container_of(work, struct buffer_pool, growth);
	uint32_t count = ENV_CHUNK_UNIT / pool->buffer_size;
	struct buffer_block *block =
		calloc(1, sizeof(*block) + count * (sizeof(block->buffers[0]) + pool->context_size));

	pool->grown = NULL;
	if (!block)
		return;
	block->chunk = env_chunk_create(ENV_CHUNK_UNIT, pool->reactor->numa_node);
	if (!block->chunk) {
		free(block);
		return;
	}
	/* The page faults happen here rather than on the reactor. */
	memset(block->chunk->address, 0, ENV_CHUNK_UNIT);
	for (; block->count < count; block->count++) {
		block->buffers[block->count] = (struct buffer){
			.data = (char *)block->chunk->address + (size_t)block->count * pool->buffer_size,
			.chunk = block->chunk,
			.context = (char *)&block->buffers[count] + (size_t)block->count * pool->context_size,
		};
	}
	pool->grown = block;
}

static void retry_growth(struct timer *timer)
{
	struct buffer_pool *pool = container_of(timer, struct buffer_pool, retry);

	reactor_defer(pool->reactor, &pool->serve);
}

static void add_block(struct work *work)
{
	struct buffer_pool *pool = container_of(work, struct buffer_pool, growth);
	struct buffer_block *block = pool->grown;

	pool->is_growing = false;
	counter_set(&pool->starved_until, block ? 0 : pool->reactor->now + 10 * GROWTH_RETRY_DELAY);
	if (!block) {
		log_limited(LOG_LEVEL_ERROR,
			    "no memory for more I/O buffers on core %d; commands wait for some",
			    pool->reactor->core);
		reactor_start_timer(pool->reactor, &pool->retry, GROWTH_RETRY_DELAY, retry_growth);
		return;
	}
	list_append(&pool->blocks, &block->link);
	for (uint32_t i = block->count; i-- > 0;) {
		block->buffers[i].next = pool->free;
		pool->free = &block->buffers[i];
	}
	pool->count += block->count;
	reactor_defer(pool->reactor, &pool->serve);
}

static void grow(struct buffer_pool *pool)
{
	if (pool->is_growing || timer_is_running(&pool->retry))
		return;
	pool->is_growing = true;
	work_submit(pool->reactor, &pool->growth, make_block, add_block);
}

static bool account_may_take(const struct buffer_account *account, uint32_t count)
{
	return account->held + count <= account->quota->account_limit || account->held == 0;
}

uint64_t buffer_pool_in_use(const struct buffer_pool *pool)
{
	uint64_t used = 0;

	for (int kind = 0; kind < BUFFER_QUOTAS; kind++)
		used += counter_get(&pool->quotas[kind].used);
	return used;
}

static bool pool_has(const struct buffer_pool *pool, uint32_t count)
{
	return buffer_pool_in_use(pool) + count <= pool->count;
}

static bool may_use_reserve(const struct buffer_account *account)
{
	return account->quota->has_reserve && account->held == 0;
}

static bool quota_may_take(const struct buffer_account *account, uint32_t count)
{
	return counter_get(&account->quota->used) + count <= account->quota->limit ||
	       may_use_reserve(account);
}

static void stop_waiting(struct buffer_allocation *allocation)
{
	assert(allocation->account->pool->waiting > 0);
	list_remove(&allocation->link);
	allocation->account->pool->waiting--;
}

/* Gives the account a turn if only the pool can stand in the way of its first allocation. */
static void update_turn(struct buffer_account *account)
{
	struct buffer_allocation *first = list_first(&account->allocations, struct buffer_allocation, link);

	if (!first || !account_may_take(account, first->count)) {
		list_remove_if_linked(&account->turn);
	} else if (may_use_reserve(account)) {
		/* Ahead of those that the quota's limit stops. */
		list_remove_if_linked(&account->turn);
		list_prepend(&account->quota->waiters, &account->turn);
	} else if (!list_is_linked(&account->turn)) {
		list_append(&account->quota->waiters, &account->turn);
	}
	if (!list_is_empty(&account->quota->waiters))
		reactor_defer(account->pool->reactor, &account->pool->serve);
}

/* It stops at the first allocation that does not fit, so that small ones cannot starve a large one. */
static void serve_quota(struct buffer_pool *pool, struct buffer_quota *quota)
{
	for (struct buffer_account *account;
	     (account = list_pop(&quota->waiters, struct buffer_account, turn));) {
		struct buffer_allocation *allocation =
			container_of(account->allocations.next, struct buffer_allocation, link);
		bool is_within_limit = quota_may_take(account, allocation->count);

		if (!is_within_limit || !pool_has(pool, allocation->count)) {
			list_prepend(&quota->waiters, &account->turn);
			if (is_within_limit)
				grow(pool);
			return;
		}
		stop_waiting(allocation);
		buffer_allocation_take(allocation, account, allocation->count);
		update_turn(account);
		allocation->granted(allocation);
	}
}

static void serve(struct task *task)
{
	struct buffer_pool *pool = container_of(task, struct buffer_pool, serve);

	for (int kind = 0; kind < BUFFER_QUOTAS; kind++)
		serve_quota(pool, &pool->quotas[kind]);
}

void buffer_pool_raise_limit(struct buffer_pool *pool, enum buffer_quota_kind kind, uint32_t limit)
{
	struct buffer_quota *quota = &pool->quotas[kind];

	quota->limit = MAX(quota->limit, limit);
	quota->account_limit = (uint32_t)quota->limit / ACCOUNTS_TO_FILL_A_QUOTA;
}

void buffer_pool_init(struct buffer_pool *pool, struct reactor *reactor, uint32_t buffer_size,
		      uint32_t io_limit)
{
	*pool = (struct buffer_pool){ .reactor = reactor, .buffer_size = buffer_size, .serve.run = serve };
	list_init(&pool->blocks);
	for (int kind = 0; kind < BUFFER_QUOTAS; kind++)
		list_init(&pool->quotas[kind].waiters);
	buffer_pool_raise_limit(pool, BUFFER_QUOTA_IO, io_limit);
}

bool buffer_pool_stop(struct buffer_pool *pool)
{
	assert(buffer_pool_in_use(pool) == 0 && pool->waiting == 0);
	task_cancel(&pool->serve);
	timer_stop(&pool->retry);
	return !pool->is_growing;
}

void buffer_pool_destroy(struct buffer_pool *pool)
{
	for (struct buffer_block *block; (block = list_pop(&pool->blocks, struct buffer_block, link));) {
		env_chunk_destroy(block->chunk);
		free(block);
	}
}

bool buffer_others_wait(const struct buffer_account *account)
{
	const struct list *turns = &account->quota->waiters;

	return !list_is_empty(turns) && (turns->next != &account->turn || turns->previous != &account->turn);
}

void buffer_account_init(struct buffer_account *account, struct buffer_pool *pool,
			 enum buffer_quota_kind kind)
{
	*account = (struct buffer_account){ .pool = pool, .quota = &pool->quotas[kind] };
	list_init(&account->allocations);
}

bool buffer_allocation_try(struct buffer_allocation *allocation, struct buffer_account *account,
			   uint32_t count)
{
	const struct buffer_quota *quota = account->quota;

	if (unlikely(!list_is_empty(&quota->waiters) || !list_is_empty(&account->allocations) ||
		     !pool_has(account->pool, count) || !quota_may_take(account, count) ||
		     !account_may_take(account, count)))
		return false;
	buffer_allocation_take(allocation, account, count);
	return true;
}

void buffer_allocation_wait(struct buffer_allocation *allocation, struct buffer_account *account,
			    uint32_t count, void (*granted)(struct buffer_allocation *allocation))
{
	allocation->account = account;
	allocation->count = count;
	allocation->granted = granted;
	list_append(&account->allocations, &allocation->link);
	account->pool->waiting++;
	counter_add(&account->pool->waits, 1);
	update_turn(account);
}

void buffer_allocation_split(struct buffer_allocation *from, struct buffer_allocation *to)
{
	struct buffer **last = &from->buffers;

	while ((*last)->next)
		last = &(*last)->next;
	*to = (struct buffer_allocation){ .account = from->account, .buffers = *last, .count = 1 };
	*last = NULL;
	from->count--;
}

void buffer_allocation_make_way(struct buffer_allocation *allocation)
{
	struct buffer_account *account = allocation->account;

	if (list_is_linked(&allocation->link))
		stop_waiting(allocation);
	update_turn(account);
	/* While the pool cannot grow, another quota may wait for these very buffers. */
	if (timer_is_running(&account->pool->retry))
		reactor_defer(account->pool->reactor, &account->pool->serve);
}
