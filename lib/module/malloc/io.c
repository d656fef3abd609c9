/*
 * A RAM disk's I/O. Reads and writes are copies on the reactor. Commands without data take turns there, or go
 * to a worker if they are long. Sequence locks keep each block whole, and a reactor never waits for one.
 */
#include "module/malloc/disk.h"

#include <sched.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "env/env.h"

#define MAX_INLINE_LENGTH (128 * KIB)
#define TURN_LENGTH (128 * KIB)
#define LEAST_TURN_CHARGE (4 * KIB)
#define PREFETCH_LENGTH (4 * KIB) /* Further on, the processor has seen the pattern. */

/* A larger disk does not fit the processor's cache, so its writes go past that. */
#define MAX_CACHED_SIZE (32 * MIB)

/* So that a transparent hugepage goes as a whole, and what goes at once is all shared or all private. */
#define GIVE_BACK_SIZE ENV_CHUNK_UNIT

struct ram_channel {
	struct list waiting; /* For the end of the loop pass. */
	struct task run;
	struct list backlog; /* Commands without data. */
	struct task turn;
};

static struct ram_disk *disk_of(const struct bdev_io *io)
{
	return container_of(io->channel->bdev, struct ram_disk, bdev);
}

static char *data_of(const struct bdev_io *io)
{
	return disk_of(io)->memory + bdev_io_offset(io);
}

static bool writes_past_cache(const struct bdev_io *io)
{
	return IOV_HAS_NONTEMPORAL && io->type == BDEV_IO_WRITE && disk_of(io)->size > MAX_CACHED_SIZE;
}

/* Looks first, because reading a page that was never written does not make it resident. */
static void clear(char *data, size_t length)
{
	if (length > 0 && (data[0] != 0 || memcmp(data, data + 1, length - 1) != 0))
		memset(data, 0, length);
}

static void clear_and_give_back(char *data, size_t length, bool is_shared)
{
	size_t page = (size_t)sysconf(_SC_PAGESIZE);
	size_t head = MIN(-(uintptr_t)data % page, length);
	size_t middle = (length - head) / page * page;

	if (madvise(data + head, middle, is_shared ? MADV_REMOVE : MADV_DONTNEED) < 0)
		middle = 0;
	clear(data, head);
	clear(data + head + middle, length - head - middle);
}

static _Atomic uint32_t *sequence_of(struct ram_disk *disk, uint64_t offset)
{
	return &disk->sequences[offset / STRIPE_SIZE % STRIPES];
}

static bool try_lock(_Atomic uint32_t *sequence)
{
	uint32_t even = atomic_load_explicit(sequence, memory_order_relaxed) & ~1U;

	if (!atomic_compare_exchange_strong(sequence, &even, even + 1))
		return false;
	atomic_thread_fence(memory_order_release);
	return true;
}

static void unlock(_Atomic uint32_t *sequence)
{
	atomic_store_explicit(sequence, atomic_load_explicit(sequence, memory_order_relaxed) + 1,
			      memory_order_release);
}

/* Writes nothing that another core reads. False if the copy may be torn. */
static bool read_without_lock(const _Atomic uint32_t *sequence, struct iov_cursor cursor, const char *data,
			      size_t length)
{
	uint32_t before = atomic_load_explicit(sequence, memory_order_acquire);

	if (before & 1)
		return false;
	iov_scatter(&cursor, data, length);
	atomic_thread_fence(memory_order_acquire);
	return atomic_load_explicit(sequence, memory_order_relaxed) == before;
}

/* Does the I/O's next bytes, as far as their stripe goes. Returns how many; 0 if the stripe is locked. */
static size_t try_stripe(const struct bdev_io *io, uint64_t done)
{
	struct ram_disk *disk = disk_of(io);
	uint64_t offset = bdev_io_offset(io) + done;
	uint64_t source = io->type == BDEV_IO_COPY ? io->source_block * disk->bdev.block_size + done : offset;
	size_t length =
		MIN(bdev_io_length(io) - done, STRIPE_SIZE - MAX(offset % STRIPE_SIZE, source % STRIPE_SIZE));
	_Atomic uint32_t *sequence = sequence_of(disk, offset);
	_Atomic uint32_t *source_sequence = sequence_of(disk, source);
	struct iov_cursor cursor = { io->iov, done };
	char *data = disk->memory + offset;

	/* A read that a write has disturbed takes the lock, since more writes could starve it. */
	if (io->type == BDEV_IO_READ && likely(read_without_lock(sequence, cursor, data, length)))
		return length;
	if (!try_lock(sequence))
		return 0;
	if (io->type == BDEV_IO_READ) {
		iov_scatter(&cursor, data, length);
	} else if (writes_past_cache(io)) {
		iov_gather_nontemporal(&cursor, data, length);
	} else if (io->type == BDEV_IO_WRITE) {
		iov_gather(&cursor, data, length);
	} else if (io->type != BDEV_IO_COPY) {
		clear(data, length);
	} else if (source_sequence == sequence) {
		memcpy(data, disk->memory + source, length);
	} else if (try_lock(source_sequence)) {
		memcpy(data, disk->memory + source, length);
		unlock(source_sequence);
	} else {
		length = 0;
	}
	unlock(sequence);
	return length;
}

