/*
 * A mirror's I/O, on a reactor. The block layer keeps overlapping I/O apart, so the members see writes in one
 * order, and a read can rewrite its blocks.
 *
 * A member that hangs keeps the buffer that it was given. So unless all members are in memory, data passes
 * through a buffer of the mirror's own, which is left to that member when the host's I/O goes on without it.
 */
#include "module/raid/array.h"

#include <errno.h>
#include <stdlib.h>

#include "util/log.h"

#define BUFFER_ALIGNMENT (4 * KIB)
#define MAX_FREE 256
#define MAX_FAILED_READS 16		       /* In a row on one reactor. Then the member is dropped. */
#define REMEASURE_INTERVAL (100 * MILLISECOND) /* A slow member gets a read this often. */

struct mirror_child {
	struct bdev_io io;
	struct mirror_io *mirror_io;
	struct raid_disk *disk;
};

/* Each mask has a bit for a slot. */
struct mirror_progress {
	struct bdev_io *parent; /* NULL once it is left to members that hang. */
	bool is_writing;	/* A read writes when it repairs. */
	bool mends;		/* The write has bad blocks. */
	uint32_t wanted;	/* The members that a write is for. */
	uint32_t succeeded;
	uint32_t failed;
	enum nvme_status status; /* Of the last failure. */
};

struct mirror_io {
	struct list link;
	struct raid_channel *channel;
	struct mirror_progress progress;
	uint32_t pending;
	bool is_bounced;
	uint64_t since;
	struct iovec bounce;
	size_t capacity;
	struct raid_request request;
	struct mirror_child children[];
};

static void step_ended(struct mirror_io *io);

static bool has_data(const struct bdev_io *parent)
{
	return parent->type == BDEV_IO_READ || parent->type == BDEV_IO_WRITE;
}

static uint32_t all_members(const struct raid *array)
{
	return UINT32_MAX >> (32 - array->options.member_count);
}

static bool has_bad_block(const struct raid *array, const struct bdev_io *parent)
{
	return unlikely(atomic_load_explicit(&array->bad_entries, memory_order_relaxed)) &&
	       raid_find_bad_block(array, parent->block, parent->block_count);
}

static void destroy(struct mirror_io *io)
{
	free(io->bounce.iov_base);
	free(io);
}

static OUT_OF_LINE bool grow_bounce(struct mirror_io *io, size_t length)
{
	free(io->bounce.iov_base);
	io->bounce.iov_base = aligned_alloc(BUFFER_ALIGNMENT, ROUND_UP(length, BUFFER_ALIGNMENT));
	io->capacity = io->bounce.iov_base ? ROUND_UP(length, BUFFER_ALIGNMENT) : 0;
	return io->bounce.iov_base;
}

/* NULL if there is no memory. */
static struct mirror_io *get(struct raid_channel *channel, struct bdev_io *parent)
{
	struct mirror_io *io = list_pop(&channel->free, struct mirror_io, link);

	if (likely(io))
		channel->free_count--;
	else
		io = calloc(1, sizeof(*io) + channel->array->options.member_count * sizeof(io->children[0]));
	if (unlikely(!io))
		return NULL;
	io->channel = channel;
	io->progress = (struct mirror_progress){ .parent = parent };
	io->is_bounced =
		has_data(parent) && atomic_load_explicit(&channel->array->bounces, memory_order_relaxed);
	if (!io->is_bounced)
		return io;
	io->bounce.iov_len = bdev_io_length(parent);
	if (likely(io->bounce.iov_len <= io->capacity) || grow_bounce(io, io->bounce.iov_len))
		return io;
	destroy(io);
	return NULL;
}

static void put(struct mirror_io *io)
{
	struct raid_channel *channel = io->channel;

	if (unlikely(channel->free_count >= MAX_FREE)) {
		destroy(io);
		return;
	}
	channel->free_count++;
	list_prepend(&channel->free, &io->link);
}

