/*
 * The first reactor grants a lock. The lock then visits each reactor in turn, sets its bit there, and drains
 * the I/O that conflicts with it. So an I/O looks only at its own reactor's bits, and takes no lock itself.
 */
#include "bdev/core.h"

static bool overlaps(const struct bdev_lock *lock, uint64_t block, uint64_t block_count)
{
	return block < lock->block + lock->block_count && lock->block < block + block_count;
}

static bool conflicts(const struct bdev_lock *lock, const struct bdev_io *io)
{
	return lock->holds_all_io ||
	       (bdev_io_type_writes(io->type) && overlaps(lock, io->block, io->block_count));
}

static uint32_t bit_of(const struct bdev_lock *lock)
{
	return 1U << lock->index;
}

static bool takes_turns(const struct bdev_io *io)
{
	if (io->state & STATE_GUARDED)
		return false;
	if (io->channel->bdev->serialize_overlap)
		return bdev_io_type_uses_blocks(io->type);
	return bdev_io_type_writes(io->type) && bdev_regions_track(io);
}

static void start(struct bdev_io *io)
{
	const struct bdev *bdev = io->channel->bdev;

	io->state &= ~(STATE_NOT_STARTED | STATE_LOCKED_OUT);
	if (bdev->write_through && bdev_io_type_writes(io->type) && !(io->flags & BDEV_IO_FUA)) {
		io->flags |= BDEV_IO_FUA;
		io->state |= STATE_FORCED_FUA;
	}
	if (takes_turns(io))
		bdev_overlap_submit(io);
	else
		bdev_dispatch(io);
}

/*
 * An I/O waits only for the locks that it finds in force, whose bits it keeps in `scratch`. Later locks wait
 * for the I/O. Otherwise locks on two of its blocks could take turns, and hold it back for ever.
 */
void bdev_lock_submit(struct bdev_io *io)
{
	struct bdev_channel *channel = io->channel;

	io->scratch.number = 0;
	for (uint32_t left = io->state & STATE_OWNS_LOCK ? 0 : channel->locks; left; left &= left - 1) {
		const struct bdev_lock *lock = channel->bdev->core->locks[__builtin_ctz(left)];

		if (conflicts(lock, io))
			io->scratch.number |= bit_of(lock);
	}
	if (io->scratch.number) {
		io->state |= STATE_LOCKED_OUT;
		list_append(&channel->core->locked_out, &io->link);
	} else {
		start(io);
	}
}

bool bdev_cancel_locked_out(struct bdev_io *io)
{
	if (io->state & STATE_LOCKED_OUT)
		list_remove(&io->link);
	else if (!bdev_overlap_cancel(io))
		return false;
	if (io->state & STATE_FORCED_FUA)
		io->flags &= ~BDEV_IO_FUA;
	io->state = 0;
	list_remove(&io->in_flight);
	trace_end(TRACE_BDEV, io, NVME_STATUS_ABORT_REQUESTED);
	/* A drain may have waited only for this one. */
	reactor_defer(io->channel->reactor, &io->channel->completion_task);
	return true;
}

/* Draining */

static bool has_earlier_conflict(const struct bdev_channel *channel, const struct bdev_lock *lock)
{
	list_for_each(struct bdev_io, io, &channel->in_flight, in_flight) {
		if (!(io->state & STATE_NOT_STARTED) && conflicts(lock, io))
			return true;
	}
	list_for_each(struct bdev_io, io, &channel->core->locked_out, link) {
		if (!(io->scratch.number & bit_of(lock)) && conflicts(lock, io))
			return true;
	}
	return false;
}

static bool must_wait(const struct bdev_channel *channel, const struct bdev_lock *lock)
{
	if (lock)
		return has_earlier_conflict(channel, lock);
	list_for_each(struct bdev_io, io, &channel->in_flight, in_flight) {
		if (io->state & STATE_AWAITED)
			return true;
	}
	return false;
}

void bdev_check_drains(struct bdev_channel *channel)
{
	list_for_each_safe(struct bdev_drain, drain, &channel->core->drains, link) {
		if (!must_wait(channel, drain->lock)) {
			list_remove(&drain->link);
			for_each_reactor_continue(&drain->iter);
		}
	}
}

static void wait_on_channel(struct bdev_drain *drain, struct bdev_channel *channel)
{
	if (channel && must_wait(channel, drain->lock))
		list_append(&channel->core->drains, &drain->link);
	else
		for_each_reactor_continue(&drain->iter);
}

static void drain_on_reactor(struct reactor_iter *iter, struct reactor *reactor)
{
	struct bdev_drain *drain = container_of(iter, struct bdev_drain, iter);
	struct bdev_channel *channel = drain->bdev->core->reactors[reactor->index].channel;

	if (channel) {
		list_for_each(struct bdev_io, io, &channel->in_flight, in_flight)
			io->state |= STATE_AWAITED;
	}
	wait_on_channel(drain, channel);
}

static void finish_drain(struct reactor_iter *iter)
{
	struct bdev_drain *drain = container_of(iter, struct bdev_drain, iter);

	drain->drained(drain);
}

void bdev_drain(struct bdev *bdev, struct bdev_drain *drain, struct reactor *origin,
		void (*drained)(struct bdev_drain *drain))
{
	*drain = (struct bdev_drain){ .bdev = bdev, .drained = drained };
	for_each_reactor(&drain->iter, drain_on_reactor, origin, finish_drain);
}