/* Within one GIVE_BACK_SIZE. Only here does a holder wait for further locks, and it takes them in their
 * order. */
void malloc_lock_range(struct ram_disk *disk, uint64_t offset, size_t length)
{
	for (uint64_t stripe = offset - offset % STRIPE_SIZE; stripe < offset + length;
	     stripe += STRIPE_SIZE) {
		while (!try_lock(sequence_of(disk, stripe)))
			sched_yield();
	}
}

void malloc_unlock_range(struct ram_disk *disk, uint64_t offset, size_t length)
{
	for (uint64_t stripe = offset - offset % STRIPE_SIZE; stripe < offset + length; stripe += STRIPE_SIZE)
		unlock(sequence_of(disk, stripe));
}

static size_t give_back_next(const struct bdev_io *io, uint64_t done)
{
	struct ram_disk *disk = disk_of(io);
	uint64_t offset = bdev_io_offset(io) + done;
	size_t length = MIN(bdev_io_length(io) - done, GIVE_BACK_SIZE - offset % GIVE_BACK_SIZE);

	malloc_lock_range(disk, offset, length);
	clear_and_give_back(disk->memory + offset, length, offset < disk->shared_size);
	malloc_unlock_range(disk, offset, length);
	return length;
}

int malloc_run_on_worker(struct bdev_io *io)
{
	for (uint64_t done = 0; done < bdev_io_length(io);) {
		size_t length = io->type == BDEV_IO_COPY ? try_stripe(io, done) : give_back_next(io, done);

		if (length == 0)
			sched_yield();
		done += length;
	}
	return 0;
}

static void prefetch(const struct bdev_io *io)
{
	const char *data = data_of(io);
	size_t length = MIN(bdev_io_length(io), PREFETCH_LENGTH);

	for (size_t offset = 0; offset < length; offset += CACHE_LINE)
		__builtin_prefetch(data + offset, 0, 2);
}

/* Returns false if it has met a lock. `scratch` counts the bytes that are done. */
static bool run_inline(struct bdev_io *io)
{
	while (io->scratch.number < bdev_io_length(io)) {
		size_t length = try_stripe(io, io->scratch.number);

		if (unlikely(length == 0))
			return false;
		io->scratch.number += length;
	}
	return true;
}

/* A random block is never in the cache, so each is fetched while the one before it is copied. */
static void run_waiting(struct task *task)
{
	struct ram_channel *own = container_of(task, struct ram_channel, run);
	struct list due = LIST_INITIALIZER(due);

	list_append_all(&due, &own->waiting);
	for (struct bdev_io *io; (io = list_pop(&due, struct bdev_io, link));) {
		const struct bdev_io *next = list_first(&due, struct bdev_io, link);

		if (next && !writes_past_cache(next))
			prefetch(next);
		if (likely(run_inline(io))) {
			bdev_io_complete(io, NVME_STATUS_SUCCESS);
			continue;
		}
		list_append(&own->waiting, &io->link);
		reactor_defer(io->channel->reactor, task);
	}
}

/* A front end's turns count the data that it moves, so they do not bound these, nor their many ranges. */
static void take_turn(struct task *task)
{
	struct ram_channel *own = container_of(task, struct ram_channel, turn);
	uint64_t charged = 0;

	for (struct bdev_io *io; (io = list_first(&own->backlog, struct bdev_io, link));) {
		if (charged >= TURN_LENGTH || !run_inline(io)) {
			reactor_request_turn(io->channel->reactor, task);
			return;
		}
		charged += MAX(bdev_io_length(io), LEAST_TURN_CHARGE);
		list_remove(&io->link);
		bdev_io_complete(io, NVME_STATUS_SUCCESS);
	}
}

static void malloc_submit(void *state, struct bdev_io *io)
{
	struct ram_channel *own = state;

	if (likely(io->type == BDEV_IO_READ || io->type == BDEV_IO_WRITE)) {
		list_append(&own->waiting, &io->link);
		reactor_defer(io->channel->reactor, &own->run);
	} else if (bdev_io_length(io) > MAX_INLINE_LENGTH) {
		bdev_offload(&disk_of(io)->offload, io);
	} else {
		list_append(&own->backlog, &io->link);
		reactor_request_turn(io->channel->reactor, &own->turn);
	}
}

static int malloc_open_channel(void *user, struct bdev_channel *channel, void **state)
{
	struct ram_channel *own = *state;

	list_init(&own->waiting);
	own->run.run = run_waiting;
	list_init(&own->backlog);
	own->turn.run = take_turn;
	return 0;
}

const struct bdev_module malloc_module = {
	.name = "malloc",
	.product_name = "Malloc disk",
	.ops.state_size = sizeof(struct ram_channel),
	.ops.open_channel = malloc_open_channel,
	.ops.submit = malloc_submit,
	.ops.destroy = malloc_destroy,
};