static void complete(struct mirror_io *io, enum nvme_status status)
{
	bdev_io_complete(io->progress.parent, status);
	put(io);
}

/* Members that hang */

/* Goes on in a new mirror_io, if all that it still waits for has been dropped. */
static void abandon_if_dropped(struct mirror_io *io)
{
	if (!io->is_bounced && has_data(io->progress.parent))
		return;
	for (uint32_t left = io->pending; left; left &= left - 1) {
		if (!io->children[__builtin_ctz(left)].disk->is_dropped)
			return;
	}

	struct mirror_io *successor = get(io->channel, io->progress.parent);

	if (!successor)
		return;
	successor->progress = io->progress;
	successor->progress.status = NVME_STATUS_INTERNAL_ERROR;
	if (!io->progress.is_writing)
		successor->progress.failed |= io->pending;
	list_remove(&io->link);
	io->progress.parent = NULL;
	step_ended(successor);
}

void raid_mirror_reconfigure(void *state)
{
	struct raid_channel *channel = state;

	list_for_each_safe(struct mirror_io, io, &channel->active, link)
		abandon_if_dropped(io);
}

static void report_members(struct raid *array)
{
	if (!atomic_exchange(&array->reports_hang, true))
		reactor_send(runtime_control(), &array->hang_report, raid_note_hang);
}

static void check_for_hangs(struct timer *timer)
{
	struct raid_channel *channel = container_of(timer, struct raid_channel, watchdog);
	struct raid *array = channel->array;
	uint64_t limit = array->timeout;
	bool has_hung = false;

	raid_mirror_reconfigure(channel);
	list_for_each(struct mirror_io, io, &channel->active, link) {
		if (channel->reactor->now - io->since < limit)
			break;
		for (uint32_t left = io->pending; left; left &= left - 1)
			io->children[__builtin_ctz(left)].disk->exceeded_limit = limit;
		has_hung |= io->pending != 0;
	}
	if (has_hung)
		report_members(array);
	if (!list_is_empty(&channel->active))
		reactor_start_timer(channel->reactor, timer, array->timeout / 4, check_for_hangs);
}

/* Children */

static OUT_OF_LINE void note_failure(struct mirror_io *io, struct mirror_child *child,
				     enum nvme_status status)
{
	io->progress.failed |= RAID_BIT(child - io->children);
	io->progress.status = status;
	if (io->progress.is_writing)
		child->disk->has_failed_write = true;
}

static void child_done(struct bdev_io *child_io)
{
	struct mirror_child *child = container_of(child_io, struct mirror_child, io);
	struct mirror_io *io = child->mirror_io;
	uint32_t member = RAID_BIT(child - io->children);

	if (child_io->type == BDEV_IO_READ) {
		const struct reactor *reactor = child_io->channel->reactor;
		struct raid_disk_channel *own = &child->disk->channels[reactor->index];

		own->reads--;
		if (unlikely(own->failed_reads) && child_io->status == NVME_STATUS_SUCCESS)
			own->failed_reads = 0;
		own->latency = (3 * own->latency + (reactor->now - child_io->started)) / 4;
	}
	io->pending &= ~member;
	if (unlikely(!io->progress.parent)) {
		if (!io->pending)
			destroy(io);
		return;
	}
	if (likely(child_io->status == NVME_STATUS_SUCCESS))
		io->progress.succeeded |= member;
	else
		note_failure(io, child, child_io->status);
	if (!io->pending) {
		list_remove(&io->link);
		step_ended(io);
	} else if (unlikely(io->pending & ~io->channel->array->write_members)) {
		abandon_if_dropped(io);
	}
}

