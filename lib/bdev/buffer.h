/*
 * A reactor's pool of equal buffers, and the accounts of who holds them. The pool grows in chunks. Everything
 * here runs on that reactor, and nothing blocks.
 *
 * A command's buffers are charged to two accounts, its host's and its bdev's. Whichever holds less decides
 * the command's rank, so a hung bdev does not stop its host elsewhere, nor a slow host its bdev.
 */
#pragma once

#include "env/env.h"
#include "reactor/worker.h"

struct buffer {
	struct buffer *next;
	void *data;
	const struct env_chunk *chunk;
	void *context; /* The pool's context_size bytes for the holder's own state. No device can reach them.
			*/
};

/*
 * Separate quotas, so that I/O cannot starve admin commands, and an unauthenticated peer can starve neither.
 * The limits of the first two are 0 until a front end raises them.
 */
enum buffer_quota_kind {
	BUFFER_QUOTA_HANDSHAKE, /* Connect and the first authentication. */
	BUFFER_QUOTA_ADMIN,
	BUFFER_QUOTA_IO,
	BUFFER_QUOTAS,
};

/* By what the lighter of an allocation's accounts holds. Those that wait are served in this order. */
enum buffer_rank {
	BUFFER_RANK_RESERVE, /* Nothing. It is served even beyond the quota's limit. */
	BUFFER_RANK_LIGHT,   /* Little. The last quarter of the quota is kept for these. */
	BUFFER_RANK_HEAVY,
	BUFFER_RANK_HUNG, /* Either of those two, for a bdev that has hung, or may have with another. */
	BUFFER_RANKS,	  /* It waits for its own accounts to return buffers. */
};

struct buffer_quota {
	struct counter used; /* Any thread may read it. */
	uint64_t limit;
	uint64_t heavy_limit;
	uint64_t hung;	/* What hung bdevs hold. Up to the limit, it does not count against the others. */
	uint32_t hangs; /* How many have begun. */
	uint64_t share; /* The most for the lighter account. The other may hold twice that, or a little more
			   if the rank is light. */
	struct list turns[BUFFER_RANKS]; /* Leaders that wait only for the pool. */
};

struct buffer_pool {
	struct buffer *free;
	uint32_t waiting; /* Allocations, of all accounts. */
	uint32_t count;	  /* Buffers, free or not. */
	uint32_t buffer_size;
	uint32_t context_size; /* 0, unless it is set before the first use. */
	struct buffer_quota quotas[BUFFER_QUOTAS];
	struct counter waits;	      /* Any thread may read these two. */
	struct counter starved_until; /* In the future while it tries in vain to grow. */

	struct reactor *reactor;
	struct task serve;
	struct list changed; /* Accounts with waiters that have returned buffers. */
	struct list blocks;
	struct work growth;
	struct buffer_block *grown;
	bool is_growing;
	struct timer retry;
};

/* What one host, bdev or connection holds of one pool, and waits for. */
struct buffer_account {
	struct buffer_pool *pool;
	struct buffer_quota *quota;
	uint32_t held;
	uint32_t hung;		 /* Its part of the quota's. */
	uint32_t hangs_outlived; /* The quota's `hangs` when it last returned buffers while some waited. */
	struct list leaders;	 /* struct buffer_membership */
	struct list changed_link;
};

struct buffer_membership {
	struct list link;
	struct buffer_allocation *leader;
};

/* All of a request's buffers. It has them all, or none. A zeroed allocation has none and does not wait. */
struct buffer_allocation {
	struct buffer_account *account;
	/* The owner may set this before it asks for buffers. It is of the same quota as `account`. */
	struct buffer_account *bdev_account;
	struct buffer *buffers;
	uint32_t count;

	/* Those that wait with the same accounts form a ring. Its oldest is the leader, and stands for all.
	 */
	uint8_t rank;
	struct list link;
	struct list turn;
	struct buffer_membership memberships[2];
	void (*granted)(struct buffer_allocation *allocation);
};

/* Any thread may call these before the first use. */
void buffer_pool_init(struct buffer_pool *pool, struct reactor *reactor, uint32_t buffer_size,
		      uint32_t io_limit);