static void layer_drained(struct bdev_drain *drain)
{
	bdev_put(drain->bdev);
	drain->bdev = drain->lower;
	drain->lower = NULL;
	if (drain->bdev)
		for_each_reactor(&drain->iter, drain_on_reactor, runtime_control(), finish_drain);
	else
		drain->stack_drained(drain);
}

void bdev_drain_stack(struct bdev *upper, struct bdev *lower, struct bdev_drain *drain,
		      void (*drained)(struct bdev_drain *drain))
{
	*drain = (struct bdev_drain){ .bdev = upper ? upper : lower,
				      .drained = layer_drained,
				      .lower = upper ? lower : NULL,
				      .stack_drained = drained };
	if (upper)
		bdev_get(upper);
	bdev_get(lower);
	for_each_reactor(&drain->iter, drain_on_reactor, runtime_control(), finish_drain);
}

/* Locking */

static struct bdev_lock *lock_of(struct reactor_iter *iter)
{
	return container_of(iter, struct bdev_lock, drain.iter);
}

/* Returns the reactor's channel, or NULL. */
static struct bdev_channel *set_in_force(const struct bdev_lock *lock, const struct reactor *reactor,
					 bool is_in_force)
{
	struct bdev_on_reactor *own = &lock->drain.bdev->core->reactors[reactor->index];
	struct bdev_channel *channel = own->channel;

	assert((own->locks >> lock->index & 1) != is_in_force);
	own->locks ^= bit_of(lock);
	if (channel)
		channel->locks = own->locks;
	return channel;
}

static void lock_on_reactor(struct reactor_iter *iter, struct reactor *reactor)
{
	struct bdev_lock *lock = lock_of(iter);

	wait_on_channel(&lock->drain, set_in_force(lock, reactor, true));
}

static void finish_lock(struct reactor_iter *iter)
{
	lock_of(iter)->done(lock_of(iter));
}

/* Returns false if it overlaps a lock that is granted, or if there are too many of those. */
static bool choose_index(const struct bdev_core *core, struct bdev_lock *lock)
{
	lock->index = BDEV_MAX_LOCKS;
	for (unsigned int i = 0; i < BDEV_MAX_LOCKS; i++) {
		if (!core->locks[i])
			lock->index = i;
		else if (overlaps(core->locks[i], lock->block, lock->block_count))
			return false;
	}
	return lock->index < BDEV_MAX_LOCKS;
}

static void grant_waiting(struct bdev_core *core)
{
	assert(on_reactor(runtime_reactor(0)));
	for (struct bdev_lock *lock;
	     (lock = list_first(&core->waiting_locks, struct bdev_lock, drain.link)) &&
	     choose_index(core, lock);) {
		list_remove(&lock->drain.link);
		core->locks[lock->index] = lock;
		for_each_reactor(&lock->drain.iter, lock_on_reactor, lock->origin, finish_lock);
	}
}

static void queue_lock(struct message *message)
{
	struct bdev_lock *lock = container_of(message, struct bdev_lock, message);
	struct bdev_core *core = lock->drain.bdev->core;

	list_append(&core->waiting_locks, &lock->drain.link);
	grant_waiting(core);
}

static void request_lock(struct bdev *bdev, struct bdev_lock *lock)
{
	lock->drain = (struct bdev_drain){ .bdev = bdev, .lock = lock };
	reactor_send(runtime_reactor(0), &lock->message, queue_lock);
}

void bdev_lock_range(struct bdev *bdev, struct bdev_lock *lock, uint64_t block, uint64_t block_count,
		     struct reactor *origin, void (*locked)(struct bdev_lock *lock))
{
	*lock = (struct bdev_lock){ .block = block,
				    .block_count = MIN(block_count, UINT64_MAX - block),
				    .origin = origin,
				    .done = locked };
	request_lock(bdev, lock);
}

void bdev_quiesce(struct bdev *bdev, struct bdev_lock *lock, struct reactor *origin,
		  void (*quiesced)(struct bdev_lock *lock))
{
	*lock = (struct bdev_lock){
		.block_count = UINT64_MAX, .holds_all_io = true, .origin = origin, .done = quiesced
	};
	request_lock(bdev, lock);
}

/* Unlocking */

static void unlock_on_reactor(struct reactor_iter *iter, struct reactor *reactor)
{
	struct bdev_channel *channel = set_in_force(lock_of(iter), reactor, false);
	struct list held = LIST_INITIALIZER(held);

	if (channel)
		list_append_all(&held, &channel->core->locked_out);
	for (struct bdev_io *io; (io = list_pop(&held, struct bdev_io, link));) {
		io->scratch.number &= ~bit_of(lock_of(iter));
		if (io->scratch.number)
			list_append(&channel->core->locked_out, &io->link);
		else
			start(io);
	}
	for_each_reactor_continue(iter);
}

static void report_unlocked(struct message *message)
{
	struct bdev_lock *lock = container_of(message, struct bdev_lock, message);

	lock->done(lock);
}

/* Only now does no reactor read the entry any more. */
static void finish_unlock(struct reactor_iter *iter)
{
	struct bdev_lock *lock = lock_of(iter);
	struct bdev_core *core = lock->drain.bdev->core;

	core->locks[lock->index] = NULL;
	grant_waiting(core);
	reactor_send(lock->origin, &lock->message, report_unlocked);
}

void bdev_unlock(struct bdev_lock *lock, void (*unlocked)(struct bdev_lock *lock))
{
	lock->done = unlocked;
	for_each_reactor(&lock->drain.iter, unlock_on_reactor, runtime_reactor(0), finish_unlock);
}
