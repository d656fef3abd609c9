/* From I/O descriptors to NVMe commands, and from statuses to errors. */
#pragma once

#include "host/multipath/queue.h"

/* Returns 0, or the error that heddle_queue_submit() gives. */
int host_io_check(const struct heddle_queue *queue, const struct heddle_io *spec);

static inline int host_check_range(const struct heddle_namespace *ns, uint64_t offset, uint64_t length)
{
	uint64_t capacity = host_load_relaxed(ns->capacity);

	if (length == 0 || ((offset | length) & ((1U << ns->identity.block_shift) - 1)))
		return -EINVAL;
	return length > capacity || offset > capacity - length ? -ERANGE : 0;
}

/* The fast path of host_io_check(): true for a valid read or write of one buffer. */
static inline bool host_io_is_plain(const struct heddle_queue *queue, const struct heddle_io *spec)
{
	const struct heddle_namespace *ns = spec->ns;

	return (spec->op == HEDDLE_OP_READ || spec->op == HEDDLE_OP_WRITE) && !spec->flags &&
	       !spec->iov_count && spec->buffer && ns && ns->subsystem == queue->subsystem &&
	       !host_namespace_is_removed(ns) && !ns->identity.metadata_size &&
	       host_check_range(ns, spec->offset, spec->length) == 0;
}

/* Whether it must never be sent twice. */
bool host_io_is_at_most_once(const struct heddle_io *spec);
bool host_io_changes_data(const struct heddle_io *spec);

/*
 * Sends the I/O's next command on the qpair, or both of a fused pair. Returns 0, -EAGAIN if the qpair has no
 * room, or the I/O's error. `issued` reaches `spec.length` with the last.
 */
int host_io_send_next(struct heddle_queue *queue, struct host_io *io, struct host_io_qpair *qpair);

bool host_raw_is_valid(const struct heddle_command *command, uint64_t length);
struct nvme_command host_raw_command(const struct heddle_command *command, uint32_t nsid);

int host_status_to_errno(enum nvme_status status);
