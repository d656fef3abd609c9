/* Buffer pools: growth through the workers, and fair service of waiters. */
#include "bdev/buffer.h"

#include <stdlib.h>
#include <string.h>

#include "util/log.h"

/* Parts of a quota. */
#define SHARES 4
#define LIGHT_SHARES 64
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

/* The most that an account may hold while its other account is light, or is known to move. */
static uint64_t extended_share(const struct buffer_quota *quota)
{
	return quota->share * 5 / 2;
}

/* The disks of one file system hang together, but are not noticed at the same moment. */
static bool may_have_hung(const struct buffer_account *account)
{
	return account->quota->hung && (account->hung || account->hangs_outlived != account->quota->hangs);
}

static enum buffer_rank rank_of(const struct buffer_account *account,
				const struct buffer_account *bdev_account, uint32_t count)
{
	const struct buffer_quota *quota = account->quota;
	uint64_t other = bdev_account ? bdev_account->held : account->held;
	uint64_t least = MIN(account->held, other);
	uint64_t most = MAX(account->held, other);

	if (least == 0)
		return BUFFER_RANK_RESERVE;

	bool is_light = least + count <= quota->limit / LIGHT_SHARES;

	if (is_light ? most + count > extended_share(quota)
		     : least + count > quota->share || most + count > quota->share * 2)
		return BUFFER_RANKS;
	if (bdev_account && may_have_hung(bdev_account))
		return BUFFER_RANK_HUNG;
	return is_light ? BUFFER_RANK_LIGHT : BUFFER_RANK_HEAVY;
}

static bool quota_has(const struct buffer_quota *quota, enum buffer_rank rank, uint32_t count)
{
	uint64_t lent = rank == BUFFER_RANK_HUNG ? 0 : MIN(quota->hung, quota->limit);

	return rank == BUFFER_RANK_RESERVE ||
	       counter_get(&quota->used) + count <=
		       lent + (rank == BUFFER_RANK_LIGHT ? quota->limit : quota->heavy_limit);
}

/* Puts a leader in line for the pool, unless its own accounts stand in its way. It keeps a place it has. */
static void update_turn(struct buffer_allocation *leader)
{
	struct buffer_account *account = leader->account;
	enum buffer_rank rank = rank_of(account, leader->bdev_account, leader->count);

	if (rank != leader->rank)
		list_remove_if_linked(&leader->turn);
	leader->rank = rank;
	if (rank != BUFFER_RANKS && !list_is_linked(&leader->turn))
		list_append(&account->quota->turns[rank], &leader->turn);
}

static size_t count_accounts(const struct buffer_allocation *allocation)
{
	return allocation->bdev_account ? 2 : 1;
}

static struct buffer_account *account_at(const struct buffer_allocation *allocation, size_t index)
{
	return index == 0 ? allocation->account : allocation->bdev_account;
}

static void start_leading(struct buffer_allocation *leader)
{
	for (size_t i = 0; i < count_accounts(leader); i++) {
		leader->memberships[i].leader = leader;
		list_append(&account_at(leader, i)->leaders, &leader->memberships[i].link);
	}
	update_turn(leader);
}

static void stop_leading(struct buffer_allocation *leader)
{
	list_remove_if_linked(&leader->turn);
	for (size_t i = 0; i < count_accounts(leader); i++) {
		struct buffer_account *account = account_at(leader, i);

		list_remove(&leader->memberships[i].link);
		if (list_is_empty(&account->leaders))
			list_remove_if_linked(&account->changed_link);
	}
}

static struct buffer_allocation *next_in_ring(const struct buffer_allocation *allocation)
{
	return container_of(allocation->link.next, struct buffer_allocation, link);
}

/* A successor goes to the end of the line, so the rings take turns. */
static void stop_waiting(struct buffer_allocation *allocation)
{
	assert(allocation->account->pool->waiting > 0);
	allocation->account->pool->waiting--;
	if (list_is_linked(&allocation->memberships[0].link)) {
		if (next_in_ring(allocation) != allocation)
			start_leading(next_in_ring(allocation));
		stop_leading(allocation);
	}
	list_remove(&allocation->link);
}

