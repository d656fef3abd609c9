/*
 * A namespace on one reactor: its bdev's channel, its counters, and the checks before a command may use it.
 *
 * A `type` is always the request's own. It is an argument so that it is a constant in Read's and Write's
 * fast path, which inlines these functions.
 */
#pragma once

#include "nvmf/access.h"
#include "nvmf/fence.h"
#include "nvmf/request.h"

struct ns_channel {
	_Alignas(CACHE_LINE) struct bdev_channel *channel;
	const struct bdev *bdev;
	uint64_t generation; /* Tells apart the namespaces that have had one NSID. */
	uint32_t block_size;
	struct buffer_account *accounts; /* The channel's, by pool. */
	struct list waiting;		 /* Requests, for their admission. */

	/* The control thread reads these. SMART counts a Compare as a read too, and a Copy as both. */
	struct io_counters counters; /* Of the commands that were admitted. */
	struct counter compares;
	struct counter blocks_compared;
	struct counter copies;
	struct counter media_errors;
	struct io_waits waits;
};

static inline unsigned int request_access(const struct request *request)
{
	const _Atomic uint8_t *access = &request->queue->binding.access[from_le32(request->command.nsid) - 1];

	return atomic_load_explicit(access, memory_order_relaxed);
}

/* Whether or not the host may use it. NULL if there is none. */
static inline struct ns_channel *ns_channel_named(const struct request *request)
{
	const struct queue_binding *binding = &request->queue->binding;
	uint32_t index = from_le32(request->command.nsid) - 1;

	return likely(index < binding->max_nsid) ? binding->ns_channels[index] : NULL;
}

/* The namespace that the command names, or NULL and the reason why it cannot be used. */
static ALWAYS_INLINE struct ns_channel *
ns_channel_find(struct request *request, const struct command_type *type, enum nvme_status *status)
{
	const struct queue_binding *binding = &request->queue->binding;
	uint32_t index = from_le32(request->command.nsid) - 1;
	struct ns_channel *ns_channel = ns_channel_named(request);
	unsigned int denial = ns_channel ? request_access(request) & type->denied_by : ACCESS_HIDDEN;

	if (likely(ns_channel && !denial)) {
		*status = NVME_STATUS_SUCCESS;
		return ns_channel;
	}
	request->error_location = offsetof(struct nvme_command, nsid);
	if (!ns_channel && index < binding->max_nsid)
		denial |= request_access(request); /* It may be pending. */
	*status = access_status(denial);
	return NULL;
}

static ALWAYS_INLINE bool request_is_fenced(const struct request *request)
{
	return fence_is_raised(request->queue->binding.fence, from_le32(request->command.nsid));
}

/*
 * The `execute` of every command that uses a namespace's data. It checks access again, since the data may
 * have been slow to come; holds back a command that is fenced; and then calls `run`.
 */
void ns_channel_execute(struct request *request);

/*
 * Admits the request, which the caller has checked: it counts as in the backend. Until it leaves, it must
 * always have an I/O in the bdev, because a drain of the bdev is what keeps the namespace open for it.
 */
static inline void ns_channel_enter(struct ns_channel *ns_channel, struct request *request,
				    const struct command_type *type)
{
	debug_assert(!request->ns_channel);
	request->ns_channel = ns_channel;
	request_trace(request, TRACE_BACKEND);
	if (type->writes)
		list_append(&request->queue->backend_writes, &request->link);
}

static inline void ns_channel_leave(struct request *request, const struct command_type *type)
{
	debug_assert(request->ns_channel);
	request->ns_channel = NULL;
	if (!type->writes)
		return;
	list_remove(&request->link);
	if (unlikely(request->is_fenced_write))
		fence_release_write(request);
}
