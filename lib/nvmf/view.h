/*
 * One reactor's view of one namespace: which commands it lets in, and which are in the backend.
 *
 * A `type` is always the request's own. It is an argument so that it is a constant in Read's and Write's
 * fast path, which inlines these functions.
 */
#pragma once

#include "nvmf/access.h"
#include "nvmf/fence.h"
#include "nvmf/request.h"

/* Something that may go on only when certain commands have left the backend. */
struct view_waiter {
	struct list link;
	bool (*waits_for)(const struct namespace_view *view, const struct request *request);
	struct reactor_iter *iter; /* Continued then. */
};

struct namespace_view {
	_Alignas(CACHE_LINE) struct bdev_channel *channel;
	const struct bdev *bdev;
	uint64_t generation; /* Tells apart the namespaces that have had one NSID. */
	uint32_t block_size;
	struct list admitted; /* struct request */

	/* The control thread reads these. SMART counts a Compare as a read too, and a Copy as both. */
	struct io_counters counters; /* Of the commands that were admitted. */
	struct counter compares;
	struct counter blocks_compared;
	struct counter copies;

	/* A compare and write has locked these blocks against other writers. */
	uint64_t locked_first;
	uint64_t locked_count;
	struct list lock_queue; /* The first reactor's: requests that wait for their turn. */

	struct view_waiter lock_waiter;
	struct view_waiter barrier_waiter;
	struct view_waiter drain_waiter;
	struct list waiters;
	struct task check_waiters;

	struct poll_group *group;
	struct namespace_view *siblings; /* All reactors' views of this namespace. */
};

/* `view` is zeroed. */
void view_init(struct namespace_view *view, struct namespace_view *siblings, struct poll_group *group,
	       const struct bdev *bdev, uint64_t generation);

static inline unsigned int request_access(const struct request *request)
{
	const _Atomic uint8_t *access = &request->queue->binding.access[from_le32(request->command.nsid) - 1];

	return atomic_load_explicit(access, memory_order_relaxed);
}

/* The namespace that the command names, or NULL and the reason why it cannot be used. */
static ALWAYS_INLINE struct namespace_view *
view_find(struct request *request, const struct command_type *type, enum nvme_status *status)
{
	const struct queue_binding *binding = &request->queue->binding;
	uint32_t index = from_le32(request->command.nsid) - 1;
	struct namespace_view *view = likely(index < binding->max_nsid) ? binding->views[index] : NULL;
	unsigned int denial = view ? request_access(request) & type->denied_by : ACCESS_HIDDEN;

	if (likely(view && !denial)) {
		*status = NVME_STATUS_SUCCESS;
		return view;
	}
	request->error_location = offsetof(struct nvme_command, nsid);
	*status = access_status(denial);
	return NULL;
}

/* Whether it writes blocks that a compare and write has locked. A fused pair takes the lock itself first. */
static inline bool view_locks_out(const struct namespace_view *view, const struct request *request)
{
	return unlikely(view->locked_count > 0) && request->type->writes && !request->partner &&
	       request->first_block < view->locked_first + view->locked_count &&
	       view->locked_first < request->first_block + request->block_count;
}

/* Whether a command that has been parsed must wait before it is admitted. */
static ALWAYS_INLINE bool view_holds_back(const struct namespace_view *view, const struct request *request,
					  const struct command_type *type)
{
	return fence_is_raised(request->queue->binding.fence, from_le32(request->command.nsid)) ||
	       (type->writes && view_locks_out(view, request));
}

/*
 * The `execute` of every command that uses a namespace's data. It checks access again, since the data may
 * have been slow to come; holds back a command that must wait; and then calls `run`.
 */
void view_admit(struct request *request);

/* Without any check. While a request is admitted, its namespace stays open. */
static inline void view_enter(struct namespace_view *view, struct request *request,
			      const struct command_type *type)
{
	request->queue->backend_writes += type->writes;
	request->view = view;
	request_trace(request, TRACE_BACKEND);
	list_append(&view->admitted, &request->link);
}

static inline void view_leave(struct request *request, const struct command_type *type)
{
	struct namespace_view *view = request->view;
	struct queue *queue = request->queue;

	list_remove(&request->link);
	request->view = NULL;
	request->precedes_barrier = false;
	queue->backend_writes -= type->writes;
	if (unlikely(request->is_fenced_write))
		fence_release_write(request);
	if (unlikely(!list_is_empty(&view->waiters)))
		reactor_defer(view->group->reactor, &view->check_waiters);
}

void view_wait(struct namespace_view *view, struct view_waiter *waiter, struct reactor_iter *iter,
	       bool (*waits_for)(const struct namespace_view *view, const struct request *request));

/* Continues the iteration when all that is admitted now has left. One at a time. */
void view_barrier(struct namespace_view *view, struct reactor_iter *iter);

/*
 * Stops all other writes to the admitted request's blocks, on every reactor, and waits for those under way.
 * One request per namespace has the lock at a time. `resume` runs on the request's reactor.
 */
void view_lock(struct request *request, void (*resume)(struct request *request));
void view_unlock(struct request *request, void (*resume)(struct request *request));
