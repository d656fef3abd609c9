/*
 * What a command passes between parsing and its data: the rate limits of its host and its bdev, its queue's
 * turn, and the buffer pool. It holds no pool buffer before the last. All on the queue's reactor.
 */
#pragma once

#include "nvmf/ns_channel.h"

/* A host with no more than this many commands on a reactor never waits for a turn. */
#define ADMISSION_FEW_COMMANDS 4

/*
 * The data that a turn should move at most. Less costs system calls, so a turn is short only while it can
 * keep such a host waiting: for a while after one was served. It is longest if no other queue had I/O for
 * that while.
 */
#define ADMISSION_SHORT_TURN (768 * KIB)
#define ADMISSION_LONG_TURN (2 * MIB)
#define ADMISSION_LONGEST_TURN (4 * MIB)
#define ADMISSION_RECENT (2 * SECOND)

/* Opens the queue's accounts on queue->reactor. It has no requests at the first call, nor at the second. */
void admission_open(struct queue *queue);
void admission_close(struct queue *queue);

/* From now on its I/O is charged to queue->host_record. */
void admission_bind_host(struct queue *queue);

static ALWAYS_INLINE bool admission_has_limits(const struct queue *queue, const struct ns_channel *ns_channel)
{
	/* One branch for both. */
	return unlikely((uintptr_t)atomic_load_explicit(&queue->host->limit, memory_order_relaxed) |
			atomic_load_explicit(&ns_channel->bdev->is_throttled, memory_order_relaxed));
}

/* For a request without limits. These set `iov` if the buffers need no wait. The first is the usual case. */
static ALWAYS_INLINE bool admission_try_small_buffer(struct request *request,
						     const struct ns_channel *ns_channel)
{
	uint32_t length = request->length;

	if (length > BDEV_SMALL_BUFFER ||
	    !buffer_allocation_try_one(&request->allocation, &request->queue->host->accounts[BDEV_POOL_SMALL],
				       &ns_channel->accounts[BDEV_POOL_SMALL]))
		return false;
	request->iov[0] = (struct iovec){ request->allocation.buffers->data, length };
	request->iov_count = 1;
	return true;
}

bool admission_try_buffers(struct request *request, const struct ns_channel *ns_channel);

/* The same for a Write whose in-capsule data is about to arrive on an I/O queue. It is not parsed yet. */
static inline bool admission_try_capsule_buffers(struct request *request)
{
	const struct ns_channel *ns_channel = ns_channel_named(request);

	return likely(ns_channel && !admission_has_limits(request->queue, ns_channel)) &&
	       (admission_try_small_buffer(request, ns_channel) ||
		admission_try_buffers(request, ns_channel));
}

/* For a request that is parsed. `admitted` comes at once or later, when `allocation` has `count` buffers. */
void admission_start_with(struct request *request, enum bdev_pool_kind pool, uint32_t count,
			  void (*admitted)(struct request *request));

/* The same, with the buffers for its own data, unless it has that. */
void admission_start(struct request *request, void (*admitted)(struct request *request));

/* For a Copy whose ranges have come, and with them `block_count`: its rate limits. */
void admission_limit_copy(struct request *request, void (*admitted)(struct request *request));

/* Takes a request out of the queue's `waiting` or `backlog`. The caller completes it. */
void admission_withdraw(struct request *request);

/* Fails the requests that wait to use a namespace that is gone. */
void admission_fail_waiting(struct ns_channel *ns_channel);

/* Whether it holds buffers, at its host's pace, that a command of another queue waits for. */
bool admission_holds_up_others(struct queue *queue);

/* For transports, after a batch of commands has come or gone: keeps the host's count of them up to date. */
static inline void admission_count_commands(struct queue *queue)
{
	unsigned int commands = likely(queue->state == QUEUE_IO && !queue->is_closing)
					? queue->references - QUEUE_OWN_REFERENCES
					: 0;

	queue->host->commands += commands - queue->counted_commands;
	queue->counted_commands = commands;
}

static inline bool admission_goes_first(const struct queue *queue)
{
	return !queue->is_deep && queue->host->commands <= ADMISSION_FEW_COMMANDS;
}

/* Like admission_count_commands(), when they have come. */
static inline void admission_note_depth(struct queue *queue)
{
	admission_count_commands(queue);
	queue->is_deep = queue->counted_commands > ADMISSION_FEW_COMMANDS;
}

static inline void recent_users_note(struct recent_users *users, const void *user, uint64_t now)
{
	if (users->last != user)
		users->another_at = users->last_at;
	users->last = user;
	users->last_at = now;
}

static inline bool recent_users_have_another(const struct recent_users *users, const void *user, uint64_t now)
{
	return now - (users->last == user ? users->another_at : users->last_at) < ADMISSION_RECENT;
}

/* For transports, after either: it makes the turns of the others shorter. */
static inline void admission_note_host(struct queue *queue)
{
	if (queue->state != QUEUE_IO)
		return;
	recent_users_note(&queue->group->had_io, queue, queue->reactor->now);
	if (admission_goes_first(queue))
		recent_users_note(&queue->group->went_first, queue->host, queue->reactor->now);
}

static inline uint64_t admission_turn_size(const struct queue *queue)
{
	const struct poll_group *group = queue->group;
	uint64_t now = queue->reactor->now;

	if (recent_users_have_another(&group->went_first, queue->host, now))
		return ADMISSION_SHORT_TURN;
	return recent_users_have_another(&group->had_io, queue, now) ? ADMISSION_LONG_TURN
								     : ADMISSION_LONGEST_TURN;
}

/* Whether the queue may move data now. If not, it has to request its turn. */
static inline bool admission_may_run(const struct queue *queue)
{
	const struct reactor *reactor = queue->reactor;

	return admission_goes_first(queue) || reactor->turn == &queue->turn ||
	       (list_is_empty(&reactor->turns) && reactor->turn_bytes < admission_turn_size(queue));
}

static inline void admission_request_turn(struct queue *queue)
{
	reactor_request_turn(queue->reactor, &queue->turn);
}