static void describe_child(const struct mirror_io *io, const struct bdev *member, struct bdev_io *child)
{
	const struct bdev_io *parent = io->progress.parent;
	const struct bdev *mirror = parent->channel->bdev;
	bool repairs = parent->type == BDEV_IO_READ && io->progress.is_writing;

	child->type = repairs ? BDEV_IO_WRITE : parent->type;
	child->flags = parent->flags;
	child->block = parent->block + io->channel->array->record.data_offset;
	child->block_count = parent->block_count;
	child->iov = io->is_bounced ? &io->bounce : parent->iov;
	child->iov_count = io->is_bounced ? 1 : parent->iov_count;
	child->done = child_done;
	/* A member that came later may have a cache of which hosts were not told. */
	if (unlikely(member->write_cache && io->progress.is_writing &&
		     (repairs || io->progress.mends || !mirror->write_cache)))
		child->flags |= BDEV_IO_FUA;
	if (unlikely(child->type == BDEV_IO_UNMAP) &&
	    (!bdev_is_native(member, BDEV_IO_UNMAP) ||
	     (mirror->unmapped_reads_zeros && !member->unmapped_reads_zeros))) {
		child->type = BDEV_IO_WRITE_ZEROES;
		child->flags |= BDEV_IO_MAY_DEALLOCATE;
	}
}

/* The namespace has charged the command to its bdev's rate limits. */
static OUT_OF_LINE int submit_for_move(const struct raid *array, struct bdev_channel *channel,
				       struct bdev_io *child)
{
	if (array->is_cut_off)
		return -ENODEV;
	return array->owns_member_lock ? bdev_submit_locked(channel, child)
				       : bdev_submit_past_limits(channel, child);
}

static void submit_child(struct mirror_io *io, uint32_t slot, struct raid_disk *disk)
{
	struct mirror_child *child = &io->children[slot];
	struct raid_disk_channel *own = &disk->channels[io->channel->index];

	child->mirror_io = io;
	child->disk = disk;
	describe_child(io, disk->bdev, &child->io);

	int result = unlikely(io->channel->array->options.is_move)
			     ? submit_for_move(io->channel->array, own->channel, &child->io)
			     : bdev_submit(own->channel, &child->io);

	if (unlikely(result < 0)) {
		note_failure(io, child, bdev_status_from_errno(result, child->io.type));
		return;
	}
	io->pending |= RAID_BIT(slot);
	if (child->io.type == BDEV_IO_READ) {
		own->reads++;
		own->last_read = io->channel->reactor->now;
	}
}

static void wait_for_children(struct mirror_io *io)
{
	struct raid_channel *channel = io->channel;
	uint64_t timeout = channel->array->timeout;

	if (unlikely(!io->pending)) {
		step_ended(io);
		return;
	}
	io->since = channel->reactor->now;
	list_append(&channel->active, &io->link);
	if (unlikely(!timer_is_running(&channel->watchdog)) && timeout && channel->array->bounces)
		reactor_start_timer(channel->reactor, &channel->watchdog, timeout / 4, check_for_hangs);
}

/* Writes */

static void ask_control_thread(struct mirror_io *io, struct raid_request request,
			       void (*reply)(struct message *message))
{
	io->request = request;
	io->request.array = io->channel->array;
	io->request.reactor = io->channel->reactor;
	io->request.reply = reply;
	reactor_send(runtime_control(), &io->request.message, raid_take_request);
}

static void write_to(struct mirror_io *io, uint32_t wanted)
{
	struct raid *array = io->channel->array;

	io->progress = (struct mirror_progress){ .parent = io->progress.parent,
						 .is_writing = true,
						 .mends = io->progress.mends,
						 .wanted = wanted };
	for (uint32_t left = wanted & array->write_members; left; left &= left - 1) {
		uint32_t slot = (uint32_t)__builtin_ctz(left);
		struct raid_disk *disk = array->members[slot].disk;

		if (likely(disk))
			submit_child(io, slot, disk);
	}
	wait_for_children(io);
}

