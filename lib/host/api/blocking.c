/* One I/O at a time, for programs that need no more. */
#include <inttypes.h>

#include "host/api/context.h"
#include "host/api/queue.h"

static int explain_refusal(const struct heddle_io *io, int code, struct heddle_error *error)
{
	uint32_t block_size = io->ns ? 1U << io->ns->identity.block_shift : 0;

	if (!io->ns)
		return host_fail(error, code, "the I/O has no namespace");
	if (code == -EINVAL && (io->offset | io->length) % block_size)
		return host_fail(error, code,
				 "offset %" PRIu64 " and length %" PRIu64
				 " must be multiples of the block size, %u",
				 io->offset, io->length, block_size);
	if (code == -ERANGE)
		return host_fail(error, code, "the I/O passes the end of namespace %u, at %" PRIu64 " bytes",
				 io->ns->id, (uint64_t)host_load_relaxed(io->ns->capacity));
	if (code == -ENODEV)
		return host_fail(error, code, "namespace %u was removed, or now holds other data",
				 io->ns->id);
	if (code == -EOPNOTSUPP)
		return host_fail(error, code, "namespace %u lacks this operation, or has metadata",
				 io->ns->id);
	return host_fail(error, code, "the I/O is not valid, or its namespace is another controller's");
}

int heddle_queue_execute(struct heddle_queue *queue, const struct heddle_io *io,
			 struct heddle_completion *completion, struct heddle_error *error)
{
	struct heddle_completion unused;
	struct heddle_completion *done = completion ? completion : &unused;
	char cause[sizeof(error->message)];

	*done = (struct heddle_completion){ .user = io->user, .error = -EBUSY };
	if (queue->counters.outstanding > 0)
		return host_fail(error, -EBUSY, "the queue has I/O outstanding: reap that first");
	done->error = heddle_queue_submit(queue, io);
	if (done->error < 0)
		return explain_refusal(io, done->error, error);
	while (heddle_queue_poll(queue, done, 1) == 0)
		host_queue_sleep(queue);
	if (done->error == 0)
		return 0;
	heddle_completion_describe(host_controller_of(queue->subsystem), done, cause, sizeof(cause));
	return host_fail(error, done->error, "I/O on namespace %u failed: %s", io->ns->id, cause);
}

int heddle_read(struct heddle_queue *queue, struct heddle_namespace *ns, void *buffer, size_t length,
		uint64_t offset, struct heddle_error *error)
{
	struct heddle_io io = {
		.op = HEDDLE_OP_READ, .ns = ns, .offset = offset, .length = length, .buffer = buffer
	};

	return heddle_queue_execute(queue, &io, NULL, error);
}

int heddle_write(struct heddle_queue *queue, struct heddle_namespace *ns, const void *buffer, size_t length,
		 uint64_t offset, struct heddle_error *error)
{
	struct heddle_io io = {
		.op = HEDDLE_OP_WRITE, .ns = ns, .offset = offset, .length = length, .buffer = (void *)buffer
	};

	return heddle_queue_execute(queue, &io, NULL, error);
}

int heddle_flush(struct heddle_queue *queue, struct heddle_namespace *ns, struct heddle_error *error)
{
	return heddle_queue_execute(queue, &(struct heddle_io){ .op = HEDDLE_OP_FLUSH, .ns = ns }, NULL,
				    error);
}