static struct buffer_allocation *find_leader(const struct buffer_account *account,
					     const struct buffer_account *bdev_account)
{
	if (bdev_account && list_is_empty(&bdev_account->leaders))
		return NULL;
	list_for_each(struct buffer_membership, membership, &account->leaders, link) {
		if (membership->leader->bdev_account == bdev_account)
			return membership->leader;
	}
	return NULL;
}

static struct buffer_allocation *first_in_line(const struct buffer_quota *quota)
{
	struct buffer_allocation *leader = NULL;

	for (enum buffer_rank rank = 0; rank < BUFFER_RANKS && !leader; rank++)
		leader = list_first(&quota->turns[rank], struct buffer_allocation, turn);
	return leader;
}

static void take(struct buffer_allocation *allocation, struct buffer_account *account, uint32_t count)
{
	buffer_allocation_take(allocation, account, count);
	if (allocation->bdev_account)
		allocation->bdev_account->held += count;
}

static void grant(struct buffer_allocation *leader)
{
	take(leader, leader->account, leader->count);
	stop_waiting(leader);
	leader->granted(leader);
}

/* It stops at the first allocation that does not fit, so that small ones cannot starve a large one. */
static void serve_quota(struct buffer_pool *pool, struct buffer_quota *quota)
{
	for (struct buffer_allocation *leader; (leader = first_in_line(quota));) {
		enum buffer_rank rank = leader->rank;

		/* Its accounts may have taken more since it got in line. */
		update_turn(leader);
		if (leader->rank != rank)
			continue;
		if (!quota_has(quota, rank, leader->count))
			return;
		if (!pool_has(pool, leader->count)) {
			grow(pool);
			return;
		}
		grant(leader);
	}
}

/*
 * A host whose half is stuck in hung bdevs has no rank on a bdev that others keep busy, and would wait for
 * ever. It shows by the bdev returning buffers while the host returns none.
 */
static bool is_starved(const struct buffer_allocation *leader, const struct buffer_account *changed)
{
	const struct buffer_account *host = leader->account;
	const struct buffer_quota *quota = host->quota;

	return leader->bdev_account == changed && !list_is_linked(&host->changed_link) &&
	       changed->held + leader->count <= quota->share &&
	       host->held + leader->count <= extended_share(quota) &&
	       rank_of(host, changed, leader->count) == BUFFER_RANKS &&
	       quota_has(quota, BUFFER_RANK_HEAVY, leader->count);
}

static struct buffer_allocation *find_starved(const struct buffer_pool *pool)
{
	list_for_each(struct buffer_account, account, &pool->changed, changed_link) {
		list_for_each(struct buffer_membership, membership, &account->leaders, link) {
			if (is_starved(membership->leader, account))
				return membership->leader;
		}
	}
	return NULL;
}

static void serve(struct task *task)
{
	struct buffer_pool *pool = container_of(task, struct buffer_pool, serve);
	struct buffer_allocation *starved = find_starved(pool);

	if (starved && pool_has(pool, starved->count))
		grant(starved);
	else if (starved)
		grow(pool);
	for (struct buffer_account *account;
	     (account = list_pop(&pool->changed, struct buffer_account, changed_link));) {
		list_for_each(struct buffer_membership, membership, &account->leaders, link)
			update_turn(membership->leader);
	}
	for (int kind = 0; kind < BUFFER_QUOTAS; kind++)
		serve_quota(pool, &pool->quotas[kind]);
}

void buffer_pool_raise_limit(struct buffer_pool *pool, enum buffer_quota_kind kind, uint32_t limit)
{
	struct buffer_quota *quota = &pool->quotas[kind];

	quota->limit = MAX(quota->limit, limit);
	quota->share = quota->limit / SHARES;
	quota->heavy_limit = quota->limit - quota->share;
}