static void finish_write(struct mirror_io *io, bool is_refused)
{
	const struct bdev_io *parent = io->progress.parent;

	if (parent->type != BDEV_IO_FLUSH && (io->progress.wanted & ~io->progress.succeeded))
		raid_mark_missed(io->channel->array, parent->block, parent->block_count);
	complete(io, is_refused && parent->type != BDEV_IO_READ ? io->request.status : NVME_STATUS_SUCCESS);
}

static void loss_recorded(struct message *message)
{
	struct mirror_io *io = container_of(message, struct mirror_io, request.message);

	finish_write(io, io->request.is_refused);
}

static void write_ended(struct mirror_io *io)
{
	const struct mirror_progress *progress = &io->progress;
	uint32_t missed = progress->wanted & ~progress->succeeded;

	if (likely(!missed && !progress->mends))
		complete(io, NVME_STATUS_SUCCESS);
	else if (progress->failed || progress->mends || (missed & io->channel->array->recorded_members))
		ask_control_thread(
			io,
			(struct raid_request){ .failed = progress->failed,
					       .missed = missed,
					       .status = progress->status,
					       .rewritten_block = progress->parent->block,
					       .rewritten_count =
						       progress->mends ? progress->parent->block_count : 0 },
			loss_recorded);
	else
		finish_write(io, false);
}

/* Whether the saved record says that a write may be in flight there, and will go on saying so. */
static bool enter_region(_Atomic uint8_t *region)
{
	uint8_t state = atomic_load_explicit(region, memory_order_acquire);

	if (likely(state == RAID_REGION_ACTIVE))
		return true;
	return (state == RAID_REGION_IDLE &&
		atomic_compare_exchange_strong(region, &state, RAID_REGION_ACTIVE)) ||
	       state == RAID_REGION_ACTIVE;
}

static void regions_saved(struct message *message)
{
	struct mirror_io *io = container_of(message, struct mirror_io, request.message);
	struct raid_channel *channel = io->channel;
	struct bdev_io *parent = io->progress.parent;

	if (io->request.is_refused) {
		complete(io, io->request.status);
		return;
	}
	put(io);
	raid_mirror_submit(channel, parent);
}

static void start_write(struct mirror_io *io)
{
	const struct bdev_io *parent = io->progress.parent;
	struct raid *array = io->channel->array;
	uint32_t first = (uint32_t)(parent->block >> array->record.region_shift);
	uint32_t end =
		(uint32_t)((parent->block + parent->block_count - 1) >> array->record.region_shift) + 1;

	for (uint32_t region = first; region < end; region++) {
		if (unlikely(!enter_region(&array->regions[region])) && !array->options.is_move) {
			ask_control_thread(io,
					   (struct raid_request){ .first_region = first, .end_region = end },
					   regions_saved);
			return;
		}
	}
	if (io->is_bounced)
		iov_gather(&(struct iov_cursor){ parent->iov, 0 }, io->bounce.iov_base, io->bounce.iov_len);
	io->progress.mends = has_bad_block(array, parent);
	write_to(io, all_members(array));
}

/* Reads and seeks */

static bool is_unsynced(const struct raid *array, const struct bdev_io *parent)
{
	if (likely(!atomic_load_explicit(&array->is_resyncing, memory_order_acquire)))
		return false;
	for (uint64_t region = parent->block >> array->record.region_shift;
	     region <= (parent->block + parent->block_count - 1) >> array->record.region_shift; region++) {
		if (array->unsynced[region])
			return true;
	}
	return false;
}

/* The time that a read may take there. */
static uint64_t expected_wait(const struct raid_channel *channel, const struct raid_disk *disk)
{
	const struct raid_disk_channel *own = &disk->channels[channel->index];

	if (own->reads == 0 && channel->reactor->now - own->last_read > REMEASURE_INTERVAL)
		return 0;
	return (own->reads + 1) * (own->latency + MICROSECOND);
}

