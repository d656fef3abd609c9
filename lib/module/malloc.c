/*
 * The RAM disk and its methods. Reads and writes are copies on the reactor. Commands without data take turns
 * there, or go to a worker if they are long. Sequence locks keep each block whole, and a reactor never waits
 * for one.
 */
#include "module/malloc.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "bdev/offload.h"
#include "control/bdev_kind.h"
#include "control/methods/params.h"
#include "control/module.h"
#include "control/object.h"
#include "control/result.h"
#include "env/env.h"
#include "env/shareable.h"
#include "reactor/runtime.h"
#include "util/handover.h"
#include "util/log.h"

#define MAX_INLINE_LENGTH (128 * KIB)
#define TURN_LENGTH (128 * KIB)
#define LEAST_TURN_CHARGE (4 * KIB)
/* Giving pages back holds a lock that page faults on the reactors may need. */
#define MAX_WORKER_LENGTH (32 * MIB)
#define PREFETCH_LENGTH (4 * KIB) /* Further on, the processor has seen the pattern. */

/* A stripe holds whole blocks of any size. Its lock also serves the stripes a multiple of STRIPES away. */
#define STRIPE_SIZE (64 * KIB)
#define STRIPES 1024U
/* So that a transparent hugepage goes as a whole, and what goes at once is all shared or all private. */
#define GIVE_BACK_SIZE ENV_CHUNK_UNIT

struct ram_disk {
	struct bdev bdev;
	char *memory;
	size_t size;
	struct bdev_offload offload;

	/* For an upgrade its memory moves into a file, from the start on, and afterwards back. */
	int shared_fd;
	_Atomic size_t shared_size; /* It changes only under the locks of the unit at that offset. */
	struct work conversion;
	struct list conversion_link;
	bool is_converting;
	bool converts_to_shared;
	int conversion_result;
	bool is_handed_over;

	_Atomic uint32_t sequences[STRIPES]; /* Odd while the stripe is locked. */
};

struct ram_channel {
	struct list waiting; /* For the end of the loop pass. */
	struct task run;
	struct list backlog; /* Commands without data. */
	struct task turn;
};

static _Atomic uint64_t total_size;

static struct ram_disk *disk_of(const struct bdev_io *io)
{
	return container_of(io->channel->bdev, struct ram_disk, bdev);
}