void buffer_pool_init(struct buffer_pool *pool, struct reactor *reactor, uint32_t buffer_size,
		      uint32_t io_limit)
{
	*pool = (struct buffer_pool){ .reactor = reactor, .buffer_size = buffer_size, .serve.run = serve };
	list_init(&pool->blocks);
	list_init(&pool->changed);
	for (int kind = 0; kind < BUFFER_QUOTAS; kind++) {
		for (enum buffer_rank rank = 0; rank < BUFFER_RANKS; rank++)
			list_init(&pool->quotas[kind].turns[rank]);
	}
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

static bool ring_has(const struct buffer_allocation *leader,
		     bool (*matches)(const struct buffer_allocation *waiter, const void *context),
		     const void *context)
{
	const struct buffer_allocation *waiter = leader;

	/* It waits only for the pool to grow. */
	if (leader->rank == BUFFER_RANK_RESERVE && !timer_is_running(&leader->account->pool->retry))
		return false;
	while (!matches(waiter, context)) {
		waiter = next_in_ring(waiter);
		if (waiter == leader)
			return false;
	}
	return true;
}

bool buffer_is_awaited(const struct buffer_allocation *holder,
		       bool (*matches)(const struct buffer_allocation *waiter, const void *context),
		       const void *context)
{
	for (size_t i = 0; i < count_accounts(holder); i++) {
		list_for_each(struct buffer_membership, membership, &account_at(holder, i)->leaders, link) {
			if (ring_has(membership->leader, matches, context))
				return true;
		}
	}
	for (enum buffer_rank rank = 0; rank < BUFFER_RANKS; rank++) {
		list_for_each(struct buffer_allocation, leader, &holder->account->quota->turns[rank], turn) {
			if (ring_has(leader, matches, context))
				return true;
		}
	}
	return false;
}

void buffer_account_init(struct buffer_account *account, struct buffer_pool *pool,
			 enum buffer_quota_kind kind)
{
	*account = (struct buffer_account){ .pool = pool, .quota = &pool->quotas[kind] };
	list_init(&account->leaders);
}

void buffer_account_set_hung(struct buffer_account *account, bool is_hung)
{
	struct buffer_pool *pool = account->pool;
	uint32_t hung = is_hung ? account->held : 0;

	if (hung == account->hung)
		return;
	account->quota->hung = account->quota->hung - account->hung + hung;
	account->quota->hangs += account->hung == 0;
	account->hung = hung;
	list_for_each(struct buffer_membership, membership, &account->leaders, link)
		update_turn(membership->leader);
	if (pool->waiting)
		reactor_defer(pool->reactor, &pool->serve);
}

bool buffer_allocation_try(struct buffer_allocation *allocation, struct buffer_account *account,
			   uint32_t count)
{
	enum buffer_rank rank = rank_of(account, allocation->bdev_account, count);

	if (unlikely(rank == BUFFER_RANKS || !quota_has(account->quota, rank, count) ||
		     !pool_has(account->pool, count)))
		return false;
	if (unlikely(account->pool->waiting)) {
		const struct buffer_allocation *first = first_in_line(account->quota);

		if ((first && first->rank <= rank) || find_leader(account, allocation->bdev_account))
			return false;
	}
	take(allocation, account, count);
	return true;
}

void buffer_allocation_wait(struct buffer_allocation *allocation, struct buffer_account *account,
			    uint32_t count, void (*granted)(struct buffer_allocation *allocation))
{
	struct buffer_allocation *leader = find_leader(account, allocation->bdev_account);

	allocation->account = account;
	allocation->count = count;
	allocation->granted = granted;
	account->pool->waiting++;
	counter_add(&account->pool->waits, 1);
	if (leader) {
		list_append(&leader->link, &allocation->link);
		return;
	}
	list_init(&allocation->link);
	start_leading(allocation);
	reactor_defer(account->pool->reactor, &account->pool->serve);
}

void buffer_allocation_split(struct buffer_allocation *from, struct buffer_allocation *to)
{
	struct buffer **last = &from->buffers;

	while ((*last)->next)
		last = &(*last)->next;
	*to = (struct buffer_allocation){
		.account = from->account, .bdev_account = from->bdev_account, .buffers = *last, .count = 1
	};
	*last = NULL;
	from->count--;
}

void buffer_allocation_make_way(struct buffer_allocation *allocation)
{
	struct buffer_pool *pool = allocation->account->pool;

	if (list_is_linked(&allocation->link))
		stop_waiting(allocation);
	else if (allocation->bdev_account)
		allocation->bdev_account->hangs_outlived = allocation->account->quota->hangs;
	for (size_t i = 0; i < count_accounts(allocation); i++) {
		struct buffer_account *account = account_at(allocation, i);

		if (!list_is_empty(&account->leaders) && !list_is_linked(&account->changed_link))
			list_append(&pool->changed, &account->changed_link);
	}
	reactor_defer(pool->reactor, &pool->serve);
}
