/* A reactor's I/O on a controller: submitting, polling, sleeping, and giving up on a silent backend. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "module/nvme/controller.h"
#include "reactor/runtime.h"
#include "util/log.h"

#define QUEUE_DEPTH 1024
#define QUEUE_COMMANDS 511
#define BATCH 64

/* How long the I/O of a bdev that is on its way out may take. */
#define CANCEL_DELAY (5 * SECOND)
#define CANCEL_INTERVAL (100 * MILLISECOND)

static struct nvme_channel *own_channel(const struct bdev_channel *channel)
{
	return channel->state;
}

/* Has the queue polled again, and armed before the next sleep. */
static void schedule_poll(struct nvme_link *link)
{
	link->is_armed = link->skips_poll = false;
	if (unlikely(!list_is_linked(&link->source.link)))
		reactor_add_poller(link->reactor, &link->source);
}

static void stop_polling(struct nvme_link *link)
{
	if (list_is_linked(&link->source.link))
		reactor_remove_poller(link->reactor, &link->source);
}

/* A status that is about the way to the backend means nothing to our own hosts. */
static enum nvme_status explain_failure(const struct bdev_io *io, const struct heddle_completion *completion)
{
	const struct bdev *bdev = io->channel->bdev;
	enum nvme_status code = nvme_status_code(completion->status);

	if (code == NVME_STATUS_COMPARE_FAILURE || code == NVME_STATUS_RESERVATION_CONFLICT)
		return code | NVME_STATUS_DNR;
	log_limited(LOG_LEVEL_ERROR, "bdev '%s': I/O on %u blocks at %" PRIu64 " failed: %s", bdev->name,
		    io->block_count, io->block, code ? nvme_status_name(code) : strerror(-completion->error));
	if (code >= NVME_STATUS_WRITE_FAULT && code < NVME_STATUS_INTERNAL_PATH_ERROR)
		return code | (completion->status & NVME_STATUS_DNR);
	/* A host that repeated it would find its own data, and take that for a miscompare. */
	if (completion->error == HEDDLE_OUTCOME_UNKNOWN)
		return NVME_STATUS_INTERNAL_ERROR | NVME_STATUS_DNR;
	return completion->error == -EIO ? NVME_STATUS_INTERNAL_ERROR
					 : bdev_status_from_errno(completion->error, io->type);
}

static inline void finish(struct bdev_io *io, const struct heddle_completion *completion)
{
	struct nvme_channel *channel = own_channel(io->channel);

	debug_assert(channel->outstanding > 0);
	channel->outstanding--;
	debug_assert(channel->link->outstanding > 0);
	channel->link->outstanding--;
	idle_spin_answered(&channel->link->reactor->idle_spin);
	if (unlikely(io->scratch.pointer))
		free(io->scratch.pointer);
	bdev_io_complete(io, likely(completion->error == 0) ? NVME_STATUS_SUCCESS
							    : explain_failure(io, completion));
}

static void fail(struct bdev_io *io, int code)
{
	finish(io, &(struct heddle_completion){ .error = code });
}

/* The library wants it in one piece. NULL if there is no memory. */
static const void *expected_data(struct bdev_io *io)
{
	size_t length = bdev_io_length(io);

	if (io->compare_iov->iov_len >= length)
		return io->compare_iov->iov_base;
	if (!io->scratch.pointer)
		io->scratch.pointer = malloc(length);
	if (io->scratch.pointer)
		iov_gather(&(struct iov_cursor){ io->compare_iov, 0 }, io->scratch.pointer, length);
	return io->scratch.pointer;
}

