/* The RAM disk. Reads and writes are copies on the reactor; long commands without data go to a worker. */
#include "bdev/module/malloc.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "bdev/offload.h"
#include "env/env.h"
#include "reactor/runtime.h"

#define MAX_INLINE_LENGTH (128 * KIB)
/* Giving pages back holds a lock that page faults on the reactors may need. */
#define MAX_WORKER_LENGTH (32 * MIB)
#define PREFETCH_LENGTH (4 * KIB) /* Further on, the processor has seen the pattern. */
#define PREFETCH_IN_PLACE 256	  /* The whole batch waits for the send, and more would crowd the cache. */

struct ram_disk {
	struct bdev bdev;
	size_t size;
	struct bdev_offload offload;
	struct work release;
};

struct ram_channel {
	struct bdev_channel channel;
	struct list waiting; /* For the end of the loop pass. */
	struct task run;
};

static uint64_t total_size;

static struct ram_disk *disk_of(const struct bdev_io *io)
{
	return container_of(io->channel->bdev, struct ram_disk, bdev);
}

static char *data_of(const struct bdev_io *io)
{
	return io->channel->bdev->memory + bdev_io_offset(io);
}

/* Looks first, because reading a page that was never written does not make it resident. */
static void clear(char *data, size_t length)
{
	if (length > 0 && (data[0] != 0 || memcmp(data, data + 1, length - 1) != 0))
		memset(data, 0, length);
}

static void clear_and_give_back(char *data, size_t length)
{
	size_t page = (size_t)sysconf(_SC_PAGESIZE);
	size_t head = MIN(-(uintptr_t)data % page, length);
	size_t middle = (length - head) / page * page;

	if (madvise(data + head, middle, MADV_DONTNEED) < 0)
		middle = 0;
	clear(data, head);
	clear(data + head + middle, length - head - middle);
}

static int run_without_data(struct bdev_io *io)
{
	const struct bdev *bdev = io->channel->bdev;
	char *data = data_of(io);
	size_t length = bdev_io_length(io);

	if (io->type == BDEV_IO_COPY)
		memcpy(data, bdev->memory + io->source_block * bdev->block_size, length);
	else if (length > MAX_INLINE_LENGTH)
		clear_and_give_back(data, length);
	else
		clear(data, length);
	return 0;
}

static bool is_in_place(const struct bdev_io *io)
{
	return io->type == BDEV_IO_READ && io->iov->iov_base == data_of(io);
}

static void prefetch(const struct bdev_io *io)
{
	const char *data = data_of(io);
	size_t length = MIN(bdev_io_length(io), is_in_place(io) ? PREFETCH_IN_PLACE : PREFETCH_LENGTH);

	for (size_t offset = 0; offset < length; offset += CACHE_LINE)
		__builtin_prefetch(data + offset, 0, 2);
}

static void run_inline(struct bdev_io *io)
{
	struct iov_cursor cursor = { io->iov, 0 };

	if (io->type == BDEV_IO_WRITE)
		iov_gather(&cursor, data_of(io), bdev_io_length(io));
	else if (io->type != BDEV_IO_READ)
		run_without_data(io);
	else if (!is_in_place(io))
		iov_scatter(&cursor, data_of(io), bdev_io_length(io));
	bdev_io_complete(io, NVME_STATUS_SUCCESS);
}

/* A random block is never in the cache, so each is fetched while the one before it is copied. */
static void run_waiting(struct task *task)
{
	struct ram_channel *own = container_of(task, struct ram_channel, run);

	for (struct bdev_io *io; (io = list_pop(&own->waiting, struct bdev_io, link));) {
		const struct bdev_io *next = list_first(&own->waiting, struct bdev_io, link);

		if (next)
			prefetch(next);
		run_inline(io);
	}
}

static void malloc_submit(struct bdev_channel *channel, struct bdev_io *io)
{
	struct ram_channel *own = container_of(channel, struct ram_channel, channel);

	if (io->type != BDEV_IO_READ && io->type != BDEV_IO_WRITE && bdev_io_length(io) > MAX_INLINE_LENGTH) {
		bdev_offload(&disk_of(io)->offload, io);
		return;
	}
	list_append(&own->waiting, &io->link);
	reactor_defer(channel->reactor, &own->run);
}