static void start_read(struct mirror_io *io)
{
	struct raid *array = io->channel->array;
	bool needs_first = is_unsynced(array, io->progress.parent);
	struct raid_disk *best = NULL;
	uint64_t best_wait = UINT64_MAX;
	uint32_t best_slot = 0;

	for (uint32_t left = array->read_members & ~io->progress.failed; left && !(best && needs_first);
	     left &= left - 1) {
		uint32_t slot = (uint32_t)__builtin_ctz(left);
		struct raid_disk *disk = array->members[slot].disk;
		uint64_t wait = likely(disk) ? expected_wait(io->channel, disk) : UINT64_MAX;

		if (wait < best_wait) {
			best = disk;
			best_wait = wait;
			best_slot = slot;
		}
	}
	/* Where the members may differ, what is read once must be read ever after, from any of them. */
	io->progress.wanted = needs_first ? all_members(array) & ~RAID_BIT(best_slot) : io->progress.failed;
	if (likely(best)) {
		submit_child(io, best_slot, best);
		wait_for_children(io);
	} else if (array->read_members & ~io->progress.failed) {
		/* The members have changed meanwhile. */
		raid_retry_later(io->channel, io->progress.parent);
		put(io);
	} else {
		complete(io, io->progress.status);
	}
}

/* A member that fails at once looks like the quickest, so it would get every read first. */
static OUT_OF_LINE void count_failed_reads(const struct mirror_io *io)
{
	struct raid *array = io->channel->array;

	for (uint32_t left = io->progress.failed; left; left &= left - 1) {
		struct raid_disk *disk = array->members[__builtin_ctz(left)].disk;
		struct raid_disk_channel *own = disk ? &disk->channels[io->channel->index] : NULL;

		if (own && ++own->failed_reads == MAX_FAILED_READS) {
			own->failed_reads = 0;
			disk->fails_reads = true;
			report_members(array);
		}
	}
}

static void read_ended(struct mirror_io *io)
{
	struct bdev_io *parent = io->progress.parent;
	struct raid *array = io->channel->array;

	if (unlikely(!io->progress.succeeded)) {
		start_read(io);
		return;
	}
	if (unlikely(parent->type != BDEV_IO_READ)) {
		parent->skipped_blocks =
			io->children[__builtin_ctz(io->progress.succeeded)].io.skipped_blocks;
		complete(io, NVME_STATUS_SUCCESS);
		return;
	}
	if (io->is_bounced)
		iov_scatter(&(struct iov_cursor){ parent->iov, 0 }, io->bounce.iov_base, io->bounce.iov_len);
	if (likely(!io->progress.wanted)) {
		complete(io, NVME_STATUS_SUCCESS);
		return;
	}
	if (io->progress.failed & array->write_members) {
		count_failed_reads(io);
		array->rewritten_reads++;
		log_limited(LOG_LEVEL_WARNING,
			    "array '%s' rewrites %u blocks at %llu, which a member could not read",
			    array->name, parent->block_count, (unsigned long long)parent->block);
	}
	write_to(io, io->progress.wanted);
}

static void step_ended(struct mirror_io *io)
{
	if (io->progress.is_writing)
		write_ended(io);
	else
		read_ended(io);
}

void raid_mirror_submit(void *state, struct bdev_io *parent)
{
	struct raid_channel *channel = state;
	struct mirror_io *io = get(channel, parent);

	if (unlikely(!io))
		raid_retry_later(channel, parent);
	else if (BDEV_IO_BIT(parent->type) & BDEV_WRITING_TYPES)
		start_write(io);
	else if (parent->type == BDEV_IO_FLUSH)
		write_to(io, all_members(channel->array));
	else if (parent->type == BDEV_IO_READ && has_bad_block(channel->array, parent))
		complete(io, NVME_STATUS_UNRECOVERED_READ_ERROR);
	else
		start_read(io);
}

void raid_mirror_close_channel(void *state)
{
	struct raid_channel *channel = state;

	timer_stop(&channel->watchdog);
	for (struct mirror_io *io; (io = list_pop(&channel->free, struct mirror_io, link));)
		destroy(io);
}