static inline int pass_on(struct nvme_link *link, struct bdev_io *io)
{
	struct heddle_io request = { .flags = io->flags & BDEV_IO_FUA ? HEDDLE_IO_FUA : 0,
				     .ns = own_channel(io->channel)->ns,
				     .offset = bdev_io_offset(io),
				     .length = bdev_io_length(io),
				     .user = io };

	switch (io->type) {
	case BDEV_IO_FLUSH:
		request = (struct heddle_io){ .op = HEDDLE_OP_FLUSH, .ns = request.ns, .user = io };
		break;
	case BDEV_IO_WRITE_ZEROES:
		request.op = HEDDLE_OP_WRITE_ZEROES;
		request.flags |= io->flags & BDEV_IO_MAY_DEALLOCATE ? HEDDLE_IO_MAY_DEALLOCATE : 0;
		break;
	case BDEV_IO_UNMAP:
		request.op = HEDDLE_OP_DEALLOCATE;
		request.flags = 0;
		break;
	case BDEV_IO_COPY:
		request.op = HEDDLE_OP_COPY;
		request.source_offset = io->source_block * io->channel->bdev->block_size;
		break;
	default:
		request.op = io->type == BDEV_IO_READ ? HEDDLE_OP_READ : HEDDLE_OP_WRITE;
		request.iov = io->iov;
		request.iov_count = io->iov_count;
	}
	if (unlikely(io->type == BDEV_IO_COMPARE_AND_WRITE)) {
		request.op = HEDDLE_OP_COMPARE_AND_WRITE;
		request.expected = expected_data(io);
		if (!request.expected)
			return -ENOMEM;
	}
	reactor_defer(link->reactor, &link->send);
	return heddle_queue_submit(link->queue, &request);
}

void nvme_submit(void *state, struct bdev_io *io)
{
	struct nvme_channel *channel = state;
	struct nvme_link *link = channel->link;

	channel->outstanding++;
	link->outstanding++;
	idle_spin_submitted(&link->reactor->idle_spin, 1, link->reactor->now);
	schedule_poll(link);

	int result = likely(list_is_empty(&link->waiting)) ? pass_on(link, io) : -EAGAIN;

	if (unlikely(result == -EAGAIN))
		list_append(&link->waiting, &io->link);
	else if (unlikely(result < 0))
		fail(io, result);
}

static void admit_waiting(struct nvme_link *link)
{
	for (struct bdev_io *io; (io = list_pop(&link->waiting, struct bdev_io, link));) {
		int result = pass_on(link, io);

		if (result == -EAGAIN) {
			list_prepend(&link->waiting, &io->link);
			return;
		}
		if (result < 0)
			fail(io, result);
	}
}

static void send_batch(struct task *task)
{
	heddle_queue_send(container_of(task, struct nvme_link, send)->queue);
}

static void deadline_passed(struct timer *timer)
{
	schedule_poll(container_of(timer, struct nvme_link, deadline));
}

static void watch_fired(struct watch *watch, uint32_t events)
{
	struct nvme_link *link = container_of(watch, struct nvme_link, watch);

	link->is_watched = false;
	schedule_poll(link);
}

static bool arm(struct nvme_link *link)
{
	if (link->is_armed)
		return true;

	int milliseconds = heddle_queue_arm(link->queue);

	if (milliseconds == 0)
		return false;
	if (!link->is_watched &&
	    reactor_change_watch(link->reactor, &link->watch, EPOLLIN | EPOLLONESHOT) < 0)
		return false;
	if (milliseconds == HEDDLE_FOREVER)
		timer_stop(&link->deadline);
	else
		reactor_start_timer(link->reactor, &link->deadline, (uint64_t)milliseconds * MILLISECOND,
				    deadline_passed);
	link->is_watched = link->is_armed = true;
	/* Its watch, its deadline or the next I/O brings it back. Until then it costs a pass nothing. */
	if (link->outstanding == 0)
		stop_polling(link);
	return true;
}

/* Arming must be the library's last call before the sleep, so the reactor's final poll is left out. */
static bool arm_source(struct reactor_poller *source)
{
	struct nvme_link *link = container_of(source, struct nvme_link, source);

	link->skips_poll = arm(link);
	return link->skips_poll;
}

static bool poll_source(struct reactor_poller *source)
{
	struct nvme_link *link = container_of(source, struct nvme_link, source);
	struct heddle_completion completions[BATCH];

	if (link->skips_poll) {
		link->skips_poll = false;
		return false;
	}
	link->is_armed = false;

	int count = heddle_queue_poll(link->queue, completions, BATCH);

	for (int i = 0; i < count; i++)
		finish(completions[i].user, &completions[i]);
	if (count > 0 && unlikely(!list_is_empty(&link->waiting)))
		admit_waiting(link);
	/* A queue that has fallen idle costs nothing more, even on a reactor that never sleeps. */
	if (count == 0 && link->outstanding == 0 && link->reactor->now >= link->rests_at)
		arm(link);
	else if (count > 0)
		link->rests_at = link->reactor->now + MILLISECOND;
	return count > 0;
}