static int malloc_open_channel(struct bdev_channel *channel)
{
	struct ram_channel *own = container_of(channel, struct ram_channel, channel);

	list_init(&own->waiting);
	own->run.run = run_waiting;
	return 0;
}

static void release_memory(struct work *work)
{
	struct ram_disk *disk = container_of(work, struct ram_disk, release);

	env_unmap(disk->bdev.memory, disk->size);
}

static void memory_released(struct work *work)
{
	struct ram_disk *disk = container_of(work, struct ram_disk, release);

	total_size -= disk->size;
	bdev_destroyed(&disk->bdev);
	free(disk);
}

static void malloc_destroy(struct bdev *bdev)
{
	struct ram_disk *disk = container_of(bdev, struct ram_disk, bdev);

	work_submit(runtime_control(), &disk->release, release_memory, memory_released);
}

static const struct bdev_module malloc_module = {
	.name = "malloc",
	.product_name = "Malloc disk",
	.channel_size = sizeof(struct ram_channel),
	.open_channel = malloc_open_channel,
	.submit = malloc_submit,
	.destroy = malloc_destroy,
};

static int check_options(const struct bdev_malloc_options *options, const char *name, struct error *error)
{
	uint64_t memory = env_memory_size();
	char node[PATH_MAX];

	if (bdev_check_name(name, error) < 0 || bdev_check_block_size(name, options->block_size, error) < 0)
		return error->code;
	if (options->block_count == 0)
		return error_set(error, -EINVAL, "bdev '%s': num_blocks must be at least 1", name);
	if (options->block_count > (memory - MIN(memory, total_size)) / options->block_size)
		return error_set(error, -ENOMEM,
				 "bdev '%s': %" PRIu64 " blocks of %u bytes do not fit: there are %" PRIu64
				 " MiB of memory, and other RAM disks have %" PRIu64
				 " MiB; choose a smaller size, or a file",
				 name, options->block_count, options->block_size, memory / MIB,
				 total_size / MIB);
	snprintf(node, sizeof(node), "/sys/devices/system/node/node%d", options->numa_node);
	if (options->numa_node != ENV_ANY_NODE && options->numa_node != 0 && access(node, F_OK) < 0)
		return error_set(error, -EINVAL, "bdev '%s': there is no NUMA node %d; -1 stands for any",
				 name, options->numa_node);
	return 0;
}

static void describe(struct bdev *bdev, const struct bdev_malloc_options *options)
{
	uint32_t longest = (uint32_t)(MAX_WORKER_LENGTH / options->block_size);

	*bdev = (struct bdev){
		.uuid = options->uuid,
		.block_size = options->block_size,
		.physical_block_size = options->physical_block_size,
		.block_count = options->block_count,
		.numa_node = options->numa_node,
		.io_types = BDEV_IO_BIT(BDEV_IO_READ) | BDEV_IO_BIT(BDEV_IO_WRITE) |
			    BDEV_IO_BIT(BDEV_IO_WRITE_ZEROES) | BDEV_IO_BIT(BDEV_IO_UNMAP) |
			    BDEV_IO_BIT(BDEV_IO_COPY),
		.unmapped_reads_zeros = true,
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
	describe(&disk->bdev, options);
	bdev_offload_init(&disk->offload, 2, run_without_data, bdev_io_complete_errno);
	disk->size = options->block_count * options->block_size;
	disk->bdev.memory = env_map(disk->size, options->numa_node);

	int result = disk->bdev.memory
			     ? bdev_register(&disk->bdev, &malloc_module, name, error)
			     : error_set_errno(error, -ENOMEM, "bdev '%s': cannot map its memory", name);

	if (result < 0) {
		if (disk->bdev.memory)
			env_unmap(disk->bdev.memory, disk->size);
		free(disk);
		return result;
	}
	total_size += disk->size;
	*created = &disk->bdev;
	return 0;
}