static char *data_of(const struct bdev_io *io)
{
	return disk_of(io)->memory + bdev_io_offset(io);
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
static void lock_range(struct ram_disk *disk, uint64_t offset, size_t length)
{
	for (uint64_t stripe = offset - offset % STRIPE_SIZE; stripe < offset + length;
	     stripe += STRIPE_SIZE) {
		while (!try_lock(sequence_of(disk, stripe)))
			sched_yield();
	}
}

static void unlock_range(struct ram_disk *disk, uint64_t offset, size_t length)
{
	for (uint64_t stripe = offset - offset % STRIPE_SIZE; stripe < offset + length; stripe += STRIPE_SIZE)
		unlock(sequence_of(disk, stripe));
}

static size_t give_back_next(const struct bdev_io *io, uint64_t done)
{
	struct ram_disk *disk = disk_of(io);
	uint64_t offset = bdev_io_offset(io) + done;
	size_t length = MIN(bdev_io_length(io) - done, GIVE_BACK_SIZE - offset % GIVE_BACK_SIZE);

	lock_range(disk, offset, length);
	clear_and_give_back(disk->memory + offset, length, offset < disk->shared_size);
	unlock_range(disk, offset, length);
	return length;
}

static int run_on_worker(struct bdev_io *io)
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

		if (next)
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

static void malloc_destroy(void *user)
{
	struct ram_disk *disk = user;

	/* Hosts are waiting, and the process is about to end. */
	if (!disk->is_handed_over)
		env_unmap(disk->memory, disk->size);
	if (disk->shared_fd >= 0)
		close(disk->shared_fd);
	total_size -= disk->size;
}

static const struct bdev_module malloc_module = {
	.name = "malloc",
	.product_name = "Malloc disk",
	.ops.state_size = sizeof(struct ram_channel),
	.ops.open_channel = malloc_open_channel,
	.ops.submit = malloc_submit,
	.ops.destroy = malloc_destroy,
};

static int check_options(const struct bdev_malloc_options *options, const char *name, struct error *error)
{
	/* What an earlier process has held fits. */
	uint64_t memory =
		handover_find(&handover_incoming, "ram-disk %s", name) ? UINT64_MAX : env_memory_size();
	uint64_t taken = total_size;
	char node[PATH_MAX];

	if (bdev_check_name(name, error) < 0 || bdev_check_block_size(name, options->block_size, error) < 0)
		return error->code;
	if (options->block_count == 0)
		return error_set(error, -EINVAL, "bdev '%s': num_blocks must be at least 1", name);
	if (options->block_count > (memory - MIN(memory, taken)) / options->block_size)
		return error_set(error, -ENOMEM,
				 "bdev '%s': %" PRIu64 " blocks of %u bytes do not fit: there are %" PRIu64
				 " MiB of memory, and other RAM disks have %" PRIu64
				 " MiB; choose a smaller size, or a file",
				 name, options->block_count, options->block_size, memory / MIB, taken / MIB);
	snprintf(node, sizeof(node), "/sys/devices/system/node/node%d", options->numa_node);
	if (options->numa_node != ENV_ANY_NODE && options->numa_node != 0 && access(node, F_OK) < 0)
		return error_set(error, -EINVAL, "bdev '%s': there is no NUMA node %d; -1 stands for any",
				 name, options->numa_node);
	return 0;
}

static void init_bdev(struct bdev *bdev, const struct bdev_malloc_options *options)
{
	static uint32_t count;
	uint32_t longest = (uint32_t)(MAX_WORKER_LENGTH / options->block_size);

	*bdev = (struct bdev){
		.user = bdev,
		.uuid = options->uuid,
		.is_recreated_empty = options->is_recreated_empty,
		.ram_disk_number = ++count,
		.block_size = options->block_size,
		.physical_block_size = options->physical_block_size,
		.block_count = options->block_count,
		.numa_node = options->numa_node,
		.io_types = BDEV_IO_BIT(BDEV_IO_READ) | BDEV_IO_BIT(BDEV_IO_WRITE) |
			    BDEV_IO_BIT(BDEV_IO_WRITE_ZEROES) | BDEV_IO_BIT(BDEV_IO_UNMAP) |
			    BDEV_IO_BIT(BDEV_IO_COPY),
		.unmapped_reads_zeros = true,
		.is_in_memory = true,
		.limits.boundary = options->optimal_io_boundary,
		.limits.max_blocks = { [BDEV_IO_WRITE_ZEROES] = longest,
				       [BDEV_IO_UNMAP] = longest,
				       [BDEV_IO_COPY] = longest },
	};
}

int bdev_malloc_create(const struct bdev_malloc_options *options, struct bdev **created, struct error *error)
{
	const char *name = options->name;

	if (check_options(options, name, error) < 0)
		return error->code;

	struct ram_disk *disk = calloc(1, sizeof(*disk));

	if (!disk)
		return error_set_errno(error, -ENOMEM, "bdev '%s'", name);
	init_bdev(&disk->bdev, options);
	bdev_offload_init(&disk->offload, 2, run_on_worker, bdev_io_complete_errno);
	disk->size = options->block_count * options->block_size;
	disk->shared_fd = handover_take_descriptor(handover_find(&handover_incoming, "ram-disk %s", name));
	disk->bdev.is_blank = disk->shared_fd < 0;
	disk->shared_size = disk->shared_fd < 0 ? 0 : ROUND_UP(disk->size, ENV_CHUNK_UNIT);
	if (disk->shared_fd >= 0)
		disk->memory = env_share_map(disk->shared_fd, disk->size);
	else if (!handover_find(&handover_incoming, "ram-disk %s", name))
		disk->memory = env_map(disk->size, options->numa_node);

	int result = disk->memory ? bdev_register(&disk->bdev, &malloc_module, name, NULL, error)
				  : error_set_errno(error, -ENOMEM, "bdev '%s': cannot map its memory", name);

	if (result < 0) {
		if (disk->memory)
			env_unmap(disk->memory, disk->size);
		if (disk->shared_fd >= 0)
			close(disk->shared_fd);
		free(disk);
		return result;
	}
	total_size += disk->size;
	*created = &disk->bdev;
	return 0;
}

/* Upgrades */

#define UNITS_PER_WORK 16
#define CONVERSIONS_AT_ONCE 2

/* The hosts first catch up on the pause. */
#define UNSHARE_DELAY (500 * MILLISECOND)

static struct {
	bool is_wanted;
	bool is_last;
	unsigned int converting; /* With those that wait. */
	unsigned int on_workers;
	struct list waiting;
	struct timer unshare;
	done_fn *done;
	void *context;
} sharing = { .waiting = LIST_INITIALIZER(sharing.waiting) };

#define for_each_disk(disk) \
	for (struct ram_disk *disk = next_disk(bdev_first()); disk; disk = next_disk(bdev_next(&disk->bdev)))

static struct ram_disk *next_disk(struct bdev *bdev)
{
	while (bdev && bdev->module != &malloc_module)
		bdev = bdev_next(bdev);
	return bdev ? container_of(bdev, struct ram_disk, bdev) : NULL;
}

static bool is_converted(const struct ram_disk *disk, bool to_shared)
{
	return to_shared ? disk->shared_size >= disk->size : disk->shared_size == 0;
}

static void convert_on_worker(struct work *work)
{
	struct ram_disk *disk = container_of(work, struct ram_disk, conversion);
	bool to_shared = disk->converts_to_shared;
	int result = 0;

	for (int i = 0; i < UNITS_PER_WORK && result == 0 && !is_converted(disk, to_shared); i++) {
		size_t offset = disk->shared_size - (to_shared ? 0 : ENV_CHUNK_UNIT);

		lock_range(disk, offset, ENV_CHUNK_UNIT);
		result = to_shared ? env_share_unit(disk->memory, offset, disk->shared_fd)
				   : env_unshare_unit(disk->memory, offset, disk->shared_fd,
						      disk->bdev.numa_node);
		if (result == 0)
			disk->shared_size = offset + (to_shared ? ENV_CHUNK_UNIT : 0);
		unlock_range(disk, offset, ENV_CHUNK_UNIT);
	}
	disk->conversion_result = result;
}

static void report_sharing(const struct error *error)
{
	done_fn *done = sharing.done;

	if (!done || (!error && sharing.converting > 0))
		return;
	sharing.done = NULL;
	if (!error && sharing.is_last) {
		for_each_disk(disk) {
			disk->is_handed_over = true;
			handover_add_descriptor(
				&handover_outgoing,
				handover_add(&handover_outgoing, NULL, 0, "ram-disk %s", disk->bdev.name),
				disk->shared_fd);
		}
	}
	done(sharing.context, error);
}

static void fail_conversion(const struct ram_disk *disk, int code)
{
	struct error error;

	error_format_errno(&error, code, "bdev '%s': cannot move its memory for an upgrade", disk->bdev.name);
	log_limited(LOG_LEVEL_WARNING, "%s", error.message);
	report_sharing(&error);
}

static void convert(struct ram_disk *disk);
static void start_conversions(void);

static void converted(struct work *work)
{
	struct ram_disk *disk = container_of(work, struct ram_disk, conversion);

	disk->is_converting = false;
	sharing.converting--;
	sharing.on_workers--;
	if (disk->conversion_result < 0)
		fail_conversion(disk, disk->conversion_result);
	if (!bdev_is_deleted(&disk->bdev) &&
	    (disk->conversion_result == 0 || disk->converts_to_shared != sharing.is_wanted))
		convert(disk);
	bdev_put(&disk->bdev);
	start_conversions();
	report_sharing(NULL);
}

static void start_conversions(void)
{
	struct ram_disk *disk;

	while (sharing.on_workers < CONVERSIONS_AT_ONCE &&
	       (disk = list_pop(&sharing.waiting, struct ram_disk, conversion_link))) {
		sharing.on_workers++;
		work_submit(runtime_control(), &disk->conversion, convert_on_worker, converted);
	}
}

static void convert(struct ram_disk *disk)
{
	if (disk->is_converting)
		return;
	if (!sharing.is_wanted && disk->shared_size == 0 && disk->shared_fd >= 0) {
		close(disk->shared_fd);
		disk->shared_fd = -1;
	}
	if (is_converted(disk, sharing.is_wanted))
		return;
	if (disk->shared_fd < 0 && (disk->shared_fd = env_share_open(disk->size)) < 0) {
		fail_conversion(disk, disk->shared_fd);
		return;
	}
	disk->is_converting = true;
	disk->converts_to_shared = sharing.is_wanted;
	sharing.converting++;
	bdev_get(&disk->bdev);
	list_append(&sharing.waiting, &disk->conversion_link);
	start_conversions();
}

static void prepare_upgrade(bool is_last, done_fn *done, void *context)
{
	timer_stop(&sharing.unshare);
	sharing.is_wanted = true;
	sharing.is_last = is_last;
	sharing.done = done;
	sharing.context = context;
	for_each_disk(disk)
		convert(disk);
	report_sharing(NULL);
}

static void unshare_all(struct timer *timer)
{
	for_each_disk(disk)
		convert(disk);
}

static void upgrade_ended(void)
{
	sharing.is_wanted = false;
	sharing.done = NULL;
	for_each_disk(disk)
		disk->is_handed_over = false;
	reactor_start_timer(runtime_control(), &sharing.unshare, UNSHARE_DELAY, unshare_all);
}

/* Methods */

/* The name is chosen here, since the name of a pending bdev must be skipped too. */
static int make_malloc_key(struct call *call)
{
	static unsigned int next_number;
	char name[32];

	if (json_object_get(call->params, "name"))
		return bdev_kind_make_key(call);
	do {
		snprintf(name, sizeof(name), "Malloc%u", next_number++);
		call_set_key(call, BDEV_KEY "%s", name);
	} while (object_saved_params(call->key) || bdev_find(name));
	put_string(call->params, "name", name);
	return 0;
}

/* A generated UUID is not saved: a host must not take the next, empty disk for this one. */
static int create_malloc(struct call *call)
{
	struct bdev_malloc_options options = {
		.name = call_string(call, "name"),
		.block_count = (uint64_t)call_number(call, "num_blocks"),
		.block_size = (uint32_t)call_number(call, "block_size"),
		.physical_block_size = (uint32_t)call_number(call, "physical_block_size"),
		.optimal_io_boundary = (uint32_t)call_number(call, "optimal_io_boundary"),
		.numa_node = (int)call_number(call, "numa_id"),
		.is_recreated_empty =
			call->is_restoring || call->is_from_file || call_boolean(call, "renew_identifiers"),
	};
	struct bdev *bdev;

	json_object_del(call->saved, "renew_identifiers");
	if (param_uuid(call->params, "uuid", &options.uuid, &call->error) < 0 ||
	    bdev_malloc_create(&options, &bdev, &call->error) < 0)
		return call->error.code;
	return call_return(call, json_string(options.name));
}

static const struct object_kind malloc_kind = { BDEV_KIND(&malloc_module), .make_key = make_malloc_key,
						.holds_data = true };

static const struct handler handlers[] = {
	{ "bdev_malloc_create", EFFECT_CREATE, &malloc_kind, .run = create_malloc, .dry_run = create_malloc },
	{ "bdev_malloc_delete", EFFECT_DELETE, .kind = &malloc_kind },
	{ 0 },
};

/* table.c finds it by the name in lib/meson.build. */
struct module module_malloc = { .handlers = handlers,
				.prepare_upgrade = prepare_upgrade,
				.upgrade_ended = upgrade_ended };