void buffer_pool_raise_limit(struct buffer_pool *pool, enum buffer_quota_kind kind, uint32_t limit);

/* Once nothing is allocated. Returns false while a worker still has it: call again. */
bool buffer_pool_stop(struct buffer_pool *pool);

/* After the stop, on a thread that may block. */
void buffer_pool_destroy(struct buffer_pool *pool);

/* Any thread. */
uint64_t buffer_pool_in_use(const struct buffer_pool *pool);

/* Whether an allocation that `matches` waits for the pool, or for one of the accounts of `holder`. */
bool buffer_is_awaited(const struct buffer_allocation *holder,
		       bool (*matches)(const struct buffer_allocation *waiter, const void *context),
		       const void *context);

void buffer_account_init(struct buffer_account *account, struct buffer_pool *pool,
			 enum buffer_quota_kind kind);

/* For a bdev's account: again and again while the bdev hangs, and once when that ends. */
void buffer_account_set_hung(struct buffer_account *account, bool is_hung);

/* Takes `count` buffers if they are there and nobody waits for them. */
bool buffer_allocation_try(struct buffer_allocation *allocation, struct buffer_account *account,
			   uint32_t count);

/* For the functions here. They are free, and the caller charges `bdev_account`. */
static inline void buffer_allocation_take(struct buffer_allocation *allocation,
					  struct buffer_account *account, uint32_t count)
{
	struct buffer_pool *pool = account->pool;
	struct buffer *first = pool->free;
	struct buffer *last = first;

	counter_add(&account->quota->used, count);
	account->held += count;
	for (uint32_t i = 1; i < count; i++)
		last = last->next;
	pool->free = last->next;
	last->next = NULL;
	allocation->account = account;
	allocation->count = count;
	allocation->buffers = first;
}

/* The usual case of buffer_allocation_try(). After false, that may still succeed. */
static inline bool buffer_allocation_try_one(struct buffer_allocation *allocation,
					     struct buffer_account *account,
					     struct buffer_account *bdev_account)
{
	const struct buffer_quota *quota = account->quota;

	/* While all together hold less than a share, so does each account. */
	if (unlikely(account->pool->waiting || !account->pool->free ||
		     counter_get(&quota->used) >= quota->share))
		return false;
	buffer_allocation_take(allocation, account, 1);
	allocation->bdev_account = bdev_account;
	bdev_account->held++;
	return true;
}

/* `granted` comes later, never inside a call of the allocation's owner. */
void buffer_allocation_wait(struct buffer_allocation *allocation, struct buffer_account *account,
			    uint32_t count, void (*granted)(struct buffer_allocation *allocation));

/* Moves the last of `from`'s buffers to `to`, which has none. */
void buffer_allocation_split(struct buffer_allocation *from, struct buffer_allocation *to);

/* For buffer_allocation_release(): ends the allocation's wait, if it waits, and lets others have their turn.
 */
void buffer_allocation_make_way(struct buffer_allocation *allocation);

/* Returns the buffers, or ends the wait. */
static inline void buffer_allocation_release(struct buffer_allocation *allocation)
{
	struct buffer *first = allocation->buffers;

	if (unlikely(!first)) {
		if (list_is_linked(&allocation->link))
			buffer_allocation_make_way(allocation);
		return;
	}

	struct buffer_account *account = allocation->account;
	struct buffer_pool *pool = account->pool;
	struct buffer *last = first;
	uint32_t count = allocation->count;

	debug_assert(on_reactor(pool->reactor) && account->held >= count);
	while (unlikely(last->next))
		last = last->next;
	/* The buffer that was used last is the likeliest to be in the cache. */
	last->next = pool->free;
	pool->free = first;
	allocation->buffers = NULL;
	account->held -= count;
	if (likely(allocation->bdev_account))
		allocation->bdev_account->held -= count;
	counter_add(&account->quota->used, -(uint64_t)count);
	if (unlikely(pool->waiting))
		buffer_allocation_make_way(allocation);
}