/* The library gives a buffer back only once its path is closed, which a reset brings about. */
static void cancel_overdue(struct timer *timer)
{
	struct nvme_channel *channel = container_of(timer, struct nvme_channel, cancel_timer);
	struct nvme_link *link = channel->link;

	reactor_start_timer(link->reactor, timer, CANCEL_INTERVAL, cancel_overdue);
	if (channel->outstanding == 0)
		return;
	list_for_each_safe(struct bdev_io, io, &link->waiting, link) {
		if (io->channel == channel->base) {
			list_remove(&io->link);
			fail(io, -ECANCELED);
		}
	}
	heddle_queue_cancel(link->queue, channel->ns);
	schedule_poll(link);
	if (channel->has_cancelled)
		heddle_controller_reset_start(nvme_disk_of(channel->base->bdev)->controller->base.handle,
					      NULL, NULL, NULL);
	channel->has_cancelled = true;
}

void nvme_expedite(void *state)
{
	struct nvme_channel *channel = state;

	reactor_start_timer(channel->link->reactor, &channel->cancel_timer, CANCEL_DELAY, cancel_overdue);
}

int nvme_open_channel(void *user, struct bdev_channel *channel, void **state)
{
	const struct nvme_disk *disk = user;
	struct nvme_link *link = &disk->controller->links[channel->reactor->index];

	if (link->channels == 0) {
		int result = reactor_watch(link->reactor, &link->watch, EPOLLIN | EPOLLONESHOT);

		if (result < 0)
			return result;
		link->is_watched = true;
		schedule_poll(link);
	}
	link->channels++;
	*own_channel(channel) = (struct nvme_channel){ .base = channel, .link = link, .ns = disk->ns };
	return 0;
}

void nvme_close_channel(void *state)
{
	struct nvme_channel *channel = state;
	struct nvme_link *link = channel->link;

	timer_stop(&channel->cancel_timer);
	debug_assert(link->channels > 0);
	if (--link->channels > 0)
		return;
	task_cancel(&link->send);
	timer_stop(&link->deadline);
	stop_polling(link);
	reactor_unwatch(link->reactor, &link->watch);
}

/* Here rather than on the reactors, since it takes the library's lock. */
int nvme_links_create(struct nvme_controller *controller, struct error *error)
{
	struct heddle_queue_options options = { .size = sizeof(options),
						.flags = HEDDLE_QUEUE_NO_WAIT,
						.depth = QUEUE_DEPTH,
						.commands = QUEUE_COMMANDS };
	size_t size = runtime_reactor_count() * sizeof(*controller->links);
	struct heddle_error cause;

	controller->links = aligned_alloc(CACHE_LINE, size);
	if (!controller->links)
		return error_set_errno(error, -ENOMEM, "controller '%s'", controller->base.name);
	memset(controller->links, 0, size);
	for (unsigned int i = 0; i < runtime_reactor_count(); i++) {
		struct nvme_link *link = &controller->links[i];

		if (heddle_queue_create(controller->base.handle, &options, &link->queue, &cause) < 0)
			return error_set(error, cause.code, "each of the %u reactors needs a queue: %s",
					 runtime_reactor_count(), cause.message);
		link->reactor = runtime_reactor(i);
		link->source = (struct reactor_poller){ .poll = poll_source, .arm = arm_source };
		link->watch = (struct watch){ .ready = watch_fired, .fd = heddle_queue_fd(link->queue) };
		link->send.run = send_batch;
		list_init(&link->waiting);
	}
	return 0;
}

void nvme_links_destroy(struct nvme_controller *controller)
{
	struct heddle_queue_counters counters = { .size = sizeof(counters) };
	uint64_t commands = 0;
	uint64_t copies = 0;

	if (!controller->links)
		return;
	for (unsigned int i = 0; i < runtime_reactor_count() && controller->links[i].queue; i++) {
		heddle_queue_get_counters(controller->links[i].queue, &counters);
		commands += counters.commands;
		copies += counters.bounces;
		heddle_queue_destroy(controller->links[i].queue);
	}
	log_notice("controller '%s' detached: %" PRIu64 " commands, %" PRIu64 " with a copy",
		   controller->base.name, commands, copies);
	free(controller->links);
	controller->links = NULL;
}
